"""A database with no actors around it, and short ways to write to it."""

from random import Random

import pytest

from controlplane.admission.chain import admit_with
from controlplane.admission.environment import Environment
from controlplane.config.settings import Config
from controlplane.metrics import Metrics
from controlplane.objects import kinds
from controlplane.objects.errors import Invalid
from controlplane.objects.gates import Gates
from controlplane.objects.patching.patches import MERGE, STRATEGIC
from controlplane.objects.users import ADMIN
from controlplane.simulation import EPOCH
from controlplane.store.database import Database
from controlplane.store.pipeline import Pipeline
from controlplane.store.writes import Options, Write

NOW = "2026-01-01T00:00:00Z"
MERGING = Options(patch_type=MERGE)


class Writes:
    def __init__(self, **gates):
        self.now = EPOCH
        self.database = Database(lambda: self.now, Random(0), Gates(**gates))
        self.pipeline = Pipeline(self.database)
        admit_with(self.pipeline, Environment(self.database, Config(), Metrics()))
        self.writer = self.pipeline.writer()
        for kind, obj in kinds.initial_objects():
            self.writer.create(kind, obj)
        self.changes = []
        self.database.listeners.append(lambda kind, change: self.changes.append(change))

    def create(self, kind, obj):
        """Create the object, as `x` in the default namespace unless it says otherwise."""
        meta = {"name": "x", "namespace": "default", **obj.get("metadata", {})}
        return self.writer.create(kind, {**obj, "metadata": meta})

    def get(self, kind):
        return self.database.find(kind.resource, _key(kind))

    def patch(self, kind, patch, subresource="", patch_type=STRATEGIC):
        return self.writer.patch(kind, _key(kind), patch, subresource, Options(patch_type=patch_type))

    def delete(self, kind, **how):
        """The object, and whether it is gone."""
        obj, change, _ = self.pipeline.execute(Write(ADMIN, "delete", kind, _key(kind), how))
        return obj, change == "DELETED"

    def bind(self, node, **metadata):
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": node}}
        return self.writer.write(Write(ADMIN, "bind", kinds.POD, "default/x", binding, "binding"))


def _key(kind):
    return "default/x" if kind.namespaced else "x"


def bare_pod(container=None, metadata=None, **spec):
    containers = [{"name": "c", "image": "i:1", **(container or {})}]
    return {"metadata": metadata or {}, "spec": {"containers": containers, **spec}}


def blamed(write, *args):
    """The fields that a write is refused for, in order and separated by spaces."""
    with pytest.raises(Invalid) as refusal:
        write(*args)
    return " ".join(sorted({cause.field for cause in refusal.value.causes}))
