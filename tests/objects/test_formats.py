"""Formats and defaults in custom schemas, with the answers that kube-apiserver 1.34.3 gave."""

import pytest

from controlplane.objects.custom.pruning import Shaping
from controlplane.objects.custom.validation import Checker

UUID1, UUID3 = "a8098c1a-f86e-11da-bd1a-00112444be1e", "bcd02e22-68f0-3046-a512-327cca9def8f"
UUID4, UUID5 = "025b0d74-00a2-4048-bf57-227c5111bb34", "886313e1-3b8a-5372-9b90-0c9aee199e5d"
FORMATS = [
    ("bsonobjectid", ["507f1f77bcf86cd799439011"], ["abcdef"]),
    ("byte", ["YQ==", "YWJj"], ["", "YQ", "Y==="]),
    ("cidr", ["1.2.3.4/8", "01.2.3.4/08"], ["1.2.3.4", "::/129"]),
    ("creditcard", ["4111 1111 1111 1111"], ["4111111111111112"]),
    ("date", ["2024-01-01", "0000-01-01"], ["2024-02-30"]),
    ("date-time", ["2024-01-01t00:00:00z"], ["2024-01-01", "2024-01-01T24:00:00Z", "2024-01-01T00:00:00"]),
    ("duration", ["0", "-1.5h", "3 days", "P1D", "1h 30m"], ["", "1", "1 x"]),
    ("email", ["a@b", "A <a@b.c>"], ["a", "a b@c", "a@b@c", "a.@b"]),
    ("hexcolor", ["#fff", "abcdef"], ["ffff"]),
    ("hostname", ["a", "a-b", "A.COM", "é.com"], ["", "a.b", "a_b", "-a", "a.bc.", "a" * 64]),
    ("ipv4", ["1.2.3.4", "01.2.3.4"], ["::1", "a.b"]),
    ("ipv6", ["::1"], ["1.2.3.4", "fe80::1%e"]),
    ("isbn", ["0321751043", "978-0321751041"], ["0321751044"]),
    ("isbn10", ["0321751043"], ["978-0321751041"]),
    ("isbn13", ["978-0321751041"], ["0321751043"]),
    ("mac", ["00:11:22:33:44:55", "0011.2233.4455"], ["00:11-22:33:44:55", "00:11:22:33:44:55:66"]),
    ("rgbcolor", ["rgb(1, 2,255)"], ["rgb(1,2,256)"]),
    ("ssn", ["123-45-6789"], ["123456789"]),
    ("uri", ["/a", "a:b", "http://[::1]:1"], ["a/b", "http://a b", "http://a:x", "http://a/%zz"]),
    ("uuid", [UUID1], ["a"]),
    ("uuid3", [UUID3], [UUID1]),
    ("uuid4", [UUID4], [UUID3]),
    ("uuid5", [UUID5], [UUID4]),
    ("k8s-short-name", ["a_b"], []),
    ("int32", [2**40], []),
]


@pytest.mark.parametrize(("format_", "good", "bad"), FORMATS, ids=[row[0] for row in FORMATS])
def test_a_format_accepts_what_upstream_accepts(format_, good, bad):
    checker = Checker({"format": format_})
    assert [value for value in (*good, *bad) if list(checker.errors(value))] == bad


def test_a_nullable_field_gets_its_default_only_when_it_is_missing():
    of = {"type": "object", "properties": {"n": {"type": "string", "nullable": True, "default": "d"}}}
    assert Shaping().whole({}, of) == {"n": "d"}
    assert Shaping().whole({"n": None}, of) == {"n": None}


def test_no_number_is_a_multiple_of_zero():
    assert [error.reason for error in Checker({"multipleOf": 0}).errors(1)] == ["FieldValueInvalid"]
