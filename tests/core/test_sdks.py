"""The real openai and anthropic clients, sync and async, against a scripted server."""

import asyncio
import inspect
import json

import anthropic
import openai
import pydantic
import pytest

from parapet import governed_answer, governed_model
from tests.support import CARD, PERMIT, denial
from tests.support.llm import Reply

pytestmark = pytest.mark.usefixtures("alice")

ANY = "(principal, action, resource)"
NO_CARDS = PERMIT + f'forbid {ANY} when {{ context.pii.contains("credit_card") }};'
REDACT = PERMIT + "".join(
    f'@stage("{stage}") @action("alter") @alter_with("redact") permit {ANY};' for stage in ("pre", "post")
)
SHIPPED = "Order A1 has shipped with DHL."


class Api:
    def __init__(self, name, url):
        self.kind, _, is_async = name.partition("-")
        if self.kind == "anthropic":
            client = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(
                base_url=url, api_key="test"
            )
            self.resource, self.settings = client.messages, {"max_tokens": 9}
        else:
            client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=url + "/v1", api_key="test")
            self.resource, self.settings = (
                client.chat.completions if self.kind == "chat" else client.responses,
                {},
            )
        self.field = "input" if self.kind == "responses" else "messages"

    def call(self, decorator, prompt="Hi", **options):
        """Every object that the caller receives."""
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt

        async def run():
            create = decorator(self.resource.create)
            result = create(**{"model": "scripted", self.field: messages, **self.settings, **options})
            result = await result if inspect.isawaitable(result) else result
            if not options.get("stream"):
                return [result]
            if hasattr(result, "__aiter__"):
                async with result as stream:
                    return [event async for event in stream]
            with result as stream:
                return list(stream)

        return asyncio.run(run())


@pytest.fixture(
    params=[kind + mode for kind in ("chat", "responses", "anthropic") for mode in ("", "-async")]
)
def api(request, llm):
    return Api(request.param, llm.url)


def dumped(objects):
    return [each.model_dump(warnings=False) for each in objects]


def test_a_denied_prompt_never_leaves(govern, api, llm):
    govern(NO_CARDS)
    denial(api.call, governed_model, CARD)
    denial(api.call, governed_model, extra_body={api.field: [{"role": "user", "content": CARD}]})
    denial(
        api.call, governed_model(scan=api.field), extra_body={api.field: [{"role": "user", "content": CARD}]}
    )
    denial(
        api.call, governed_model, ({"role": "user", "content": text} for text in ["Hi", CARD]), stream=True
    )
    assert llm.requests == []


def test_an_allowed_request_is_sent_as_it_was(govern, api, llm):
    govern(NO_CARDS)
    for decorator in (lambda create: create, governed_model):
        messages = ({"role": "user", "content": iter([{"type": "text", "text": text}])} for text in "ab")
        if api.kind == "responses":  # This API takes only lists.
            messages = [message | {"content": list(message["content"])} for message in messages]
        api.call(decorator, messages, extra_headers={"X-Key": CARD}, timeout=openai.Timeout(30))
    assert llm.requests[0] == llm.requests[1]
    assert llm.requests[1][api.field][1]["content"] == [{"type": "text", "text": "b"}]


def test_context_model(govern, api):
    govern('permit (principal, action, resource is Model) when { context.model == "scripted" };')
    api.call(governed_model)
    denial(api.call, governed_model, model="other")
    denial(api.call, governed_model, extra_body={"model": "other"})


@pytest.mark.parametrize("stream", [False, True])
def test_answers(govern, api, llm, alice, decisions, stream):
    govern(
        NO_CARDS
        + f'@stage("post") forbid {ANY} when {{ context.groundedness.failed || context.chars > 99 }};'
    )
    alice.add_sources({"order": "A1", "status": "shipped", "carrier": "DHL"})
    llm.replies = [Reply(SHIPPED)]
    assert dumped(api.call(governed_answer, stream=stream)) == dumped(
        api.call(lambda create: create, stream=stream)
    )
    assert decisions[0][-1]["chars"] == len(SHIPPED)
    llm.replies = [Reply("Order A1 has shipped with FedEx.")]
    assert denial(api.call, governed_answer, stream=stream).decision.determining_policies == ("policy2",)
    llm.replies = [Reply(f"Is it {CARD}?")]
    assert "policy1" in denial(api.call, governed_answer, stream=stream).decision.determining_policies
    if api.kind != "responses":
        llm.replies = [Reply(tool="pay", arguments={"card": CARD})]
        assert denial(api.call, governed_answer, stream=stream).decision.determining_policies == ("policy1",)


@pytest.mark.parametrize("stream", [False, True])
def test_redaction_keeps_the_sdks_types(govern, api, llm, stream):
    govern(REDACT)
    llm.replies = [Reply(f"It is {CARD}, yes.", "" if api.kind == "responses" else "pay", {"card": CARD})]
    bare = api.call(lambda create: create, stream=stream)
    redacted = api.call(lambda create: governed_answer(governed_model(create)), CARD, stream=stream)
    assert llm.requests[-1][api.field] == [{"role": "user", "content": "[REDACTED:credit_card]"}]
    assert list(map(type, redacted)) == list(map(type, bare))
    assert "111" not in json.dumps(dumped(redacted))
    assert "[REDACTED:credit_card]" in json.dumps(dumped(redacted))


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic"])
def test_the_snapshots_of_stream_helpers_are_redacted_too(govern, llm, name):
    govern(REDACT)
    api = Api(name, llm.url)
    llm.replies = [Reply(f"It is {CARD}, yes.")]

    @governed_answer
    def reply():
        with api.resource.stream(
            model="m", **{api.field: [{"role": "user", "content": "Hi"}]}, **api.settings
        ) as events:
            yield from events

    events = json.dumps(dumped(reply()))
    assert "111" not in events
    assert "It is [REDACTED:credit_card], yes." in events


def test_sdk_objects_and_schemas_may_be_part_of_a_request(govern, llm):
    class Status(pydantic.BaseModel):
        card: str

    govern(NO_CARDS)
    completions = Api("chat", llm.url).resource
    llm.replies = [Reply(json.dumps({"card": CARD}))]
    parse = governed_model(completions.parse)
    reply = parse(model="m", messages=[{"role": "user", "content": "Hi"}], response_format=Status)
    assert not denial(parse, model="m", messages=[reply.choices[0].message]).decision.errors
