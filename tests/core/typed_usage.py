"""Checked by mypy, never run. Each `type: ignore` marks a call that must be rejected."""

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

import parapet
from parapet import Decision, Principal, Session, governance, governed_answer, governed_model, governed_tool


@governed_tool
def refund(order_id: str, amount: float = 0) -> str:
    return order_id


@governed_tool(name="rows", labels=["read"], facts=parapet.facts.real_path("path"))
def read(path: str) -> Iterator[int]:
    yield 1


@governed_model(scan="prompt")
async def ask(prompt: str) -> str:
    return prompt


class Agent:
    @governed_answer(sources="documents")
    async def reply(self, documents: list[str]) -> AsyncIterator[str]:
        yield documents[0]


async def main() -> None:
    governor = parapet.configure("policies", watch=True, groundedness="lexical")
    async with governance(Principal("alice", roles="support")) as session:
        assert_type(session, Session)
        assert_type(refund("A1", amount=1.5), str)
        assert_type(session.bind(refund)("A1"), str)
        assert_type(read("a"), Iterator[int])
        assert_type(await ask("hi"), str)
        assert_type(Agent().reply(["a"]), AsyncIterator[str])
        assert_type(await governor.check_input_async("hi"), Decision)
        refund(1)  # type: ignore[arg-type]
        read()  # type: ignore[call-arg]
        Agent().reply(documents=["a"], other=1)  # type: ignore[call-arg]
        parapet.configure("policies", groundednes="nli")  # type: ignore[call-arg]
