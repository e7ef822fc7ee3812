"""What every place that keeps reviews must pass. It uses the public API, but to let time pass.

Subclass `ReviewSuite`, and override the fixture `backend`: options that lead a governor to an empty store.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from parapet import (
    GovernanceDenied,
    GovernanceReviewRequired,
    Principal,
    ReviewError,
    governance,
    governed_answer,
    governed_model,
    governed_tool,
)
from tests.store.tools import age
from tests.support import CARD, PERMIT, audit_events, denial

APPROVERS = 'permit (principal in Role::"manager", action == Action::"approve", resource);\n'
LARGE = """
@id("large") @action("review") @review_reason("Above 100")
forbid (principal, action == Action::"tool_call", resource == Tool::"refund") when { context.args.amount > 100 };
"""
POLICY = PERMIT + APPROVERS + LARGE
ALICE, MARIA = Principal("alice", roles="support"), Principal("maria", roles="manager")


@governed_tool(labels="money")
def refund(order, amount, note=None):
    return "refunded"


def hold(function, /, *args, **kwargs):
    """The review id of a call that must be held."""
    with pytest.raises(GovernanceReviewRequired) as caught:
        function(*args, **kwargs)
    return caught.value.review_id


def plain_denial(function, /, *args, **kwargs):
    denied = denial(function, *args, **kwargs)
    assert denied.decision.effect == "deny"
    return denied.decision


def rewrite(governor, cedar):
    with open(f"{governor._supply.origin}/main.cedar", "w") as file:
        file.write(cedar)
    governor.reload()


@pytest.mark.usefixtures("alice")
class ReviewSuite:
    @pytest.fixture
    def backend(self):
        raise NotImplementedError

    @pytest.fixture
    def start(self, govern, backend):
        return lambda cedar=POLICY, **options: govern(cedar, **backend, **options)

    @pytest.fixture
    def reviews(self, start):
        return start().reviews

    def test_pending_reviews_are_paged(self, reviews):
        ids = [hold(refund, f"A{number}", 250) for number in range(5)]

        def page(**options):
            return [review.id for review in reviews.pending(by=MARIA, **options)]

        assert (page(), page(limit=2), page(after=ids[2])) == (ids, ids[:2], ids[3:])
        reviews.approve(ids[1], by=MARIA)  # Answering moves nothing to an earlier page.
        assert (page(limit=2, after=ids[1]), page(limit=2, after=ids[4])) == (ids[2:4], [])
        assert asyncio.run(reviews.pending_async(by=MARIA, limit=1, after=ids[0]))[0].id == ids[2]
        with pytest.raises(ReviewError):
            page(after="0" * 32)
        with pytest.raises(ValueError, match="limit"):
            page(limit=0)

    def test_an_approved_call_runs_once(self, reviews, decisions):
        id = hold(refund, "A1", 250)
        assert hold(refund, amount=250, order="A1") == id
        assert reviews.wait(id, 0) == "pending"
        assert reviews.approve(id, by=MARIA).answered_by == MARIA.uid
        assert reviews.wait(id, 0) == "approved"
        assert refund("A1", 250) == "refunded"
        decision, *_, context = decisions[-1]
        assert (decision.reason, decision.determining_policies) == ("permitted", ("policy0",))
        assert (context["review_id"], context["approved_by"]) == (id, MARIA.uid)
        assert reviews.wait(id, 0) == "used"
        assert hold(refund, "A1", 250) != id

    def test_an_approver_sees_who_what_and_why(self, reviews):
        first, second = hold(refund, "A1", 250), hold(refund, "A2", Decimal("250.10"), note=["x"])
        one, two = reviews.pending(by=MARIA)
        assert (one.id, two.id, one.status) == (first, second, "pending")
        assert (one.subject.requester, one.subject.kind, one.subject.name) == (ALICE, "Tool", "refund")
        assert [rule[:2] for rule in one.subject.rules] == [("large", "Above 100")]
        assert (one.expires - one.created).total_seconds() == 86400
        assert two.arguments == {"order": "'A2'", "amount": "Decimal(250.10)", "note": "['x']"}
        assert reviews.get(second, by=MARIA) == two
        assert "A2" not in repr(two)

    @pytest.mark.parametrize("answer", ["approve", "reject"])
    def test_an_answer_is_final_and_erases_the_arguments(self, reviews, answer):
        id = hold(refund, "A1", 250)
        getattr(reviews, answer)(id, by=MARIA)
        assert reviews.get(id, by=MARIA).arguments is None
        assert reviews.pending(by=MARIA) == []
        for again in (reviews.approve, reviews.reject):
            with pytest.raises(ReviewError, match=f"it is {answer}"):
                again(id, by=MARIA)

    def test_an_approval_does_nothing_for_anyone_or_anything_else(self, start):
        reviews = start(POLICY.replace('resource == Tool::"refund"', 'resource in Label::"money"')).reviews
        payout = governed_tool(lambda order, amount, note=None: "paid", name="payout", labels="money")
        reviews.approve(id := hold(refund, "A1", 250), by=MARIA)
        others = [hold(payout, "A1", 250), hold(refund, "A2", 250), hold(refund, "A1", 250, "unread")]
        others += [hold(refund, "A1", amount) for amount in (251, 250.0, Decimal(250))]
        for who in (Principal("bob"), Principal("alice", tenant="acme")):
            with governance(who):
                others.append(hold(refund, "A1", 250))
        assert len({id, *others}) == 9
        assert refund("A1", 250) == "refunded"

    def test_an_approval_does_not_cover_a_nested_call(self, reviews):
        @governed_tool(name="refund")
        def twice(order, amount):
            return hold(twice, order, amount)

        reviews.approve(id := hold(twice, "A1", 250), by=MARIA)
        assert twice("A1", 250) != id

    def test_a_hard_deny_beats_an_approval_and_does_not_spend_it(self, start):
        governor = start()
        governor.reviews.approve(hold(refund, "A1", 250), by=MARIA)
        rewrite(governor, POLICY + 'forbid (principal, action, resource == Tool::"refund");')
        plain_denial(refund, "A1", 250)
        rewrite(governor, POLICY)
        assert refund("A1", 250) == "refunded"

    @pytest.mark.parametrize(
        "changed",
        [POLICY + LARGE.replace('"large"', '"fraud"'), POLICY.replace("> 100", "> 200")],
        ids=["another rule", "the rule edited"],
    )
    def test_a_rule_that_the_approver_did_not_see_holds_again(self, start, changed):
        governor = start()
        id = hold(refund, "A1", 250)
        rewrite(governor, changed)
        assert hold(refund, "A1", 250) == id
        governor.reviews.approve(id, by=MARIA)
        again = hold(refund, "A1", 250)
        assert again != id
        assert governor.reviews.wait(id, 0) == "superseded"
        governor.reviews.approve(again, by=MARIA)
        assert refund("A1", 250) == "refunded"

    def test_an_approval_outlives_changes_to_other_policies_and_a_restart(self, start):
        start().reviews.approve(hold(refund, "A1", 250), by=MARIA)
        start('forbid (principal in Role::"suspended", action, resource);\n' + POLICY.replace("\n", "\r\n"))
        assert refund("A1", 250) == "refunded"

    def test_a_rejected_call_is_denied_however_it_is_respelt(self, reviews):
        reviews.reject(id := hold(refund, "A1", 250), by=MARIA)
        for args in [("A1", 250)] * 5 + [("A1", 250.0), (" a1\u200b", Decimal("250.00")), ("A1", 250, "")]:
            decision = plain_denial(refund, *args)
            assert decision.reason == "denied: a reviewer rejected this call; do not retry it"
            assert (decision.errors, decision.annotations) == ((), {})
        assert reviews.pending(by=MARIA) == []
        assert reviews.wait(id, 0) == "rejected"
        hold(refund, "A1", 249)
        with governance("bob"):
            hold(refund, "A1", 250)

    def test_rejecting_a_duplicate_leaves_the_approved_call_alone(self, reviews):
        wanted, duplicate = hold(refund, "A1", 250), hold(refund, "A1", 250.0)
        reviews.approve(wanted, by=MARIA)
        reviews.reject(duplicate, by=MARIA)
        assert refund("A1", 250) == "refunded"

    def test_pending_reviews_are_capped_for_each_principal(self, start):
        reviews = start(max_pending_reviews=2).reviews
        first, _ = hold(refund, "A1", 250), hold(refund, "A2", 250)
        decision = plain_denial(refund, "A3", 250)
        assert "already has 2 calls waiting" in decision.reason and decision.errors
        assert hold(refund, "A1", 250) == first
        with governance("bob"):
            hold(refund, "A3", 250)
        reviews.reject(first, by=MARIA)
        hold(refund, "A3", 250)

    def test_whatever_its_status_a_review_expires(self, start, backend):
        reviews = start(review_ttl=600).reviews
        reviews.approve(approved := hold(refund, "A1", 250), by=MARIA)
        reviews.reject(rejected := hold(refund, "A2", 250), by=MARIA)
        pending = hold(refund, "A3", 250)
        age(backend["store"], 599.7)  # The wait sees the rest pass.
        assert reviews.wait(pending, 30) == reviews.wait(approved, 0) == "expired"
        assert reviews.pending(by=MARIA) == []
        assert reviews.get(pending, by=MARIA).arguments is None
        with pytest.raises(ReviewError, match="expired"):
            reviews.approve(pending, by=MARIA)
        assert {hold(refund, order, 250) for order in ("A1", "A2", "A3")}.isdisjoint([approved, rejected, pending])  # fmt: skip

    @pytest.mark.parametrize(
        "who",
        [
            Principal("bob", roles="support"),
            Principal("alice", roles="manager"),
            Principal("maria", tenant="acme", roles="manager"),
            Principal("maria", roles=["manager", "suspended"]),
        ],
        ids=["no approver", "the requester", "another tenant", "suspended"],
    )
    def test_the_approve_gate_refuses(self, start, who):
        reviews = start(POLICY + 'forbid (principal in Role::"suspended", action, resource);').reviews
        id = hold(refund, "A1", 250)
        assert reviews.pending(by=who) == []
        for step in (reviews.approve, reviews.reject, reviews.get):
            plain_denial(step, id, by=who)
        assert reviews.wait(id, 0) == "pending"

    def test_tenants_have_their_own_queues(self, reviews):
        hold(refund, "A1", 250)
        with governance(Principal("alice", tenant="acme")):
            id = hold(refund, "A1", 250)
            manager = Principal("alice2", tenant="acme", roles="manager")
            assert [review.id for review in reviews.pending(by=manager)] == [id]
            reviews.approve(id, by=manager)
            assert refund("A1", 250) == "refunded"

    def test_self_approval_needs_its_annotation(self, start):
        reviews = start(PERMIT + LARGE + "@self_approve " + APPROVERS.replace("manager", "support")).reviews
        reviews.approve(hold(refund, "A1", 250), by=ALICE)
        assert refund("A1", 250) == "refunded"

    def test_the_approve_gate_sees_the_requester_the_rules_and_the_labels(self, start):
        reviews = start(
            PERMIT
            + LARGE
            + """permit (principal, action == Action::"approve", resource in Label::"money")
            when { context.held_by.contains("large") && context.requester in Role::"support" }
            unless { context.requester in Group::"interns" };"""
        ).reviews
        id = hold(refund, "A1", 250)
        for who in (
            Principal("bob"),
            Principal("ian", roles="support", groups="interns"),
            Principal("una", roles="support", groups_known=False),
        ):
            with governance(who):
                hold(refund, "A1", 250)
        assert [review.id for review in reviews.pending(by="maria")] == [id]

    @pytest.mark.parametrize("id", ["", "0" * 32, "' OR 1=1 --", "\0", "\ud800", "../x"], ids=ascii)
    def test_an_unknown_id(self, reviews, id):
        for step in (lambda: reviews.approve(id, by=MARIA), lambda: reviews.wait(id, 1)):
            with pytest.raises(ReviewError, match="no review"):
                step()

    def test_waiting(self, reviews):
        id = hold(refund, "A1", 250)
        assert reviews.wait(id, 0.05) == "pending"
        threading.Timer(0.1, reviews.approve, [id], {"by": MARIA}).start()
        assert reviews.wait(id, 30) == "approved"

    def test_the_whole_flow_on_an_event_loop(self, reviews):
        @governed_tool(name="refund")
        async def pay(amount):
            return "refunded"

        async def flow():
            with pytest.raises(GovernanceReviewRequired) as held:
                await pay(250)
            waiting = asyncio.create_task(reviews.wait_async(held.value.review_id, 30))
            (review,) = await reviews.pending_async(by=MARIA)
            await reviews.approve_async(review.id, by=MARIA)
            return await waiting, await pay(250)

        assert asyncio.run(flow()) == ("approved", "refunded")
        review_id = hold(lambda: asyncio.run(pay(300)))
        asyncio.run(reviews.reject_async(review_id, by=MARIA))
        assert asyncio.run(reviews.get_async(review_id, by=MARIA)).status == "rejected"

    def test_a_check_that_does_not_raise_queues_and_spends_nothing(self, start):
        governor, args = start(), {"amount": 250}
        assert governor.authorize_tool("refund", args, raise_on_deny=False).requires_review
        assert governor.reviews.pending(by=MARIA) == []
        governor.reviews.approve(hold(governor.authorize_tool, "refund", args), by=MARIA)
        assert governor.authorize_tool("refund", args, raise_on_deny=False).requires_review
        assert governor.authorize_tool("refund", args).allowed

    def test_racing_threads_make_one_review_give_one_answer_and_run_once(self, reviews, alice):
        def race(work):
            barrier = threading.Barrier(8)

            def attempt(number):
                barrier.wait()
                try:
                    return work(number)
                except (GovernanceDenied, ReviewError) as error:
                    return getattr(error, "review_id", None)

            with ThreadPoolExecutor(8) as pool:
                return list(pool.map(alice.bind(attempt), range(8)))

        (id,) = set(race(lambda _: refund("A1", 250)))
        assert (
            sum(map(bool, race(lambda n: reviews.approve(id, by=Principal(f"m{n}", roles="manager"))))) == 1
        )
        outcomes = race(lambda _: refund("A1", 250))
        assert (outcomes.count("refunded"), len(set(outcomes)), None in outcomes) == (1, 2, False)

    @pytest.mark.parametrize(("stage", "decorator"), [("pre", governed_model), ("post", governed_answer)])
    def test_a_held_prompt_or_answer_is_shown_only_in_the_block_and_is_still_altered(
        self, start, alice, stage, decorator
    ):
        reviews = start(
            POLICY
            + f"""@id("cards") @stage("{stage}") @action("review")
            forbid (principal, action == Action::"model_call", resource) when {{ context.pii.contains("credit_card") }};
            @stage("{stage}") @action("alter") @alter_with("redact") permit (principal, action == Action::"model_call", resource);"""
        ).reviews
        echo = decorator(lambda text: text, name="echo")
        id = hold(echo, f"Charge {CARD}")
        assert reviews.get(id, by=MARIA).arguments is None
        assert CARD in str(alice.held[0].content)
        reviews.approve(id, by=MARIA)
        assert hold(echo, f"Refund {CARD}") != id
        assert echo(f"Charge {CARD}") == "Charge [REDACTED:credit_card]"

    def test_odd_names_and_text_survive(self, start):
        reviews = start(PERMIT + APPROVERS + LARGE.replace(' == Tool::"refund"', "")).reviews
        odd = "o'brien\0%s :x \\ é" + "long" * 2000
        tool = governed_tool(lambda amount, text: "ran", name=odd)
        with governance(Principal(odd, tenant=odd)):
            id = hold(tool, 250, "\0\ud800" + odd)
            manager = Principal(odd + "2", tenant=odd, roles="manager")
            (review,) = reviews.pending(by=manager)
            assert (review.subject.name, review.arguments["text"]) == (odd, repr("\0\ud800" + odd))
            reviews.approve(id, by=manager)
            assert tool(250, "\0\ud800" + odd) == "ran"

    def test_each_step_is_audited_with_who_took_it_and_no_content(self, reviews, capsys):
        reviews.approve(id := hold(refund, "canary", 250), by=MARIA)
        refund("canary", 250)
        reviews.reject(other := hold(refund, "canary", 300), by=MARIA)
        events = audit_events(capsys)
        assert [(e["step"], e["review_id"], e["by"]) for e in events if e["event"] == "review"] == [
            ("requested", id, ALICE.uid),
            ("approved", id, MARIA.uid),
            ("used", id, ALICE.uid),
            ("requested", other, ALICE.uid),
            ("rejected", other, MARIA.uid),
        ]
        gate = [e for e in events if e.get("action") == "approve"]
        assert [(e["principal"], e["context"]["review_step"]) for e in gate] == [
            (MARIA.uid, "approve"),
            (MARIA.uid, "reject"),
        ]
        assert "canary" not in str(events)
