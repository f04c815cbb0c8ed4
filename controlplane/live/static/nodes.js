// Nodes as tiles: cards while there are few, then squares. A tile is rebuilt only when it would look different.
"use strict";

const CARDS_MAX = 48;
const SQUARES_MAX = 600;
const NODE_STATES = {
  ready: ["good", "Ready"], tainted: ["muted", "Tainted"], cordoned: ["muted", "Cordoned"], unready: ["bad", "Not ready"],
};
const byName = new Intl.Collator("en", { numeric: true }).compare;
const resourceName = (name) => (name === "cpu" ? "CPU" : name.replace(/^.*\//, ""));
const shareOf = (requested, allocatable) => (allocatable ? requested / allocatable : 0);

// CPU comes in millicores.
function amount(resource, n) {
  if (resource === "cpu") return n % 1000 && n < 1000 ? `${n}m` : count(Math.round(n / 10) / 100);
  if (!/^(memory$|ephemeral-storage$|hugepages-)/.test(resource)) return count(n);
  const power = Math.min(Math.floor(Math.log2(n || 1) / 10), 5);
  return rounded(n / 1024 ** power) + ["", "Ki", "Mi", "Gi", "Ti", "Pi"][power];
}

const drawn = { tiles: new Map(), sections: new Map(), overview: null };

function drawNodes(overview) {
  const { nodes, resources } = (drawn.overview = overview);
  show($("fill"), el("option", { value: "" }, "fullest resource"),
    resources.map(({ name }) => el("option", { value: name }, name === "cpu" ? "CPU" : name)));
  const chosen = resources.filter(({ name }) => [name, ""].includes($("fill").value));
  const size = nodes.length <= CARDS_MAX ? "cards" : nodes.length <= SQUARES_MAX ? "squares" : "specks";
  const [column, noun] = $("group").value === "zone" ? [1, "zone"] : [2, "node group"];

  const groups = new Map();
  nodes.forEach((node, i) => (groups.get(node[column]) ?? groups.set(node[column], []).get(node[column])).push(i));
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
      const look = [size, state, percent(share), share >= NEARLY_FULL, size === "cards" && usage(resources, i).join()].join();
      const old = drawn.tiles.get(name);
      tiles.set(name, old?.look === look ? old : { look, element: tile(name, state, share, size, usage(resources, i)) });
      return tiles.get(name).element;
    }));
    sections.set(title, section);
  }
  Object.assign(drawn, { tiles, sections });
  $("map").className = size;
  $("legend").hidden = $("fill").parentElement.hidden = size === "cards";
  const none = overview.podsRead === null ? "No nodes yet. Create one, or give the config a node group." : "Reading…";
  arrange($("nodes"), nodes.length ? [...sections.values()] : [el("p.empty", none)]);
}

// Make these the children, leaving alone those that are in place.
function arrange(parent, children) {
  const kept = new Set(children);
  for (const child of [...parent.children]) if (!kept.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

function usage(resources, i) {
  return resources.filter(({ allocatable }) => allocatable[i]).map(({ name, requested, allocatable }) => [name, requested[i], allocatable[i]]);
}

const outOf = (name, requested, allocatable) => `${amount(name, requested)} / ${amount(name, allocatable)}`;

function tile(name, state, share, size, used) {
  const [tone, word] = NODE_STATES[state];
  if (size !== "cards") {
    const label = `${name}, ${word}, ${percent(share)}`;
    return filled(`button.tile.${state}`, share, { "data-node": name, tabindex: -1, "aria-label": label });
  }
  return el(`button.tile.${state}`, { "data-node": name },
    el("span.head", el("b", name), state !== "ready" && el(`span.pill.${tone}`, word)),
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
