"""Each shape of prompt, read into the same parts."""

import json

import anthropic
import openai
import pytest
from openai.types.responses import ResponseFunctionToolCall

from parapet import governed_model
from parapet.gate.prompts import Prompt, read_prompt, result_part
from parapet.parts import Author, Outcome, Part, unread_file
from tests.support import CARD
from tests.support.evidence import watch
from tests.support.llm import Reply

pytestmark = pytest.mark.usefixtures("alice")

ARGUMENTS = '{"id": "A1"}'
RULES, QUESTION = Part(Author.INSTRUCTIONS, "Be brief."), Part(Author.USER, "Where is A1?")
LOOKING, RESULT = Part(Author.MODEL, "Looking."), Part(Author.TOOL, "shipped", "lookup", ARGUMENTS)
USER = {"role": "user", "content": QUESTION.text}
SCHEMA = {"name": "lookup", "description": "Refunds are free.", "parameters": {"type": "object"}}


def text(words, kind="text"):
    return [{"type": kind, "text": words}]


def call(id, name="lookup", arguments=ARGUMENTS):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


CHAT = [
    {"role": "developer", "content": text(RULES.text)},
    {"role": "user", "content": [*text(QUESTION.text), {"type": "image_url", "image_url": {"url": "x"}}]},
    {"role": "assistant", "content": "Looking.", "tool_calls": [call("c1")]},
    {"role": "tool", "tool_call_id": "c1", "content": text("shipped")},
]
REQUESTS = {
    "chat": {"messages": CHAT, "model": "m", "user": "u-17", "metadata": {"a": "b"}, "tools": [SCHEMA]},
    "another name": {"history": CHAT, "temperature": 0.2, "schemas": [SCHEMA], "client": object()},
    "a request in a parameter": {"request": {"model": "m", "messages": CHAT}},
    "extra_body": {"messages": [{"role": "user", "content": "Unsent."}], "extra_body": {"messages": CHAT}},
    "functions": [
        {"role": "system", "content": RULES.text},
        USER,
        {"role": "assistant", "content": "Looking.", "function_call": call("")["function"]},
        {"role": "function", "name": "lookup", "content": "shipped"},
    ],
    "responses": {
        "input": [
            {"type": "message", "role": "user", "content": text(QUESTION.text, "input_text")},
            {"type": "reasoning", "id": "r", "summary": text("Hm.", "summary_text")},
            {"type": "configuration_update", "text": {"verbosity": "low"}},
            {"type": "message", "role": "assistant", "content": text("Looking.", "output_text")},
            {"type": "function_call", "id": "f", "call_id": "c1", "name": "lookup", "arguments": ARGUMENTS},
            {"type": "function_call_output", "id": "o", "call_id": "c1", "output": "shipped"},
        ],
        "instructions": RULES.text,
        "text": {"format": {"type": "text"}},
    },
    "anthropic": {
        "messages": [
            USER,
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                    *text("Looking."),
                    {"type": "tool_use", "id": "t", "name": "lookup", "input": {"id": "A1"}},
                ],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t", "content": "shipped"}]},
        ],
        "system": text(RULES.text),
    },
}


@pytest.mark.parametrize("shape", REQUESTS)
def test_shapes(shape):
    files = [unread_file()] * ("image_url" in str(REQUESTS[shape]))
    assert read_prompt(REQUESTS[shape]) == [RULES, QUESTION, *files, LOOKING, RESULT]


def test_langchain_messages_and_their_dumps():
    m = pytest.importorskip("langchain_core.messages")
    history = [
        m.SystemMessage(RULES.text),
        m.HumanMessage(QUESTION.text),
        m.AIMessage("Looking.", tool_calls=[{"id": "c", "name": "lookup", "args": {"id": "A1"}}]),
        m.ToolMessage("shipped", tool_call_id="c"),
    ]
    for prompt in (history, m.messages_to_dict(history), [each.model_dump() for each in history]):
        assert read_prompt(prompt) == [RULES, QUESTION, LOOKING, RESULT]
    pairs = [("system", RULES.text), ("human", QUESTION.text), ("ai", "Looking.")]
    assert read_prompt(pairs) == [RULES, QUESTION, LOOKING]


def test_pydantic_ai_messages_and_their_dumps():
    m = pytest.importorskip("pydantic_ai.messages")
    history = [
        m.ModelRequest([m.UserPromptPart(QUESTION.text)], instructions=RULES.text),
        m.ModelResponse(
            [m.ThinkingPart("Hm."), m.TextPart("Looking."), m.ToolCallPart("lookup", ARGUMENTS, "c")]
        ),
        m.ModelRequest([m.ToolReturnPart("lookup", "shipped", "c")]),
    ]
    for prompt in (history, m.ModelMessagesTypeAdapter.dump_python(history, mode="json")):
        assert read_prompt(prompt) == [RULES, QUESTION, LOOKING, RESULT]


def test_google_contents_and_their_dumps():
    g = pytest.importorskip("google.genai.types")
    asked = g.Part.from_function_call(name="lookup", args={"id": "A1"})
    history = [
        g.Content(role="user", parts=[g.Part(text=QUESTION.text)]),
        g.Content(role="model", parts=[g.Part(text="Hm.", thought=True), g.Part(text="Looking."), asked]),
        g.Content(role="user", parts=[g.Part.from_function_response(name="lookup", response={"n": 1})]),
    ]
    for prompt in (history, [each.model_dump(by_alias=True, exclude_none=True) for each in history]):
        assert read_prompt(prompt) == [QUESTION, LOOKING, RESULT._replace(text='{"n": 1}')]


def test_the_sdks_own_objects(govern, llm):
    _, parts = watch(govern)
    llm.replies = [Reply("Looking.", "lookup", {"id": "A1"})]
    client = openai.OpenAI(base_url=f"{llm.url}/v1", api_key="k")
    create = governed_model(client.chat.completions.create)
    message = create(model="m", messages=[USER]).choices[0].message
    shown = {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": "shipped"}
    create(model="m", messages=(each for each in [USER, message, shown]))
    assert len(llm.requests[-1]["messages"]) == 3
    assert parts() == [QUESTION, LOOKING, RESULT]

    output = client.responses.create(model="m", input="Hi").output
    output += [
        ResponseFunctionToolCall(type="function_call", call_id="c", name="lookup", arguments=ARGUMENTS)
    ]
    shown = {"type": "function_call_output", "call_id": output[-1].call_id, "output": "shipped"}
    assert read_prompt({"input": [USER, *output, shown]}) == [QUESTION, LOOKING, RESULT]

    said = anthropic.Anthropic(base_url=llm.url, api_key="k").messages.create(
        model="m", max_tokens=9, messages=[USER]
    )
    shown = {"type": "tool_result", "tool_use_id": said.content[-1].id, "content": "no", "is_error": True}
    history = [USER, {"role": "assistant", "content": said.content}, {"role": "user", "content": [shown]}]
    assert read_prompt(history) == [QUESTION, LOOKING, RESULT._replace(text="no", outcome=Outcome.FAILED)]


@pytest.mark.parametrize(
    "prompt",
    [
        QUESTION.text,
        [QUESTION.text],
        USER,
        {"input": QUESTION.text},
        {"user": QUESTION.text, "retries": 3},
        [{"role": "narrator", "content": QUESTION.text}],
    ],
)
def test_text_without_a_known_author_is_the_users(prompt):
    assert read_prompt(prompt) == [QUESTION]


def test_a_record_of_the_applications_is_the_users_words():
    assert read_prompt({"customer": {"type": "gold"}}) == [Part(Author.USER, '{"type": "gold"}')]


@pytest.mark.parametrize("ids", [(None, None), ("c", "c"), ("a", "b")])
def test_results_join_their_calls(ids):
    history = [
        {"role": "assistant", "tool_calls": [call(ids[0], "abandoned")]},
        USER,
        {"role": "assistant", "tool_calls": [call(ids[0], "first"), call(ids[1], "second")]},
        *({"role": "tool", "tool_call_id": id, "content": str(n)} for n, id in enumerate(ids)),
    ]
    if ids == ("a", "b"):
        history[-2:] = history[:-3:-1]
    assert {part.tool: part.text for part in read_prompt(history)[1:]} == {"first": "0", "second": "1"}


def test_documents_in_a_message():
    source = {"type": "text", "media_type": "text/plain", "data": "Two years."}
    blocks = [
        {"type": "document", "source": source, "title": "Warranty"},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AAAA"}},
        {"type": "search_result", "source": "kb/7", "title": "Returns", "content": text("30 days.")},
    ]
    texts = ["Warranty\nTwo years.", "Returns\nkb/7\n30 days."]
    first, last = (Part(Author.DOCUMENT, each) for each in texts)
    assert read_prompt([{"role": "user", "content": blocks}]) == [first, unread_file(), last]
    assert result_part("search", None, blocks).text == "\n".join(texts)


def test_a_tool_that_the_provider_ran():
    ran = {"type": "mcp_call", "id": "m", "name": "lookup", "arguments": ARGUMENTS, "output": "shipped"}
    assert read_prompt({"input": [ran]}) == [RESULT]


def test_records_that_look_like_blocks_keep_their_fields():
    rows = [{"type": "text", "text": "Hi", "price": 5}, {"type": "document", "pages": 3}]
    assert json.loads(result_part("list", None, rows).text) == rows


FORBIDDEN = "denied: no permit matched or forbid applied"


@pytest.mark.parametrize(
    ("shown", "outcome", "rest"),
    [
        (FORBIDDEN, Outcome.DENIED, ""),
        (f"Sorry, that was {FORBIDDEN}. Ask a manager.", Outcome.DENIED, "Ask a manager."),
        ({"error": f'{FORBIDDEN}. Say "no".'}, Outcome.DENIED, 'Say "no".'),
        (f"GovernanceDenied('{FORBIDDEN}. Ask.')", Outcome.DENIED, "Ask."),
        (f"{FORBIDDEN} (the tool has run). Private.", Outcome.WITHHELD, "Private."),
        ("review required: large, policy3", Outcome.HELD, ""),
        ("Error executing tool refund: review required: v1.2. It waits.", Outcome.HELD, "It waits."),
        ("review required: large (the tool has run)", Outcome.WITHHELD, ""),
        ("Error: denied: the store timed out", Outcome.DENIED, "the store timed out"),
    ],
)
def test_a_denials_text_is_read_back(shown, outcome, rest):
    assert result_part("refund", {}, shown) == Part(Author.TOOL, rest, "refund", "{}", outcome)


@pytest.mark.parametrize(
    "shown",
    [
        "Permission denied: /etc/hosts",
        "Error: access denied: no key",
        '{"claim": 7, "status": "denied: no receipt"}',
        "Claim 7. Manual review required: photos",
        f'{{"case": 7, "log": "{FORBIDDEN}", "total": 5}}',
    ],
)
def test_a_tools_own_words_are_no_denial(shown):
    assert result_part("read", None, shown) == Part(Author.TOOL, shown, "read")


def test_an_adapters_prompt_reads_itself_after_an_alter(govern):
    class Lines(Prompt):
        def parts(self):
            return [Part(Author.INSTRUCTIONS, line) for line in self]

    redact = (
        '@stage("pre") @action("alter") @alter_with("redact") permit (principal, action, resource is Model);'
    )
    _, parts = watch(govern, redact)
    assert type(governed_model(lambda messages: messages)(Lines([CARD]))) is Lines
    assert parts() == [Part(Author.INSTRUCTIONS, "[REDACTED:credit_card]")]
