from datetime import UTC, datetime
from decimal import Decimal

import pytest

from parapet import PolicyError
from parapet.authoring.plain_yaml import Document


def problems(text):
    with pytest.raises(PolicyError) as caught:
        Document("a.yaml", text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[
            ("true", True),
            ("False", False),
            ("null", None),
            ("-12", -12),
            ("0", 0),
            ('"no"', "no"),
            ("'010'", "010"),
        ],
        *[("500.00000000000000001", Decimal("500.00000000000000001")), ("10.0.0.1", "10.0.0.1"), ("=", "=")],
        *[("4111 1111", "4111 1111"), ("|\n  12", "12"), ("2030-01-01 is the day", "2030-01-01 is the day")],
        ("!datetime 2030-01-31T09:00:00Z", datetime(2030, 1, 31, 9, tzinfo=UTC)),
        ("{no: 1, 7: 2}", {"no": 1, "7": 2}),
        ("[&a {x: 1, y: 1}, {y: 2, <<: *a}]", [{"x": 1, "y": 1}, {"x": 1, "y": 2}]),
    ],
)
def test_values(text, value):
    read = Document("a.yaml", f"key: {text}").value["key"]
    assert (read, type(read)) == (value, type(value))


@pytest.mark.parametrize(
    "text",
    [
        "no",
        "NO",
        "On",
        "1e3",
        "1.5E+3",
        "010",
        "0o10",
        "0x1F",
        "1_000",
        "+15551234",
        "1.",
        ".5",
        "12:30",
        "2030-01-31",
        "2030-01-31T09:00:00Z",
        "9" * 5000,
    ],
)
def test_what_yaml_reads_in_two_ways_is_refused(text):
    assert problems(f"a: 1\nb: {text}").startswith(f"a.yaml:2: {text} can be read in two ways")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("a: 1\na: 2", '2: the key "a" is repeated'),
        ("a: {amount: 1,000}", "a value is missing"),
        ("a: !!python/name:os.getcwd x", "is not read"),
        ("a: !datetime soon", "is not a datetime"),
        ("a: &a [*a]", "no finished anchor"),
        ("a: 1\n---\nb: 2", "2: a file holds one YAML document"),
        ("a:\n\tb: 1", "2: syntax error"),
        ("[a]: 1", "a key must be plain text"),
        ("<<: [1]", "takes one mapping"),
        ("a: \x00", "control character"),
        ("[" * 50 + "]" * 50, "nested more than 40"),
        ("[" * 100_000, "nest"),
        (
            "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [*k{n}]\n" for n in range(50)),
            "nested more than 40",
        ),
        (
            "k0: &k0 [x]\n" + "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(20)),
            "aliases expand",
        ),
        (f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]", "aliases expand"),
    ],
    ids=lambda value: value[:20],
)
def test_refusals(text, said):
    assert said in problems(text)
