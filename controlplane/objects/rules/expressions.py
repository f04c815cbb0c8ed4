"""The CEL in a policy, or in a webhook's `matchConditions`, must compile."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from controlplane.objects.errors import Cause
from controlplane.objects.kind import Attributes, Rules
from controlplane.objects.meta import Json
from controlplane.objects.validation.causes import indexed, invalid

if TYPE_CHECKING:
    from controlplane.cel.requests import Expression


class ExpressionRules(Rules):
    def check(self, obj: Json, write: Attributes) -> Iterator[Cause]:
        if write.subresource:
            return
        problems = _problems(obj)
        stored = {each.source for each in _problems(write.old).values()} if problems and write.old else ()
        for path, expression in problems.items():
            if expression.is_wrong and expression.source not in stored:
                yield invalid(path, expression.source, str(expression.problem))
            else:
                write.warn(f"{path} will not be evaluated, as {expression.why_unchecked}")


def _problems(obj: Json) -> dict[str, "Expression"]:
    """The expressions that do not compile, by their paths. One that is blank is another check's to blame."""
    webhooks = [(path, each) for path, each in indexed(obj, "webhooks") if "matchConditions" in each]
    if not webhooks and "spec" not in obj:
        return {}
    from controlplane.cel.requests import Compiler, Conditions, Policy

    found, compiler = Policy(obj.get("spec", {})).by_path(), Compiler()
    for path, webhook in webhooks:
        for index, expression in enumerate(Conditions(webhook["matchConditions"], compiler).expressions):
            found[f"{path}.matchConditions[{index}].expression"] = expression
    return {path: each for path, each in found.items() if each.problem and each.source.strip()}
