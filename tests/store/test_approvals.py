"""One approval for each rule, notes and `on_review`, in a store and through a control plane."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import parapet
from parapet import Principal, ReviewError, governance
from parapet.store import sql_reviews as sql
from parapet.store.database import Database
from tests.store.review_suite import ALICE, LARGE, MARIA, POLICY, hold, plain_denial, refund
from tests.support import PERMIT, audit_events, denial
from tests.support.fleet import Fleet

pytestmark = pytest.mark.usefixtures("alice")

TWO_RULES = (
    PERMIT
    + LARGE
    + """
@id("user-confirms") @action("review") forbid (principal, action == Action::"tool_call", resource == Tool::"refund");
@self_approve permit (principal, action == Action::"approve", resource)
when { principal == context.requester && context.held_by.contains("user-confirms") };
permit (principal in Role::"manager", action == Action::"approve", resource) when { context.held_by.contains("large") };
permit (principal in Role::"director", action == Action::"approve", resource);
"""
)
DIRECTOR = Principal("dora", roles="director")


@pytest.fixture(params=["store", "control plane"])
def start(request, govern, store_url, tmp_path):
    if request.param == "store":
        yield lambda cedar=TWO_RULES, **options: govern(cedar, store=store_url, **options).reviews
        return
    with Fleet(tmp_path, store_url) as fleet:
        fleet.enrol(answers=True)

        def start(cedar=TWO_RULES, **options):
            if not fleet.plane.bundles.all():
                fleet.publish(cedar)
            return parapet.configure(fleet.govern(share_review_args=True, **options)).reviews

        yield start


def test_each_rule_needs_its_own_approval(start, capsys):
    reviews, id = start(), hold(refund, "A1", 900)
    review = reviews.approve(id, by=ALICE)
    assert (review.status, review.waiting_for, review.answered_by) == ("pending", ("large",), None)
    assert hold(refund, "A1", 900) == id
    assert reviews.pending(by=ALICE) == []
    assert reviews.pending(by=MARIA)[0].arguments["amount"] == "900"
    with pytest.raises(ReviewError, match="waits for large"):
        reviews.approve(id, by=ALICE)
    review = reviews.approve(id, by=MARIA, note=" Photo seen.\r\n")
    assert (review.status, review.waiting_for, review.arguments) == ("approved", (), None)
    assert [(each.by, each.outcome, each.rules, each.note) for each in review.answers] == [
        (ALICE.uid, "approved", ("user-confirms",), None),
        (MARIA.uid, "approved", ("large",), "Photo seen."),
    ]
    assert review.created <= review.answers[0].at <= review.answers[1].at
    assert refund("A1", 900) == "refunded"
    events = audit_events(capsys)
    assert events[-1]["context"]["approved_by"] == f"{ALICE.uid}, {MARIA.uid}"
    assert "Photo" not in str(events)


def test_one_answer_covers_all_that_its_giver_may_approve_and_no_more(start):
    reviews = start()
    assert reviews.approve(hold(refund, "A1", 900), by=DIRECTOR).answers[0].rules == (
        "large",
        "user-confirms",
    )
    assert refund("A1", 900) == "refunded"
    assert reviews.approve(hold(refund, "A2", 900), by=MARIA).waiting_for == ("user-confirms",)
    plain_denial(reviews.approve, hold(refund, "A2", 900), by=Principal("bob"))


def test_approvals_that_race_both_count(start):
    reviews = start()
    for order in range(4):
        id = hold(refund, order, 900)
        with ThreadPoolExecutor(2) as pool:
            given = list(pool.map(lambda who, id=id: reviews.approve(id, by=who), (ALICE, MARIA)))
        assert sorted(each.status for each in given) == ["approved", "pending"]


def test_whoever_may_approve_a_rule_may_reject_and_the_model_is_told_why(start, capsys):
    reviews, id = start(), hold(refund, "A1", 900)
    reviews.approve(id, by=ALICE, note="Yes")
    for note, error in (("x" * 1001, ValueError), (5, TypeError), ("\ud800", TypeError)):
        with pytest.raises(error, match="note"):
            reviews.reject(id, by=ALICE, note=note)
    review = asyncio.run(reviews.reject_async(id, by=ALICE, note="Offer a voucher.\0"))
    assert (review.status, review.waiting_for) == ("rejected", ())
    denied = denial(refund, "A1", 900.0)
    assert denied.messages == ("Offer a voucher.\0",)
    assert "voucher" in str(denied) and "voucher" not in f"{denied.decision}{audit_events(capsys)}"


def test_an_answer_that_changes_nothing_is_not_audited_as_one(start, capsys):
    reviews, id = start(), hold(refund, "A1", 900)
    reviews.reject(id, by=MARIA)
    audit_events(capsys)
    with pytest.raises(ReviewError):
        reviews.approve(id, by=DIRECTOR)
    assert audit_events(capsys) == []


def test_on_review_is_told_of_each_step_once(start):
    told = []

    def on_review(step, review):
        told.append((step, review.id, review.session, review.arguments))
        raise RuntimeError("changes no outcome")

    reviews = start(on_review=on_review)
    with governance(ALICE, session="chat-7"):
        first = hold(refund, "A1", 900)
        assert hold(refund, "A1", 900) == first
        reviews.approve(first, by=ALICE), reviews.approve(first, by=MARIA)
        assert refund("A1", 900) == "refunded"
    reviews.reject(second := hold(refund, "A2", 900), by=MARIA)
    assert told == [
        *((step, first, "chat-7", None) for step in ("requested", "approved", "used")),
        *((step, second, None, None) for step in ("requested", "rejected")),
    ]
    with pytest.raises(TypeError, match="on_review"):
        start(on_review=asyncio.sleep)


def test_an_expiry_is_told_once_by_a_process_that_listens(start):
    told = []
    deaf, id = start(review_ttl=0.05), hold(refund, "A1", 900)
    time.sleep(0.06)
    assert deaf.wait(id, 0) == "expired"
    for reviews in (start(on_review=lambda step, review: told.append((step, review.id))) for _ in range(2)):
        assert (reviews.wait(id, 0), reviews.pending(by=MARIA)) == ("expired", [])
    again = hold(refund, "A1", 900)
    assert told == [("expired", id), ("requested", again)]


def test_a_review_store_that_knows_only_whole_answers_takes_no_part_for_one(govern, store_url):
    class Whole(sql.SqlReviews):
        def answer(self, review_id, status, by):
            return super().answer(review_id, status, by)

    store = Whole(Database(store_url))
    reviews, id = govern(POLICY, review_store=store).reviews, hold(refund, "A1", 900)
    assert reviews.approve(id, by=MARIA).status == "approved"
    with pytest.raises(ReviewError, match="it is approved"):
        reviews.reject(id, by=MARIA)
    reviews, id = govern(TWO_RULES, review_store=store).reviews, hold(refund, "A2", 900)
    with pytest.raises(parapet.StoreError):
        reviews.approve(id, by=ALICE)
    assert reviews.wait(id, 0) == "pending"
