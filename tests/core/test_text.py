"""Text is found wherever users put it, and a check that fails or dawdles lets nothing through."""

import asyncio
import base64
import collections
import contextlib
import dataclasses
import decimal
import inspect
import io
import itertools
import json
import random
import sqlite3
import threading
import types

import pydantic
import pytest

from parapet import Finding, governance, governed_answer, governed_model, governed_tool
from parapet.errors import Refusal
from parapet.gate import workers
from parapet.scanners import MAX_CHARS, Scanners
from parapet.scorers import Lexical
from parapet.values.alter import Redact
from parapet.values.text import read_text
from tests.support import CARD, PERMIT, denial, eventually, rows

pytestmark = pytest.mark.usefixtures("alice")

ANY = "(principal, action, resource)"
NO_CARDS = PERMIT + f'forbid {ANY} when {{ context.pii.contains("credit_card") }};'
GROUNDED = PERMIT + f'@stage("post") forbid {ANY} when {{ context.groundedness.failed }};'
IMAGE = base64.b64encode(bytes(range(256)) * 8).decode()
ORDER = {"order": "A1", "status": "shipped", "carrier": "DHL"}


class Note(pydantic.BaseModel, extra="allow"):
    body: object = None


@dataclasses.dataclass(frozen=True, slots=True)
class Box:
    content: object


@dataclasses.dataclass
class Loose:
    text: dataclasses.InitVar[str]

    def __post_init__(self, text):
        self.undeclared = text


class Lazy(pydantic.BaseModel):
    lines: collections.abc.Iterable[str]


WRAPPERS = [
    lambda x: [{"role": "user", "content": [{"type": "text", "text": x}]}],
    lambda x: [{"role": "assistant", "tool_calls": [{"function": {"arguments": f'{{"card": "{x}"}}'}}]}],
    lambda x: {x: None},
    lambda x: Note(body=Box((frozenset([x]),))),
    lambda x: Note(extra=collections.deque([x])),
    lambda x: types.SimpleNamespace(a={"k": x}.values()),
    lambda x: x.encode(),
    lambda x: rows("select 1 as id, ? as card", x),
    lambda x: rows("select ? as id, 1 as id", x),
    Loose,
    lambda x: Lazy(lines=[x]),
    lambda x: {"type": "document", "source": "crm", "rows": [{"result": x.replace(" ", "")}]},
    lambda x: {"type": "message", "signature": x.replace(" ", "")},
    lambda x: {"nested": iter([[x]])},
    lambda x: {"type": "image", "source": {"type": "base64", "data": IMAGE}, "alt": x},
    lambda x: f"![](data:image/png;base64,{IMAGE}) {x}",
]


@pytest.mark.parametrize("wrap", WRAPPERS)
def test_text_is_found_at_every_gate(govern, wrap):
    govern(NO_CARDS)
    for decorator in (governed_model, governed_tool):
        assert not denial(decorator(lambda x: None), wrap(CARD)).decision.errors
        decorator(lambda x: None)(wrap("hello"))
    for decorator in (governed_tool, governed_answer):
        assert not denial(decorator(lambda: wrap(CARD))).decision.errors
        decorator(lambda: wrap("hello"))()


@pytest.mark.parametrize("role", ["user", "critic", None, ["user"]])
@pytest.mark.parametrize(
    "content", ["", CARD, f"data:image/png;base64,{IMAGE} {CARD}", None, [CARD]], ids=range(5)
)
@pytest.mark.parametrize("more", [{}, {"name": "Ada"}])
def test_a_plain_message_reads_like_any_other_mapping(role, content, more):
    def read(kind):
        text = read_text([kind(role=role, content=content, **more)])
        return text.with_labels(), text.chars, text.media

    assert read(dict) == read(collections.OrderedDict)


@pytest.mark.parametrize(
    "large",
    [
        {"a" * 100_000: None},
        {"role": "user", "content": "a" * 100_000},
        {"role": "assistant", "content": "Hello", "name": "a" * 100_000},
        {"object": "chat.completion", "choices": [{"logprobs": [{"token": "a"}] * 1000}]},
        "1234 " * 2000,
        f"data:image/png;base64,{'QUJD' * 100_000}",
        [{"type": "image", "source": {"media_type": "image/png", "data": "QUJD" * 100_000}}],
        {"file": b"\0" * 400_000},
    ],
    ids=["key", "message", "field of a reply", "parts of a reply", "digits", "data URI", "image", "bytes"],
)
def test_a_large_payload_is_not_read_on_the_event_loop(large):
    read_text(large, is_output=True, is_answer=True)
    with pytest.raises(Refusal):
        read_text(large, is_small=True, is_output=True, is_answer=True)


def test_a_fields_name_tells_what_its_value_is(govern):
    governor = govern(PERMIT + f"forbid {ANY} when {{ !context.secrets.isEmpty() }};")
    value = "Tr0ub" + "4dor&3x"
    governor.authorize_tool("t", {"nickname": value})
    denial(governor.authorize_tool, "t", {"login": {"password": value}})
    denial(governor.authorize_tool, "t", {"env": [{"Name": "DB_PASSWORD", "Value": value}]})


@pytest.mark.parametrize(
    ("part", "is_media"),
    [
        ({"type": "image_url", "image_url": {"url": f"data:image/png;base64,{IMAGE}"}}, True),
        ({"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}, True),
        ({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": IMAGE}}, True),
        ({"type": "input_audio", "input_audio": {"data": IMAGE, "format": "wav"}}, True),
        (b"\x89PNG\0\0", True),
        (
            {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Words"}},
            False,
        ),
        ({"type": "file", "name": "a.txt", "size": 3}, False),
    ],
)
def test_media_is_not_text(govern, decisions, part, is_media):
    govern(f"permit {ANY} when {{ context.chars < 100 && (context.media || true) }};").check_input([part])
    assert decisions[0][-1]["media"] is is_media


def test_what_cannot_be_read_denies_unless_nothing_scans_it(govern):
    govern(NO_CARDS)
    loop = []
    loop.append(loop)
    for value in (object(), io.StringIO(CARD), loop, "a" * (MAX_CHARS + 1), itertools.repeat("a" * 100_000)):
        assert denial(governed_model(lambda prompt: None), value).decision.errors
    assert governed_tool(scan="body")(lambda db, body: body)(object(), "hello") == "hello"
    denial(governed_tool(scan="body")(lambda db, body: body), object(), CARD)


def test_an_iterator_that_is_scanned_still_arrives(govern):
    governor = govern(NO_CARDS)
    ask = governed_model(lambda messages: [next(messages), *messages])
    assert ask(iter("abc")) == ask(letter for letter in "abc") == ["a", "b", "c"]
    messages = (letter for letter in "abc")
    assert "pass a list" in str(denial(governor.check_input, {"messages": messages}))
    assert list(messages) == ["a", "b", "c"]


def streams(items):
    """Each way to return a stream, as a function that consumes it into `seen`."""

    def generator():
        yield from items

    async def async_generator():
        for item in items:
            yield item

    async def returns_async():
        return async_generator()

    async def returns_sync():
        return generator()

    def consume(function, decorator, seen):
        async def run():
            stream = decorator(function)()
            stream = await stream if inspect.iscoroutine(stream) else stream
            if hasattr(stream, "__aiter__"):
                async for item in stream:
                    seen.append(item)
            else:
                seen.extend(stream)

        asyncio.run(run())

    functions = [
        generator,
        async_generator,
        returns_async,
        returns_sync,
        lambda: iter(items),
        lambda: async_generator(),
    ]
    functions.append(lambda: returns_async())
    return [
        lambda decorator, seen, function=function: consume(function, decorator, seen)
        for function in functions
    ]


@pytest.mark.parametrize("decorator", [governed_answer, governed_tool])
@pytest.mark.parametrize(
    "wrap",
    [
        str,
        str.encode,
        lambda text: {"type": "token", "text": text},
        lambda text: {"type": "text", "data": text},
        lambda text: f"data: {json.dumps(text)}\n\n: ping\n\n",
        lambda text: f"event: token\ndata: {text}\n\n",
        lambda text: json.dumps({"text": text}).encode() + b"\n",
    ],
)
def test_no_part_of_a_denied_stream_gets_out(govern, decorator, wrap):
    govern(NO_CARDS)
    for consume in streams([wrap(text) for text in ("Your card: ", CARD[:7], CARD[7:])]):
        denial(consume, decorator, seen := [])
        assert seen == []
    for consume in streams(items := [wrap("Hel"), wrap("lo")]):
        consume(decorator, seen := [])
        assert seen == items


def test_a_returned_stream_is_gated_before_the_return(govern):
    govern(NO_CARDS)

    async def tokens():
        yield CARD

    async def handler():
        return tokens()

    denial(governed_answer(lambda: iter([CARD])))
    denial(asyncio.run, governed_answer(handler)())
    assert "longer than" in str(denial(governed_answer(lambda: itertools.repeat("a" * 100_000))))


def test_rows_of_a_stream_are_not_run_together(govern):
    govern(NO_CARDS)
    digits = CARD.replace(" ", "")
    denial(governed_tool(lambda: iter(["7", digits, "7"])))
    assert len(list(governed_tool(lambda: iter([{"n": digits[:8]}, {"n": digits[8:]}]))())) == 2


def test_answers_rely_on_the_blocks_sources(govern):
    governor = govern(GROUNDED)
    answer = governed_answer(lambda: "Order A1 has shipped with DHL.")
    governed_tool(lambda: ORDER)()
    denial(answer)
    governor.check_output("Hello!")
    governor.check_output("Order A1 has shipped with DHL.", sources=[ORDER])
    denial(answer)
    with governance("sub-agent"):
        result = governed_tool(source=True)(lambda: dict(ORDER))()
    result["carrier"] = "FedEx"
    answer()
    denial(governor.check_output, "Order A1 has shipped with FedEx.")
    assert governor.grounding("Order A1 has shipped with FedEx.").unsupported


@pytest.mark.parametrize(
    "documents", [[ORDER], ORDER, iter([Note(**ORDER)]), "Order A1 has shipped with DHL."]
)
def test_sources_parameter(govern, documents):
    govern(GROUNDED)
    answer = governed_answer(sources="documents")(
        lambda documents: "Order A1 has shipped with DHL." * bool(list(documents))
    )
    assert answer(documents)


def test_streamed_and_unreadable_sources(govern):
    governor = govern(GROUNDED)
    for consume in streams(["Order A1 has ship", "ped with DHL."]):
        consume(governed_tool(source=True), [])
    governor.check_output("Order A1 has shipped with DHL.")
    governed_tool(source=True)(lambda: object())()
    assert "a source cannot be used" in str(denial(governor.check_output, "Order A1 has shipped with DHL."))


def test_a_denial_is_a_source_but_its_free_text_is_not(govern):
    governor = govern(GROUNDED + "forbid (principal, action, resource is Tool);")
    denial(governor.authorize_tool, "refund", {"amount": 5000, "note": "The warranty lasts ten years."})
    governor.check_output("The refund of $5,000 was denied.")
    denial(governor.check_output, "The warranty lasts ten years.")


class Scanner:
    kinds = types.MappingProxyType({"pii": ["name"]})

    def __init__(self, scan):
        self.scan = scan


NO_NAMES = PERMIT + f'@stage("pre") forbid {ANY} when {{ context.pii.contains("name") }};'


def test_a_scanner_runs_only_where_it_is_read_and_denies_if_it_raises(govern):
    governor = govern(NO_NAMES, scanners=[Scanner(lambda text: 1 / 0)])
    assert denial(governor.check_input, "hi").decision.errors == ("a scanner raised ZeroDivisionError",)
    assert governor.check_output("hi").allowed


@pytest.mark.parametrize("decorator", [governed_model, governed_tool])
def test_nothing_starts_while_a_slow_scanner_runs_and_the_loop_goes_on(govern, decorator):
    scanning, release, ran = threading.Event(), threading.Event(), []

    def scan(text):
        scanning.set()
        assert release.wait(30)
        return [Finding("pii", "name", 0, len(text))] if "Ada" in text else []

    govern(NO_NAMES, scanners=[Scanner(scan)])

    @decorator
    async def call(text):
        ran.append(text)

    async def main():
        calls = asyncio.gather(call("hello"), call("Ada"), return_exceptions=True)
        while not scanning.is_set():
            await asyncio.sleep(0.001)
        assert ran == []
        release.set()
        return await calls

    assert asyncio.run(main())[1].decision.determining_policies == ("policy1",)
    assert ran == ["hello"]


def test_a_scanner_that_hangs_denies(govern):
    release = threading.Event()
    governor = govern(NO_NAMES, scanners=[Scanner(lambda text: release.wait(60) and [])], check_timeout=0.05)
    try:
        assert "a scanner timed out" in str(denial(governor.check_input, "hi"))
        assert "a scanner timed out" in str(denial(asyncio.run, governor.check_input_async("hi")))
    finally:
        release.set()


def test_a_shadow_policy_uses_up_and_holds_back_no_stream(govern):
    govern(PERMIT + f'@mode("shadow") forbid {ANY} when {{ context.injection }};')

    def breaks_midway():
        yield "a"
        raise KeyError

    with pytest.raises(KeyError):
        governed_model(lambda messages: list(messages))(breaks_midway())
    assert next(governed_tool(lambda: itertools.repeat("endless"))()) == "endless"


def test_a_source_that_is_a_cursor_keeps_its_methods(govern):
    governor = govern(GROUNDED)
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        query = governed_tool(source=True)(
            lambda: database.execute("select 'Order A1 has shipped with DHL.'")
        )
        assert query().fetchall() == list(query())
    governor.check_output("Order A1 has shipped with DHL.")


def test_scoring_large_sources_has_the_time_limit(govern, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Lexical, "score", lambda *_: release.wait(30))
    governor = govern(GROUNDED, check_timeout=0.05)
    denied = denial(governor.check_output, "It left.", sources=["The parcel left. " * 5000])
    release.set()
    assert "timed out" in str(denied)


@pytest.mark.parametrize(
    "shape",
    [
        lambda text: {"type": "response", "output": text},
        lambda text: {"role": "assistant", "content": "Hello!", "summary": text},
        lambda text: {"role": "assistant", "content": text},
        lambda text: types.SimpleNamespace(type="text", body=text),
        lambda text: iter([{"type": "text", "data": text}]),
    ],
)
def test_a_record_that_looks_like_a_message_is_scored_whole(govern, alice, shape):
    govern(GROUNDED)
    alice.add_sources(ORDER)
    assert not denial(governed_answer(lambda: shape("Order A1 has shipped with FedEx."))).decision.errors


def test_a_fields_name_counts_in_streams_and_messages_too(govern):
    govern(PERMIT + f"forbid {ANY} when {{ !context.secrets.isEmpty() }};")
    login = {"password": "Tr0ub" + "4dor&3x"}
    denial(governed_answer(lambda: iter([login])))
    denial(governed_tool(lambda: {"type": "response", "body": login}))


def test_odd_frames_and_broken_characters_hide_nothing(govern):
    govern(NO_CARDS)
    frames = [f"data: {CARD[:7]}\n\n", "data: \n\n\n\n", f"data: {CARD[7:]}\n\n", ":00\r\n" * 500 + "a\r\nb"]
    denial(governed_answer(lambda: iter(frames)))
    wide = CARD.translate({ord(digit): 0xFF10 + int(digit) for digit in "14"}).encode()
    denial(governed_answer(lambda: iter([wide[:4], wide[4:]])))


def test_a_scanned_keyword_may_arrive_by_position(govern):
    govern(NO_CARDS)
    denial(governed_model(scan="prompt")(lambda *args, **kwargs: None), CARD)


def test_hung_checks_keep_no_other_call_past_its_time_limit(govern, monkeypatch):
    monkeypatch.setattr(workers, "checks", workers.Workers("test", most=1))
    release = threading.Event()
    try:
        for scan in (lambda text: release.wait(60) and [], lambda text: []):
            governor = govern(NO_NAMES, scanners=[Scanner(scan)], check_timeout=0.2)
            assert "timed out" in str(denial(governor.check_input, "hi"))
    finally:
        release.set()


@pytest.mark.parametrize("kind", [asyncio.CancelledError, GeneratorExit, KeyboardInterrupt, SystemExit])
def test_any_exception_of_a_check_is_a_denial(govern, kind):
    def scan(text):
        raise kind(text)

    assert str(denial(govern(NO_NAMES, scanners=[Scanner(scan)]).check_input, "hi")).endswith(kind.__name__)


def test_warming_shows_why_it_failed(govern):
    scanner = Scanner(list)
    scanner.warm = lambda: {}["weights"]
    with pytest.raises(KeyError, match="weights"):
        govern(NO_NAMES, scanners=[scanner]).warm()


def test_an_answer_that_is_not_text_is_not_taken_for_grounded(govern):
    assert "not text" in str(denial(govern(GROUNDED).check_output, "It has shipped.".encode("utf-16")))


def test_a_decision_is_audited_although_its_task_was_cancelled(govern, decisions):
    scanning, release = threading.Event(), threading.Event()

    def scan(text):
        scanning.set()
        release.wait(30)
        return []

    governor = govern(NO_NAMES, scanners=[Scanner(scan)])

    async def main():
        task = asyncio.ensure_future(governor.check_input_async("hi"))
        await asyncio.to_thread(scanning.wait, 30)
        task.cancel()
        await asyncio.wait([task])
        release.set()

    asyncio.run(main())
    eventually(lambda: len(decisions) == 1)


def random_rows(rng):
    """Alike, as a table's are, but for a few odd ones."""
    secret = base64.b64encode(CARD.encode()).decode()
    cells = [None, True, 7, 4111111111111111, 0.5, 4111111111111111.0, "", "Tr0ub" + "4dor&3x", CARD, "text"]
    cells += [
        "a " * 150 + CARD,
        f"data:text/plain;base64,{secret}",
        b"bytes",
        decimal.Decimal("1.50"),
        "image",
    ]
    names = ["id", "password", "0", "", "n" * 70, "name", "value", "type", "role", "content", "data", CARD, 5]

    def shape(depth):
        if not depth or rng.random() < 0.4:
            few = rng.sample(cells, rng.choice([1, 1, 2, 4]))
            return lambda: f"word {rng.randrange(10**9):x}" if len(few) == 2 else rng.choice(few)
        fields = {name: shape(depth - 1) for name in rng.sample(names, rng.randint(0, 3))}
        wrap = rng.choice([dict, dict, dict, collections.OrderedDict, Box, lambda row: tuple(row.values())])
        return lambda: wrap({name: make() for name, make in fields.items()})

    usual, odd = shape(3), shape(2)
    return {rng.choice(names): [odd() if rng.random() < 0.05 else usual() for _ in range(50)]}


def test_a_table_reads_as_its_rows_do_one_by_one(monkeypatch):
    def read(rows):
        text = read_text(rows)
        return set(text.pieces), set(text.labelled), text.chars, text.media

    tables = [random_rows(random.Random(seed)) for seed in range(300)]
    by_column = list(map(read, tables))
    monkeypatch.setattr("parapet.values.text._LONG_LIST", 10**9)
    assert by_column == list(map(read, tables))


def test_what_is_known_to_be_clean_changes_no_redaction(monkeypatch):
    monkeypatch.setattr("parapet.scanners.suite._BLOCK_CHARS", 60)
    scanners, changed = Scanners(), 0
    for seed in range(100):
        text = read_text(rows := random_rows(random.Random(seed)))
        quick = Redact(scanners, text, recurs=False).apply(text.tree, is_answer=False)
        assert quick == Redact(scanners).apply(text.tree, is_answer=False)
        changed += quick != rows
    assert changed > 30
