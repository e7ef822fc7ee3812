"""`context.usage`, on both databases."""

import decimal
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from parapet import PolicyError, Principal, governance, governed_tool
from parapet.store import schema
from tests.store.review_suite import APPROVERS, MARIA, hold, plain_denial, refund, rewrite
from tests.store.tools import age, budget, rows
from tests.support import PERMIT, forbid_tool, outcome

pytestmark = pytest.mark.usefixtures("alice")

LIMIT = forbid_tool("context.usage.spent > 100", "refund")


@pytest.fixture
def start(govern, store_url):
    return lambda cedar=LIMIT, checks=None: govern(
        cedar, {"checks.toml": checks or budget()}, store=store_url
    )


def fits(governor, amount, **options):
    decision = governor.authorize_tool("refund", {"amount": amount}, raise_on_deny=False, **options)
    assert not decision.errors
    return decision.allowed


def test_a_large_refund_cannot_be_split_and_denied_calls_do_not_count(start):
    governor = start()
    assert [fits(governor, amount) for amount in (40, 40, 40, 20, 0, 0.01)] == [True, True, False, True, True, False]  # fmt: skip


def test_sums_are_exact_whatever_the_decimal_context(start):
    governor = start(LIMIT.replace("100", "1"))
    with decimal.localcontext(prec=1):
        assert all(fits(governor, amount) for amount in (0.1, 0.2, Decimal("0.45"), Fraction(1, 4)))
        assert not fits(governor, 5e-324)


def test_calls_are_counted_where_nothing_is_summed(start):
    governor = start(LIMIT.replace("100", "2"), budget(sum=None))
    assert [fits(governor, -5) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize("amount", [-1, -0.01, None, "5", True, [5], float("nan"), 2**63, Fraction(1, 3)])
def test_an_amount_that_cannot_be_summed_denies(govern, amount):
    govern(LIMIT, {"checks.toml": budget()})
    decision = plain_denial(refund, "A1", amount)
    assert decision.reason.startswith("denied: a budget sums context.args.amount, which") and decision.errors


@pytest.mark.parametrize(
    ("per", "expected"), [("principal", [True, True]), ("tenant", [False, True]), ("all", [False, False])]
)
def test_who_shares_a_budget(start, per, expected):
    governor = start(checks=budget(per=per))
    assert fits(governor, 100, principal=Principal("alice", tenant="acme"))
    others = (Principal("bob", tenant="acme"), Principal("alice", tenant="other"))
    assert [fits(governor, 1, principal=who) for who in others] == expected


def test_the_window_slides_as_a_plain_sum_would(start, store_url):
    governor, chance, now, allowed = start(), random.Random(5), 0, []
    for step in range(120):
        if step % 6 == 5:
            age(store_url, passed := chance.choice([700, 1400, 4200]))
            now += passed
        amount = Decimal(chance.randrange(3000)) / 100
        expected = amount + sum(each for at, each in allowed if at > now - 3600) <= 100
        assert fits(governor, amount) == expected
        allowed += [(now, amount)] * expected
    assert 30 < len(allowed) < 110
    assert rows(store_url, schema.usage) < len(allowed) / 2


def test_a_clock_that_is_set_back_forgets_nothing(start, store_url):
    governor = start()
    assert fits(governor, 60)
    age(store_url, -86400)
    assert [fits(governor, 30), fits(governor, 30)] == [True, False]


def test_totals_survive_a_change_of_window_or_limit(start):
    assert fits(start(), 90)
    governor = start(LIMIT.replace("100", "120"), budget(window="2h"))
    assert [fits(governor, 40), fits(governor, 30)] == [False, True]


def test_all_of_a_tools_budgets_count_or_none_does(start):
    cedar = forbid_tool("context.usage.spent > 100 || context.usage.calls > 2", "refund")
    governor = start(cedar, budget() + budget("calls", sum=None))
    assert [fits(governor, amount) for amount in (60, 60, 30, 5)] == [True, False, True, False]


def test_a_call_counts_though_its_own_policies_read_no_budget(start):
    governor = start(LIMIT.replace("forbid (principal,", 'forbid (principal in Role::"support",'), budget(per="all"))  # fmt: skip
    with governance("boss"):
        assert refund("A1", 500) == "refunded"
    assert not fits(governor, 1)


def test_an_approved_call_counts_and_a_held_one_does_not(start):
    cap = LIMIT.replace(PERMIT, "").replace("100", "200")
    governor = start(LIMIT.replace("forbid", '@action("review") forbid') + APPROVERS + cap)
    first, second = hold(refund, "A1", 150), hold(refund, "A2", 150)
    assert refund("A3", 50) == "refunded"
    for id in (first, second):
        governor.reviews.approve(id, by=MARIA)
    assert refund("A1", 150) == "refunded"
    plain_denial(refund, "A2", 150)
    assert governor.reviews.wait(second, 0) == "approved"


def test_the_result_gate_sees_the_call_counted_once(start):
    start(LIMIT.replace("forbid", '@stage("result") forbid'))
    assert refund("A1", 100) == "refunded"
    assert plain_denial(refund, "A1", 1).reason.endswith("(the tool has run)")


def test_a_shadow_budget_counts_and_changes_nothing(start, decisions):
    governor = start(LIMIT.replace("forbid", '@id("trial") @mode("shadow") forbid'))
    assert all(fits(governor, amount) for amount in (60, 60, -1))
    assert [context.get("shadow") for *_, context in decisions] == [
        None,
        {"trial": "deny"},
        {"trial": "deny"},
    ]
    rewrite(governor, LIMIT)
    assert not fits(governor, 1)


def test_a_budget_is_absent_at_other_tools(govern):
    cedar = PERMIT + 'forbid (principal, action == Action::"tool_call", resource) when { %s context.usage.spent > 100 };'  # fmt: skip
    other = governed_tool(lambda: "ran", name="other")
    govern(cedar % "context.usage has spent &&", {"checks.toml": budget()})
    assert other() == "ran"
    plain_denial(refund, "A1", 101)
    govern(cedar % "", {"checks.toml": budget()})
    assert outcome(plain_denial(other)) == "error"


@pytest.mark.parametrize(
    ("cedar", "message"),
    [
        (forbid_tool("context.usage.spent > 1", "payout"), 'main.cedar:2: the budget "spent" does not count the tool "payout"'),
        (PERMIT + 'forbid (principal, action, resource) when { resource == Tool::"payout" && context.usage has spent && context.usage.spent > 1 };', "does not count"),
        (forbid_tool("context.usage == {spent: 1}", "refund"), "context.usage cannot be compared as a whole"),
    ],
)  # fmt: skip
def test_a_budget_that_could_never_be_read_is_refused_at_load(govern, cedar, message):
    with pytest.raises(PolicyError, match=message):
        govern(cedar, {"checks.toml": budget()})
