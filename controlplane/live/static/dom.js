// Building elements, and writing numbers. Strings only ever become text nodes, never markup.
"use strict";

const $ = (id) => document.getElementById(id);

// el("p.muted.small", {title: "…"}, "text", child, [children]). Attributes named --x set a CSS variable.
function el(spec, ...rest) {
  return fill(document.createElement(spec.split(".")[0]), spec, rest);
}

function svg(spec, ...rest) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", spec.split(".")[0]), spec, rest);
}

function fill(element, spec, rest) {
  element.classList.add(...spec.split(".").slice(1).filter(Boolean));
  for (const part of present(rest)) {
    if (part.constructor !== Object) element.append(part);
    else for (const [name, value] of Object.entries(part)) {
      if (name.startsWith("--")) element.style.setProperty(name, value);
      else element.setAttribute(name, value);
    }
  }
  return element;
}

const present = (parts) => parts.flat(Infinity).filter((part) => part || part === 0);

// Change only what differs, so that a refresh keeps the focus, the selection and the scroll position.
function show(parent, ...parts) {
  const wanted = el("div", parts).childNodes;
  patchChildren(parent, [...wanted]);
}

function patchChildren(parent, wanted) {
  const old = [...parent.childNodes];
  wanted.forEach((node, i) => {
    if (!old[i]) parent.append(node);
    else if (old[i].isEqualNode(node)) return;
    else if (old[i].cloneNode().isEqualNode(node.cloneNode())) patchChildren(old[i], [...node.childNodes]);
    else old[i].replaceWith(node);
  });
  old.slice(wanted.length).forEach((node) => node.remove());
}

// The headline, and the figures beside it as [name, value].
function showHealth(tone, title, notes) {
  show($("health"), el(`i.beacon.${tone}`), el("div", el("h1", title), el("p.muted", notes.join(" · "))));
  document.title = `${title} · controlplane`;
}

function showTotals(totals) {
  show($("totals"), totals.map(([name, value]) => el("div", el("dt.eyebrow", name), el("dd", value))));
}

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const NUMBER = new Intl.NumberFormat("en-US");
const count = (n) => NUMBER.format(n);
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const rounded = (n) => count(Number(n.toPrecision(3)));
const percent = (share) => `${Math.round(share * 100)}%`;

function seconds(s) {
  if (s === 0) return "0";
  if (s < 1e-3) return `${rounded(s * 1e6)} µs`;
  return s < 1 ? `${rounded(s * 1e3)} ms` : `${rounded(s)} s`;
}

function duration(s) {
  const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => s >= 2 * size) ?? [1, "s"];
  return `${Math.max(Math.floor(s / size), 0)}${unit}`;
}

const NEARLY_FULL = 0.9;
const filled = (spec, share, ...rest) => el(`${spec}.${share >= NEARLY_FULL ? "full" : ""}`, { "--share": percent(Math.min(share, 1)) }, rest);
