"""`x-kubernetes-validations`: what they do to objects, and what a definition must satisfy."""

import pytest

from controlplane.objects.gates import Gates
from tests.support.rules import DEFINITION, NAME, NUMBER, TEXT, Spans, causes, keyed, listed, record, ruled

SPAN = record(low=NUMBER, high=NUMBER, tags={"type": "object", "additionalProperties": TEXT})
ORDERED = "self.low <= self.high"
SPEC = "spec.validation.openAPIV3Schema.properties[spec]"
RULE = f"{SPEC}.x-kubernetes-validations[0]"


@pytest.fixture
def spans():
    return Spans()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({}, f'spec: Invalid value: "object": failed rule: {ORDERED}'),
        ({"message": " backwards "}, 'spec: Invalid value: "object": backwards'),
        (
            {"messageExpression": "'%d > %d'.format([self.low, self.high])"},
            'spec: Invalid value: "object": 2 > 1',
        ),
        ({"messageExpression": "self.tags.a", "message": "m"}, 'spec: Invalid value: "object": m'),
        ({"messageExpression": "'a\\nb'", "message": "m"}, 'spec: Invalid value: "object": m'),
        ({"reason": "FieldValueForbidden", "message": "m", "fieldPath": ".low"}, "spec.low: Forbidden: m"),
        ({"reason": "FieldValueRequired", "message": "m"}, "spec: Required value: m"),
        (
            {"reason": "FieldValueDuplicate", "fieldPath": ".tags['a.b']"},
            'spec.tags[a.b]: Duplicate value: "object"',
        ),
    ],
)
def test_a_broken_rule_is_worded_as_it_asks(spans, more, cause):
    spans.define(ruled(SPAN, {"rule": ORDERED, **more}))
    assert causes(spans.add, low=2, high=1) == [cause]
    assert spans.add(low=1, high=2) and not spans.warnings


def test_a_gate_switches_the_rules_off(spans):
    spans.database.gates = Gates(custom_resource_validation_expressions=False)
    spans.define(ruled(SPAN, ORDERED))
    assert spans.add(low=2, high=1)


def test_a_rule_applies_to_each_item_and_value_that_is_present(spans):
    positive = ruled(NUMBER, "self > 0")
    values = {"type": "object", "additionalProperties": positive}
    spans.define(record(a=listed(positive), b=values, c=positive), "self.metadata.name != 'x'")
    fields = [cause.partition(": ")[0] for cause in causes(spans.add, a=[1, 0], b={"k": 0, "l": 1})]
    assert fields == ["<nil>", "spec.a[1]", "spec.b[k]"]


def test_rules_see_defaults_but_not_a_malformed_object(spans):
    spans.define(ruled(record(low=NUMBER, high=NUMBER | {"default": 5}), ORDERED))
    assert "some validation rules were not checked" in causes(spans.add, low="a")[1]
    assert "failed rule" in causes(spans.add, low=6)[0]


def test_a_transition_rule_needs_an_old_value(spans):
    spans.define(record(low=ruled(NUMBER, "self >= oldSelf")))
    spans.add()
    spans.change(low=5)
    assert causes(spans.change, low=4) == ['spec.low: Invalid value: "integer": failed rule: self >= oldSelf']
    spans.change(low=6)


def test_an_optional_old_self_is_evaluated_on_create_too(spans):
    rule = {"rule": "oldSelf.hasValue() ? self > oldSelf.value() : self == 0", "optionalOldSelf": True}
    spans.define(record(low=ruled(NUMBER, rule)))
    assert causes(spans.add, low=1)
    spans.add(low=0)
    spans.change(low=2)
    assert causes(spans.change, low=1)


def test_items_meet_their_old_forms_by_their_keys(spans):
    item = record(name=TEXT, size=ruled(NUMBER, "self == oldSelf"))
    spans.define(record(items=keyed(item)))
    spans.add(items=[{"name": "a", "size": 1}, {"name": "b", "size": 2}])
    spans.change(items=[{"name": "c", "size": 9}, {"name": "b", "size": 2}, {"name": "a", "size": 1}])
    assert causes(spans.change, items=[{"name": "a", "size": 2}])[0].startswith("spec.items[0].size: ")


def test_a_new_rule_spares_what_an_update_leaves_alone(spans):
    def schema(number):
        return record(
            low=number, high=NUMBER, plain=listed(number), items=keyed(record(name=TEXT, size=number))
        )

    spans.define(schema(NUMBER))
    spans.add(low=0, plain=[0], items=[{"name": "a", "size": 0}])
    spans.define(schema(ruled(NUMBER, "self > 0")))
    spans.change(high=1, items=[{"name": "b", "size": 1}, {"name": "a", "size": 0}])
    assert [text.partition(": ")[0] for text in spans.warnings] == [
        "spec.low",
        "spec.plain[0]",
        "spec.items[1].size",
    ]
    assert causes(spans.change, low=-1)[0].startswith("spec.low: ")
    assert causes(spans.change, plain=[0, 1])[0].startswith("spec.plain[0]: ")  # Its items have no keys.


@pytest.mark.parametrize("rule", ["self.spec.low > 0", "self.spec.high > 0"], ids=["false", "error"])
def test_an_object_that_breaks_a_rule_of_the_root_can_lose_its_finalizer(spans, rule):
    spans.define(SPAN)
    spans.add(low=0)
    spans.change({"finalizers": ["example.com/a"]})
    spans.define(SPAN, rule)
    assert "finalizers" not in spans.change({"finalizers": None})["metadata"]
    assert rule in spans.warnings[0]
    assert causes(spans.change, low=-1)


def test_a_rule_that_cannot_be_evaluated_warns_and_the_others_hold(spans):
    schema = record(low=NUMBER, all=listed(NUMBER, maxItems=200))
    spans.define(ruled(schema, "self.all.all(x, self.all.all(y, x < 0 || y >= 0))", "self.low > 0"))
    assert len(causes(spans.add, low=0, all=[1] * 200)) == 1
    assert spans.add(low=1, all=[1] * 200)
    assert spans.warnings[-1].endswith("was not checked, as its loops take more than 10,000 turns")


def test_a_request_that_runs_out_of_budget_says_so_once(spans):
    spans.define(
        record(all=listed(ruled(TEXT, "!self.matches('a{1000}b{1000}c{1000}d{1000}')"), maxItems=2000))
    )
    spans.add(all=["a"] * 2000)
    assert spans.warnings == [
        "some validation rules were not checked, as the request's expressions take too much work in all"
    ]


@pytest.mark.parametrize(
    ("rule", "field", "why"),
    [
        ({"rule": " "}, "rule", "rule is not specified"),
        ({"rule": "self.low <"}, "rule", "Syntax error"),
        ({"rule": "true ||\nfalse"}, "message", "message must be specified if rule contains line breaks"),
        ({"message": "a\nb"}, "message", "must not contain line breaks"),
        ({"messageExpression": "self.low"}, "messageExpression", "must evaluate to a string"),
        ({"messageExpression": "self.lo"}, "messageExpression", "messageExpression compilation failed"),
        ({"messageExpression": "'a' + string(self.low)"}, "messageExpression", "cost exceeds budget"),
        ({"reason": "Because"}, "reason", "Unsupported value"),
        ({"fieldPath": ".lo"}, "fieldPath", "must be a valid path"),
        ({"optionalOldSelf": True}, "optionalOldSelf", "may not be set if oldSelf is not used"),
    ],
)
def test_a_definition_with_a_bad_rule_is_refused(spans, rule, field, why):
    cause = causes(spans.define, ruled(SPAN, {"rule": ORDERED} | rule))[0]
    assert cause.startswith(f"{RULE}.{field}: ") and why in cause


def test_a_transition_rule_is_refused_in_a_list_without_keys(spans):
    (cause,) = causes(spans.define, listed(record(a=ruled(NUMBER, "self == oldSelf"))))
    assert cause.endswith(f"uncorrelatable portion of the schema within {SPEC}")


def test_a_rule_is_refused_where_it_would_not_be_run(spans):
    assert "must be empty to be structural" in causes(spans.define, SPAN | {"allOf": [ruled({}, ORDERED)]})[0]


def test_a_default_must_obey_its_rules(spans):
    (cause,) = causes(spans.define, record(low=ruled(NUMBER | {"default": 0}, "self > 0")))
    assert cause.startswith(f"{SPEC}.properties[low].default: ")


def test_the_cost_of_a_rule_counts_once_for_each_item(spans):
    item = ruled(TEXT, "self.matches('^[a-z]+$')")
    assert "estimated rule cost exceeds budget" in causes(spans.define, listed(item))[0]
    spans.define(listed(item, maxItems=100))


def test_a_stored_definition_whose_rule_does_not_compile_stays_in_use(spans):
    stored = Spans().define(SPAN)
    stored["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = record(
        spec=ruled(SPAN, "self.lo > 1", ORDERED)
    )
    spans.database.load(DEFINITION.resource, stored)
    assert causes(spans.add, low=2, high=1)
    assert spans.add(low=1, high=2)
    assert 'the rule "self.lo > 1" was not checked, as it does not compile' in spans.warnings[-1]
    spans.writer.patch(DEFINITION, NAME, {"metadata": {"labels": {"a": "b"}}}, "", spans.options)
    assert spans.warnings[-1].endswith("(accepted only because it is stored already)")
    (cause,) = causes(spans.define, ruled(SPAN, "self.hi > 1", "self.lo > 1"))
    assert "undefined field 'hi'" in cause
