"""An object with one change in it gets the answer that kube-apiserver gave."""

import copy
import json
from pathlib import Path

import pytest

from controlplane.objects import kinds
from controlplane.objects.errors import ApiError
from controlplane.objects.meta import key_of
from controlplane.store.writes import Options
from tests.support.writes import Writes

DRY = Options(dry_run=True)
BLOCKS = [
    [json.loads(line) for line in block.splitlines()]
    for block in (Path(__file__).parent / "testdata" / "mistakes.txt").read_text().split("\n\n")[1:]
]


def edited(obj, path, value):
    parent = obj = json.loads(json.dumps(obj))
    for step in path[:-1]:
        parent = parent[step]
    if value is None:
        del parent[path[-1]]
    else:
        parent[path[-1]] = copy.deepcopy(value)
    return obj


def code_of(write, success, *args):
    try:
        write(*args, DRY)
    except ApiError as error:
        return error.code
    return success


@pytest.mark.parametrize(
    "block", BLOCKS, ids=lambda block: f"{block[0]['kind']}-{block[0]['metadata']['name']}"
)
def test_one_change_is_answered_as_upstream_answers_it(block):
    """`status` is the first write of the status, and `status again` changes a status that is stored."""
    whole, *cases = block
    rows = (*kinds.BUILT_IN, *kinds.CONVERTED)
    kind = next(row for row in rows if (row.api_version, row.name) == (whole["apiVersion"], whole["kind"]))
    writes = Writes()
    writer = writes.writer
    writer.create(kinds.NAMESPACE, {"metadata": {"name": "own"}})
    bare = {name: value for name, value in whole.items() if name != "status"}
    bare["metadata"] = whole["metadata"] | ({"namespace": "own"} if kind.namespaced else {})
    assert code_of(writer.create, 201, kind, bare) == 201

    answers, stored = [], None
    for verb, path, value, _ in cases:
        if verb == "create":
            answers.append([verb, path, value, code_of(writer.create, 201, kind, edited(bare, path, value))])
            continue
        stored = writes.database.get(kind, key_of(stored or writer.create(kind, bare)))
        if verb == "status again":
            stored = writer.update(kind, stored | {"status": whole["status"]}, "status")
        base, part = (stored, "") if verb == "update" else (stored | {"status": whole["status"]}, "status")
        answers.append(
            [verb, path, value, code_of(writer.update, 200, kind, edited(base, path, value), part)]
        )
    assert answers == cases
