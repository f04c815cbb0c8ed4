"""A custom kind with CEL rules, in a database that keeps the warnings of its writes."""

import pytest

from controlplane.objects import kinds
from controlplane.objects.errors import Invalid
from controlplane.objects.patching.patches import MERGE
from controlplane.store.writes import Options
from tests.support.writes import Writes

DEFINITION, NAME = kinds.CUSTOM_RESOURCE_DEFINITION, "spans.example.com"
NUMBER, TEXT = {"type": "integer"}, {"type": "string", "maxLength": 60}


def record(**properties):
    return {"type": "object", "properties": properties}


def listed(items, **more):
    return {"type": "array", "items": items, **more}


def keyed(items, **more):
    keys = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"]}
    return listed(items | {"required": ["name"]}, **more, **keys)


def ruled(schema, *rules):
    return schema | {"x-kubernetes-validations": [{"rule": r} if isinstance(r, str) else r for r in rules]}


def causes(write, *args, **fields):
    with pytest.raises(Invalid) as refusal:
        write(*args, **fields)
    return [f"{cause.field}: {cause.message}" for cause in refusal.value.causes]


class Spans(Writes):
    def __init__(self):
        super().__init__()
        self.warnings = []
        self.options = Options(patch_type=MERGE, warn=self.warnings.append)

    def define(self, spec, *root_rules):
        """Create the definition, or change its schema."""
        root = ruled(record(spec=spec), *root_rules)
        versions = [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}]
        if self.database.find(DEFINITION.resource, NAME):
            return self.writer.patch(DEFINITION, NAME, {"spec": {"versions": versions}}, "", self.options)
        names = {"kind": "Span", "plural": "spans"}
        spec = {"group": "example.com", "scope": "Cluster", "names": names, "versions": versions}
        return self.writer.create(DEFINITION, {"metadata": {"name": NAME}, "spec": spec}, self.options)

    def add(self, **spec):
        obj = {"apiVersion": "example.com/v1", "kind": "Span", "metadata": {"name": "x"}, "spec": spec}
        return self.writer.create(self.database.kinds[NAME], obj, self.options)

    def change(self, metadata=None, **spec):
        patch = {"metadata": metadata or {}, "spec": spec}
        return self.writer.patch(self.database.kinds[NAME], "x", patch, "", self.options)
