"""How long 200 concurrent turns stall the event loop: python -m tests.benchmarks.event_loop

Each checks a prompt, a tool's 10 KB result and an answer under the starter policies.
"""

import asyncio
import contextlib
import os
import sys
import time
from pathlib import Path

import parapet

TURNS = 200
ANSWER = "Order A{0}-3 has shipped with DHL. It holds two lamps and costs 87.50. It should arrive on 4 March."


@parapet.governed_tool(source=True)
async def orders(customer):
    await asyncio.sleep(0.001)
    return " ".join(
        f"Order A{customer}-{n} has shipped with DHL. It holds two lamps and costs {84 + n}.50, to arrive on {1 + n % 28} March."
        for n in range(110)
    )


@parapet.governed_model
async def ask(messages):
    await asyncio.sleep(0.001)


@parapet.governed_answer
async def answer(customer):
    question = {"role": "user", "content": f"Where is order A{customer}-3?"}
    await ask([question])
    await ask([question, {"role": "tool", "name": "orders", "content": await orders(customer)}])
    return ANSWER.format(customer)


async def turn(customer):
    with parapet.governance(parapet.Principal(f"u{customer}", roles="support")):
        await answer(customer)


async def main():
    await turn(TURNS)  # Loads the scanners.
    start = last = time.perf_counter()
    cpu, longest = time.process_time(), 0
    turns = asyncio.gather(*map(turn, range(TURNS)))
    while not turns.done():
        await asyncio.sleep(0.001)
        longest, last = max(longest, time.perf_counter() - last), time.perf_counter()
    turns.result()
    run, cpu = last - start, time.process_time() - cpu
    print(
        f"{TURNS} turns in {run:.2f} s ({cpu:.2f} s of CPU). Longest stall: {longest:.3f} s, {longest / run:.1%}."
    )
    return longest >= run / 10


if __name__ == "__main__":
    with open(os.devnull, "w") as null, contextlib.redirect_stderr(null):
        parapet.configure(Path(__file__).parents[2] / "policies")
        failed = asyncio.run(main())
    sys.exit(failed)
