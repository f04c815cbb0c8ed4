// Small time charts in SVG. Needs dom.js and base.css.
"use strict";

// Each of `series` is {name, values, tone, bars}: one value a step from `start`, and null where there is none.
// The chart shows the times from `from` to `to`. `label` writes a time, and `format` a value.
// Charts that are stacked line up if they are given the same `left` margin. `backdrop(top, bottom)` draws behind.
function chart({ series, start, step, from, to, width, height, label, format, left, backdrop, ticks = [from, to] }) {
  const highest = Math.max(0, ...series.map(({ values }) => values.reduce((a, b) => Math.max(a, b), 0)));
  const ceiling = roundUp(highest);
  const [top, bottom] = [6, height - 18];
  left ??= 10 + 7 * (highest > 0 ? format(ceiling).length : 1);
  const x = (time) => left + ((time - from) / (to - from)) * (width - left);
  const y = (value) => bottom - (value / ceiling) * (bottom - top);
  const stride = x(from + step) - left;
  const middle = (i) => x(start + (i + 0.5) * step);

  function bars({ values }) {
    const size = Math.max(stride * 0.72, 2);
    return values.map((value, i) => value > 0 && svg("rect.mark", {
      x: middle(i) - size / 2, y: Math.min(y(value), bottom - 2), width: size, height: Math.max(bottom - y(value), 2), rx: 1,
    }));
  }

  function line({ values }) {
    const has = (i) => (values[i] ?? null) !== null;
    const path = values.map((value, i) => (has(i) ? `${has(i - 1) ? "L" : "M"}${middle(i)} ${y(value)}` : ""));
    const alone = values.map((value, i) => has(i) && !has(i - 1) && !has(i + 1)
      && svg("circle.mark", { cx: middle(i), cy: y(value), r: 2.25 }));
    return [svg("path.line", { d: path.join("") }), alone];
  }

  function spot(_, i) {
    const readings = series.filter(({ values }) => values[i]).map(({ name, values }) => `${name}: ${format(values[i])}`);
    return readings.length > 0 && svg("rect.spot", { x: middle(i) - stride / 2, y: top, width: stride, height: bottom - top },
      svg("title", [label(start + i * step), ...readings].join("\n")));
  }

  const anchor = (time) => (time === from ? "start" : time === to ? "end" : "middle");
  return svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": series.map(({ name }) => name).join(", ") },
    backdrop?.(top, bottom),
    [0, ceiling].map((value) => [
      svg("line.rule", { x1: left, x2: width, y1: y(value), y2: y(value) }),
      (highest > 0 || value === 0) && svg("text", { x: left - 7, y: y(value) + 4, "text-anchor": "end" }, format(value)),
    ]),
    ticks.map((time) => svg("text", { x: x(time), y: height - 2, "text-anchor": anchor(time) }, label(time))),
    series.map((each) => svg(`g.${each.tone}`, each.bars ? bars(each) : line(each))),
    svg("g", series[0].values.map(spot)));
}

// The next of 1, 2, 5, 10, 20 and so on.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value || 1));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= value);
}
