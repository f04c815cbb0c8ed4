// The search box, and the matches that drop down from it.
"use strict";

const SUGGESTED_MAX = 20;

let typing; // the timer that waits for a pause
let searches = 0; // Only the last search may show or open anything.

function dropSearch() {
  clearTimeout(typing);
  searches++;
  $("found").hidden = true;
}

// Shows the matches of what is in the box now, and returns their buttons.
async function search() {
  clearTimeout(typing);
  const mine = ++searches, text = $("find").value.trim();
  const answer = text && await ask("search", { text });
  if (!text || mine !== searches) return [];
  const { rows = [], total = 0 } = answer?.page ?? {};
  show($("found"),
    !total && el("p.empty", answer ? "Nothing has that in its name." : "The daemon is not answering."),
    rows.slice(0, SUGGESTED_MAX).map(({ kind, name }) => el("button", { [`data-${kind}`]: name }, el("span", name), el("span.muted.small", kind))),
    total > SUGGESTED_MAX && link("search", text, `These are ${SUGGESTED_MAX} of ${count(total)} matches. Show all`));
  $("found").hidden = false;
  return suggestions();
}

const suggestions = () => ($("found").hidden ? [] : [...$("found").querySelectorAll("button")]);

$("find").addEventListener("input", () => {
  dropSearch();
  typing = setTimeout(search, TYPING_PAUSE_MS);
});

$("finder").addEventListener("keydown", async (event) => {
  const { key, target } = event, step = { ArrowDown: 1, ArrowUp: -1 }[key];
  if (event.isComposing) return;
  if (key === "Enter" && target === $("find")) {
    event.preventDefault();
    (await search())[0]?.click();
  } else if (step) {
    event.preventDefault();
    const stops = [$("find"), ...($("found").hidden ? await search() : suggestions())];
    stops.at((stops.indexOf(target) + step) % stops.length).focus();
  } else if (key === "Escape" && !$("found").hidden) {
    event.preventDefault(); // The text stays until a second Escape.
    $("find").focus();
    dropSearch();
  }
});

// This runs before a match opens its panel, which gives the focus back to the box when it closes.
$("found").addEventListener("click", ({ target }) => {
  if (!target.closest("button")) return;
  $("find").focus();
  dropSearch();
});
for (const type of ["click", "focusin"]) document.addEventListener(type, ({ target }) => $("finder").contains(target) || dropSearch());
