// The live page: the token, the questions to the daemon, and the overview.
"use strict";

const REFRESH_MS = 2000;
const RESTS_PER_ANSWER = 20; // A costly question is asked less often, so that it takes little of the daemon's time.
const SLOW_BINDING_S = 1;

let latest = null; // the last overview
let opened = null; // what the side panel shows: {kind, name}

// Asks one question again and again, while `wanted` gives its parameters and the tab can be seen.
function poller(question, wanted, draw, again = true) {
  let timer, turn = 0;
  return async function poll() {
    clearTimeout(timer);
    const mine = ++turn, began = performance.now(), query = wanted();
    if (!query || document.hidden || !sessionStorage.token) return;
    const answer = await ask(question(), query);
    if (mine !== turn) return;
    const rest = answer?.verdicts ? Math.min((performance.now() - began) * RESTS_PER_ANSWER, 15000) : 0;
    if (again) timer = setTimeout(poll, answer?.podsRead > 0 ? 500 : Math.max(REFRESH_MS, rest));
    draw(answer);
  };
}

// The answer, or null if none came.
async function ask(question, query) {
  try {
    const reply = await fetch(`/live/${question}?${new URLSearchParams(query)}`, {
      headers: { Authorization: `Bearer ${sessionStorage.token}` },
      signal: AbortSignal.timeout(question === "overview" ? 10000 : 60000),
    });
    if (reply.status === 401) signIn("", true);
    return reply.ok ? await reply.json() : null;
  } catch {
    return null;
  }
}

const pollOverview = poller(() => "overview", () => ({}), drawOverview);
const pollDrawer = poller(() => opened.kind, () => opened && { name: opened.name, text: $("narrow").value }, drawDrawer);
const pollSearch = poller(() => "search", () => searched() && { text: searched() }, drawFound, false);
const searched = () => $("find").value.trim().toLowerCase();

function signIn(token, refused = false) {
  sessionStorage.token = token;
  $("login").hidden = Boolean(token);
  $("refused").hidden = !refused;
  $("finder").hidden = !token;
  if (!token) {
    $("cluster").hidden = true;
    $("drawer").close();
    show($("actors"));
  }
  pollOverview();
}

// A fragment is never sent to a server. Take it out of the address bar too, where it could be copied or seen.
function start() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  history.replaceState(null, "", location.pathname);
  signIn(token?.replace(/[^!-~]/g, "") || sessionStorage.token || "");
}

// The overview

function drawOverview(overview) {
  if (!sessionStorage.token) return;
  $("cluster").hidden = false;
  document.body.classList.toggle("stale", !overview);
  if (!overview) {
    const since = latest ? `This is how things stood at ${new Date(latest.now * 1000).toLocaleTimeString()}. ` : "";
    return showHealth("bad", "The daemon is not answering", [`${since}Trying again.`]);
  }
  latest = overview;
  const tones = { up: "good", down: "bad", off: "muted" };
  show($("actors"), Object.entries(overview.actors).map(([name, state]) =>
    el("li", el(`i.dot.${tones[state]}`), name, state !== "up" && el(`span.${tones[state]}`, state))));
  showHealth(...diagnose(overview));
  drawTotals(overview);
  drawCharts(overview.charts);
  drawNodes(overview);
  drawPending(overview);
  drawEvents(overview);
}

// The worst thing that is so, and then the others.
function diagnose({ actors, nodes, pods, podsRead, waiting: { states }, charts }) {
  const are = (n, noun) => `${plural(n, noun)} ${n === 1 ? "is" : "are"}`;
  const down = Object.keys(actors).filter((name) => actors[name] === "down");
  const unready = nodes.filter((node) => node[3] === "unready").length;
  const off = ["scheduler", "binder"].find((name) => actors[name] === "off");
  const findings = present([
    down.length > 0 && { tone: "bad", text: `Down or crashing: ${down.join(", ")}` },
    podsRead !== null && { tone: "info", text: `Reading the cluster: ${count(podsRead)} of ${plural(pods, "pod")}` },
    states.error && { tone: "bad", text: `Scheduling failed for ${plural(states.error, "pod")}` },
    states.unschedulable && { tone: "warn", text: `${plural(states.unschedulable, "pod")} cannot be scheduled` },
    charts.lastMinuteP99 > SLOW_BINDING_S && { tone: "warn", text: `Bindings are slow, at up to ${seconds(charts.lastMinuteP99)}` },
    unready > 0 && { tone: "warn", text: `${are(unready, "node")} not ready` },
    off && { tone: "info", text: `This daemon runs no ${off}` },
    !nodes.length && podsRead === null && { tone: "info", text: "There are no nodes yet" },
  ]);
  const [worst = { tone: "good", text: "Scheduling is healthy" }, ...others] = findings;
  const bound = `${plural(charts.totals.bindings, "binding")} since the daemon started`;
  return [worst.tone, worst.text, [...others.map(({ text }) => text), bound]];
}

function drawTotals({ nodes, pods, waiting, resources }) {
  showTotals([
    ["Nodes", count(nodes.length)], ["Pods", count(pods)], ["Pending", count(sum(Object.values(waiting.states)))],
    ...resources.slice(0, 2).map(({ name, requested, allocatable }) => [
      `${name === "cpu" ? "CPU" : "Memory"} requested`, nodes.length ? percent(shareOf(sum(requested), sum(allocatable))) : "–"])]);
}

function drawCharts(charts) {
  const { start, step, span, overall, totals } = charts;
  const to = start + step * charts.fixes.length;
  const shown = [120, 300].find((length) => to - start <= length) ?? span; // A young daemon has little to show.
  const across = getComputedStyle($("charts")).gridTemplateColumns.split(" ").map(parseFloat)[0];
  const label = (time) => (time === to ? "now" : (to - time) % 60 ? `${to - time} s ago` : `${(to - time) / 60} min ago`);
  const card = (title, meaning, figures, format, series) => el("div.card", { title: meaning },
    el("div.head", el("h2", title), figures),
    chart({ series, format, start, step, from: to - shown, to, label, width: Math.max(across - 34, 120), height: 84 }));
  const figure = (value, name, tone) => el("span.figure", tone && el(`i.dot.${tone}`), el("b", value), el("span.muted.small", name));
  const tally = (title, meaning, key) => card(title, `${meaning} Each bar is ${step} seconds.`, figure(count(totals[key]), "since start"),
    count, [{ name: title, values: charts[key], tone: "info", bars: true }]);
  const latency = [{ name: "median", values: charts.median, tone: "second" }, { name: "p99", values: charts.p99, tone: "info" }];
  show($("charts"),
    card("Binding latency", "From the scheduler's decision to the store's answer, estimated from a histogram.",
      overall.p99 === null ? el("span.muted.small", "no recent bindings")
        : latency.map(({ name, tone }) => figure(seconds(Number(overall[name].toPrecision(2))), name, tone)), seconds, latency),
    tally("Cache fixes", "Pods that were bound to another node than the scheduler had assumed.", "fixes"),
    tally("Nominations cleared", "Nominations that ended, most often because the pod was bound.", "cleared"));
}

function drawPending({ waiting: { groups, moreGroups }, now }) {
  const chip = ([key, created]) => el("button.chip", { "data-pod": key, title: key }, el("span", key), el("span.muted", age(created, now)));
  const room = groups.length > 3 ? 4 : Infinity;
  show($("pending"), !groups.length && el("p.empty", "No pod is waiting."),
    groups.map(({ state, reasons, count: n, pods }) => {
      const [tone, title] = POD_STATES[state], shown = pods.slice(0, room);
      return el("section.cause",
        el("div.head", el("h3", title), el(`span.pill.${tone}`, plural(n, "pod"))),
        reasons.length > 0 && el("ul.why", reasons.map(([reason, nodes]) =>
          el("li", el("span", reason), nodes > 0 && el("span.muted.number", plural(nodes, "node"))))),
        el("div.chips", shown.map(chip), n > shown.length && el("span.muted.small", `and ${count(n - shown.length)} more`)));
    }),
    moreGroups > 0 && el("p.empty", `And ${plural(moreGroups, "more reason")}.`));
}

function drawEvents({ events, now }) {
  const [list, none] = $("warnings").checked ? [events.warnings, "No recent warnings."] : [events.all, "No recent events."];
  show($("events"), list.length ? eventList(list, now, true) : el("p.empty", none));
}

// The side panel, and the search box

function openDrawer(kind, name) {
  opened = { kind, name };
  $("drawer-kind").textContent = kind === "pod" ? "Pod" : "Node";
  $("drawer-title").textContent = name;
  $("narrow").value = "";
  $("narrow").hidden = $("found").hidden = true;
  show($("drawer-top"), el("p.empty", "Loading…"));
  show($("drawer-rest"));
  if (!$("drawer").open) $("drawer").showModal();
  pollDrawer();
}

function drawDrawer(answer) {
  if (!opened) return;
  const [top, rest] = !answer ? [el("p.empty", "The daemon is not answering.")]
    : answer.gone ? [el("p.empty", `This ${opened.kind} does not exist now.`)]
    : (opened.kind === "pod" ? podDetails : nodeDetails)(answer, latest?.now ?? Date.now() / 1000);
  $("narrow").hidden = !answer?.verdicts?.nodes;
  show($("drawer-top"), top);
  show($("drawer-rest"), rest);
}

function drawFound(found) {
  $("found").hidden = !found || !searched();
  if (!found) return;
  const row = (kind) => (name) => el("button", { [`data-${kind}`]: name }, el("span", name), el("span.muted.small", kind));
  const rows = [...found.nodes.map(row("node")), ...found.pods.map(row("pod"))];
  show($("found"), rows.length ? rows : el("p.empty", "Nothing has that in its name."));
}

document.addEventListener("click", ({ target }) => {
  const { pod, node, reason } = target.closest("button")?.dataset ?? {};
  if (!target.closest("#finder")) $("found").hidden = true;
  if (pod) openDrawer("pod", pod);
  else if (node) openDrawer("node", node);
  else if (reason) {
    $("narrow").value = $("narrow").value === reason ? "" : reason;
    pollDrawer();
  } else if (target === $("drawer") || target === $("close")) $("drawer").close();
});
$("drawer").addEventListener("close", () => { if (!$("drawer").open) opened = null; });
$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn($("token").value.trim());
  $("token").value = "";
});
$("find").addEventListener("keydown", ({ key }) => key === "Enter" && $("found").querySelector("button")?.click());
for (const [id, poll] of [["find", pollSearch], ["narrow", pollDrawer]]) {
  let pause;
  $(id).addEventListener("input", () => {
    $("found").hidden = true;
    clearTimeout(pause);
    pause = setTimeout(poll, 200);
  });
}
const redraw = () => latest && !document.body.classList.contains("stale") && drawOverview(latest);
for (const id of ["fill", "group", "warnings"]) $(id).addEventListener("change", redraw);
window.addEventListener("resize", redraw);
window.addEventListener("hashchange", start);
document.addEventListener("visibilitychange", () => [pollOverview(), pollDrawer()]);
start();
