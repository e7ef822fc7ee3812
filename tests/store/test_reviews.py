"""Reviews on both databases, and what the application and an approver are shown."""

import asyncio
import dataclasses
import enum
import pickle
from collections import OrderedDict
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from parapet import (
    GovernanceReviewRequired,
    Principal,
    StoreError,
    governance,
    governed_answer,
    governed_model,
    governed_tool,
)
from parapet.gate.block import current
from parapet.gate.call import tool_call
from parapet.store.sql_reviews import SqlReviews
from parapet.values.literal import Exact, Loose, Shown
from tests.store.review_suite import APPROVERS, MARIA, POLICY, ReviewSuite, hold, plain_denial, refund
from tests.support import PERMIT

HOLD_PROMPTS = PERMIT + APPROVERS + '@action("review") forbid (principal, action, resource is Model);'
TOKEN = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7bC0eF3hJ6"


class TestDatabases(ReviewSuite):
    @pytest.fixture
    def backend(self, store_url):
        return {"store": store_url}


class Colour(enum.StrEnum):
    RED = "red"


@dataclasses.dataclass
class Point:
    x: int


class Account(pydantic.BaseModel):
    x: int
    _owner: str = ""


class Patch(pydantic.BaseModel, extra="allow"):
    limit: int | None = pydantic.Field(None, alias="theLimit")


def owned_by(owner):
    account = Account(x=1)
    account._owner = owner
    return account


def shown(value):
    return Shown(lambda text, label: text, lambda text: str(hash(text))).write(value)


def test_values_that_a_tool_could_tell_apart_are_bound_and_shown_apart():
    values = [
        *(1, 1.0, True, "1", b"1", Decimal(1), Decimal("1.0"), 0.0, -0.0, None, "None", "", "True"),
        *([1], (1,), {1}, frozenset([1]), [1, 2], [2, 1], [[1], 2], ["1, 2"], ["a", "b"], ['a", "b'], [], {}),
        *({"x": 1}, {"x": 1, "y": None}, {1: 1}, {"1": 1}, Point(1), Account(x=1), owned_by("bob")),
        *(Patch(), Patch(theLimit=None), Patch(theLimit=1, limit=1), Patch(theLimit=2, limit=1), Patch(theLimit=1, limit=2), Patch(theLimit=1, extra_limit=2)),
        *(OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), "red", Colour.RED, Path("red"), "red\u200b", "red\ufe0f"),
        *(date(2030, 1, 1), datetime(2030, 1, 1), datetime(2030, 1, 1, tzinfo=UTC), "2030-01-01"),
        *(pydantic.SecretStr("one"), pydantic.SecretStr("two"), "é", "e\u0301", "\U0001f600", "\ud83d\ude00"),
    ]  # fmt: skip
    assert len({Exact().write(value) for value in values}) == len(values)
    assert len(set(map(shown, values))) == len(values)
    assert shown("a\u200b\ufe0f\u202e\x1b\n").isascii()


def test_the_order_of_keys_and_of_a_set_does_not_matter():
    assert list({0, 8}) != list({8, 0})
    assert Exact().write({"a": {0, 8}, "b": 2}) == Exact().write({"b": 2, "a": {8, 0}})


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from([0.0, 1.0]) | st.text('1a",[]: ', max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text('a":', max_size=2), inner, max_size=1),
    max_leaves=3,
)  # fmt: skip


@given(st.lists(JSON, min_size=10, max_size=30))
def test_only_identical_values_are_written_alike(values):
    assert len({Exact().write(value) for value in values}) == len(set(map(repr, values)))


@pytest.mark.parametrize(
    ("one", "other"),
    [(250, "250.00"), (0.1, Decimal("0.10")), (True, "true"), (["a", "b"], ("B ", "ａ")), (Point(1), {"x": 1.0, "y": None}), (Patch(), Patch(theLimit=None))],
)  # fmt: skip
def test_respellings_are_loosely_the_same(one, other):
    assert Loose().write(one) == Loose().write(other) != Loose().write([one, "more"])


def itself():
    loop = []
    loop.append(loop)
    return loop


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (object, "type object cannot be compared"),
        (lambda: (letter for letter in "ab"), "cannot be compared"),
        (lambda: print, "cannot be compared"),
        (itself, "nested more than 100"),
        (lambda: "x" * 1_000_001, "more than 1,000,000 characters"),
        (lambda: [0] * 100_001, "more than 1,000,000 characters"),
    ],
)
def test_a_call_that_cannot_be_compared_or_shown_whole_is_denied(govern, alice, value, cause):
    govern(POLICY)
    assert refund("A1", 5, value()) == "refunded"
    decision = plain_denial(refund, "A1", 250, value())
    assert cause in decision.reason and decision.errors
    assert alice.held == []


def test_a_long_argument_is_shown_whole(govern, alice):
    note = "many words " * 50_000 + "the end"
    reviews = govern(POLICY).reviews
    assert reviews.get(hold(refund, "A1", 250, note), by=MARIA).arguments["note"] == repr(note)


def test_secrets_are_redacted_yet_told_apart(govern, alice, tmp_path):
    reviews = govern(POLICY).reviews
    notes = [f"use {TOKEN}", f"use {TOKEN[:-1]}7", "use [REDACTED:github_token]", {TOKEN: 1}]
    notes += [{"password": "k9!Xw2#pLq7z"}, pydantic.SecretStr("k9!Xw2#pLq7z"), TOKEN.encode()]
    seen = [reviews.get(hold(refund, "A1", 250, note), by=MARIA).arguments["note"] for note in notes]
    assert len(set(seen)) == len(notes)
    assert ["<redacted " in each for each in seen] == [True, True, False, True, True, True, True]
    assert not any(secret in on_disk(tmp_path) for secret in (TOKEN[4:-1].encode(), b"k9!Xw2"))


def on_disk(folder):
    return b"".join(file.read_bytes() for file in folder.glob("store.db*"))


def test_arguments_leave_the_disk_with_the_answer(govern, alice, tmp_path):
    reviews = govern(POLICY).reviews
    id = hold(refund, "canary", 250)
    assert b"canary" in on_disk(tmp_path)
    reviews.reject(id, by=MARIA)
    assert b"canary" not in on_disk(tmp_path)


def test_a_prompt_is_never_stored_and_its_hash_depends_on_the_key(govern, alice, tmp_path):
    ids = [hold(govern(HOLD_PROMPTS, review_key=key * 32).check_input, "canary") for key in "aab"]
    assert ids[0] == ids[1] != ids[2]
    assert b"canary" not in on_disk(tmp_path) and b"a" * 32 not in on_disk(tmp_path)


def test_the_block_lists_held_calls_with_their_exact_arguments(govern, alice):
    reviews = govern(POLICY).reviews
    note = ["canary"]
    id = hold(refund, "A1", Decimal("250.10"), note)
    hold(refund, "A1", Decimal("250.10"), note)
    note.append("added later")
    with governance("bob"):
        hold(refund, "A2", 300)
    mine, bobs = alice.held
    assert (mine.review_id, mine.name, mine.held_by, bobs.principal) == (id, "refund", ("large",), Principal("bob"))  # fmt: skip
    assert "canary" not in repr(mine)
    reviews.approve(id, by=MARIA)
    assert refund(**pickle.loads(pickle.dumps(mine)).args) == "refunded"


def test_a_prompts_approval_covers_what_is_not_scanned_but_not_credentials(govern, alice):
    reviews = govern(HOLD_PROMPTS).reviews

    @governed_model(scan="messages")
    def ask(messages, system, api_key):
        return list(messages)

    reviews.approve(hold(ask, iter(["hi"]), "be kind", "one"), by=MARIA)
    assert "api_key" not in alice.held[0].args
    hold(ask, iter(["hi"]), "be rude", "one")
    assert ask(iter(["hi"]), "be kind", "two") == ["hi"]


def test_a_held_stream_is_replayed_once_approved(govern, alice):
    reviews = govern(HOLD_PROMPTS.replace("Model", "Answer")).reviews

    @governed_answer
    def reply():
        yield from ("Hel", "lo")

    reviews.approve(hold(next, reply()), by=MARIA)
    assert alice.held[0].content == ["Hel", "lo"]
    assert list(reply()) == ["Hel", "lo"]


def test_a_transform_that_fails_spends_no_approval(govern, alice):
    alter = (
        '@stage("pre") @action("alter") @alter_with("shout") permit (principal, action, resource is Model);'
    )
    working = [True]
    reviews = govern(HOLD_PROMPTS + alter, transforms={"shout": lambda text: working[0] and text.upper()}).reviews  # fmt: skip
    ask = governed_model(lambda text: text, name="ask")
    reviews.approve(hold(ask, "hi"), by=MARIA)
    working.clear()
    assert plain_denial(ask, "hi").errors
    working.append(True)
    assert ask("hi") == "HI"


def test_asking_ahead_queues_but_spends_and_counts_nothing(govern, decisions):
    counted = (
        "forbid (principal, action, resource is Tool) when { context has usage && context.usage.n > 1 };"
    )
    governor = govern(POLICY + counted, {"checks.toml": '[budgets.n]\ntool = "refund"\nwindow = "1h"'})
    keeper = governor.keeper
    with governance("alice", session=True) as session:
        call = tool_call("refund", {"amount": 250}, (), None, None, True)
        (id,) = {asyncio.run(keeper.held_async(call)).review_id for _ in range(3)}
        assert [held.review_id for held in session.held] == [id]
        governor.reviews.approve(id, by=MARIA)
        decisions.clear()
        assert [asyncio.run(keeper.held_async(call)) for _ in range(3)] == [None] * 3
        assert (decisions, current.get().history.memory.past.tool_calls) == ([], 0)
        assert keeper.enforce(call).verdict.effect == "allow"
        assert governor.reviews.wait(id, 0) == "used"
        plain_denial(governor.authorize_tool, "refund", {"amount": 1})


def test_a_shadow_review_queues_nothing(govern, alice, tmp_path):
    govern(POLICY.replace('@id("large")', '@mode("shadow")'))
    assert governed_tool(lambda amount: "ran", name="refund")(250) == "ran"
    assert not on_disk(tmp_path)


@pytest.mark.parametrize(
    "options",
    [{"review_ttl": 0}, {"review_ttl": "24h"}, {"review_key": "short"}, {"max_pending_reviews": 0},
     {"store_timeout": float("nan")}, {"session_ttl": -1}],
)  # fmt: skip
def test_bad_options_are_refused(govern, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        govern(POLICY, **options)


@pytest.mark.parametrize("is_async", [False, True])
def test_a_wait_outlasts_a_short_outage_only(govern, monkeypatch, is_async):
    reviews, script = govern(POLICY).reviews, []
    with governance("alice"), pytest.raises(GovernanceReviewRequired) as held:
        governed_tool(lambda amount: None, name="refund")(250)
    id, get = held.value.review_id, SqlReviews.get

    def flaky(store, id):
        if (step := script.pop(0) if len(script) > 1 else script[0]) == "down":
            raise OSError
        return get(store, id) if step == "up" else dataclasses.replace(get(store, id), status=step)

    def wait(timeout, *steps):
        script[:] = steps
        return asyncio.run(reviews.wait_async(id, timeout)) if is_async else reviews.wait(id, timeout)

    monkeypatch.setattr(SqlReviews, "get", flaky)
    assert wait(None, "up", "down", "down", "approved") == "approved"
    for timeout, steps in ((None, ["down"]), (0.5, ["up", "down"])):
        with pytest.raises(StoreError):
            wait(timeout, *steps)
    monkeypatch.setattr("parapet.gate.reviews.OUTAGE_SECONDS", 0.1)
    with pytest.raises(StoreError):
        wait(None, "up", "down")
