"""Answering in the console, and what is recorded of it."""

import re

import pytest

import parapet
from parapet import Principal, StoreError
from parapet.server import review_search
from parapet.server.console.arguments import laid_out
from tests.server.test_console import DECISIONS, FLEET, INBOX, following, status_of, words
from tests.store import review_suite as suite
from tests.store.test_approvals import TWO_RULES
from tests.support.console import Visit, hold, signed_in
from tests.support.fleet import POLICY, Fleet, new_key

HISTORY = "/console/history"


@pytest.fixture
def both(tmp_path, store_url):
    with Fleet(tmp_path, store_url) as fleet:
        fleet.publish()
        yield fleet


def listed(reply):
    return re.findall(r'<a href="/console/reviews/([0-9a-f]{32})', reply.text)


def badges(reply):
    return re.findall(r'<span class="badge (\w+)">(\w+)', reply.text)


def test_the_decisions_show_each_answer_once_and_page_views_apart(both):
    first, second, third, bob = hold(both), hold(both), hold(both), signed_in(both)
    for review, answer in ((first, "approve"), (second, "reject")):
        bob.get(f"{INBOX}/{review}")
        bob.get(bob.submit(f"{INBOX}/{review}", answer=answer).headers["Location"])
    bob.get(f"{INBOX}/{third}")
    assert bob.submit(f"{INBOX}/{second}", answer="approve").status == 409
    page = bob.get(DECISIONS)
    assert badges(page) == [("deny", "Rejected"), ("allow", "Approved")]
    assert "Total 2 Allowed 1 Held 0 Denied 1" in words(page)
    assert badges(bob.get(DECISIONS, action="review_view")) == [("plain", "Viewed")] * 6


def test_an_answer_that_an_agent_passes_on_counts_once(fleet, alice):
    fleet.publish()
    fleet.enrol(answers=True)
    governor = parapet.configure(fleet.govern())
    governor.reviews.approve(suite.hold(suite.refund, "A1", 250), by=suite.MARIA)
    governor.close()
    assert badges(signed_in(fleet).get(DECISIONS, action="approve")) == [("allow", "Approved")]


def test_an_answer_is_not_taken_without_its_record(both, monkeypatch):
    def fail(*_, **__):
        raise StoreError("the store failed")

    review, bob = hold(both), signed_in(both)
    monkeypatch.setattr(both.plane.ingest, "add", fail)
    assert bob.submit(f"{INBOX}/{review}", answer="approve").status == 503
    assert status_of(both, review) == "pending"


def test_a_second_click_is_the_same_answer_but_a_colleagues_is_late(fleet):
    fleet.publish()
    path, bob = f"{INBOX}/{hold(fleet)}", signed_in(fleet)
    assert [bob.submit(path, answer="approve").headers["Location"] for _ in range(2)] == [path] * 2
    assert signed_in(fleet, "carol").submit(path, answer="approve").status == 409


@pytest.mark.parametrize("several", [False, True])
def test_an_answer_after_the_sign_in_has_ended_is_said_to_be_lost(fleet, several):
    fleet.publish()
    review, visit = hold(fleet), Visit(fleet.url)
    form = visit.get(
        visit.post(INBOX if several else f"{INBOX}/{review}", answer="approve").headers["Location"]
    )
    target = re.search(r'name="next" value="([^"]+)"', form.text)[1]
    page = visit.get(visit.sign_in(fleet.token(roles="manager"), next=target).headers["Location"])
    assert all("your answer was not recorded" in words(each) for each in (form, page))
    assert status_of(fleet, review) == "pending"


@pytest.mark.parametrize("change", ["been revoked", "not in the published policies"])
def test_no_run_is_promised_that_an_approval_cannot_bring_about(fleet, alice, change):
    fleet.publish(serial=1)
    parapet.configure(fleet.govern())
    path, bob = f"{INBOX}/{suite.hold(suite.refund, 'A1', 250)}", signed_in(fleet)
    suite.hold(suite.refund, "A2", 250)
    bob.submit(path, answer="approve")
    assert "may run once" in words(bob.get(path))
    if change == "been revoked":
        fleet.plane.agents.revoke("support")
    else:
        fleet.publish(POLICY.replace("> 100 ", "> 200 "), serial=2)
    assert "may run once" not in words(bob.get(path))
    assert change in words(bob.get(path)) and change in words(bob.get(INBOX))


def test_calls_that_wait_behind_a_withdrawn_key_are_not_hidden(fleet):
    fleet.publish()
    hold(fleet), hold(fleet), hold(fleet, tenant="acme")
    fleet.signer = new_key()
    fleet.plane, fleet.url = fleet.replica()
    bob = signed_in(fleet)
    inbox = words(bob.get(INBOX))
    assert "2 calls are waiting that nobody can answer" in inbox and "Nothing is waiting" not in inbox
    assert "Bundle not trusted" in words(bob.get(FLEET))
    api = Visit(fleet.url, Authorization=f"Bearer {fleet.token()}").get("/v1/operator/reviews")
    assert api.headers["Parapet-Unanswerable"] == "2"
    fleet.publish()
    assert len(listed(bob.get(INBOX))) == 2


def test_a_review_says_which_approvals_it_still_waits_for(fleet, alice):
    fleet.publish(TWO_RULES)
    parapet.configure(fleet.govern())
    path, bob = f"{INBOX}/{suite.hold(suite.refund, 'A1', 900)}", signed_in(fleet)
    assert "large Waits for you Held by user-confirms Waits for someone else" in words(bob.get(INBOX))
    assert [bob.submit(path, answer="approve").status for _ in range(2)] == [303, 303]
    page = bob.get(path)
    assert "cannot run until someone approves user-confirms" in words(page)
    assert 'value="approve"' not in page.text and listed(bob.get(INBOX)) == []
    signed_in(fleet, "alice", "support").submit(path, answer="approve")
    assert suite.refund("A1", 900) == "refunded"


def test_a_refusal_says_why(fleet):
    fleet.publish(POLICY + '@id("on-leave") forbid (principal == User::"dan", action, resource);')
    path = f"{INBOX}/{hold(fleet)}"
    for who, why in ((("alice",), "own call"), (("dan",), "on-leave"), (("eve", "intern"), "no permit lets")):
        assert why in words(signed_in(fleet, *who).submit(path, answer="approve"))


def test_the_history_has_who_when_and_why_for_approvers_only(both, monkeypatch):
    ids, bob = [hold(both, name=name) for name in ("refund", "pay", "wire")], signed_in(both)
    hold(both)
    bob.submit(f"{INBOX}/{ids[1]}", answer="reject", note="Wrong <b>account</b>\r\nAsk again")
    token = both.token("carol", roles="manager")
    assert (
        both.request("POST", f"/v1/operator/reviews/{ids[0]}/approve", {"note": "Fine"}, token=token)[0]
        == 200
    )
    assert bob.submit(f"{INBOX}/{ids[2]}", answer="approve", note="x" * 1001).status == 400
    page = bob.get(HISTORY)
    assert listed(page) == ids[:2]
    assert re.search(
        r"Rejected large-refund by bob on \d+ \w+ \d{4} [\d:]+ UTC Wrong <b>account</b> Ask again",
        words(page),
    )
    assert [listed(bob.get(HISTORY, **query)) for query in ({"text": "CAROL"}, {"text": "account"}, {"after": ids[0]})] == [ids[:1], ids[1:2], ids[1:2]]  # fmt: skip
    assert listed(signed_in(both, roles="intern").get(HISTORY)) == listed(signed_in(both, tenant="acme").get(HISTORY)) == []  # fmt: skip


def test_the_inbox_is_searched_and_filtered(both):
    hold(both, {"order": "'A-1'"})
    wanted = hold(
        both, {"order": "'100%_é'"}, who="Zoe", name="pay", rule=("new", "New payee"), agent="billing"
    )
    bob = signed_in(both)
    for query in ({"text": "zoe"}, {"text": "0%_é"}, {"text": "payee"}, {"tool": "pay"}, {"rule": "new"}, {"agent": "billing"}):  # fmt: skip
        assert listed(bob.get(INBOX, **query)) == [wanted], query
    for query in ({"text": "digest"}, {"text": "\0"}, {"tool": "new"}, {"rule": "pay"}):
        assert "No waiting call matches" in words(bob.get(INBOX, **query))


@pytest.mark.parametrize("reads_requester", [False, True])
def test_a_review_is_found_behind_any_number_that_are_not_ones_own(fleet, monkeypatch, reads_requester):
    monkeypatch.setattr(review_search, "MAX_EXAMINED", 5)
    monkeypatch.setattr("parapet.store.sql_reviews.PAGE_REVIEWS", 2)
    condition = 'context.requester == User::"zoe"' if reads_requester else 'resource == Tool::"pay"'
    fleet.publish(POLICY + f'permit (principal in Role::"clerk", action == Action::"approve", resource) when {{ {condition} }};')  # fmt: skip
    hold(fleet, who="bob", name="refund" if reads_requester else "pay")
    for _ in range(11):
        hold(fleet)
    wanted, bob = (
        hold(fleet, who="zoe", name="refund" if reads_requester else "pay"),
        signed_in(fleet, roles="clerk"),
    )
    pages = [bob.get(INBOX)]
    while following(pages[-1]):
        assert "more to look through" in words(pages[-1])
        pages.append(bob.get(following(pages[-1])))
    assert (listed(pages[-1]), len(pages)) == ([wanted], 3 if reads_requester else 1)


def test_several_are_answered_at_once_and_each_outcome_is_shown(fleet):
    fleet.publish()
    ids, bob = [hold(fleet), hold(fleet), hold(fleet, who="bob"), hold(fleet)], signed_in(fleet)
    signed_in(fleet, "carol").submit(f"{INBOX}/{ids[1]}", answer="reject")
    done = bob.submit(INBOX, answer="approve", **{f"pick-{id}": "on" for id in ids[:3]})
    page = words(bob.get(done.headers["Location"]))
    assert "You approved 1 of 3" in page and page.count("changed nothing") == 2 and "own call" in page
    maria = fleet.plane.operators.authenticate(
        fleet.plane.operators.issue(Principal("maria", roles="manager"))
    )
    assert [fleet.plane.reviews.get(maria, id).review.status for id in ids] == ["approved", "rejected", "pending", "pending"]  # fmt: skip
    assert bob.submit(INBOX, answer="approve").status == 400


def test_the_next_review_keeps_the_filters_and_comes_round(fleet):
    fleet.publish()
    first, _, last = (hold(fleet, name=name) for name in ("pay", "refund", "pay"))
    bob = signed_in(fleet)
    for after, expected in ((first, last), (last, first)):
        assert (
            bob.get(f"{INBOX}/next", after=after, tool="pay").headers["Location"]
            == f"{INBOX}/{expected}?tool=pay"
        )
    assert bob.get(f"{INBOX}/next", tool="none").headers["Location"] == f"{INBOX}?tool=none"


def test_arguments_read_like_a_form_or_a_letter(fleet):
    fleet.publish()
    given = {
        "body": "Dear Zoë,\n\nit's done.\u202e",
        "items": [{"sku": "B-2", "gift": True}],
        "code": "250",
        "cc": None,
    }
    parapet.configure(fleet.govern(share_review_args=True))
    with parapet.governance("alice"):
        suite.hold(parapet.governed_tool(lambda amount, **more: None, name="refund"), 250, **given)
    page = signed_in(fleet).get(INBOX)
    assert "Dear Zoë,<br><br>it&#39;s done.<mark>U+202E</mark>" in page.text
    assert "sku B-2" in words(page) and "gift Yes" in words(page) and "cc Nothing" in words(page)
    assert '<span class="text quoted">250</span>' in page.text


@pytest.mark.parametrize(
    "literal", ["'a' # and more", "'[REDACTED]' <redacted 5c1f>", "open('x')", "[" * 500, "-" * 9000 + "x", "{**a}", "[]", "1\n2"], ids=range(8)
)  # fmt: skip
def test_what_is_not_understood_is_shown_as_it_was_written(literal):
    assert laid_out(literal) == ("literal", literal, ())
