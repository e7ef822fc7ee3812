"""Policies share their equal parts in memory, and still decide and fail each for itself."""

import gc

import pytest

from parapet import Governor, PolicyError
from tests.support import PERMIT, outcome


def on_tools(*clauses):
    forbid = '@id("p{0}") forbid (principal, action, resource == Tool::"t{0}") {1};\n'
    return PERMIT + "".join(forbid.format(*each) for each in enumerate(clauses))


@pytest.mark.usefixtures("alice")
@pytest.mark.parametrize(
    ("value", "expected"),
    [(1, ["deny", "deny", "allow", "error", "error"]), (True, ["error", "error", "error", "deny", "error"])],
)
def test_conditions_that_look_alike_stay_apart(govern, value, expected):
    clauses = [("when", "1"), ("when", "1"), ("unless", "1"), ("when", "true"), ("when", '"1"')]
    governor = govern(on_tools(*(f"{word} {{ context.args.a == {literal} }}" for word, literal in clauses)))
    decisions = [governor.authorize_tool(f"t{n}", {"a": value}, raise_on_deny=False) for n in range(5)]
    assert list(map(outcome, decisions)) == expected


def test_a_repeated_mistake_is_reported_on_each_line(folder):
    with pytest.raises(PolicyError) as caught:
        Governor.from_policy_dir(folder(on_tools(*["when { context.injecton }"] * 3)))
    assert [problem.line for problem in caught.value.problems] == [2, 3, 4]


def test_equal_conditions_are_kept_once(folder):
    def tracked():
        gc.collect()
        return len(gc.get_objects())

    def kept(limits):
        path = folder(on_tools(*(f"when {{ context.args.a > {limit} }}" for limit in limits)))
        before = tracked()
        governor = Governor.from_policy_dir(path)
        assert governor.status.generation == 1
        return tracked() - before

    kept([0])  # The first load imports modules.
    assert kept([5] * 300) < kept(range(300)) / 2
