"""Budgets of models, labels, several tools and sessions, on both databases."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import anthropic
import httpx2
import openai
import pytest

from parapet import GovernanceDenied, PolicyError, governance, governed_model
from parapet.control.bundle import Supplied
from parapet.integrations import anthropic as govern_anthropic
from parapet.integrations import openai as govern_openai
from parapet.store import schema
from tests.store.tools import budget, connected
from tests.support import PERMIT, denial
from tests.support.llm import ScriptedLLM

pytestmark = pytest.mark.usefixtures("alice")
TOKENS = budget(tool=None, model="*", sum="tokens")
COST = budget(tool=None, model="*", sum="cost")
USAGE = {"usage": {"prompt_tokens": 7, "completion_tokens": 3}}
HI = [{"role": "user", "content": "Hi"}]


def limit(most, note=""):
    return f"{PERMIT}\n{note} forbid (principal, action, resource) when {{ context has usage && context.usage has spent && context.usage.spent > {most} }};"


@pytest.fixture
def start(govern, store_url):
    return lambda checks, most=5000, note="": govern(
        limit(most, note), {"checks.toml": checks}, store=store_url
    )


@pytest.fixture
def spent(store_url):
    def each_call():
        with connected(store_url) as connection:
            rows = connection.execute(schema.usage.select().order_by(schema.usage.c.at)).all()
        assert [Decimal(row.total_before) for row in rows[1:]] == [
            Decimal(row.total_after) for row in rows[:-1]
        ]
        return [Decimal(row.total_after) - Decimal(row.total_before) for row in rows]

    return each_call


def test_every_kind_of_function_settles_and_one_without_a_usage_does_not(start, spent):
    start(TOKENS)

    async def whole(prompt):
        return USAGE

    async def pieces(prompt):
        yield USAGE

    async def both():
        await governed_model(whole)("Hi")
        return [each async for each in governed_model(pieces)("Hi")]

    stream = governed_model(name="m")(lambda prompt: (each for each in ["Hi", USAGE]))
    assert governed_model(name="m")(lambda prompt: USAGE)("Hi") == USAGE
    assert (list(stream("Hi")), asyncio.run(both())) == (["Hi", USAGE], [USAGE])
    next(stream("Hi"))
    governed_model(name="m")(lambda prompt, max_tokens: "Hi")("x" * 400, 50)
    *settled, left, unreported = spent()
    assert (settled, 1000 < left < 1010, 150 <= unreported < 160) == ([10] * 4, True, True)


def test_parallel_calls_cannot_overrun_and_give_back_what_they_did_not_use(start, spent):
    start(TOKENS, 3500)
    all_decided = threading.Barrier(8, timeout=30)

    @governed_model
    def ask(prompt):
        all_decided.wait()
        return USAGE

    def attempt(_):
        with governance("alice"):
            try:
                return ask("Hi")
            except GovernanceDenied as denied:
                all_decided.wait()
                return denied.decision.errors

    with ThreadPoolExecutor(8) as pool:
        for _ in range(2):
            outcomes = list(pool.map(attempt, range(8)))
            assert (outcomes.count(USAGE), outcomes.count(())) == (3, 5)
    assert spent() == [10] * 6


def test_cost(start, spent):
    start(COST + '[prices."gpt-4o"]\ninput = 0.1\noutput = 1\n')
    usage = {"input_tokens": 1000, "output_tokens": 100, "cache_read_input_tokens": 2000}
    ask = governed_model(name="m")(lambda model: {"usage": usage})
    ask("gpt-4o")
    ask("anthropic/claude-sonnet-4-5")  # $3, $15 and $0.30 for a million.
    assert spent() == [Decimal("0.0004"), Decimal("0.0051")]
    assert "price is unknown" in str(refused := denial(ask, "zebra"))
    assert "zebra" not in str(refused)


def test_a_shadow_budget_counts_and_denies_nothing(start, spent, decisions):
    start(COST + "[prices.m]\ninput = 1e6\noutput = 1e6\n", 5, '@id("cap") @mode("shadow")')
    ask = governed_model(name="m")(lambda model: USAGE)
    assert ask("m") == ask("unknown") == USAGE
    assert spent() == [10]


def test_governed_clients_settle_whole_and_streamed_responses(start, spent):
    start(TOKENS)
    request = {"model": "scripted", "messages": HI, "max_tokens": 100}
    with ScriptedLLM() as llm:
        client = govern_anthropic.govern(anthropic.Anthropic(base_url=llm.url, api_key="none"))
        client.messages.create(**request)
        stream = client.messages.create(**request, stream=True)
        assert isinstance(stream, anthropic.Stream)
        list(stream)
        with client.messages.stream(**request) as stream:
            assert stream.get_final_text() == "Hello!"

        async def talk():
            async with govern_anthropic.govern(
                anthropic.AsyncAnthropic(base_url=llm.url, api_key="none")
            ) as client:
                await client.messages.create(**request)
                return [event async for event in await client.messages.create(**request, stream=True)]

        asyncio.run(talk())
        govern_openai.govern(openai.OpenAI(base_url=f"{llm.url}/v1", api_key="none")).chat.completions.create(
            **request
        )
    *settled, unreported = spent()
    assert (settled, 100 < unreported < 130) == ([2] * 5, True)


def fits(governor, tool, **options):
    decision = governor.authorize_tool(tool, {"amount": 60}, raise_on_deny=False, **options)
    assert not decision.errors
    return decision.allowed


def test_several_tools_or_a_label_share_a_total(start):
    governor = start(budget().replace('"refund"', '["refund", "credit"]'), 100)
    assert [fits(governor, tool) for tool in ("refund", "credit", "other")] == [True, False, True]
    governor = start(budget(tool=None, label="money"), 100)
    assert [fits(governor, "a", labels="money"), fits(governor, "b", labels="money"), fits(governor, "b")] == [True, False, True]  # fmt: skip


def test_a_session_has_its_own_total_which_a_nested_block_shares(start):
    governor, found = start(budget(per="session"), 100), []
    for session in ("a", "a", "b", True, True):
        with governance("alice", session=session):
            found.append(fits(governor, "refund"))
            with governance("bob", session="fresh"):
                assert not fits(governor, "refund")
    assert found == [True, False, True, True, True]
    assert "per session" in str(denial(governor.authorize_tool, "refund", {"amount": 1}))


@pytest.mark.parametrize(
    "checks",
    [
        budget(model="*"),
        budget(tool=None, model="*"),
        budget(tool=None, model="gpt-*", sum="cost"),
        COST + "[prices.m]\ninput = -1\noutput = 1\n",
    ],
)
def test_mistakes_fail_at_load(govern, checks):
    with pytest.raises(PolicyError, match=r"checks\.toml"):
        govern(limit(1), {"checks.toml": checks})


def answering(client_class, http_class, **response):
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, **response))
    return govern_openai.govern(
        client_class(
            base_url="http://127.0.0.1/v1", api_key="none", http_client=http_class(transport=transport)
        )
    )


def test_an_embedding_reserves_no_output(start, spent):
    start(TOKENS, 500)
    client = answering(openai.OpenAI, httpx2.Client, json={"data": [{"embedding": [0.1]}], **USAGE})
    client.embeddings.create(model="m", input="Hi")
    assert spent() == [10]
    assert not denial(lambda: client.responses.create(model="m", input="Hi")).decision.errors


@pytest.mark.parametrize("last", ["response.completed", "response.incomplete"])
def test_a_stream_that_is_left_at_its_last_event_settles(start, spent, last):
    start(TOKENS)
    response = {"text": f"data: {json.dumps({'type': last, 'response': USAGE})}\n\n"}
    request = {"model": "m", "input": "Hi", "stream": True}

    async def read():
        client = answering(openai.AsyncOpenAI, httpx2.AsyncClient, **response)
        return await anext(await client.responses.create(**request))

    assert next(answering(openai.OpenAI, httpx2.Client, **response).responses.create(**request)).type == last
    assert asyncio.run(read()).type == last
    assert spent() == [10, 10]


def test_a_cost_with_no_source_of_prices_fails_at_load(govern, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    govern(limit(1), {"checks.toml": COST + "[prices.m]\ninput = 1\noutput = 1\n"})
    with pytest.raises(PolicyError, match="extra 'prices'"):
        govern(limit(1), {"checks.toml": COST})
    Supplied().load({"a.cedar": limit(1), "checks.toml": COST}, "a server prices no call")
