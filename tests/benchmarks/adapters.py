"""What each adapter adds to a turn: a prompt, one tool call, a second prompt and an answer.

    python -m tests.benchmarks.adapters [FRAMEWORK ...]

The model is scripted, and every turn starts a new conversation. For an MCP server a turn is one tool call,
without a transport. Bare and governed turns alternate, and each is timed in CPU time over all threads.
Audit lines go to the null device. The output is in milliseconds.
"""

import asyncio
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from parapet import Governor, Principal, governance, governed_tool
from tests.integrations.frameworks import SERVERS, driver_class
from tests.integrations.frameworks.script import Script, call
from tests.support import forbid_tool

TURNS, WARM_UP = 200, 20
STARTER = Path(__file__).parents[2] / "policies"
ALICE = Principal("alice", roles=["support"])
PROMPT = "I ordered two lamps on 3 March and only one has arrived. Please refund 42.25 on order A1."
ANSWER = "Refunded 42.25 on order A1."
TITLES = {
    "langchain": "LangChain, async",
    "langchain_sync": "LangChain, sync",
    "openai_agents": "OpenAI Agents SDK",
    "pydantic_ai": "Pydantic AI",
    "agent_framework": "Agent Framework",
    "adk": "ADK",
    "mcp": "`mcp`",
    "fastmcp": "`fastmcp`",
}


def refund(order_id: str, amount: float) -> str:
    """Refund part or all of an order."""
    return f"Refunded {amount} on order {order_id}."


def turn_of(framework, governed):
    tool = governed_tool(refund) if governed else refund
    script = Script([call("refund", order_id="A1", amount=42.25)], answer="RESULTS")
    driver = driver_class(framework)(script, [tool], governed=governed)
    driver.close()  # An MCP server is called directly.

    async def turn(number):
        if framework in SERVERS:
            result = await driver.server.call_tool("refund", {"order_id": "A1", "amount": 42.25})
            return result.content[0].text
        driver.streamed.clear()
        script.requests.clear()
        return await driver.run(PROMPT, thread=number)

    return turn


async def measure(framework, governors):
    """Median milliseconds: of a bare turn, then of what each governor adds to the bare turn before it."""
    bare, governed = turn_of(framework, False), turn_of(framework, True)
    rows = []
    for number in range(WARM_UP + TURNS):
        rows.append([])
        for place, governor in enumerate([None, *governors]):
            with governance(ALICE, governor=governor):
                started = time.process_time()
                answer = await (governed if governor else bare)(f"{number}-{place}")
                rows[-1].append((time.process_time() - started) * 1000)
            assert answer == ANSWER, answer
    rows = rows[WARM_UP:]
    added = [statistics.median(row[place] - row[0] for row in rows) for place in range(1, len(rows[0]))]
    return statistics.median(row[0] for row in rows), *added


def main():
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as null:
        Path(folder, "main.cedar").write_text(forbid_tool("context.args.amount > 1000", "refund"))
        governors = [Governor.from_policy_dir(path) for path in (folder, STARTER)]
        print(
            "| Framework | The bare turn | Added with one rule on an argument | Added with the starter policies |"
        )
        print("|---|--:|--:|--:|")
        for framework in sys.argv[1:] or TITLES:
            with contextlib.redirect_stderr(null):
                times = asyncio.run(measure(framework, governors))
            cells = (f"{each:.{2 if framework in SERVERS else 1}f}" for each in times)
            print("|", " | ".join([TITLES[framework], *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
