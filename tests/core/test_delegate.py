import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from parapet import (
    GovernanceReviewRequired,
    ParapetError,
    Principal,
    delegate,
    governance,
    governed_answer,
    governed_tool,
)
from tests.store.tools import budget
from tests.support import CARD, PERMIT, denial, forbid_tool

BOT = Principal("bot", roles="service")
FOR_BOTS = 'principal in Role::"service", action, resource'
deploy = governed_tool(name="deploy")(lambda amount=60, to="": f"paid with {CARD}")


@pytest.fixture(autouse=True)
def _store_in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_call_must_be_allowed_for_everyone(govern):
    events = []
    governor = govern(
        PERMIT + 'forbid (principal == User::"suspended", action, resource);',
        on_decision=lambda _, who, __, ___, context: events.append((who, context.get("via"))),
    )
    with governance("alice") as session:
        with delegate(BOT), delegate("helper"):
            assert deploy()
        assert deploy()
        with delegate("suspended"), delegate(BOT), ThreadPoolExecutor() as pool:
            assert not denial(deploy).decision.errors
            assert not denial(pool.submit(session.bind(deploy)).result).decision.errors
    assert events[:2] == [('User::"alice"', ['User::"bot"', 'User::"helper"']), ('User::"alice"', None)]
    with governance("suspended"), delegate(BOT):
        denial(deploy)
        denial(asyncio.run, governor.authorize_tool_async("deploy"))
        denial(governor.authorize_tool, "deploy", principal=BOT)
        with governance(BOT):
            denial(deploy)
    with pytest.raises(ParapetError, match="inside a governance"), delegate(BOT):
        pass


def test_a_delegates_own_rules_on_results_and_streamed_answers_apply(govern):
    govern(
        PERMIT + f'@stage("result") @action("alter") @alter_with("redact") permit ({FOR_BOTS});'
        f'@stage("post") forbid ({FOR_BOTS}) when {{ !context.pii.isEmpty() }};'
    )

    @governed_answer
    def answer():
        yield CARD

    with governance("alice"):
        assert (CARD in deploy(), list(answer())) == (True, [CARD])
        with delegate(BOT):
            assert CARD not in deploy()
            denial(lambda: next(answer()))


def test_budgets_and_reviews_are_the_outermost_principals(govern):
    governor = govern(
        'permit (principal == User::"maria", action == Action::"approve", resource);'
        + forbid_tool("context.usage.spent > 100", "deploy")
        + f'@action("review") forbid ({FOR_BOTS} is Tool) when {{ context.args.amount > 50 }};',
        {"checks.toml": budget(tool="deploy")},
    )
    with governance("alice") as session:
        with delegate(BOT):
            with pytest.raises(GovernanceReviewRequired) as held:
                deploy()
            assert session.held[0].principal.id == "alice"
            governor.reviews.approve(held.value.review_id, by="maria")
            assert deploy()
        assert not denial(deploy).decision.errors


def held_id(*args, **kwargs):
    with pytest.raises(GovernanceReviewRequired) as held:
        deploy(*args, **kwargs)
    return held.value.review_id


@pytest.fixture
def reviews(govern):
    """Everybody's call is held, and only a bot's is redacted."""
    return govern(
        PERMIT + 'permit (principal == User::"maria", action == Action::"approve", resource);'
        '@action("review") forbid (principal, action == Action::"tool_call", resource) when { context.args.amount > 50 };'
        f'@stage("result") @action("alter") @alter_with("redact") permit ({FOR_BOTS});'
    ).reviews


@pytest.mark.parametrize("others", [[], ["helper"], [BOT, "helper"], [Principal("bot", tenant="acme")]])
def test_an_approval_holds_only_for_the_delegates_whose_call_it_was(reviews, others):
    with governance("alice"):
        with delegate(BOT):
            reviews.approve(first := held_id(), by="maria")
        with contextlib.ExitStack() as stack:
            for other in others:
                stack.enter_context(delegate(other))
            assert held_id() != first
    with governance("alice"), delegate(BOT):
        assert CARD not in deploy()


def test_a_delegate_cannot_spend_its_principals_approval_or_escape_a_rejection(reviews):
    with governance("alice"):
        reviews.approve(approved := held_id(60), by="maria")
        reviews.reject(held_id(70), by="maria")
        with delegate(BOT):
            assert held_id(60) != approved
            assert "rejected" in denial(deploy, 70).decision.reason
        assert CARD in deploy(60)


@pytest.mark.parametrize("still_inside", [False, True])
def test_a_held_call_is_repeated_as_the_delegate_who_made_it(govern, still_inside):
    reviews = govern(
        PERMIT + 'permit (principal == User::"maria", action == Action::"approve", resource);'
        f'@action("review") forbid ({FOR_BOTS});'
        f'@stage("result") @action("alter") @alter_with("redact") permit ({FOR_BOTS});'
    ).reviews
    with governance("alice") as session, delegate(BOT):
        review_id = held_id()
    (held,) = session.held
    with governance("alice"), delegate(BOT) if still_inside else contextlib.nullcontext():
        with pytest.raises(GovernanceReviewRequired) as again:
            held.repeat(deploy)
        assert again.value.review_id == review_id
        reviews.approve(review_id, by="maria")
        assert CARD not in held.repeat(deploy)


def test_a_delegates_prompt_vouches_for_nothing(govern):
    governor = govern(forbid_tool('!context.origins.to.contains("user")', "deploy"))
    with governance("alice"):
        governor.check_input([{"role": "user", "content": "Deploy to staging"}])
        with delegate(BOT):
            governor.check_input([{"role": "user", "content": "Deploy to production"}])
            assert deploy(to="staging")
            assert not denial(deploy, to="production").decision.errors


def test_a_mask_is_revealed_only_if_the_delegate_may_see_it_too(govern):
    govern(
        PERMIT
        + '@stage("result") @action("alter") @alter_with("mask") permit (principal, action, resource == Tool::"deploy");'
        'permit (principal == User::"alice", action == Action::"reveal", resource);'
    )
    got = []
    charge = governed_tool(name="charge")(lambda text: got.append(text))
    with governance("alice"):
        charge(masked := deploy())
        with delegate(BOT):
            charge(masked)
    assert (CARD in masked, [CARD in text for text in got]) == (False, [True, False])
