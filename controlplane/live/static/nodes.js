// Nodes as tiles: cards while there are few, then squares. A tile is drawn again only when it would look different.
"use strict";

const CARDS_MAX = 48;
const SQUARES_MAX = 600;
const NODE_STATES = {
  ready: ["good", "Ready"], tainted: ["muted", "Tainted"], cordoned: ["muted", "Cordoned"], unready: ["bad", "Not ready"],
};
const byName = new Intl.Collator("en", { numeric: true }).compare;
const resourceName = (name) => (name === "cpu" ? "CPU" : name);
const shareOf = (requested, allocatable) => (allocatable ? requested / allocatable : 0);

// CPU comes in millicores. Bytes are exact where some unit makes that short, and otherwise marked as rounded.
function amount(resource, n) {
  if (resource === "cpu") return n % 1000 && n < 1000 ? `${n}m` : count(n / 1000);
  if (!/^(memory$|ephemeral-storage$|hugepages-)/.test(resource)) return count(n);
  const units = ["", "Ki", "Mi", "Gi", "Ti", "Pi"].map((unit, power) => [n / 1024 ** power, unit]);
  const fitting = units.filter(([value, unit]) => value >= 1 || !unit).reverse();
  const exact = fitting.slice(0, 2).find(([value]) => Number.isInteger(value * 4) && value < 1e5);
  return exact ? count(exact[0]) + exact[1] : `≈${rounded(fitting[0][0])}${fitting[0][1]}`;
}

const drawn = { tiles: new Map(), sections: new Map(), overview: null, stop: null };

function drawNodes(overview) {
  const { nodes, resources } = (drawn.overview = overview);
  const rejections = new Map(overview.rejected), refocus = rememberFocus();
  show($("fill"), el("option", { value: "" }, "fullest resource"),
    resources.map(({ name }) => el("option", { value: name }, resourceName(name))));
  const chosen = resources.filter(({ name }) => [name, ""].includes($("fill").value));
  const size = nodes.length <= CARDS_MAX ? "cards" : nodes.length <= SQUARES_MAX ? "squares" : "specks";
  const [column, noun] = $("group").value === "zone" ? [1, "zone"] : [2, "node group"];

  const groups = new Map();
  nodes.forEach((node, i) => append(groups, node[column], i));
  const tiles = new Map(), sections = new Map();
  for (const title of [...groups.keys()].sort((a, b) => !a - !b || byName(a, b))) {
    const members = groups.get(title).sort((a, b) => byName(nodes[a][0], nodes[b][0]));
    const section = drawn.sections.get(title) ?? el("section", el("header"), el("div.tiles"));
    const use = resources.slice(0, 2).map(({ name, requested, allocatable }) =>
      `${resourceName(name)} ${percent(shareOf(sum(members.map((i) => requested[i])), sum(members.map((i) => allocatable[i]))))}`);
    show(section.firstChild, el("h3", title ? [el("span.muted", `${noun} `), title] : `No ${noun}`),
      el("span.muted.small", [plural(members.length, "node"), ...use].join(" · ")));
    arrange(section.lastChild, members.map((i) => {
      const [name, , , state] = nodes[i];
      const share = Math.max(0, ...chosen.map(({ requested, allocatable }) => shareOf(requested[i], allocatable[i])));
      const rejected = rejections.get(name) ?? 0;
      const look = [size, state, rejected, percent(share), share >= NEARLY_FULL, size === "cards" && usage(resources, i).join()].join();
      const old = drawn.tiles.get(name);
      tiles.set(name, old?.look === look ? old
        : { look, element: patch(old?.element, tile(name, state, rejected, share, size, usage(resources, i))) });
      return tiles.get(name).element;
    }));
    sections.set(title, section);
  }
  Object.assign(drawn, { tiles, sections });
  $("map").className = size;
  $("legend").hidden = $("fill").parentElement.hidden = size === "cards";
  const none = overview.podsRead === null ? "No nodes yet. Create one, or give the config a node group." : "Reading…";
  arrange($("nodes"), nodes.length ? [...sections.values()] : [el("p.empty", none)]);
  refocus();
  if (nodes.length) stopAt(drawn.stop?.isConnected ? drawn.stop : $("nodes").querySelector(".tile"));
}

// Tab stops at every card, but at only one of the squares, of which there may be thousands.
function stopAt(element) {
  if (drawn.stop && $("map").className !== "cards") drawn.stop.tabIndex = -1;
  (drawn.stop = element).tabIndex = 0;
}

// The nearest tile in the next row, upwards if `step` is -1.
function inNextRow(tiles, from, step) {
  const here = tiles[from].getBoundingClientRect();
  let nearest;
  for (let i = from + step; tiles[i]; i += step) {
    const { top, left } = tiles[i].getBoundingClientRect(), distance = Math.abs(left - here.left);
    if (top === here.top) continue;
    if (nearest && top !== nearest.top) break;
    if (!nearest || distance < nearest.distance) nearest = { i, top, distance };
  }
  return nearest?.i;
}

const MOVES = {
  ArrowLeft: (tiles, from) => from - 1,
  ArrowRight: (tiles, from) => from + 1,
  ArrowUp: (tiles, from) => inNextRow(tiles, from, -1),
  ArrowDown: (tiles, from) => inNextRow(tiles, from, 1),
  Home: () => 0,
  End: (tiles) => tiles.length - 1,
};

$("nodes").addEventListener("focusin", ({ target }) => target.matches(".tile") && stopAt(target));
$("nodes").addEventListener("keydown", (event) => {
  if (!MOVES[event.key] || event.altKey || event.metaKey || !event.target.matches(".tile")) return;
  event.preventDefault();
  const tiles = [...$("nodes").querySelectorAll(".tile")];
  tiles[MOVES[event.key](tiles, tiles.indexOf(event.target))]?.focus();
});

function usage(resources, i) {
  return resources.filter(({ allocatable }) => allocatable[i]).map(({ name, requested, allocatable }) => [name, requested[i], allocatable[i]]);
}

const outOf = (name, requested, allocatable) => `${amount(name, requested)} / ${amount(name, allocatable)}`;

function tile(name, state, rejected, share, size, used) {
  const [tone, word] = NODE_STATES[state];
  if (size !== "cards") {
    const label = present([name, word, percent(share), rejected > 0 && plural(rejected, "rejected pod")]).join(", ");
    return filled(`button.tile.${state}.${rejected ? "rejecting" : ""}`, share, { "data-node": name, tabindex: -1, "aria-label": label });
  }
  return el(`button.tile.${state}`, { "data-node": name },
    el("span.head", el("b", name), state !== "ready" && el(`span.pill.${tone}`, word),
      rejected > 0 && el("span.pill.bad", `${count(rejected)} rejected`)),
    used.map(([resource, requested, allocatable]) => filled("span.use", shareOf(requested, allocatable),
      el("span", resourceName(resource)), el("span.number", outOf(resource, requested, allocatable)))));
}

// A tooltip is written when it is needed, not for thousands of tiles at every refresh.
$("nodes").addEventListener("mouseover", ({ target }) => {
  const element = target.closest(".tile"), { nodes, resources } = drawn.overview;
  const i = element ? nodes.findIndex(([name]) => name === element.dataset.node) : -1;
  if (i < 0) return;
  const lines = usage(resources, i).map((each) => `${resourceName(each[0])}: ${outOf(...each)}`);
  element.title = [`${nodes[i][0]} (${NODE_STATES[nodes[i][3]][1]})`, ...lines].join("\n");
});
