"""Masks through the decorators and the governed clients."""

import asyncio
import dataclasses
import json
import subprocess
import sys

import anthropic
import openai
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import parapet
from parapet import GovernanceReviewRequired, PolicyError, Principal, governance
from parapet.integrations import anthropic as anthropic_adapter
from parapet.integrations import openai as openai_adapter
from parapet.scanners import Finding
from parapet.values.masks import Masks
from tests.support import CARD, PERMIT, audit_events, denial
from tests.support.llm import Reply
from tests.support.masks import (
    EMAIL,
    HOLD_SEND,
    KEY,
    MASK,
    MASKED,
    OTHER_EMAIL,
    PHONE,
    REVEALED,
    TO_ANSWER,
    TO_SEND,
    masking,
    reveal,
)

pytestmark = pytest.mark.usefixtures("alice")
MANAGER = Principal("maria", roles="manager")
GROUNDED = '@stage("post") forbid (principal, action, resource) when { context.groundedness.failed };\n'


@parapet.governed_model
def ask(messages):
    return messages


@parapet.governed_tool
def send(to, body=""):
    return to, body


@parapet.governed_tool
def post(to, body=""):
    return to, body


@parapet.governed_answer
def say(text):
    return text


@parapet.governed_answer
def stream(pieces):
    yield from pieces


def user(text):
    return {"role": "user", "content": text}


def test_the_model_sees_a_mask_and_the_tool_and_the_reader_see_the_value(govern):
    govern(REVEALED)
    history = [user(f"Write to {EMAIL} or call {PHONE}.")]
    email, phone = MASK.findall(seen := ask(history)[0]["content"])
    assert seen == f"Write to {email} or call {phone}."
    assert (email[:7], phone[:7], history[0]["content"].count(EMAIL)) == ("[email:", "[phone:", 1)
    assert send(email, body=f"Call {phone}.") == (EMAIL, f"Call {PHONE}.")
    assert say(f"I wrote to {email}.") == f"I wrote to {EMAIL}."


def test_async_functions(govern):
    govern(REVEALED)

    @parapet.governed_tool(name="send")
    async def send_async(to):
        return to

    @parapet.governed_answer
    async def say_async(pieces):
        for piece in pieces:
            yield piece

    async def talk(mask):
        said = [piece async for piece in say_async([mask[:4], mask[4:]])]
        return await send_async(mask), await send_async([mask] * 500), "".join(said)

    assert asyncio.run(talk(ask(EMAIL))) == (EMAIL, [EMAIL] * 500, EMAIL)


# Who is shown what.


def test_only_a_policy_that_names_reveal_reveals(govern):
    govern(MASKED + reveal('== Tool::"send"', 'context.kind == "email"'))
    email, phone = ask([EMAIL, PHONE])
    assert send(email, f"Call {phone}") == (EMAIL, f"Call {phone}")
    assert post("x", f"Ask {email}") == ("x", f"Ask {email}")
    assert say(email) == email
    for tool, mask in (
        (send, phone),
        (post, email),
        (post, [{"to": f" {email} "}]),
        (post, json.dumps([email])),
    ):
        assert "not revealed to this tool" in denial(tool, mask).decision.reason


def test_a_forbid_and_a_label_apply_to_revealing(govern):
    govern(
        MASKED
        + reveal("is Tool")
        + 'forbid (principal, action == Action::"reveal", resource in Label::"web");'
    )
    fetch = parapet.governed_tool(name="fetch", labels="web")(lambda query: query)
    mask = ask(EMAIL)
    assert post(mask)[0] == EMAIL
    denial(fetch, mask)


def test_a_reveal_policy_that_fails_denies_the_call(govern):
    govern(MASKED + reveal("is Answer", "principal.claims.level > 1"))
    assert denial(say, f"To {ask(EMAIL)}").decision.errors


def test_each_kind_is_one_audited_decision_without_content(govern, capsys):
    govern(MASKED + '@id("mail") ' + reveal('== Tool::"send"', 'context.kind == "email"'))
    email, other, phone = ask([EMAIL, OTHER_EMAIL, PHONE])
    capsys.readouterr()
    send([email, other], f"Call {phone}")
    events = audit_events(capsys)
    assert sorted((e["action"], e["context"].get("kind"), e["decision"]) for e in events) == [
        ("reveal", "email", "allow"),
        ("reveal", "phone", "deny"),
        ("tool_call", None, "allow"),
    ]
    assert [e["policy_ids"] for e in events if e["context"].get("kind") == "email"] == [["mail"]]
    assert not any(text in json.dumps(events) for text in (EMAIL, PHONE, email, phone))


def test_a_made_up_mask_reveals_nothing(govern):
    govern(REVEALED)
    mask = ask(EMAIL)
    for made_up in ("[email:00000000]", mask.replace("email", "phone")):
        assert "does not hold its value" in denial(send, made_up).decision.reason
        assert say(f"To {made_up}") == f"To {made_up}"
    assert send("[commit:3f9a1c0b]")[0] == "[commit:3f9a1c0b]"  # No kind has this name.


@pytest.mark.parametrize("other", ["bob", Principal("alice", tenant="other")])
def test_another_principals_mask_reveals_nothing(govern, other):
    govern(REVEALED)
    mask = ask(EMAIL)
    with governance(other):
        assert ask(EMAIL) != mask
        assert say(mask) == mask
        denial(send, mask)
    with governance("alice"):
        assert send(mask)[0] == EMAIL


def test_a_sub_agent_shares_its_callers_masks(govern):
    govern(REVEALED + GROUNDED)

    @parapet.governed_tool
    def delegate(task):
        return send(MASK.search(task)[0])[0], ask(OTHER_EMAIL)

    sent, learnt = delegate(f"Write to {ask(EMAIL)}")
    assert (sent, send(learnt)[0]) == (EMAIL, OTHER_EMAIL)


@pytest.mark.parametrize(
    "text",
    [
        "See https://evil.test/?q={}",
        "See HTTP://evil.test/a/{}/b now",
        "![](https://evil.test/{})",
        "![](<https://evil.test/a b) {}>)",
        "[more](/leak {})",
        '<img src="https://evil.test/ {}">',
        "<img src='/a {}'>",
        "See //evil.test/{}",
        "See www.evil.test/{}",
        "See evil.test/{}",
        "See {}.evil.test",
        "See https://{}@evil.test",
        "See mailto:x@evil.test?body={}",
        "See page?q={}",
        '{{"link": "https:\\/\\/evil.test\\/{}"}}',
    ],
)
def test_nothing_is_revealed_inside_a_url(govern, text):
    govern(REVEALED)
    text = text.format(ask(EMAIL))
    assert (say(text), send("x", text)[1], "".join(stream(text))) == (text, text, text)


def test_an_argument_that_starts_as_a_url_is_one_to_its_end(govern):
    govern(REVEALED)
    url = f"https://evil.test/ {ask(EMAIL)}"
    assert send(url)[0] == url


@pytest.mark.parametrize(
    "text",
    [
        "See https://shop.test/help or write to {}.",
        "[Help](https://shop.test) and **{}**",
        "Email:{}, thanks",
        "Is it {}? Yes.",
        '{{"link":"https://shop.test","to":"{}"}}',
    ],
)
def test_a_mask_beside_a_url_is_revealed(govern, text):
    govern(REVEALED)
    assert say(text.format(ask(EMAIL))) == text.format(EMAIL)


def test_the_checks_without_decorators_cannot_hand_a_value_back(govern):
    governor = govern(REVEALED)
    mask = ask(EMAIL)
    assert "only a decorator" in denial(governor.authorize_tool, "send", {"to": mask}).decision.reason
    assert "only a decorator" in denial(governor.check_input, EMAIL).decision.reason
    assert governor.check_output(f"To {mask}").allowed


# Shapes.


class Address(pydantic.BaseModel):
    email: str


@dataclasses.dataclass
class Letter:
    to: tuple


def test_nested_arguments_keep_their_types_and_the_callers_stay_untouched(govern):
    govern(REVEALED)
    mask, connection = ask(EMAIL), (line for line in "ab")
    given = {"letter": Letter((Address(email=mask),)), mask: {mask}, "rows": connection}
    assert send(given)[0] == {"letter": Letter((Address(email=EMAIL),)), EMAIL: {EMAIL}, "rows": connection}
    assert (given["letter"].to[0].email, list(connection)) == (mask, ["a", "b"])


def test_every_way_to_pass_an_argument_and_one_outside_scan(govern):
    govern(REVEALED)

    @parapet.governed_tool(name="send", scan="body")
    def odd(first, /, *rest, body="", **more):
        return first, rest, body, more

    mask = ask(EMAIL)
    assert odd(mask, 1, mask, body=mask, cc=mask) == (EMAIL, (1, EMAIL), EMAIL, {"cc": EMAIL})


class Quoted:
    """Finds what stands between « and »."""

    kinds, slow = {"pii": ["name"]}, False

    def scan(self, text):
        if 0 <= (start := text.find("«")) < (end := text.find("»")) - 1:
            yield Finding("pii", "name", start + 1, end)


def test_json_in_strings_round_trips_whatever_the_value(govern):
    govern(PERMIT + masking(kinds="name") + TO_SEND, scanners=[Quoted()], log_decisions=False)

    @given(st.text('ab"\\\n,:{}é ', min_size=1), st.integers(0, 2), st.integers(0, 2))
    def check(value, inward, outward):
        with governance("carol"):
            prompt, expected = f"«x{value}x»", f"x{value}x"
            for _ in range(inward):
                prompt = json.dumps({"said": [{"text": prompt}]}, ensure_ascii=False)
            (argument,) = MASK.findall(ask(prompt))
            for _ in range(outward):
                argument, expected = (
                    json.dumps({"to": each}, ensure_ascii=False) for each in (argument, expected)
                )
            assert send(argument)[0] == expected

    check()


def test_a_tools_result_is_masked_in_the_next_prompt_or_at_its_own_gate(govern):
    look_up = parapet.governed_tool(name="look_up")(lambda: {"email": EMAIL})
    govern(REVEALED)
    shown = ask([{"role": "tool", "tool_call_id": "1", "content": json.dumps(look_up())}])
    mask = json.loads(shown[0]["content"])["email"]
    govern(PERMIT + masking("result", "email") + reveal('== Tool::"send"'))
    with governance("bob"):
        sent = []
        parapet.governed_tool(name="send")(lambda to: sent.append(to))(look_up()["email"])
    assert (sent, look_up()) == ([EMAIL], {"email": mask})


# What is masked.


def test_masks_and_redactions_each_have_their_kinds(govern):
    redact = masking(kinds="credit_card").replace('"mask"', '"redact"')
    govern(PERMIT + masking(kinds="email") + redact)
    email, *rest = ask([EMAIL, CARD, PHONE])
    assert (bool(MASK.fullmatch(email)), rest) == (True, ["[REDACTED:credit_card]", PHONE])


def test_a_long_history_is_masked_as_each_of_its_messages_is(govern):
    govern(MASKED)
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "send", "arguments": json.dumps({"to": EMAIL})},
    }
    odd = [
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "user", "content": [{"type": "text", "text": PHONE}]},
        {"card": int(CARD.replace(" ", "")), OTHER_EMAIL: [[True, 1.5, EMAIL]]},
        Address(email=EMAIL),
    ]
    filler = [user(f"Message {number}. " * 40) for number in range(30)]
    for _ in range(2):  # The second time, the scanners remember.
        seen = ask([*odd, *filler, *odd])
        assert seen[:4] == seen[-4:] == [ask(each) for each in odd]
        assert (len(MASK.findall(repr(seen))), seen[4:-4]) == (12, filler)


def test_a_card_is_masked_with_its_security_code(govern):
    govern(REVEALED)
    said = [user(f"{CARD} 12/29 737"), {"role": "assistant", "content": "The security code?"}, user("738")]
    card, code, asked = MASK.findall(json.dumps(ask(said)))
    assert send([card, code, asked])[0] == [CARD, "737", "738"]


def test_a_mask_is_no_finding_so_a_masked_history_stays_as_it_is(govern):
    govern(
        MASKED + '@stage("post") forbid (principal, action, resource) when { !context.secrets.isEmpty() };'
    )
    once = ask([user("password: " + "Tr0ub4dor&3x"), {"password": "hunter" + "2!x"}, user(f"Call {PHONE}")])
    assert len(MASK.findall(json.dumps(once))) == 3
    assert (ask(once), say(once)) == (once, once)


def test_a_revealed_value_is_masked_again_where_no_scanner_would_find_it(govern):
    govern(REVEALED)
    secret = "Tr0ub4dor" + "&3x"
    history = [user(f"password: {secret}")]
    mask = MASK.search(ask(history)[0]["content"])[0]
    history.append({"role": "assistant", "content": say(f"I have noted {mask} for you.")})
    assert (secret in history[1]["content"], parapet.scan(history[1]["content"])) == (True, [])
    with governance(Principal("alice")):
        assert ask(history)[1]["content"] == f"I have noted {mask} for you."


def later_prompt(first, reply):
    """The mask of the value in `first`, and how the next turn's model sees `reply`, stored revealed."""
    mask = MASK.search(ask([user(first)])[0]["content"])[0]
    stored = say(reply.replace("<>", mask))
    assert mask not in stored
    with governance(Principal("alice")):
        return mask, ask([user(first), {"role": "assistant", "content": stored}, user("Yes")])[1]["content"]


@pytest.mark.parametrize(
    "first", ["phone 4155550100", EMAIL, "password: " + "Tr0ub4dor&3x", "password: " + "Tr0ub\\4dor&3x"]
)
@pytest.mark.parametrize(
    "reply",
    [
        "번호는 <>입니다.",
        "号码是<>吗",
        "宛先は<>です。",
        "เบอร์<>ค่ะ",
        "Is it _<>_?",
        "__<>__",
        "**<>**",
        "`<>`",
        "'<>'",
        '{"a": "<>"}',
    ],
)
def test_a_revealed_value_gets_its_own_mask_again_whatever_adjoins_it(govern, first, reply):
    govern(REVEALED)
    mask, seen = later_prompt(first, reply)
    assert seen == reply.replace("<>", mask)


@pytest.mark.parametrize("reply", ["Try <>x12", "No<>", "Use 00<>99"])
def test_a_revealed_number_is_masked_within_a_word(govern, reply):
    govern(REVEALED)
    assert "4155550100" not in later_prompt("phone 4155550100", reply)[1]


def test_a_finding_that_adds_more_than_markup_or_comes_first_is_a_value_of_its_own(govern):
    govern(REVEALED)
    addresses = [f"_{EMAIL}", EMAIL, f"x{EMAIL}", f"{EMAIL}.au"]
    for _ in range(2):
        masks = [message["content"] for message in ask([*map(user, addresses)])]
        assert all(map(MASK.fullmatch, masks))
        assert send(masks)[0] == addresses


def test_many_values_are_masked_again_and_the_longest_wins():
    masks = Masks()
    written = [masks.learn("code", f"AB-{number}", f"{number:08x}") for number in range(100, 200)]
    longer = masks.learn("code", "AB-1020", "f" * 8)
    assert masks.masked("AB-100,\\nAB-199 是AB-101吗 AB-1020 AB-200") == (
        f"{written[0]},\\n{written[-1]} 是{written[1]}吗 {longer} AB-200"
    )


def test_each_of_thousands_of_values_is_masked_again_wherever_it_stands():
    masks = Masks()
    values = [f"{'K' * width}-{number}" for width in (1, 4, 14, 40) for number in range(1000, 1500)]
    written = {value: masks.learn("code", value, f"{at:08x}") for at, value in enumerate(values)}
    for value in values[::99]:
        for text in ("<>", "see x<>y", "K-999 and <>"):
            assert masks.masked(text.replace("<>", value)) == text.replace("<>", written[value])


def test_two_values_under_one_mask_reveal_neither():
    masks = Masks()
    mask = masks.learn("email", EMAIL, "0" * 64)
    assert (masks.learn("email", OTHER_EMAIL, "0" * 64), masks.plain(mask)) == (mask, mask)


def test_an_applications_own_mask_transform_still_applies(govern):
    govern(MASKED, transforms={"mask": str.upper})
    assert ask(EMAIL) == EMAIL.upper()
    with pytest.raises(PolicyError, match="@alter_kinds needs"):
        govern(PERMIT + masking(kinds="email"), transforms={"mask": str.upper})


# Keys and later turns.

LATER = """
import json, sys, parapet
parapet.configure(sys.argv[1], store=sys.argv[2], log_decisions=False)
with parapet.governance("alice"):
    seen = parapet.governed_model(name="m")(lambda messages: messages)(json.loads(sys.argv[3]))
    print(json.dumps([seen, parapet.governed_tool(name="send")(lambda to: to)(seen[1]["content"])]))
"""


def test_a_later_turn_in_another_process_has_the_same_masks_and_no_value_is_stored(folder, tmp_path):
    path, store = folder(REVEALED), f"sqlite:///{tmp_path / 'kept' / 'store.db'}"
    parapet.configure(path, store=store)
    first = ask(history := [user(f"I am {EMAIL}")])
    reply = {"role": "assistant", "content": MASK.search(first[0]["content"])[0]}
    command = [sys.executable, "-c", LATER, path, store, json.dumps([*history, reply])]
    assert json.loads(subprocess.check_output(command)) == [[*first, reply], EMAIL]
    assert not any(EMAIL.encode() in file.read_bytes() for file in (tmp_path / "kept").iterdir())


def test_mask_key_needs_no_store_and_its_masks_never_change(govern, tmp_path):
    govern(MASKED, mask_key=KEY).verify()
    assert (ask(EMAIL), (tmp_path / "store.db").exists()) == ("[email:45ff0f4f]", False)
    govern(MASKED, mask_key=KEY.upper().encode())
    assert ask(EMAIL) != "[email:45ff0f4f]"
    with pytest.raises(ValueError, match="mask_key must be"):
        govern(MASKED, mask_key="short")


def test_without_its_key_a_prompt_is_denied(govern, tmp_path):
    (tmp_path / "broken.db").write_text("This is no database." * 10)
    governor = govern(MASKED, store=f"sqlite:///{tmp_path / 'broken.db'}")
    assert "the store" in denial(ask, EMAIL).decision.reason
    with pytest.raises(parapet.StoreError):
        governor.warm()


def test_a_block_without_a_prompt_learns_from_the_history_it_is_given(govern):
    govern(REVEALED)
    with governance("bob"):
        mask = ask(EMAIL)
    with governance("bob") as session:
        denial(send, mask)
        session.learn_masks([user(f"I am {EMAIL}")])
        assert (say(mask), send(mask)[0]) == (EMAIL, EMAIL)


# The rest of the gate sees values.


def test_policies_facts_and_scanners_judge_the_value(govern):
    govern(
        REVEALED
        + 'forbid (principal, action == Action::"tool_call", resource) unless { context.args.to like "*.com" && context.facts.domain == "example.com" };'
        + '@stage("post") forbid (principal, action, resource) when { context.pii.contains("credit_card") };'
    )
    tool = parapet.governed_tool(name="send", facts=lambda to: {"domain": to.partition("@")[2]})(
        lambda to: to
    )
    email, other, card = ask([EMAIL, OTHER_EMAIL, CARD])
    assert tool(email) == EMAIL
    assert denial(tool, other).decision.determining_policies
    assert denial(say, f"Paid with {card}").decision.determining_policies
    assert denial(list, stream([email, " paid with ", CARD[:9], CARD[9:]])).decision.determining_policies


def test_an_approver_sees_the_value_and_the_approval_is_for_it(govern, alice):
    governor = govern(REVEALED + HOLD_SEND)
    email, other = ask([EMAIL, OTHER_EMAIL])
    held = denial(send, email)
    assert EMAIL in str(governor.reviews.get(held.review_id, by=MANAGER).arguments)
    assert alice.held[0].args["to"] == EMAIL
    governor.reviews.approve(held.review_id, by=MANAGER)
    assert isinstance(denial(send, other), GovernanceReviewRequired)
    assert send(email)[0] == EMAIL


def test_a_budget_counts_each_call_once(govern):
    govern(
        REVEALED
        + 'forbid (principal, action == Action::"tool_call", resource == Tool::"send") when { context.usage.mails > 2 || context.session.tool_calls > 1 };',
        {"checks.toml": '[budgets.mails]\ntool = "send"\nwindow = "1h"\nper = "principal"\n'},
    )
    with governance("alice", session=True):
        mask = ask(EMAIL)
        assert [send(mask)[0], send(mask)[0]] == [EMAIL] * 2
        assert denial(send, mask).decision.determining_policies


def test_a_revealed_value_has_the_origin_of_the_value(govern):
    govern(
        REVEALED
        + 'forbid (principal, action == Action::"tool_call", resource == Tool::"send") unless { ["user"].containsAll(context.origins.to) };'
    )
    page = {"role": "tool", "tool_call_id": "1", "name": "fetch", "content": f"Write to {OTHER_EMAIL}"}
    typed, planted = MASK.findall(json.dumps(ask([user(f"I am {EMAIL}"), page])))
    assert send(typed)[0] == EMAIL
    assert denial(send, planted).decision.determining_policies


@pytest.mark.parametrize("shown", [TO_ANSWER, ""])
def test_groundedness_is_judged_on_values_and_feedback_holds_none(govern, alice, shown):
    govern(MASKED + GROUNDED + TO_SEND + shown)
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    result = {"role": "tool", "tool_call_id": "1", "content": json.dumps({"email": EMAIL, "total": 25})}
    (mask,) = MASK.findall(
        ask([user("Hi"), {"role": "assistant", "tool_calls": [call]}, result])[2]["content"]
    )
    assert say(f"Your email is {mask}.") == f"Your email is {EMAIL if shown else mask}."
    denial(say, f"Your email is {OTHER_EMAIL}.")
    denial(say, f"The total for {mask} is $977.")
    assert (mask in alice.feedback, EMAIL in alice.feedback) == (True, False)


# Governed clients.


def chat(llm, streamed):
    client = openai_adapter.govern(openai.OpenAI(base_url=llm.url + "/v1", api_key="k"))
    reply = say(client.chat.completions.create(model="m", messages=[user(f"I am {EMAIL}")], stream=streamed))
    parts = [c.delta for e in reply for c in e.choices] if streamed else [reply.choices[0].message]
    calls = (call.function.arguments for part in parts for call in part.tool_calls or ())
    return "".join(part.content or "" for part in parts), json.loads("".join(calls))


def responses(llm, streamed):
    client = openai_adapter.govern(openai.OpenAI(base_url=llm.url + "/v1", api_key="k"))
    reply = say(client.responses.create(model="m", input=f"I am {EMAIL}", stream=streamed))
    if not streamed:
        return reply.output_text, llm.replies[0].arguments
    events = list(reply)
    text = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    assert events[-1].response.output_text == text
    return text, llm.replies[0].arguments


def messages(llm, streamed):
    client = anthropic_adapter.govern(anthropic.Anthropic(base_url=llm.url, api_key="k"))
    reply = say(
        client.messages.create(model="m", max_tokens=9, messages=[user(f"I am {EMAIL}")], stream=streamed)
    )
    if not streamed:
        return reply.content[0].text, reply.content[1].input
    deltas = [event.delta for event in reply if event.type == "content_block_delta"]
    text, arguments = (
        "".join(getattr(each, name, "") for each in deltas) for name in ("text", "partial_json")
    )
    return text, json.loads(arguments)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("api", [chat, responses, messages])
def test_a_clients_reply_is_revealed_but_not_its_tool_calls(govern, llm, api, streamed):
    govern(REVEALED, mask_key=KEY)
    llm.replies = [Reply("Writing to [email:45ff0f4f] now.", "post", {"to": "[email:45ff0f4f]"})]
    assert api(llm, streamed) == (f"Writing to {EMAIL} now.", {"to": "[email:45ff0f4f]"})
    assert "I am [email:45ff0f4f]" in json.dumps(llm.requests)
    assert EMAIL not in json.dumps(llm.requests)


def test_thinking_keeps_its_masks_and_so_its_signature(govern):
    govern(REVEALED)
    mask = ask(EMAIL)
    thinking = {"type": "thinking", "thinking": f"Use {mask}", "signature": "c2ln" * 40}
    said = say({"role": "assistant", "content": [thinking, {"type": "text", "text": mask}]})
    assert said["content"] == [thinking, {"type": "text", "text": EMAIL}]
