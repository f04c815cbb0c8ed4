// The soak report. Needs dom.js and charts.js.

const LEFT = 108; // room for the name of a fault
const LANE = 15;
const report = JSON.parse($("data").textContent);
const finished = report.passed + report.failed;
let chosen = report.runs[0];

const nameOf = ({ seed, shrunk }) => `Seed ${seed}${shrunk ? ", shrunk" : ""}`;
const clock = (s) => `${count(s)} s`;
const rows = (cells) => el("table", el("tbody", cells.map((each) => el("tr", each))));

function drawSummary() {
  const { seeds, failed, bug, interrupted } = report;
  const [tone, title] = failed ? ["bad", `${count(failed)} of ${plural(finished, "seed")} broke an invariant`]
    : finished ? [interrupted || bug ? "warn" : "good", `No invariant broke in ${plural(finished, "seed")}`]
    : ["warn", "No seed finished"];
  const notes = present([
    interrupted && `Interrupted after ${count(finished)} of ${plural(seeds, "seed")}`,
    bug && `The bug ${bug} was planted${failed ? ", and the soak ended at the first find" : ", and was not found"}`,
  ]);
  showHealth(tone, title, notes.length ? notes : ["The real actors, on a virtual clock, under random faults"]);
  showTotals([
    ["Under faults", duration(report.seconds)], ["Pods", count(report.pods)], ["Faults", count(sum(Object.values(report.faults)))]]);
  show($("about"), `Soak report, version ${report.version}`);

  const verdict = ({ name, violated, checked }) => (violated
    ? el("button.pill.bad", { "data-run": report.runs.findIndex((run) => run.violation?.invariant === name) }, `broke in ${plural(violated, "seed")}`)
    : !checked ? el("span.pill.muted", "not checked")
    : checked < finished ? el("span.pill.muted", `not broken in ${count(checked)}, not checked in ${count(finished - checked)}`)
    : el("span.pill.good", "not broken"));
  show($("invariants"), rows(report.invariants.toSorted((a, b) => b.violated - a.violated).map((each) => [
    el("td", el("code", each.name)), el("td.muted", each.says), el("td.number", verdict(each))])));
  const most = Math.max(1, ...Object.values(report.faults));
  show($("faults"), rows(Object.entries(report.faults).map(([name, n]) => [
    el("td", el("code", name)), el("td", el("span.meter", { "--share": percent(n / most) })), el("td.number", count(n))])));
}

function drawRun() {
  const { runs } = report, { violation, timeline } = chosen;
  const omitted = finished - runs.filter(({ shrunk }) => !shrunk).length;
  show($("runs"),
    runs.map((run, i) => el("button", { "data-run": i, "aria-pressed": run === chosen, title: run.violation?.invariant ?? "Passed" },
      el(`i.dot.${run.violation ? "bad" : "good"}`), nameOf(run), run.violation && el("span.bad", "failed"))),
    omitted > 0 && el("span.muted.small", `and ${count(omitted)} more, counted but not drawn`));
  $("run").hidden = false;
  $("violation").hidden = !violation;
  if (violation) drawViolation(violation);
  show($("run-head"), el("h2", nameOf(chosen)), el("span.muted.small", [
    `${clock(chosen.seconds)} under faults`, plural(chosen.pods, "pod"), plural(chosen.faults, "fault"), `digest ${chosen.digest.slice(0, 12)}`,
  ].join(" · ")));
  drawTimeline(timeline, violation);
  show($("run-foot"),
    el("p.muted.small", `Times are on the cluster's clock, and each step is ${clock(timeline.step)}. `,
      "Shaded steps and dashed lines are calms, with no faults. The axis skips the parts of a calm in which no line moves. ", violation && "The red line is the violation."),
    chosen.notChecked.length > 0 && el("p.small", `Not checked in this run: ${chosen.notChecked.join(", ")}.`),
    el("h3", "To replay it"),
    el("code.command", chosen.replay));
}

function drawViolation({ invariant, detail, at_s: at, story }) {
  const line = (text) => {
    const [, time, who, what] = /^ *([\d.]+)s +(\S+) +(.*)$/s.exec(text) ?? ["", "", "", text];
    return [el("td.number.muted", time && `${time} s`), el("td", who), el(`td.${what.startsWith("[") ? "warn" : ""}`, what)];
  };
  show($("violation"),
    el("header", el("h2", `${nameOf(chosen)}${chosen.shrunk ? "," : ""} breaks `, el("span.bad", invariant), ` at ${clock(at)}`),
      el("span.muted.small", report.invariants.find(({ name }) => name === invariant).says)),
    el("div.body", el("p.detail", detail), rows(story.map(line))));
}

// Steps are not evenly spaced in time, so the charts run along the steps' numbers.
function drawTimeline({ step, times, stormy, faults, pending, nodes, mean, slowest }, violation) {
  const width = Math.max($("timeline").clientWidth, 240), steps = times.length;
  const stride = (width - LEFT) / steps, x = (i) => LEFT + i * stride;
  const backdrop = (top, bottom) => [
    stormy.map((is, i) => !is && svg("rect.calm", { x: x(i), y: top, width: stride + 0.5, height: bottom - top })),
    times.map((time, i) => time - times[i - 1] > step && stormy[i - 1] && stormy[i]
      && svg("line.cut", { x1: x(i), x2: x(i), y1: top, y2: bottom })),
    violation && svg("line.end", { x1: width, x2: width, y1: top, y2: bottom })];
  const marks = Math.min(Math.floor((width - LEFT) / 130), steps) || 1;
  const ticks = Array.from({ length: marks + 1 }, (_, n) => Math.round((n * steps) / marks));
  const label = (i) => clock(times[i] ?? violation?.at_s ?? times.at(-1) + step);
  const plot = (title, format, series) => [
    el("h3", title, series.map(({ name, tone }) => el("span.figure.muted.small", el(`i.dot.${tone}`), name))),
    chart({ series, format, label, ticks, backdrop, start: 0, step: 1, from: 0, to: steps, width, height: 104, left: LEFT })];

  const lanes = Object.entries(faults), height = lanes.length * LANE;
  const lane = ([name, counts], row) => {
    const most = Math.max(...counts), y = row * LANE;
    return [
      svg("text", { x: LEFT - 7, y: y + 11, "text-anchor": "end" }, name),
      counts.map((n, i) => n > 0 && svg("rect.lane",
        { x: x(i), y: y + 2, width: Math.max(stride - 0.5, 1), height: LANE - 4, opacity: 0.35 + (0.65 * n) / most },
        svg("title", `${label(i)}\n${name}: ${count(n)}`)))];
  };
  show($("timeline"),
    el("h3", "Faults", el("span.muted.small", lanes.length ? "stronger where there were more" : "none was on")),
    lanes.length > 0 && svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Faults" }, backdrop(0, height), lanes.map(lane)),
    plot("Pending pods", count, [{ name: "most at once", values: pending, tone: "info" }]),
    plot("Nodes", count, [{ name: "most at once", values: nodes, tone: "second" }]),
    plot("Binding latency", seconds, [
      { name: "slowest", values: slowest, tone: "info", bars: true }, { name: "mean", values: mean, tone: "second", bars: true }]));
}

drawSummary();
if (chosen) {
  drawRun();
  window.addEventListener("resize", drawRun);
}
document.addEventListener("click", ({ target }) => {
  const run = report.runs[target.closest("button")?.dataset.run];
  if (!run) return;
  chosen = run;
  drawRun();
  $("runs").scrollIntoView({ block: "nearest" });
});
