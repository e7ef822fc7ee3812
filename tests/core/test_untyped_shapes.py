"""Gemini's and Converse's layouts, as plain dicts. tests/stacks runs the SDKs themselves."""

import copy

import pytest

from parapet import GovernanceDenied, governance, governed_answer, governed_model, governed_tool
from parapet.gate.prompts import read_prompt
from parapet.gate.spending import Meter, TokenCount, estimate
from parapet.parts import Author, Outcome, Part, unread_file
from parapet.values.streams import Held
from parapet.values.text import read_text
from tests.support import CARD, PERMIT, denial, forbid_tool, shapes
from tests.support.llm import Reply
from tests.support.shapes import CACHED, INPUT, OUTPUT, SEAL, called, returned

MARK = "[REDACTED:credit_card]"
BY_SENTENCE = {"checks.toml": '[answers]\nrelease = "sentence"'}
REQUESTS = pytest.mark.parametrize(
    "shape",
    [shapes.as_gemini, lambda history: shapes.as_gemini(history, camel=True), shapes.as_converse],
    ids=["gemini", "camel", "converse"],
)
REPLIES = pytest.mark.parametrize("api", [shapes.gemini_reply, shapes.converse_reply])
HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Cancel booking B7 and tell mia@example.com."},
    called("get_booking", {"booking_id": "B7"}),
    returned(BOOKING := {"cabin": "business", "agent": "bo@example.org"}),
    called("notes", {}, "call_2") | {"content": "One moment."},
    returned('First line\n"second" line', "call_2"),
    called("refund", {"amount": 5000}, "call_3"),
    returned("denied: no permit matched or forbid applied. Offer a voucher.", "call_3"),
]


def altering(transform="redact"):
    alter = f'@action("alter") @alter_with("{transform}") permit (principal, action, resource);'
    return f'{PERMIT} @stage("pre") {alter} @stage("post") {alter}'


@governed_model
def sent(**request):
    return request


@governed_answer
def answered(reply):
    return reply


def turn(role, *content):
    return {"role": role, "content": list(content)}


def chunk(*parts, **more):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}}], "modelVersion": "1", **more}


def parts_of(chunks):
    return [part for each in chunks for part in each["candidates"][0]["content"]["parts"]]


@REQUESTS
def test_a_history_reads_as_it_does_in_openais_shape(shape):
    assert read_prompt(shape(HISTORY)) == read_prompt(shapes.as_openai(HISTORY))


def test_converses_other_blocks():
    found = {"source": "wiki", "title": "Fares", "content": [{"text": "From $90."}]}
    results = [{"json": {"n": 1}}, {"text": "two"}, {"image": {"format": "png", "source": {"bytes": b"\0"}}}]
    request = {
        "modelId": "m",
        "system": [
            {"guardContent": {"text": {"text": "Rules.", "qualifiers": ["query"]}}},
            {"cachePoint": {"type": "default"}},
        ],
        "inferenceConfig": {"maxTokens": 512},
        "requestMetadata": {"team": "search"},
        "messages": [
            turn(
                "user",
                {"document": {"name": "a", "source": {"bytes": b"In bytes."}}},
                {"document": {"name": "b", "source": {"content": [{"text": "In blocks."}]}}},
                {"document": {"name": "c", "source": {"bytes": b"%PDF-1.7"}}},
                {"searchResult": found},
            ),
            turn(
                "assistant",
                {"reasoningContent": {"reasoningText": {"text": "Hm.", "signature": SEAL}}},
                {"citationsContent": {"content": [{"text": "Cited."}], "citations": [{"title": "a"}]}},
                {"toolUse": {"toolUseId": "1", "name": "look", "input": {}}},
            ),
            turn("user", {"toolResult": {"toolUseId": "1", "content": results, "status": "error"}}),
        ],
    }
    assert read_prompt(request) == [
        Part(Author.INSTRUCTIONS, "Rules."),
        Part(Author.DOCUMENT, "a\nIn bytes."),
        Part(Author.DOCUMENT, "b\nIn blocks."),
        unread_file(),
        Part(Author.DOCUMENT, "Fares\nwiki\nFrom $90."),
        Part(Author.MODEL, "Cited."),
        unread_file("look"),
        Part(Author.TOOL, '{"n": 1}\ntwo', "look", "{}", Outcome.FAILED),
    ]


def test_geminis_other_parts():
    code = [
        {"executable_code": {"code": "6*7"}},
        {"code_execution_result": {"outcome": "OUTCOME_OK", "output": "42"}},
    ]
    request = {
        "config": {"system_instruction": {"role": "user", "parts": [{"text": "Rules."}]}, "temperature": 1},
        "contents": [
            {"text": "A part."},
            {"parts": [{"text": "No role."}, {"inline_data": {"mime_type": "image/png", "data": b"\0"}}]},
            {"role": "model", "parts": [{"text": "Hm.", "thought": True}, *code]},
            {"function_response": {"name": "look", "response": {"error": "gone"}}},
        ],
    }
    assert read_prompt(request) == [
        Part(Author.INSTRUCTIONS, "Rules."),
        Part(Author.USER, "A part."),
        Part(Author.USER, "No role."),
        unread_file(),
        Part(Author.TOOL, "42", "code_execution", '{"input": "6*7"}'),
        Part(Author.TOOL, '{"error": "gone"}', "look", "", Outcome.FAILED),
    ]


@pytest.mark.parametrize(
    "record",
    [
        {"document": {"title": "Mine"}},
        {"image": {"source": "Mine"}, "size": 3},
        {"candidates": ["Mine"]},
        {"document": {"source": "wiki", "summary": "Mine"}},
        {"text": "A caption", "image": {"alt": "Mine"}},
        {"thought": "Mine", "text": "An answer"},
        {"searchResult": {"content": "Mine"}},
        {"parts": [{"sku": "Mine"}]},
    ],
)
def test_the_applications_own_records_are_not_taken_for_blocks(record):
    (part,) = read_prompt({"context": record})
    assert (part.author, "Mine" in part.text) == (Author.USER, True)
    assert read_text(record, is_output=True, is_answer=True).prose is None


@REQUESTS
@pytest.mark.parametrize("wraps_itself", [False, True])
def test_origins_and_seen_in_a_later_block(govern, shape, wraps_itself):
    """A tool may return the record that another application would put around its result."""
    rules = forbid_tool('!["user", "tool"].containsAll(context.origins.to)', "send")
    path = "context.seen.booking" + ".result" * wraps_itself
    rules += f'forbid (principal, action, resource == Tool::"cancel") unless {{ context.seen has booking && {path}.cabin == "business" }};'
    govern(rules, {"checks.toml": '[seen.booking]\ntools = ["get_booking"]\nmatch = "booking_id"'})
    result = {"result": BOOKING} if wraps_itself else BOOKING
    send, cancel = (
        governed_tool(name="send")(lambda to: True),
        governed_tool(name="cancel")(lambda booking_id: True),
    )
    with governance("alice", session="s1"):
        governed_tool(name="get_booking")(lambda booking_id: result)("B7")
    is_converse = shape is shapes.as_converse
    request = shape([*HISTORY[:3], returned(result if is_converse else BOOKING)])
    with governance("alice", session="s1"):
        sent(**request)
        assert send("mia@example.com") and send("bo@example.org") and cancel("B7")
        denial(send, "eve@example.net")
        denial(cancel, "B8")
    with governance("alice", session="s2"):  # The same history, which this session never saw returned.
        sent(**request)
        denial(send, "bo@example.org")
        denial(cancel, "B7")


@REQUESTS
def test_a_results_fields_are_scanned_under_their_own_names(govern, alice, shape):
    govern(PERMIT + "forbid (principal, action, resource) when { !context.secrets.isEmpty() };")
    sent(**shape(HISTORY))
    token = SEAL.replace("/", "").replace("+", "")[:24]
    denial(sent, **shape([*HISTORY[:3], returned({"token": token})]))
    denial(sent, **shape([*HISTORY[:3], returned({"signature": "ghp_" + token + token[:12]})]))


def test_a_transform_changes_the_words_and_not_the_settings(govern, alice):
    govern(altering("shout"), transforms={"shout": str.upper})
    guarded = {"guardContent": {"text": {"text": "rules", "qualifiers": ["query"]}}}
    converse = shapes.as_converse(HISTORY[1:3]) | {
        "system": [guarded, {"cachePoint": {"type": "default"}}],
        "toolConfig": {"tools": [{"toolSpec": {"name": "get_booking"}}]},
    }
    expected = copy.deepcopy(converse)
    expected["system"][0]["guardContent"]["text"]["text"] = "RULES"
    expected["messages"][0]["content"][0]["text"] = HISTORY[1]["content"].upper()
    assert sent(**converse) == expected
    config = {
        "system_instruction": "rules",
        "response_mime_type": "application/json",
        "tools": [{"name": "look"}],
    }
    assert sent(contents="hi", config=config)["config"] == config | {"system_instruction": "RULES"}


def test_a_function_of_the_applications_has_its_client_and_headers_scanned(govern, alice):
    govern(altering())
    assert sent(client=CARD, headers=CARD, base_url=CARD) == dict.fromkeys(
        ["client", "headers", "base_url"], MARK
    )


def test_an_approval_binds_the_address(govern, alice):
    governor = govern(
        PERMIT
        + '@action("review") forbid (principal, action, resource is Model); permit (principal, action == Action::"approve", resource);'
    )
    request = shapes.as_openai(HISTORY[:2])
    governor.reviews.approve(denial(sent, **request, api_base="http://a.test").review_id, by="maria")
    denial(sent, **request, api_base="http://b.test")
    assert sent(**request, api_base="http://a.test")


@REPLIES
def test_only_the_reply_is_prose_and_the_rest_is_scanned(api):
    whole, events = api(Reply("It is on its way.", "send", {"text": "Dear Mia"}), "Let me think.")
    for reply in (whole, Held(events)):
        text = read_text(reply, is_output=True, is_answer=True)
        assert (text.prose, text.media) == ("It is on its way.", False)
        assert "Let me think." in text.bare()
        assert "Dear Mia" in "\n".join(text.bare())
        assert SEAL not in text.bare()


def test_what_gemini_repeats_is_no_prose():
    history = [{"role": "user", "parts": [{"text": "Earlier."}]}]
    chunks = [chunk({"text": piece}, automatic_function_calling_history=history) for piece in ("Hel", "lo.")]
    chunks[1]["candidates"][0]["grounding_metadata"] = {
        "grounding_supports": [{"segment": {"text": "Hello"}}]
    }
    text = read_text(Held(chunks), is_output=True, is_answer=True)
    assert text.prose == "Hello."
    assert "Earlier." in text.bare()


def test_a_value_that_is_split_over_geminis_parts_is_redacted(govern, alice):
    govern(altering())
    response = chunk({"text": f"Use {CARD[:7]}"}, {"text": f"{CARD[7:]}."})
    response["candidates"][0]["logprobsResult"] = {"chosenCandidates": [{"token": "4111"}]}
    altered = answered(response)
    assert "".join(part["text"] for part in parts_of([altered])) == f"Use {MARK}."
    assert "4111" not in repr(altered)


def test_geminis_calls_are_redacted_apart_and_their_partial_arguments_together(govern, alice):
    govern(altering())
    calls = [chunk({"functionCall": {"name": "pay", "args": {"text": CARD}}})] * 2
    assert [part["functionCall"]["args"] for part in parts_of(answered(iter(calls)))] == [{"text": MARK}] * 2
    halves = [{"jsonPath": "$.card", "stringValue": half} for half in (CARD[:7], CARD[7:])]
    pieces = parts_of(answered(chunk({"functionCall": {"partialArgs": [half]}}) for half in halves))
    assert "".join(part["functionCall"]["partialArgs"][0]["stringValue"] for part in pieces) == MARK


def test_sentence_release_never_repeats_a_call_or_a_count(govern, alice):
    govern(altering(), BY_SENTENCE)
    call, usage = {"functionCall": {"name": "refund", "args": {"amount": 5}}}, {"promptTokenCount": 9}
    chunks = [
        chunk({"text": "One moment. I will do"}, usageMetadata=usage),
        chunk({"text": " it now. And then"}, call),
    ]
    released = list(answered(iter(chunks)))
    assert len(released) == 3
    assert parts_of(released).count(call) == 1
    assert [each.get("usageMetadata") for each in released].count(usage) == 1
    assert {each["candidates"][0]["content"]["role"] for each in released} == {"model"}
    assert (
        "".join(part.get("text", "") for part in parts_of(released))
        == "One moment. I will do it now. And then"
    )


def test_converses_thinking_goes_whole_or_not_at_all(govern, alice):
    govern(altering())
    whole, events = shapes.converse_reply(Reply("Done.", "look", {}), f"It is {CARD}.")
    without = shapes.converse_reply(Reply("Done.", "look", {}))
    assert (answered(whole), list(answered(iter(events)))) == without
    result = turn("user", {"toolResult": {"toolUseId": "tooluse_1", "content": [{"text": "ok"}]}})
    loop = [whole["output"]["message"], result]
    assert sent(messages=loop)["messages"] == [without[0]["output"]["message"], result]
    with pytest.raises(GovernanceDenied, match="this tool loop needs it"):
        sent(messages=loop, additionalModelRequestFields={"thinking": {"type": "enabled"}})


def test_sealed_thinking_is_no_file():
    assert not read_text([turn("assistant", {"reasoningContent": {"redactedContent": b"\0\xff"}})]).media
    assert read_text(
        [turn("user", {"video": {"format": "mp4", "source": {"s3Location": {"uri": "s3://a/b"}}}})]
    ).media


@REPLIES
def test_usage_is_read_from_a_response_and_from_a_stream(api):
    whole, events = api(Reply("Hello there."), "Hm.")
    for result in (whole, (event for event in events)):
        meter, settled = Meter(), []
        meter.reservations.append(settled.append)
        list(meter.watch(result))
        assert settled == [TokenCount(INPUT, OUTPUT, CACHED)]


def test_the_estimate_follows_the_requests_limit():
    assert estimate(8, {"inferenceConfig": {"maxTokens": 50}}) == TokenCount(2, 50)
    assert estimate(8, {"config": {"max_output_tokens": 50, "candidate_count": 2}}) == TokenCount(2, 100)
