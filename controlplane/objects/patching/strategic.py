"""Strategic merge patch: a merge patch in which some lists merge by a key, steered by `$` directives."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from controlplane.objects import schema
from controlplane.objects.errors import BadRequest, Invalid, Unclassified, quote
from controlplane.objects.meta import Json
from controlplane.objects.schema import Field

PATCH, RETAIN_KEYS = "$patch", "$retainKeys"
ORDER, DELETE_FROM = "$setElementOrder/", "$deleteFromPrimitiveList/"
REPEATS_MAX = 16  # of one key in one list of a patch. Each repeat merges the whole item again.
_PLAIN = Field("", "", "one", 0, pointer=False)

Identify = Callable[[Any], Hashable]


def merge(original: Json, patch: Json, type_name: str) -> Json:
    """Raises the error that Kubernetes does for a malformed patch, which for some errors is a 500."""
    if PATCH in patch:
        if patch[PATCH] not in ("replace", "delete"):
            raise Unclassified(f"unknown patch type: {quote(patch[PATCH])}")
        return {name: value for name, value in patch.items() if name != PATCH and patch[PATCH] == "replace"}
    fields = schema.json_fields(type_name)
    merged = _retained(original, patch) if RETAIN_KEYS in patch else dict(original)
    directives = []
    for name, value in patch.items():
        if name.startswith((ORDER, DELETE_FROM, RETAIN_KEYS)):
            directives.append(name)
        elif value is None:
            merged.pop(name, None)
        elif not isinstance(value, dict | list):
            merged[name] = value
        else:
            merged[name] = _merge_field(merged.get(name), value, fields.get(name, _PLAIN))
    for directive in directives:
        name = directive.partition("/")[2]
        if directive.startswith(ORDER):
            _set_order(merged, original, patch, fields.get(name, _PLAIN), name)
        elif isinstance(merged.get(name), list) and isinstance(patch[directive], list):
            unwanted = set(map(_scalar, patch[directive]))
            merged[name] = [item for item in merged[name] if _scalar(item) not in unwanted]
    return merged


def _merge_field(original: Any, patch: Any, field: Field) -> Any:
    if isinstance(original, dict) and isinstance(patch, dict):
        item_type = field.type if field.shape == "one" else ""
        return patch if field.strategy == "replace" else merge(original, patch, item_type)
    if isinstance(original, list) and isinstance(patch, list):
        return _merge_list(original, patch, field) if "merge" in field.strategy else patch
    return _without_directives(patch)


def _retained(original: Json, patch: Json) -> Json:
    if not isinstance(patch[RETAIN_KEYS], list):
        raise BadRequest(f"invalid patch format of retainKeys: {quote(patch[RETAIN_KEYS])}")
    kept = set(map(_scalar, patch[RETAIN_KEYS]))
    for name, value in patch.items():
        if value is not None and not name.startswith("$") and name not in kept:
            raise BadRequest(
                f"invalid patch format of retainKeys: it lacks {quote(name)}, which the patch sets"
            )
    return {name: value for name, value in original.items() if name in kept}


def _without_directives(value: Any) -> Any:
    """A part of the patch that has nothing to merge with. An object with a `$patch` becomes None."""
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_directives(item)) is not None]
    if not isinstance(value, dict):
        return value
    if PATCH in value:
        return None
    return {name: kept for name, item in value.items() if (kept := _without_directives(item)) is not None}


def _merge_list(original: list[Any], patch: list[Any], field: Field) -> list[Any]:
    identify = _identifier(field)
    if not field.merge_key:
        return _arranged(list(dict.fromkeys(map(identify, original + patch))), patch, original, identify)
    plain, deleted, replacing = [], set(), False
    for item in patch:
        if _is_plain(item):
            plain.append(item)
        elif item[PATCH] == "delete":
            deleted.add(identify(item))
        elif item[PATCH] == "replace":
            replacing = True
        else:
            raise Unclassified(f"unknown patch type: {quote(item[PATCH])}")
    if replacing:
        return plain
    for key, count in Counter(map(identify, plain)).most_common(1):
        if count > REPEATS_MAX:
            raise Invalid(
                f"the patch lists {quote(key)} in {quote(field.name)} more than {REPEATS_MAX} times"
            )
    merged = [item for item in original if identify(item) not in deleted]
    kept, places = merged.copy(), _places(merged, identify)
    for item in plain:
        place = places.setdefault(identify(item), len(merged))
        if place == len(merged):
            merged.append(item)
        else:
            merged[place] = merge(merged[place], item, field.type)
    return _arranged(merged, plain, kept, identify)


def _set_order(merged: Json, original: Json, patch: Json, field: Field, name: str) -> None:
    order, items, identify = patch[ORDER + name], patch.get(name, []), _identifier(field)
    if not isinstance(order, list) or not isinstance(items, list):
        raise Unclassified(f"invalid patch format of setElementOrder list: {quote(name)}")
    remaining = map(identify, order)
    if order and not all(identify(each) in remaining for each in items if _is_plain(each)):
        raise Unclassified(f"the order of {quote(name)} in the patch doesn't match its setElementOrder list")
    if isinstance(merged.get(name), list):
        before = original[name] if isinstance(original.get(name), list) else []
        # In Kubernetes, items that this patch adds count as old ones, as far as its deletions make room.
        old, new = _places(before, identify), _places(merged[name], identify)
        added = [item for item in items if _is_plain(item) and identify(item) not in old]
        ranks = [*(item for item in before if identify(item) in new), *added][: len(before)]
        merged[name] = _arranged(merged[name], order, ranks, identify)


def _is_plain(item: Any) -> bool:
    return not isinstance(item, dict) or PATCH not in item


def _arranged(items: list[Any], order: list[Any], original: list[Any], identify: Identify) -> list[Any]:
    """Items named in `order` follow it. The rest keep their places among those that were there before."""
    wanted, before = _places(order, identify), _places(original, identify)
    named = sorted(
        (item for item in items if identify(item) in wanted), key=lambda item: wanted[identify(item)]
    )
    others = [item for item in items if identify(item) not in wanted]
    others.sort(key=lambda item: before.get(identify(item), len(original)))
    others.reverse()
    arranged = []
    for item in named:
        place = before.get(identify(item), -1)
        while others and before.get(identify(others[-1]), len(original)) < place:
            arranged.append(others.pop())
        arranged.append(item)
    return arranged + others[::-1]


def _places(items: Iterable[Any], identify: Identify) -> dict[Hashable, int]:
    places: dict[Hashable, int] = {}
    for place, item in enumerate(items):
        places.setdefault(identify(item), place)
    return places


def _identifier(field: Field) -> Identify:
    def by_key(item: Any) -> Hashable:
        if not isinstance(item, dict) or field.merge_key not in item:
            raise Unclassified(f"map: {quote(item)} does not contain declared merge key: {field.merge_key}")
        return _scalar(item[field.merge_key])

    return by_key if field.merge_key else _scalar


def _scalar(value: Any) -> Hashable:
    if isinstance(value, dict | list):
        raise Invalid(f"a list cannot be merged by {quote(value)}, which is not a string or a number")
    scalar: Hashable = value
    return scalar
