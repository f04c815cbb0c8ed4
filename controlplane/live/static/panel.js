// The side panel: opening and closing it, its filter box and its pages. drawer.js has what it shows.
"use strict";

// `question` is what to ask the daemon, if the overview does not have the answer. `filter` is the hint in the filter box.
const PANELS = {
  pod: { eyebrow: "Pod", question: "pod", draw: podDetails, filter: (pod) => pod.verdicts?.nodes && "Filter by node or reason" },
  node: { eyebrow: "Node", question: "node", draw: nodeDetails },
  waiting: { eyebrow: "Pods", question: "waiting", draw: waitingList, title: waitingTitle, filter: () => "Filter by pod, node or reason" },
  search: { eyebrow: "Search", question: "search", draw: matchList, title: () => "Pods and nodes", filter: () => "Find a pod or node" },
  unready: { eyebrow: "Nodes", draw: unreadyList, title: () => "Not ready" },
};
const TRAIL_MAX = 50;
const TYPING_PAUSE_MS = 200;

let trail = []; // The last is what the panel shows, as {kind, name, title, text, start}. The others led to it.
let refocusOpener = () => {};
let leaving = false; // whether we have asked the browser to go back, and it has not yet
const opened = () => trail.at(-1);

const pollPanel = poller(() => {
  const { kind, name, text, start } = opened() ?? {}, question = PANELS[kind]?.question;
  return question && { question, parameters: { name, text: text.trim(), start } };
}, drawPanel);

function openPanel(kind, name, text = "") {
  const title = PANELS[kind].title?.(name) ?? name;
  showTrail([...($("drawer").open ? trail : []), { kind, name, title, text, start: 0 }].slice(-TRAIL_MAX));
  recordTrail();
}

function showTrail(steps) {
  trail = steps;
  const { kind, title, text } = opened();
  $("drawer-kind").textContent = PANELS[kind].eyebrow;
  $("drawer-title").textContent = title;
  $("narrow").value = text;
  $("narrow").hidden = true;
  $("back").hidden = trail.length < 2;
  show($("drawer-top"), el("p.empty", "Loading…"));
  show($("drawer-rest"));
  if (!$("drawer").open) {
    refocusOpener = rememberFocus();
    $("drawer").showModal();
  }
  $("drawer-body").focus(); // Scroll keys act on what has the focus.
  if (!PANELS[kind].question && latest) drawPanel(latest);
  pollPanel();
}

function drawPanel(answer) {
  if (!opened()) return;
  const { draw, filter } = PANELS[opened().kind];
  const [top, rest] = !answer ? [el("p.empty", "The daemon is not answering.")]
    : answer.gone ? [el("p.empty", `This ${opened().kind} does not exist now.`)]
    : draw(answer, latest?.now ?? Date.now() / 1000);
  if (answer) {
    const hint = filter?.(answer) || "";
    if (!hint && document.activeElement === $("narrow")) $("drawer-body").focus({ preventScroll: true });
    Object.assign($("narrow"), { hidden: !hint, placeholder: hint, ariaLabel: hint });
  }
  show($("drawer-top"), top);
  show($("drawer-rest"), rest);
}

function narrow(text) {
  Object.assign(opened(), { text, start: 0 });
  if ($("narrow").value !== text) $("narrow").value = text;
}

function turnPage(start) {
  opened().start = start;
  $("drawer").querySelector(".pager").scrollIntoView({ block: "center" });
  pollPanel();
}

// An open panel is one entry in the browser's history, so Back closes it, and Forward or a reload brings it back.
function recordTrail() {
  if (!leaving) history[history.state ? "replaceState" : "pushState"](trail, "");
}

function followHistory() {
  if (history.state && sessionStorage.token) showTrail(history.state);
  else $("drawer").close();
}

window.addEventListener("popstate", () => {
  if (!leaving) return followHistory();
  leaving = false;
  if ($("drawer").open) recordTrail(); // It was opened again meanwhile.
});

$("drawer").addEventListener("close", () => {
  if ($("drawer").open) return;
  trail = [];
  pollPanel();
  // The browser gives the focus back to what opened the panel, unless that has gone.
  if (document.activeElement === document.body || $("drawer").contains(document.activeElement)) refocusOpener();
  if (history.state && !leaving) {
    leaving = true;
    history.back();
  }
});

document.addEventListener("click", ({ target }) => {
  const data = target.closest("button")?.dataset ?? {}, kind = Object.keys(PANELS).find((each) => each in data);
  if (kind === "search") openPanel(kind, "", data.search);
  else if (kind) openPanel(kind, data[kind]);
  else if (data.turn) turnPage(Number(target.value));
  else if (data.reason) {
    narrow(opened().text === data.reason ? "" : data.reason);
    pollPanel();
  } else if (target === $("back")) {
    showTrail(trail.slice(0, -1));
    recordTrail();
  } else if (target === $("drawer") || target === $("close")) $("drawer").close();
});

let narrowing;
$("narrow").addEventListener("input", () => {
  narrow($("narrow").value);
  clearTimeout(narrowing);
  narrowing = setTimeout(pollPanel, TYPING_PAUSE_MS);
});
