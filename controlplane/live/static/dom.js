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
  const refocus = rememberFocus();
  patchChildren(parent, [...el("div", parts).childNodes]);
  refocus();
}

// Siblings are told apart by their data attributes, or else by their order. So a row keeps its element when rows above it come and go.
const identity = (node) => JSON.stringify([node.nodeName, node.dataset, node.nodeName === "OPTION" && node.value]);

function patchChildren(parent, wanted) {
  const old = new Map();
  for (const node of [...parent.childNodes].reverse()) append(old, identity(node), node);
  arrange(parent, wanted.map((node) => patch(old.get(identity(node))?.pop(), node)));
}

// The old node, made to look like the wanted one, or that one if there was none.
function patch(old, wanted) {
  if (!old || old.isEqualNode(wanted)) return old ?? wanted;
  if (old instanceof Text) return Object.assign(old, { data: wanted.data });
  for (const name of new Set([...old.getAttributeNames(), ...wanted.getAttributeNames()])) {
    if (!wanted.hasAttribute(name)) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = wanted.style.cssText; // The page's policy forbids setting the attribute.
    else if (old.getAttribute(name) !== wanted.getAttribute(name)) old.setAttribute(name, wanted.getAttribute(name));
  }
  patchChildren(old, [...wanted.childNodes]);
  return old;
}

// Make these the children, leaving alone those that are in place.
function arrange(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.childNodes]) if (!kept.has(child)) child.remove();
  let next = parent.firstChild;
  for (const child of children) {
    if (child === next) next = next.nextSibling;
    else parent.insertBefore(child, next);
  }
}

// An element loses the focus when it is moved or removed. The function that this returns gives the focus back: to that
// element, to one that stands for the same thing, or else to the part of the page that it was in.
function rememberFocus() {
  const focused = document.activeElement, region = focused?.parentElement?.closest("[id]");
  return () => {
    if (!region || document.activeElement === focused) return;
    const same = focused.isConnected ? focused
      : [...region.querySelectorAll("button")].find((each) => identity(each) === identity(focused));
    if (!same) region.tabIndex = -1;
    (same ?? region).focus({ preventScroll: true });
  };
}

const append = (lists, key, value) => (lists.get(key) ?? lists.set(key, []).get(key)).push(value);

// The headline, and the figures beside it as [name, value].
function showHealth(tone, title, notes) {
  show($("health"), el(`i.beacon.${tone}`), el("div", el("h1", title), el("p.muted", joined(notes, " · "))));
  document.title = `${$("health").querySelector("h1").textContent} · controlplane`;
}

function showTotals(totals) {
  show($("totals"), totals.map(([name, value]) => el("div", el("dt.eyebrow", name), el("dd", value))));
}

const joined = (parts, separator) => parts.map((part, i) => [i > 0 && separator, part]);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const NUMBER = new Intl.NumberFormat("en-US");
const count = (n) => NUMBER.format(n);
const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
const rounded = (n) => count(n >= 100 ? Math.round(n) : Number(n.toPrecision(3)));
// Only nothing is 0%, and only all is 100%.
const percent = (share) => `${share > 0 && share < 1 ? Math.min(Math.max(Math.round(share * 100), 1), 99) : Math.round(share * 100)}%`;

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
