"""Whole `openai` and `anthropic` clients, against scripted servers.

Of what the framework adapters promise, the rows on tools do not apply: a client runs no tool, and those that
a tool runner calls are gated by their own decorators. Nor has a client any stored history or pause of its own.
"""

import asyncio
import contextlib
import copy
import dataclasses
import functools
import inspect
import io
import json
import pathlib
import re
import sys
import threading

import anthropic
import openai
import pydantic
import pytest
from websockets.sync.server import serve

from parapet import (
    GovernanceDenied,
    GovernanceReviewRequired,
    Principal,
    governance,
    governed_answer,
    governed_model,
)
from parapet.integrations import _clients
from parapet.integrations import anthropic as for_anthropic
from parapet.integrations import openai as for_openai
from tests.integrations.frameworks.common import GROUNDED, Recorder
from tests.support import CARD, PERMIT, audit_events, denial
from tests.support.llm import Reply

pytestmark = [pytest.mark.usefixtures("alice"), pytest.mark.filterwarnings("ignore:deprecated")]

ANY = "(principal, action, resource is Model)"
NO_CARDS = PERMIT + f'forbid {ANY} when {{ context.pii.contains("credit_card") }};'
REDACT = PERMIT + f'@stage("pre") @action("alter") @alter_with("redact") permit {ANY};'
HOLD_ALL = (
    PERMIT + f'permit (principal, action == Action::"approve", resource); @action("review") forbid {ANY};'
)
REDACTED = "[REDACTED:credit_card]"
CLASSES = {
    "openai": (openai.OpenAI, openai.AsyncOpenAI),
    "anthropic": (anthropic.Anthropic, anthropic.AsyncAnthropic),
}
NOWHERE = "http://127.0.0.1"  # Only ever with a Wire, which opens no connection.


def http_library(sdk):
    """Older releases of each SDK are built on httpx, and newer ones on httpx2."""
    return sys.modules[type(CLASSES[sdk][0](api_key="test").base_url).__module__.partition(".")[0]]


HTTP = {sdk: http_library(sdk) for sdk in CLASSES}


class Status(pydantic.BaseModel):
    done: bool


class Wire:
    """A transport that keeps each request, for the endpoints that the scripted model lacks."""

    def __init__(self):
        self.sent, self.statuses = [], []

    def answer(self, library, request):
        self.sent.append(request)
        status = self.statuses.pop(0) if self.statuses else 200
        return library.Response(
            status,
            json={"id": f"file-{id(request)}", "data": [{"embedding": [0.0]}]},
            headers={"retry-after-ms": "1"},
        )

    def http(self, sdk, is_async=False):
        library = HTTP[sdk]
        transport = library.MockTransport(functools.partial(self.answer, library))
        return (library.AsyncClient if is_async else library.Client)(transport=transport)

    def client(self, sdk, is_async=False, **options):
        return governed(
            CLASSES[sdk][is_async](base_url=NOWHERE, api_key="test", http_client=self.http(sdk, is_async)),
            **options,
        )


@pytest.fixture
def wire():
    return Wire()


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def is_async(request):
    return request.param


def governed(client, **options):
    adapter = for_openai if isinstance(client, CLASSES["openai"]) else for_anthropic
    return adapter.govern(client, **options)


def finish(function, /, *args, **kwargs):
    """Call a method of any client, and see its request through."""

    async def run():
        result = function(*args, **kwargs)
        if inspect.isawaitable(result):
            result = await result
        async with contextlib.AsyncExitStack() as stack:
            if hasattr(result, "__aenter__"):
                await stack.enter_async_context(result)
            elif hasattr(result, "__enter__"):
                stack.enter_context(result)
        return result

    return asyncio.run(run())


def said(text):
    return [{"role": "user", "content": text}]


def chat(text):
    return {"model": "scripted", "messages": said(text)}


def message(text):
    return chat(text) | {"max_tokens": 9}


def response(text):
    return {"model": "scripted", "input": said(text)}


def ways(client):
    """Every way to send one prompt with this client, each a function of the text."""
    if isinstance(client, CLASSES["openai"]):
        apis = [
            ("chat.completions", chat, {"response_format": Status}),
            ("responses", response, {"text_format": Status}),
        ]
    else:
        apis = [(path, message, {"output_format": Status}) for path in ("messages", "beta.messages")]
    for path, request, schema in apis:
        resource = functools.partial(functools.reduce, getattr, path.split("."))
        methods = [
            resource(client).create,
            functools.partial(resource(client).create, stream=True),
            functools.partial(resource(client).parse, **schema),
            resource(client).stream,
            resource(client).with_raw_response.create,
            resource(client).with_streaming_response.create,
            resource(client.with_raw_response).create,
            resource(client.with_options(timeout=20).copy(max_retries=3)).create,
            resource(copy.copy(client)).create,
        ]
        for method in methods:
            yield lambda text, method=method, request=request: finish(method, **request(text))
        yield lambda text, create=methods[0], request=request: finish(
            create, **request("Hi"), extra_body=request(text)
        )


@pytest.mark.parametrize("sdk", CLASSES)
def test_every_way_to_send_is_gated_once_and_altered_on_the_wire(govern, llm, decisions, sdk, is_async):
    llm.replies = [Reply('{"done": true}')]
    client = CLASSES[sdk][is_async](base_url=llm.url + "/v1" * (sdk == "openai"), api_key="test")
    bare = list(ways(client.copy()))
    next(ways(client))  # Resources that were made before govern() count too.
    assert governed(client) is client
    for send, send_bare in zip(ways(client), bare, strict=True):
        decisions.clear(), llm.requests.clear()
        govern(NO_CARDS)
        assert CARD not in str(denial(send, CARD))
        assert llm.requests == []
        assert type(send("Hi")) is type(send_bare("Hi"))
        assert llm.requests[0] == llm.requests[1]
        govern(REDACT)
        send(CARD), send_bare(REDACTED)
        assert llm.requests[2] == llm.requests[3]
        assert [decision.effect for decision, *_ in decisions] == ["deny", "allow", "allow"]


@pytest.mark.parametrize("sdk", CLASSES)
def test_a_retry_is_not_decided_again_and_sends_the_altered_text(govern, wire, decisions, sdk, is_async):
    govern(REDACT)
    client, wire.statuses = wire.client(sdk, is_async), [500, 429]
    create = client.chat.completions.create if sdk == "openai" else client.messages.create
    messages = said(CARD)
    finish(create, model="m", max_tokens=9, messages=(each for each in messages))
    assert [json.loads(request.content)["messages"] for request in wire.sent] == [said(REDACTED)] * 3
    assert (len(decisions), messages) == (1, said(CARD))


def test_the_same_decision_and_record_as_the_other_surfaces(govern, wire, decisions, capsys):
    governor = govern(
        NO_CARDS + f'forbid {ANY} when {{ context.chars > 999 || context.model != "scripted" }};'
    )
    request = message(CARD)
    denial(governor.check_input, request)
    denial(governed_model(lambda **_: None, name="model"), **request)
    denial(wire.client("openai").chat.completions.create, **request)
    denial(wire.client("anthropic").messages.create, **request)
    varying = dict.fromkeys(["event_id", "timestamp", "evaluation_ms"])
    records = [event | varying for event in audit_events(capsys)]
    assert records == [records[0]] * 4
    assert all(
        dataclasses.replace(each, evaluation_ms=decisions[0][0].evaluation_ms) == decisions[0][0]
        for each, *_ in decisions
    )


def test_name_model_and_principal(govern, wire, nothing_declared):
    governor = govern(
        'permit (principal, action, resource == Model::"chat") when { context.model == "scripted" };'
    )
    client = wire.client("openai")
    denial(client.chat.completions.create, **chat("Hi"))
    create = for_openai.govern(client, name="chat").chat.completions.create
    governor.verify()
    create(**chat("Hi"), extra_headers={"X-Key": CARD})
    denial(create, **chat("Hi"), extra_body={"model": "other"})
    denial(create, **chat("Hi"), extra_body={"model": openai.omit})
    outside = []
    thread = threading.Thread(target=lambda: outside.append(denial(create, **chat("Hi"))))
    thread.start(), thread.join()
    assert "no principal" in str(outside[0])
    assert len(wire.sent) == 1


@pytest.mark.parametrize("sdk", CLASSES)
def test_fifty_users_share_one_client(govern, wire, sdk):
    govern(f"permit {ANY} when {{ context.model == principal.id }};")
    client = wire.client(sdk, is_async=True)
    create = client.chat.completions.create if sdk == "openai" else client.messages.create

    async def ask(number):
        async with governance(f"user{number}"):
            await asyncio.sleep(0)
            await create(**message("Hi") | {"model": f"user{number}"})
            with pytest.raises(GovernanceDenied):
                await create(**message("Hi") | {"model": f"user{number + 1}"})

    async def run():
        await asyncio.gather(*map(ask, range(50)))

    asyncio.run(run())
    assert len(wire.sent) == 50


def test_a_held_prompt_is_sent_once_after_approval(govern, wire):
    governor = govern(
        PERMIT
        + f'permit (principal, action == Action::"approve", resource); @id("all") @action("review") forbid {ANY} when {{ context.chars > 0 }};'
    )
    create = functools.partial(wire.client("openai").chat.completions.create, **chat("Hi"))
    held = denial(create)
    assert isinstance(held, GovernanceReviewRequired)
    governor.reviews.approve(held.review_id, by=Principal("boss"))
    with governance("bob"):
        denial(create)
    create()
    denial(create)
    assert len(wire.sent) == 1


VARIED = {
    "media": lambda client, word: client.files.create(file=("a", b"\0" + word.encode()), purpose="vision"),
    "file name": lambda client, word: client.files.create(file=(word, b"text"), purpose="vision"),
    "path": lambda client, word: client.vector_stores.files.create(word, file_id="f"),
    "address": lambda client, word: client.with_options(base_url=f"{NOWHERE}/{word}").responses.create(
        **response("Hi")
    ),
    "query": lambda client, word: client.responses.create(**response("Hi"), extra_query={"q": word}),
    "default query": lambda client, word: client.with_options(
        default_query={"q": HTTP["openai"].URL(word), "unset": openai.omit}
    ).responses.create(**response("Hi")),
    "content type": lambda client, word: client.files.create(
        file=("a", b"text", f"text/{word}"), purpose="vision"
    ),
    "raw body": lambda client, word: client.post("/responses", cast_to=object, content=word.encode()),
    "list body": lambda client, word: client.post("/responses", cast_to=object, body=[word]),
    "part": lambda client, word: client.uploads.parts.create("upload_1", data=io.BytesIO(word.encode())),
}


@pytest.mark.parametrize("what", VARIED)
def test_an_approval_binds_what_the_prompt_does_not_show(govern, wire, what, is_async):
    governor = govern(HOLD_ALL)
    send = functools.partial(
        finish, VARIED[what], wire.client("openai", is_async, allow_unread=["raw_bodies", "upload_parts"])
    )
    governor.reviews.approve(denial(send, "seen").review_id, by=Principal("boss"))
    assert isinstance(denial(send, "unseen"), GovernanceReviewRequired)
    send("seen")
    (sent,) = wire.sent
    assert b"seen" in sent.url.raw_path + sent.read()


def test_an_approval_binds_a_vertex_project(govern, wire):
    governor = govern(HOLD_ALL)

    def send(project):
        there = {"base_url": NOWHERE, "http_client": wire.http("anthropic")}
        client = anthropic.AnthropicVertex(region="eu", project_id=project, access_token="test", **there)
        governed(client).messages.create(**message("Hi"))

    governor.reviews.approve(denial(send, "staging").review_id, by=Principal("boss"))
    assert isinstance(denial(send, "live"), GovernanceReviewRequired)
    send("staging")
    assert ["/staging/" in each.url.path for each in wire.sent] == [True]


def test_a_rejection_binds_a_files_content_and_not_its_name(govern, wire):
    governor = govern(HOLD_ALL)
    upload = functools.partial(wire.client("openai").files.create, purpose="vision")
    for content in (b"text", b"\0media"):
        governor.reviews.reject(denial(upload, file=("a", content)).review_id, by=Principal("boss"))
        assert "rejected" in denial(upload, file=("b", content)).decision.reason
        assert isinstance(denial(upload, file=("a", content + b"more")), GovernanceReviewRequired)


def batch_sender(client, *texts):
    if isinstance(client, CLASSES["openai"]):
        return functools.partial(finish, client.files.create, file=jsonl(*texts), purpose="batch")
    requests = [{"custom_id": str(n), "params": message(text)} for n, text in enumerate(texts)]
    return functools.partial(finish, client.messages.batches.create, requests=requests)


@pytest.mark.parametrize("sdk", CLASSES)
def test_a_batch_needs_one_approval_for_each_held_request(govern, wire, sdk, is_async):
    reviews, boss, client = govern(HOLD_ALL).reviews, Principal("boss"), wire.client(sdk, is_async)
    send = batch_sender(client, "Hi", "Hi", "Bye")
    for waiting in (3, 2, 1):
        held = denial(send)
        assert (len(reviews.pending(by=boss)), wire.sent) == (waiting, [])
        reviews.approve(held.review_id, by=boss)
    send()
    denial(send)
    assert len(wire.sent) == 1


@pytest.mark.parametrize("texts", [("Hi", CARD), (CARD, "Hi")])
def test_a_batch_with_a_denied_request_asks_nobody(govern, wire, texts, is_async):
    reviews = govern(HOLD_ALL + NO_CARDS).reviews
    assert denial(batch_sender(wire.client("anthropic", is_async), *texts)).decision.effect == "deny"
    assert (reviews.pending(by=Principal("boss")), wire.sent) == ([], [])


def test_a_request_in_a_batch_sees_the_history_of_those_before_it(govern, wire):
    govern(
        PERMIT
        + '@action("review") forbid (principal, action, resource == Tool::"refund");'
        + 'forbid (principal, action == Action::"model_call", resource)'
        + 'when { context.pii.contains("credit_card") && context.session.model_calls == 0 };'
    )
    client = wire.client("anthropic")
    with governance("bob", session=True):
        denial(batch_sender(client, CARD, "Hi"))
        batch_sender(client, "Hi", CARD)()
    assert len(wire.sent) == 1


def test_a_batch_with_a_rejected_request_spends_no_approval(govern, wire):
    reviews, boss = govern(HOLD_ALL).reviews, Principal("boss")
    send = batch_sender(wire.client("anthropic"), "Hi", "Bye")
    reviews.approve(first := denial(send).review_id, by=boss)
    reviews.reject(denial(send).review_id, by=boss)
    assert "rejected" in denial(send).decision.reason
    assert (reviews.get(first, by=boss).status, wire.sent) == ("approved", [])


def test_a_batch_that_overfills_the_queue_passes_in_rounds(govern, wire):
    reviews, boss = govern(HOLD_ALL, max_pending_reviews=1).reviews, Principal("boss")
    client = wire.client("anthropic")
    send = batch_sender(client, "Hi", "Bye")
    reviews.approve(denial(send).review_id, by=boss)
    in_the_way = denial(client.messages.create, **message("Other")).review_id
    assert denial(send).decision.effect == "deny"
    reviews.reject(in_the_way, by=boss)
    reviews.approve(denial(send).review_id, by=boss)
    send()
    assert len(wire.sent) == 1


def test_every_endpoint_with_text_is_gated_and_administration_is_not(govern, wire, decisions):
    govern(NO_CARDS)
    one, other = wire.client("openai"), wire.client("anthropic")
    denial(one.embeddings.create, model="m", input=[CARD])
    denial(one.completions.create, model="m", prompt=CARD)
    denial(one.images.generate, prompt=CARD)
    denial(one.images.edit, image=b"\x89PNG\0", prompt=CARD)
    denial(one.audio.speech.create, model="m", voice="alloy", input=CARD)
    denial(one.vector_stores.search, "vs_1", query=CARD)
    denial(one.conversations.create, items=said(CARD))
    denial(other.messages.count_tokens, **chat(CARD))
    for path in ("/next-years-endpoint", "/organization/../responses", "/responses?/cancel"):
        denial(one.post, path, cast_to=object, body={"text": CARD})
    assert wire.sent == []
    decisions.clear()
    one.models.list(), one.files.delete("file-1"), one.batches.cancel("batch_1")
    one.post("/organization/invites", cast_to=object, body={"note": CARD})
    assert (len(wire.sent), decisions) == (4, [])


def test_each_request_of_an_anthropic_batch_is_a_model_call(govern, wire, decisions, is_async):
    def batch(*params):
        return ({"custom_id": str(number), "params": each} for number, each in enumerate(params))

    client = wire.client("anthropic", is_async)
    for create in (client.messages.batches.create, client.beta.messages.batches.create):
        govern(NO_CARDS + f'forbid {ANY} when {{ context.model != "scripted" }};')
        denial(finish, create, requests=batch(message("Hi"), message(CARD)))
        denial(finish, create, requests=batch(message("Hi"), message("Hi") | {"model": "other"}))
        assert denial(finish, create, requests=batch(None)).decision.errors
        assert wire.sent == []
        govern(REDACT), decisions.clear()
        finish(create, requests=batch(message("Hi"), message(CARD)))
        assert json.loads(wire.sent.pop().content) == {
            "requests": list(batch(message("Hi"), message(REDACTED)))
        }
        assert len(decisions) == 2


def lines(*texts):
    return [
        {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": chat(text)}
        for text in texts
    ]


def jsonl(*texts):
    return ("\ufeff" + "\r\n\r\n".join(map(json.dumps, lines(*texts)))).encode()


def uploaded(request):
    return re.search(rb'name="file".*?\r\n\r\n(.*)\r\n--\w+--', request.read(), re.DOTALL)[1]


def test_each_line_of_an_openai_batch_is_a_model_call(govern, wire, tmp_path, is_async):
    client = wire.client("openai", is_async)
    upload = functools.partial(finish, client.files.create, purpose="batch")
    start = functools.partial(
        finish, client.batches.create, endpoint="/v1/chat/completions", completion_window="24h"
    )
    govern(NO_CARDS)
    denial(upload, file=jsonl("Hi", CARD).replace(b"1111", rb"\u0031111"))
    for broken in (jsonl("Hi")[:-3], b"null", b"", b"\xff", b'{"body": "hunter2"}'):
        error = denial(upload, file=broken)
        assert "cannot be read" in str(error)
        assert error.__context__ is None
    assert "batch_files" in str(denial(start, input_file_id="file-from-elsewhere"))
    assert wire.sent == []
    govern(REDACT)
    (tmp_path / "batch.jsonl").write_bytes(jsonl("Hi", CARD))
    for file in (
        tmp_path / "batch.jsonl",
        io.BytesIO(jsonl("Hi", CARD)),
        ("b.jsonl", jsonl("Hi", CARD), "text/plain"),
    ):
        file_id = upload(file=file).id
        assert list(map(json.loads, uploaded(wire.sent[-1]).splitlines())) == lines("Hi", REDACTED)
        start(input_file_id=file_id)
    with governance("bob"):
        denial(start, input_file_id=file_id)
    other = wire.client("openai", name="other").batches.create
    assert "batch_files" in str(
        denial(other, input_file_id=file_id, endpoint="/v1/responses", completion_window="24h")
    )
    start(
        input_file_id=finish(client.files.with_raw_response.create, file=jsonl("Hi"), purpose="batch")
        .parse()
        .id
    )


@pytest.mark.parametrize("sdk", CLASSES)
def test_uploads(govern, wire, monkeypatch, sdk, is_async):
    client = wire.client(sdk, is_async)
    create = (
        functools.partial(client.files.create, purpose="user_data")
        if sdk == "openai"
        else client.beta.files.upload
    )
    picture = b"\x89PNG\0" + CARD.encode()
    govern(NO_CARDS + f"forbid {ANY} when {{ context.media }};")
    denial(finish, create, file=io.BytesIO(CARD.encode()))
    denial(finish, create, file=picture)
    assert wire.sent == []
    govern(REDACT)
    finish(create, file=("notes.txt", io.BytesIO(f"Pay {CARD}.".encode())))
    finish(create, file=io.BytesIO(picture))
    assert list(map(uploaded, wire.sent)) == [f"Pay {REDACTED}.".encode(), picture]
    monkeypatch.setattr(_clients, "MAX_UPLOAD_BYTES", 4)
    assert "larger than" in str(denial(finish, create, file=io.BytesIO(b"12345")))


def test_a_file_within_an_anthropic_message_is_still_sent(govern, wire):
    govern(NO_CARDS)
    image = {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": io.BytesIO(b"\x89PNG\n\0")},
    }
    wire.client("anthropic").messages.create(**message([image]))
    assert json.loads(wire.sent[0].content)["messages"][0]["content"][0]["source"]["data"] == "iVBORwoA"


UNREADABLE = {
    "batch_files": lambda client: client.batches.create(
        input_file_id="f", endpoint="/v1/responses", completion_window="24h"
    ),
    "raw_bodies": lambda client: client.post("/responses", cast_to=object, content=iter([b"{}"])),
    "token_ids": lambda client: client.embeddings.create(model="m", input=[[1, 2]]),
    "upload_parts": lambda client: client.uploads.parts.create("upload_1", data=b"half a te"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_what_cannot_be_read_is_denied_unless_it_is_named(govern, wire, capsys, kind):
    govern(PERMIT)
    assert kind in denial(UNREADABLE[kind], wire.client("openai")).decision.errors[0]
    assert wire.sent == []
    lenient = wire.client("openai", allow_unread=kind).with_options(max_retries=0)
    UNREADABLE[kind](lenient)
    assert b"unread" not in wire.sent[0].read()
    assert [event["kind"] for event in audit_events(capsys) if event["event"] == "sent_unread"] == [kind]
    govern(PERMIT + f"forbid {ANY} when {{ context.media }};")
    denial(UNREADABLE[kind], lenient)


def test_the_readable_rest_of_an_unread_request_is_still_altered(govern, wire):
    govern(REDACT)
    wire.client("openai", allow_unread="token_ids").completions.create(model="m", prompt=[1, 2], suffix=CARD)
    assert json.loads(wire.sent[0].content) == {"model": "m", "prompt": [1, 2], "suffix": REDACTED}


SOCKETS = {
    "realtime": {"model": "m"},
    "beta.realtime": {"model": "m"},
    "realtime.translations": {"model": "m"},
    "responses": {},
    "beta.responses": {},
    "live": {},
    "live.sideband": {"session_id": "s"},
    "live.forks": {"session_id": "s"},
}


def sockets_of(client):
    """Each `connect` that this release has."""
    for path, arguments in SOCKETS.items():
        with contextlib.suppress(AttributeError):
            yield functools.partial(functools.reduce(getattr, path.split("."), client).connect, **arguments)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_websockets_are_refused_unless_named(govern, decisions, is_async):
    sources = (pathlib.Path(openai.__file__).parent / "resources").rglob("*.py")
    count = sum("def connect(" in path.read_text("utf-8") for path in sources)
    govern(PERMIT)
    opened = []
    with serve(list, "127.0.0.1", 0, process_request=lambda *_: opened.append(1)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.socket.getsockname()[1]}"
        options = {
            "api_key": "test",
            "base_url": f"http://{address}",
            "websocket_base_url": f"ws://{address}",
        }
        client = governed(CLASSES["openai"][is_async](**options))
        assert len(list(sockets_of(client))) == count
        for connect in sockets_of(client):
            assert "websockets" in str(denial(finish, connect))
        azure = (openai.AsyncAzureOpenAI if is_async else openai.AzureOpenAI)(api_version="1", **options)
        denial(finish, governed(azure).realtime.connect, model="m")
        assert opened == []
        for connect in sockets_of(governed(client, allow_unread="websockets")):
            opened.clear(), decisions.clear()
            finish(connect)
            assert (opened, len(decisions)) == ([1], 1), connect


NEXT_YEARS_ENDPOINTS = {
    "address": "str(client.base_url)",
    "private address": "client._base_url",
    "joined address": "client._prepare_url('/stream')",
    "http client": "client._client.post('http://127.0.0.1/upload', content='Hi')",
}


@pytest.mark.parametrize("way", NEXT_YEARS_ENDPOINTS)
@pytest.mark.parametrize("sdk", CLASSES)
def test_a_way_out_that_no_release_has_yet_is_denied(govern, wire, decisions, sdk, way):
    def run_in(module, code):
        return eval(code, {"__name__": module, "client": client})

    govern(PERMIT)
    client = wire.client(sdk)
    assert "websockets" in str(denial(run_in, f"{sdk}.resources.new", NEXT_YEARS_ENDPOINTS[way]))
    assert wire.sent == []
    decisions.clear()
    run_in("telemetry", "client.base_url, client.is_closed()")
    assert type(run_in(f"{sdk}.resources.new", "client.with_options(timeout=9)")) is type(client)
    assert decisions == []


def test_a_framework_cannot_take_the_address_for_a_socket_of_its_own(govern, wire):
    govern(PERMIT)
    assert "websockets" in str(denial(lambda: wire.client("openai").websocket_base_url))


@pytest.mark.parametrize(
    "is_copy", [False, pytest.param(True, marks=pytest.mark.since("anthropic", "0.106", "Foundry's copy()"))]
)
def test_the_cloud_clients(govern, wire, is_copy):
    govern(NO_CARDS + f'forbid {ANY} when {{ context.model != "scripted" }};')
    there = {"base_url": NOWHERE, "http_client": wire.http("openai")}
    azure = governed(openai.AzureOpenAI(api_key="test", api_version="1", **there))
    there["http_client"] = wire.http("anthropic")
    others = [
        anthropic.AnthropicVertex(region="eu", project_id="p", access_token="test", **there),
        anthropic.AnthropicBedrock(api_key="test", aws_region="eu-west-1", **there),
        anthropic.AnthropicFoundry(api_key="test", **there),
    ]
    # Some releases drop the transport from a copy, so it is given again.
    creates = [
        (each.with_options(**there) if is_copy else each).messages.create for each in map(governed, others)
    ]
    for create in [azure.with_options(timeout=9).chat.completions.create, *creates]:
        denial(create, **message(CARD))
        create(**message("Hi"))
    assert len(wire.sent) == 4


@pytest.mark.since("anthropic", "0.108", "credentials providers and middleware")
def test_a_copy_of_an_anthropic_client_keeps_its_credentials_provider(govern, wire):
    govern(NO_CARDS)
    client = anthropic.Anthropic(
        credentials=lambda **_: anthropic.AccessToken("provided"),
        base_url=NOWHERE,
        http_client=wire.http("anthropic"),
    )
    create = governed(client).with_middleware(lambda request, send: send(request)).messages.create
    denial(create, **message(CARD))
    create(**message("Hi"))
    assert [request.headers["Authorization"] for request in wire.sent] == ["Bearer provided"]


def test_each_turn_of_a_tool_runner_is_gated(govern, llm):
    @anthropic.beta_tool
    def card_on_file() -> str:
        """Look the card up."""
        return CARD

    govern(NO_CARDS)
    llm.replies = [Reply(tool="card_on_file"), Reply("Done.")]
    client = governed(anthropic.Anthropic(base_url=llm.url, api_key="test"))
    denial(client.beta.messages.tool_runner(**message("Hi"), tools=[card_on_file]).until_done)
    assert len(llm.requests) == 1


def test_text_that_a_governed_function_adds_is_gated_too(govern, wire, decisions):
    govern(NO_CARDS)
    create = wire.client("openai").chat.completions.create
    denial(governed_model(lambda question: create(**chat(question + CARD)), name="ask"), "Is it ")
    assert ([decision.effect for decision, *_ in decisions], wire.sent) == (["allow", "deny"], [])


def test_mistakes(wire):
    client = wire.client("openai")
    for adapter, wrong in ((for_openai, client.chat), (for_openai, openai), (for_anthropic, client)):
        with pytest.raises(TypeError, match="takes"):
            adapter.govern(wrong)
    with pytest.raises(ValueError, match="allow_unread"):
        for_openai.govern(client, allow_unread="everything")


# The conversation.

HISTORIES = {
    "chat.completions": {
        "messages": [
            {"role": "system", "content": "Be brief."},
            *said("Where is A1?"),
            {
                "role": "assistant",
                "tool_calls": [
                    {
                        "id": "c",
                        "type": "function",
                        "function": {"name": "track", "arguments": '{"order": "A1"}'},
                    }
                ],
            },
            {"role": "tool", "tool_call_id": "c", "content": "In Oslo."},
        ]
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            *said("Where is A1?"),
            {"type": "function_call", "call_id": "c", "name": "track", "arguments": '{"order": "A1"}'},
            {"type": "function_call_output", "call_id": "c", "output": "In Oslo."},
        ],
    },
    "messages": {
        "system": "Be brief.",
        "max_tokens": 9,
        "messages": [
            *said("Where is A1?"),
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "track", "input": {"order": "A1"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "In Oslo."}]},
        ],
    },
}
say = governed_answer(lambda text: text, name="answer")


@pytest.mark.parametrize("api", HISTORIES)
def test_a_requests_history_is_the_answers_evidence(govern, wire, is_async, api):
    govern(GROUNDED, groundedness=(scorer := Recorder()))
    client = wire.client("anthropic" if api == "messages" else "openai", is_async)
    finish(functools.reduce(getattr, api.split("."), client).create, model="scripted", **HISTORIES[api])
    say("In Oslo.")
    assert [(part.author, part.text) for part in scorer.parts] == [
        ("instructions", "Be brief."),
        ("user", "Where is A1?"),
        ("tool", "In Oslo."),
    ]
    assert scorer.results == [("track", {"order": "A1"}, "returned", "In Oslo.")]


def test_text_to_embed_or_moderate_is_no_evidence(govern, wire, is_async):
    govern(GROUNDED, groundedness=(scorer := Recorder()))
    client = wire.client("openai", is_async)
    finish(client.chat.completions.create, **chat("How much?"))
    finish(client.moderations.create, input="It costs 9.")
    finish(client.embeddings.create, model="scripted", input="It costs 9.", encoding_format="float")
    say("It costs 9.")
    assert [part.text for part in scorer.parts] == ["How much?"]


def test_a_loop_of_your_own_sends_the_feedback(govern, llm, alice):
    @governed_answer
    def answer(messages):
        return client.chat.completions.create(model="any", messages=messages).choices[0].message.content

    govern(
        GROUNDED.replace("forbid", '@retry @message("No stripes.") forbid'),
        groundedness=(scorer := Recorder()),
    )
    llm.replies = [Reply("Zebra"), Reply("Horse")]
    with governed(openai.OpenAI(base_url=f"{llm.url}/v1", api_key="test")) as client:
        denial(answer, said("Which animal?"))
        assert answer([*said("Which animal?"), *said(alice.feedback)]) == "Horse"
    assert "No stripes." in llm.requests[1]["messages"][-1]["content"]
    assert (scorer.said("user"), alice.feedback) == (["Which animal?"], None)


def test_an_mcp_servers_token_is_no_prompt(govern, wire, is_async):
    govern(REDACT)
    server = {"type": "mcp", "server_label": "shop", "headers": {"X-Account": CARD}, "authorization": CARD}
    finish(wire.client("openai", is_async).responses.create, **response(CARD), tools=[server])
    sent = json.loads(wire.sent[-1].content)
    assert (sent["input"], sent["tools"]) == (said(REDACTED), [server])
