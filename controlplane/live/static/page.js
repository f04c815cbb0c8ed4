// The live page: the token, and the overview.
"use strict";

const SLOW_BINDING_S = 1;
const NAMED_MAX = 3; // nodes or reasons in a headline

let latest = null; // the last overview

const pollOverview = poller(() => ({ question: "overview", parameters: {} }), drawOverview);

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
  history.replaceState(history.state, "", location.pathname);
  signIn(token?.replace(/[^!-~]/g, "") || sessionStorage.token || "");
  followHistory();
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
  if (opened()?.kind === "unready") drawPanel(overview);
}

// The worst thing that is so, and then the others.
function diagnose({ actors, nodes, pods, podsRead, unread, setAside, waiting: { states, groups }, charts }) {
  const are = (n, noun) => `${plural(n, noun)} ${n === 1 ? "is" : "are"}`;
  const down = Object.keys(actors).filter((name) => actors[name] === "down");
  const unready = unreadyAmong(nodes);
  const rejections = groups.filter(({ state }) => state === "rejected").map(({ reasons: [[reason]] }) => reason);
  const off = ["scheduler", "binder"].find((name) => actors[name] === "off");
  const those = (state) => link("waiting", state, plural(states[state], "pod"));
  const findings = present([
    down.length > 0 && { tone: "bad", text: `Down or crashing: ${down.join(", ")}` },
    setAside > 0 && { tone: "bad", text: `${are(setAside, "object")} set aside: see the SetAside warnings` },
    unread.count > 0 && { tone: "bad", text: `This page cannot read ${unread.first}${unread.count > 1 ? ` and ${count(unread.count - 1)} more` : ""}` },
    podsRead !== null && { tone: "info", text: `Reading the cluster: ${count(podsRead)} of ${plural(pods, "pod")}` },
    states.error && { tone: "bad", text: ["Scheduling failed for ", those("error")] },
    states.unschedulable && { tone: "warn", text: [those("unschedulable"), " cannot be scheduled"] },
    states.rejected && { tone: "warn", text: [those("rejected"), ` ${states.rejected === 1 ? "was" : "were"} rejected by a kubelet`,
      rejections.length > 0 && `: ${rejections.slice(0, NAMED_MAX).join(", ")}`, rejections.length > NAMED_MAX && " and more"] },
    charts.lastMinuteP99 > SLOW_BINDING_S && { tone: "warn", text: `Bindings are slow, at up to ${seconds(charts.lastMinuteP99)}` },
    unready.length > 0 && { tone: "warn", text: [`${are(unready.length, "node")} not ready: `, joined(unready.slice(0, NAMED_MAX).map(nodeLink), ", "),
      unready.length > NAMED_MAX && [" and ", link("unready", "", `${count(unready.length - NAMED_MAX)} more`)]] },
    off && { tone: "info", text: `This daemon runs no ${off}` },
    !nodes.length && podsRead === null && { tone: "info", text: "There are no nodes yet" },
  ]);
  const [worst = { tone: "good", text: "Scheduling is healthy" }, ...others] = findings;
  const bound = `${plural(charts.totals.bindings, "binding")} since the daemon started`;
  return [worst.tone, worst.text, [...others.map(({ text }) => text), bound]];
}

function drawTotals({ nodes, pods, waiting, resources }) {
  showTotals([
    ["Nodes", count(nodes.length)], ["Pods", count(pods)], ["Pending", count(sum(Object.values({ ...waiting.states, rejected: 0 })))],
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

function drawPending({ waiting: { states, groups, moreGroups }, rival, now }) {
  const chip = ([key, created]) => el("button.chip", { "data-pod": key }, el("span", key), el("span.muted", age(created, now)));
  const room = groups.length > 3 ? 4 : Infinity;
  show($("pending-title"), states.rejected ? "Pending and rejected pods" : "Pending pods");
  show($("pending"), !groups.length && el("p.empty", "No pod is waiting."),
    groups.map(({ digest, state, reasons, count: n, pods }) => {
      const [tone, title] = POD_STATES[state], shown = pods.slice(0, room);
      return el("section.cause", { "data-key": digest },
        el("div.head", el("h3", title), el(`span.pill.${tone}`, plural(n, "pod"))),
        reasons.length > 0 && el("ul.why", reasons.map(([reason, nodes]) =>
          el("li", el("span", reason), nodes > 0 && el("span.muted.number", plural(nodes, "node"))))),
        el("div.chips", shown.map(chip), n > shown.length && link("waiting", digest, `and ${count(n - shown.length)} more`)),
        state === "rejected" && rejectionNote(rival));
    }),
    moreGroups > 0 && el("p.empty", link("waiting", "", `And ${plural(moreGroups, "more reason")}`)));
}

function drawEvents({ events, now }) {
  const [list, none] = $("warnings").checked ? [events.warnings, "No recent warnings."] : [events.all, "No recent events."];
  show($("events"), list.length ? eventList(list, now, true) : el("p.empty", none));
}

$("login").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn($("token").value.trim());
  $("token").value = "";
});
const redraw = () => latest && !document.body.classList.contains("stale") && drawOverview(latest);
for (const id of ["fill", "group", "warnings"]) $(id).addEventListener("change", redraw);
window.addEventListener("resize", redraw);
window.addEventListener("hashchange", start);
document.addEventListener("visibilitychange", () => [pollOverview(), pollPanel()]);
start();
