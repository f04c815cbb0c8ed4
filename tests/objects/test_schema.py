from controlplane.objects import kinds, schema
from controlplane.objects.schema.defaults import DEFAULTS, FILLS
from controlplane.objects.schema.ignored import IGNORED
from controlplane.objects.validation import CHECKS


def test_kinds_of_one_name_are_told_apart_by_their_group():
    found = [schema.root_type(version, "Event") for version in ("v1", "events.k8s.io/v1", "example.com/v1")]
    assert found == ["Event", "events.v1.Event", None]


def test_a_field_says_how_it_is_sent_and_merged():
    ports = schema.json_fields("Container")["ports"]
    assert (ports.type, ports.shape, ports.number, ports.merge_key) == (
        "ContainerPort",
        "list",
        6,
        "containerPort",
    )
    assert (ports.list_type, ports.list_keys) == ("map", ["containerPort", "protocol"])
    assert schema.json_fields("apps.v1.DeploymentSpec")["replicas"].pointer
    assert schema.json_fields("apps.v1.DeploymentSpec")["selector"].atomic


def test_an_inlined_struct_is_nested_only_in_protobuf():
    assert [(field.name, field.number) for field in schema.declared_fields("Volume")] == [
        ("name", 1),
        ("", 2),
    ]
    assert "emptyDir" in schema.json_fields("Volume")


def test_the_tables_name_only_types_and_fields_that_exist():
    named = [
        *((name.rpartition("/")[2], [*row.required, *row.fields]) for name, row in CHECKS.items()),
        *DEFAULTS.items(),
        *((name.rpartition("/")[2], []) for name in (*FILLS, *IGNORED)),
        *((schema.root_type(kind.api_version, kind.name), []) for kind in kinds.BUILT_IN),
    ]
    for type_name, fields in named:
        assert schema.is_struct(type_name), type_name
        assert set(fields) <= set(schema.json_fields(type_name)), type_name
