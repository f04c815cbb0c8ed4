"""Check plugin arguments that have the shape of part of a pod."""

from collections.abc import Callable
from typing import Any

from controlplane.objects.errors import BadRequest, quote
from controlplane.objects.kinds import POD
from controlplane.objects.schema.conform import Findings, conform


def valid_as(*path: str) -> Callable[[object, object, Any], None]:
    """An attrs validator, which holds a value to the rules for this path in a pod's spec."""
    prefix = ".".join(("spec", *path))

    def validate(plugin: object, field: object, value: Any) -> None:
        if not value:
            return
        value = list(value) if isinstance(value, tuple) else value
        for step in reversed(path):
            value = {step: value}
        findings = Findings()
        try:
            conform(POD, {"metadata": {"name": "any"}, "spec": value}, None, findings)
        except BadRequest as error:
            raise ValueError(error.message.replace(prefix, "")) from None
        errors = [f"unknown field {quote(name.removeprefix(prefix))}" for name in findings.unknown]
        for cause in findings.causes:
            if cause.field.startswith(prefix):
                errors.append(f"{cause.field.removeprefix(prefix)}: {cause.message}")
        if errors:
            raise ValueError(errors[0])

    return validate
