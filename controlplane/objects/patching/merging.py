"""The two edits that a server-side apply makes: merge in what is sent, and prune what no longer is."""

from collections import deque
from typing import Any

from controlplane.objects.errors import QUOTE_CHARS_MAX
from controlplane.objects.patching.fieldsets import SELF, FieldSet, spell
from controlplane.objects.patching.parts import Shape


def require_distinct(value: Any, shape: Shape, path: tuple[str, ...] = ()) -> None:
    """Raise ValueError unless each item of each list that merges can be told from the others."""
    if shape.splits is list and isinstance(value, list):
        seen = set()
        for index, item in enumerate(value):
            if (step := shape.step_of(item)) == "k:{}":
                why = f"element {index}: associative list with keys has an element that omits all key fields"
            elif shape.keys and not isinstance(item, dict):
                why = f"element {index}: associative list with keys may not have non-map elements"
            elif step in seen:
                why = f"duplicate entries for key {spell(step)[:QUOTE_CHARS_MAX]}"
            else:
                seen.add(step)
                continue
            raise ValueError(f"{''.join(map(spell, path))[:QUOTE_CHARS_MAX]}: {why}")
    for step, (part, inner) in shape.parts(value).items():
        require_distinct(part, inner, (*path, step))


def merge(live: Any, sent: Any, shape: Shape) -> Any:
    if not (before := shape.parts(live)):
        return sent
    if sent is None:  # It says nothing about the parts, which may be another's.
        return live
    if type(sent) is not shape.splits:
        return sent
    merged = {
        step: merge(before[step][0], part, inner) if step in before and before[step][1] is inner else part
        for step, (part, inner) in shape.parts(sent).items()
    }
    if isinstance(live, dict):
        return live | {step[2:]: part for step, part in merged.items()}
    # Sent items take the order that they were sent in. The others stay where they are among them.
    items, waiting, shared = [], deque(merged), deque(step for step in merged if step in before)
    for item in live:
        if (step := shape.step_of(item)) not in merged:
            items.append(item)
        elif shared and step == shared[0]:
            shared.popleft()
            while (first := waiting.popleft()) != step:
                items.append(merged[first])
            items.append(merged[step])
    return items + [merged[step] for step in waiting]


def prune(value: Any, shape: Shape, last: FieldSet, owned: FieldSet) -> Any:
    """The value without the fields of `last` that are not `owned`.

    A declared field counts as in a set when anything within it is. So a probe that is no longer sent goes
    whole, with its defaults.
    """

    def holds(tree: FieldSet, step: str) -> bool:
        return step in tree and (not tree[step] or SELF in tree[step] or step[2:] in shape.fields)

    if not (parts := shape.parts(value)):
        return value
    gone = {step for step in parts if holds(last, step) and not holds(owned, step)}
    pruned = {
        step: prune(part, inner, last[step], owned.get(step, {}))
        for step, (part, inner) in parts.items()
        if last.get(step) and step not in gone and inner.splits
    }
    if isinstance(value, dict):
        return {step[2:]: pruned.get(step, part) for step, (part, _) in parts.items() if step not in gone}
    return [pruned.get(step, item) for item in value if (step := shape.step_of(item)) not in gone]
