// The content of the side panel: one pod and each node's verdict on it, or one node and its pods.
"use strict";

const POD_STATES = {
  unschedulable: ["warn", "Fits no node"],
  error: ["bad", "Scheduling failed, and will be tried again"],
  foreign: ["muted", "Left to another scheduler"],
  nominated: ["info", "Waiting for a nominated node"],
  gated: ["muted", "Held by scheduling gates"],
  queued: ["info", "Being scheduled"],
  starting: ["info", "Bound, and not started yet"],
};

const podLink = (key) => el("button.link", { "data-pod": key }, key);
const nodeLink = (name) => el("button.link", { "data-node": name }, name);
const age = (time, now) => (time ? duration(now - Date.parse(time) / 1000) : "");
const part = (title, ...content) => el("section", el("h3", title), content);
const facts = (rows) => el("dl.facts", rows.filter(([, value]) => value).map(([name, value]) => [el("dt", name), el("dd", value)]));
const requests = (wanted) => Object.entries(wanted).map(([name, n]) => `${resourceName(name)} ${amount(name, n)}`).join(" · ");
const table = (heads, rows) => el("table", el("thead", el("tr", heads)), el("tbody", rows.map((cells) => el("tr", cells))));

function eventList(events, now, named) {
  return el("ul.events", events.map(({ kind, key, warning, reason, message, count: times, time }) => el("li",
    el("div.head",
      el(`b.${warning ? "warn" : ""}`, reason),
      named && (kind === "Pod" ? podLink(key) : kind === "Node" ? nodeLink(key) : el("span.muted", `${kind} ${key}`)),
      el("span.muted.number", times > 1 && `×${count(times)} · `, age(time, now))),
    el("p.muted", { title: message }, message))));
}

// Each of these returns what goes above the filter box, and what goes below it.

function podDetails(pod, now) {
  const [tone, word] = POD_STATES[pod.state] ?? [pod.status === "Running" ? "good" : "muted", pod.status];
  const top = [
    el("p", el(`span.pill.${tone}`, word)),
    pod.message && el("p.message", pod.message),
    facts([
      ["Node", pod.node && nodeLink(pod.node)], ["Nominated to", pod.nominated && nodeLink(pod.nominated)],
      ["Requests", requests(pod.requests) || "none"], ["Priority", count(pod.priority)],
      ["Scheduler", pod.scheduler], ["Age", age(pod.created, now)],
      ["Autoscaler", !pod.node && pod.events.find(({ reason }) => reason.endsWith("ScaleUp"))?.message],
    ]),
    pod.verdicts && verdictSummary(pod.verdicts),
  ];
  return [top, [pod.verdicts?.nodes > 0 && verdictTable(pod.verdicts), trivia(pod, now)]];
}

function verdictSummary({ error, nodes, fitting, reasons }) {
  if (error) return part("A plugin failed", el("p.message", error));
  if (!nodes) return part("There are no nodes to judge it");
  return part(`${count(fitting)} of ${plural(nodes, "node")} would take it now`,
    reasons.length > 1 && el("p.muted.small", "A node counts under every objection that it has, not only its first."),
    el("div.reasons", reasons.map(([reason, n]) => el("button", { "data-reason": reason, title: "Show only these nodes" },
      el("span", reason), el("span.meter", { "--share": percent(n / nodes) }), el("span.number", plural(n, "node"))))));
}

function verdictTable({ best, matching }) {
  const refusal = ({ plugin, reason, detail }) => el("p", el("b.warn", reason), " ", el("span.muted.small", plugin), el("br"), detail);
  const scored = (scores) => el("p", el("b.good", `Fits, with a score of ${count(sum(Object.values(scores)))}`), el("br"),
    Object.entries(scores).map(([plugin, score]) => `${plugin} ${count(score)}`).join(" · "));
  return el("section.verdicts",
    matching > 0 && table([el("th", "Node"), el("th", "Verdict")], best.map(({ name, rejections, scores }) => [
      el("td", nodeLink(name)), el("td", rejections.length ? rejections.map(refusal) : scored(scores))])),
    !matching && el("p.empty", "No node matches that filter."),
    matching > best.length && el("p.muted.small", `The ${best.length} of ${plural(matching, "node")} with the fewest objections.`));
}

function nodeDetails(node, now) {
  const [tone, word] = NODE_STATES[node.state];
  const taints = node.taints.map(({ key, value, effect }) => el("div", el("code", `${key}${value && `=${value}`}:${effect}`)));
  const top = [
    el("p", el(`span.pill.${tone}`, word)),
    facts([["Age", age(node.created, now)], ["Taints", taints.length > 0 && taints]]),
    part("Requested", el("div.reasons", node.resources.map(({ name, requested, allocatable }) => el("div",
      el("span", name), filled("span.meter", shareOf(requested, allocatable)), el("span.number", outOf(name, requested, allocatable)))))),
    part(plural(node.podCount, "pod"),
      node.podCount > 0 && table([el("th", "Pod"), el("th", "Status"), el("th.number", "CPU"), el("th.number", "Memory")],
        node.pods.map((pod) => [
          el("td", podLink(pod.key)), el(`td.${pod.status === "Running" ? "good" : "muted"}`, pod.status),
          ["cpu", "memory"].map((name) => el("td.number", pod.requests[name] ? amount(name, pod.requests[name]) : "–"))])),
      node.podCount > node.pods.length && el("p.muted.small", `The first ${count(node.pods.length)} are shown.`)),
  ];
  return [top, trivia(node, now)];
}

function trivia({ events, labels, annotations }, now) {
  const pairs = (title, rows) => rows.length > 0 && part(title, el("ul.pairs",
    rows.map(([name, value]) => el("li", el("code", el("span.muted", `${name}=`), value)))));
  return [events.length > 0 && part("Events", eventList(events, now, false)), pairs("Labels", labels), pairs("Annotations", annotations)];
}
