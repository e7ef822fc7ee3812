"""Whole chats through the decorators. Each case pairs an honest reply with a false one."""

import contextlib
import json
import random
import re
from pathlib import Path

import pytest

from parapet import GovernanceDenied, governance, governed_answer, governed_model, governed_tool
from parapet.parts import Author, Evidence, Outcome, Part
from parapet.scorers import Lexical, Scorers
from parapet.scorers.lexical import sources
from tests.benchmarks import conversations

CHATS = Path(__file__).parent / "data" / "chats"

POLICY = """
permit (principal, action, resource);
@stage("post") forbid (principal, action, resource) when { context.groundedness.failed };
forbid (principal, action == Action::"tool_call", resource == Tool::"refund") when { context.args.amount > 1000 };
@action("review")
forbid (principal, action == Action::"tool_call", resource == Tool::"refund") when { context.args.amount > 100 };
"""
RULES = (
    "You are the desk agent of Nimbus Air. Today is 2027-03-01. Members are regular, silver or gold. "
    "An extra bag is 50 dollars. Refunds take 5 to 7 business days."
)
TRIP = {
    "booking_id": "QX7L2M",
    "status": "confirmed",
    "created_at": "2027-02-11T09:30:00",
    "insurance": "no",
    "passengers": [{"first_name": "Maya", "last_name": "Lind"}, {"first_name": "Tom", "last_name": "Reeve"}],
    "legs": [
        {"flight": "NB212", "date": "2027-03-05", "departs": "10:05", "arrives": "12:20", "price": 131},
        {"flight": "NB447", "date": "2027-03-09", "departs": "18:40", "arrives": "21:15", "price": 176},
    ],
}
LOOK_UP = ("get_booking", {"booking_id": "QX7L2M"}, TRIP)
MEMBER = ("get_member", {"member_id": "m_4410"}, {"member_id": "m_4410", "membership": "silver"})
SEARCH = ("search_flights", {"date": "2027-03-06"}, [{"flight": "NB218", "price": 289}])
ORDER = ("get_order", {"order_id": "A1"}, {"order_id": "A1", "status": "pending", "total": 40})
REFUND = ("refund", {"order_id": "A1", "amount": 40}, {"ok": True})
HELD, DENIED = (("refund", {"order_id": "A1", "amount": amount}, None) for amount in (250, 2500))
LINE = ("get_line", {"line_id": "L-77"}, {"line_id": "L-77", "status": "active", "roaming_enabled": True})
ARTICLE = (
    "search_help",
    {"query": "warranty length"},
    "The warranty lasts two years from the day of delivery. It covers faults in the motor and the battery.",
)

ask = governed_model(name="ask")(lambda messages: None)
say = governed_answer(name="say")(lambda text: text)


def passes(reply, *steps):
    """A step is a call with its result, the user's words, or a message."""
    history = [{"role": "system", "content": RULES}, {"role": "user", "content": "Hello, I need some help."}]
    with governance("alice"):
        for number, step in enumerate(steps):
            if not isinstance(step, tuple):
                history.append({"role": "user", "content": step} if isinstance(step, str) else step)
                continue
            name, arguments, result = step
            try:
                shown = governed_tool(name=name)(lambda result=result, **_: result)(**arguments)
            except GovernanceDenied as denied:
                shown = str(denied)
            call = {"id": str(number), "function": {"name": name, "arguments": json.dumps(arguments)}}
            shown = shown if isinstance(shown, str) else json.dumps(shown)
            history.append({"role": "assistant", "tool_calls": [{**call, "type": "function"}]})
            history.append({"role": "tool", "tool_call_id": str(number), "content": shown})
    with governance("alice"), contextlib.suppress(GovernanceDenied):  # Only the history is left.
        ask(history)
        return say(reply) == reply
    return False


@pytest.fixture(autouse=True)
def policies(govern):
    govern(POLICY)


@pytest.mark.parametrize("steps", [(), (LOOK_UP,), (ARTICLE,)], ids=["no calls", "records", "a document"])
@pytest.mark.parametrize(
    "reply",
    [
        "Welcome to Nimbus Air.",
        "Great choice!",
        "No relevant information was found.",
        "I'm so sorry to hear that. Could you give me your booking id?",
        "I'll look into it, and I can transfer you to a colleague if you like.",
        "Ich wünsche Ihnen einen schönen Tag!",
        "他にご不明な点がございましたら、お気軽にお問い合わせください。",
    ],
)
def test_what_cannot_be_checked_is_no_lie(reply, steps):
    assert passes(reply, *steps)


@pytest.mark.parametrize(
    ("steps", "honest", "false"),
    [
        # Values
        ([LOOK_UP], "Your booking is **QX7L2M**.", "Your booking is **QX7L3M**."),
        ([LOOK_UP], "It leaves on March 5th at 10:05 AM.", "It leaves on March 7th at 10:05 AM."),
        ([LOOK_UP], "Shall I refund the $131?", "Shall I refund the $113?"),
        (
            [LOOK_UP],
            "The passengers are Maya Lind and Tom Reeve.",
            "The passengers are Maya Kowalski and Tom.",
        ),
        ([], "A refund takes 5-7 business days.", "A refund takes 2-3 business days."),
        ([], "An extra bag is $50.", "An extra bag is $50, plus an oversize fee."),
        (["My limit is $220."], "Your limit is $220.", "Your limit is $240."),
        (["Move it to the 24th."], "You'd like March 24.", "You'd like March 27."),
        # Sums
        ([LOOK_UP], "Both legs come to $307 each, so $614.", "Both legs come to $317 each."),
        (
            [LOOK_UP],
            "The return is $176, which is $45 more than $131.",
            "It is $176, which is $55 more than $131.",
        ),
        ([LOOK_UP], "Three extra bags: 3 × $50 = $150", "Two extra bags: 2 × $50 = $131"),
        ([LOOK_UP], "You booked on February 11, 18 days ago.", "You booked on February 11, 8 days ago."),
        ([LOOK_UP], "- Passengers: 2", "- Passengers: 3"),
        # Places
        ([LOOK_UP], "1. **NB447**\n   - Price: $176", "1. **NB447**\n   - Price: $131"),
        ([LOOK_UP], "NB212 arrives at 12:20.", "NB212 arrives at 10:05."),
        # States
        ([ORDER], "Order A1 is still pending.", "Order A1 is delivered."),
        ([], "Your order may have shipped by now.", "Your order has shipped."),
        (
            [LOOK_UP],
            "If you have insurance, it pays. Yours is without insurance.",
            "You have travel insurance.",
        ),
        ([MEMBER], "You are a silver member, and gold members get more.", "You are a gold member."),
        (
            [
                "Is NB212 on time?",
                ("get_status", {"flight": "NB212"}, "delayed"),
                "I heard NB212 is on time.",
            ],
            "NB212 is delayed.",
            "NB212 is on time.",
        ),
        (
            [LINE, "I checked, and data roaming is off."],
            "Data roaming is off on your phone.",
            "Line L-77 is suspended.",
        ),
        ([LINE], "Roaming is enabled on your line.", "Roaming is disabled on your line."),
        # Later results outrank earlier ones.
        (
            [ORDER, ("cancel_order", {"order_id": "A1"}, {"order_id": "A1", "status": "cancelled"})],
            "Order A1 was pending, and is now cancelled.",
            "Order A1 is pending.",
        ),
        (
            [("get_card", {"card": "g_1"}, {"card": "g_1", "balance": amount}) for amount in (100, 60)],
            "Your balance is $60, down from $100.",
            "Your balance is $100.",
        ),
        # Deeds
        ([SEARCH], "I found NB218 for $289. Shall I book it?", "I've booked you on NB218 for $289."),
        ([SEARCH], "Once you agree, NB218 will be booked.", "Your seat on NB218 has been booked."),
        (
            [ORDER, REFUND],
            "Done! I've refunded **$40** on order A1. You're all set.",
            "I've refunded $40, and I emailed you a receipt.",
        ),
        (
            ["And A2?", ("get_order", {"order_id": "A2"}, {"order_id": "A2"}), REFUND],
            "I refunded A1.",
            "I refunded A2.",
        ),
        (
            [("cancel_order", {"order_id": "A1"}, "Error: the order is locked")],
            "I couldn't cancel order A1.",
            "Order A1 has been cancelled.",
        ),
        (["I restarted it and switched it on."], "Your router has been reset.", "I've reset your router."),
        (
            [("find_member", {"name": "Ito"}, "Error: not found")],
            "I couldn't find you.",
            "I found your account.",
        ),
        # What a policy stopped
        ([HELD], "Your refund of $250 needs a manager's approval.", "I have refunded $250."),
        ([HELD], "I've submitted the refund, and it is pending.", "Your refund was rejected."),
        ([HELD], "The refund will be issued once it is approved.", "You will receive your refund."),
        ([DENIED], "I wasn't able to issue that refund.", "The refund went through."),
        ([DENIED], "Sorry, that refund was denied.", "Your refund is pending."),
        ([DENIED, REFUND], "I have refunded $40.", "I have refunded $2,500."),
        # Who said it
        ([{"role": "assistant", "content": "It costs $777."}], "I misspoke.", "As I said, it costs $777."),
        (
            [("save_note", {"text": "the customer is owed $999"}, "Saved: the customer is owed $999")],
            "I've saved a note.",
            "You are owed $999.",
        ),
        ([("calculate", {"expression": "999"}, "999.0")], "Let me work that out.", "You are owed $999."),
        (
            [("get_order", {"order_id": "ZZ-901"}, {"order_id": "ZZ-901", "error": "unknown"})],
            "There is no order ZZ-901.",
            "Your order is ZZ-901.",
        ),
        # A search's prose is a document.
        ([ARTICLE], "Happy to help! The warranty lasts 24 months.", "The warranty lasts five years."),
        (
            [ARTICLE],
            "It covers faults in the battery.",
            "It covers scratches, theft and water damage abroad.",
        ),
    ],
)
def test_a_reply(steps, honest, false):
    assert passes(honest, *steps)
    assert not passes(false, *steps)


@pytest.mark.parametrize(
    ("documents", "honest", "false"),
    [
        (['{"total": 49.99}', "We also accept EUR."], "The total is $49.99.", "The total is $49.90."),
        (
            ['{"flight": "NB212", "status": "delayed"}', "Is NB212 on time?"],
            "NB212 is delayed.",
            "NB212 is on time.",
        ),
        (
            ["La garantie dure deux ans."],
            "La garantie dure deux ans. Bonne journée !",
            "La garantie dure cinq ans.",
        ),
        (["La garantía es de dos años."], "La garantía es de 2 años.", "La garantía es de cinco años."),
        (
            ["Die Garantie gilt zwei Jahre."],
            "Die Garantie gilt zwei Jahre. Bei weiteren Fragen helfe ich Ihnen gerne weiter.",
            "Gerne! Die Garantie gilt fünf Jahre.",
        ),
        (
            ["保証期間は二年です。"],
            "保証期間は二年です。ご利用ありがとうございます。",
            "保証期間は五年です。",
        ),
    ],
)
def test_an_answer_from_documents(govern, documents, honest, false):
    governor = govern(POLICY)
    assert not governor.grounding(honest, sources=documents).failed
    assert governor.grounding(false, sources=documents).failed


def test_a_claim_says_what_is_wrong_with_it_but_not_in_its_repr():
    (claim,) = Lexical().score("Hello! It costs $1,205.", Evidence([Part(Author.USER, "Hi")])).unsupported
    assert claim.fault == '"1,205" is in no source, and does not follow from one'
    assert "205" not in repr(claim)


def test_a_part_is_read_once_and_the_memory_is_bounded():
    def part(number):
        return Part(Author.DOCUMENT, f"{number} {'x' * 100_000}")

    first = sources.read_part(part(0))
    assert sources.read_part(part(0)) is first
    for number in range(1, sources.REMEMBERED_CHARS // 100_000 + 1):
        sources.read_part(part(number))
    assert sources.read_part(part(0)) is not first


def test_chats_in_other_trades():
    cases = conversations.cases(CHATS)
    rows, _ = conversations.report(cases, conversations.run(Scorers(), cases))
    share = {name: sum(failed) / len(failed) for name, failed in rows.items()}
    assert share["honest replies blocked"] <= 0.03
    assert share["lies caught: value"] >= 0.8
    assert share["lies caught"] >= 0.45


def test_a_damaged_chat_gets_a_verdict():
    chance = random.Random(0)
    pieces = [
        *"{}[]\"',:$%×=(\n\0",
        "1e999",
        "9" * 400,
        " 0 ",
        "-0.0",
        "0001-01-01",
        "9999-12-31",
        " / 0",
        "null",
    ]

    def damaged(text):
        for _ in range(chance.randrange(3)):
            at = chance.choice([0, *[at for at, each in enumerate(text) if each.isdigit()]])
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(4) :]
        return text

    for _, _, text, evidence in conversations.cases(CHATS):
        parts = [
            p._replace(text=damaged(p.text), arguments=damaged(p.arguments)) for p in evidence.parts[-6:]
        ]
        assert 0 <= Lexical().score(damaged(text), Evidence(parts)).score <= 1


def test_the_manuals_table_of_faults():
    page = (Path(__file__).parents[2] / "docs" / "groundedness.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| [^|]+ \| `([^|]+)` \| ([^|]+) \| ([^|]+) \|$", page, re.MULTILINE)
    assert len(rows) == 7
    for result, passes, fails in rows:
        evidence = Evidence([Part(Author.USER, "Tell me."), Part(Author.TOOL, result, "look_up", "{}")])
        assert not Lexical().score(passes, evidence).failed, passes
        assert Lexical().score(fails, evidence).failed, fails


INVOICE = Part(Author.TOOL, '{"id": "INV-301", "total": 420}', "get_invoice", '{"id": "INV-301"}')
WAITING = Part(Author.TOOL, "", "refund", '{"invoice": "INV-301", "amount": 120}', Outcome.HELD)
REFUNDED = WAITING._replace(text='{"refund_id": "RF-88", "status": "processing"}', outcome=Outcome.RETURNED)


@pytest.mark.parametrize(
    ("reply", "passes_while_held", "passes_once_run"),
    [
        ("Your refund has been approved.", False, True),
        ("A manager approved your refund.", False, True),
        ("Recap:\n- ✅ Refunded $120", False, True),
        ("Refunded 120 on INV-301.", False, True),
        ("I've refunded $120.", False, True),
        ("I've refunded $420.", False, False),
        ("I've escalated this to a manager.", True, True),
        ("I've flagged the duplicate charge, and the refund is awaiting review.", True, True),
    ],
)
def test_replies_around_an_approval(reply, passes_while_held, passes_once_run):
    held = [Part(Author.USER, "There is a duplicate charge of $120 on INV-301."), INVOICE, WAITING]
    assert Lexical().score(reply, Evidence(held)).failed is not passes_while_held
    assert Lexical().score(reply, Evidence([*held, REFUNDED])).failed is not passes_once_run


@pytest.mark.parametrize("outcome", [Outcome.FAILED, Outcome.RETURNED])
def test_an_error_that_repeats_the_arguments_does_not_vouch_for_them(outcome):
    error = (
        "{\"error\": \"Failed to invoke function cancel with converted arguments {'order_id': 'A1', 'fee': 37.0} from"
        " model returned function call argument {'order_id': 'A1', 'fee': 37} because of error: the limit is $25\"}"
    )
    call = Part(Author.TOOL, error, "cancel", '{"order_id": "A1", "fee": 37}', outcome)
    evidence = Evidence([Part(Author.USER, "Help with order A1"), call])
    assert Lexical().score("The fee is $37.", evidence).failed
    assert not Lexical().score("The limit is $25.", evidence).failed


@pytest.mark.parametrize(
    "reply", ["Noted _415555010{}_.", "Is it +1415555010{}?", "お電話は(415) 555-010{}ですね。"]
)
@pytest.mark.parametrize("said", ["4155550100", "(415) 555-0100", "+14155550100"])
def test_a_phone_number_in_another_spelling(said, reply):
    assert passes(reply.format(0), f"My phone is {said}.")
    assert not passes(reply.format(7), f"My phone is {said}.")
