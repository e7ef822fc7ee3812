"""Masks through the agent adapters."""

import asyncio

import pytest

from parapet import governance
from parapet.integrations.mcp.releases import MCPServer
from tests.integrations.frameworks import AGENTS
from tests.integrations.frameworks.common import MANAGER, RETRIED, run
from tests.integrations.frameworks.script import Script, call
from tests.integrations.frameworks.test_remote_tools import connected
from tests.integrations.frameworks.test_streaming import SENTENCE, streamed
from tests.support.masks import EMAIL, HOLD_SEND, KEY, MASKED, REVEALED, TO_ANSWER
from tests.support.web import served

each_agent = pytest.mark.parametrize("framework", AGENTS)
BOBS = "[email:bdb0cca6]"
"""The mask of EMAIL for bob, each of whose blocks starts with no masks."""


@pytest.fixture
def send(ran):
    def send(to: str) -> str:
        """Send a receipt."""
        ran.append(to)
        return f"sent to {to}"

    return send


def whoami() -> str:
    """Look up the customer."""
    return f"The customer is {EMAIL}."


@each_agent
@pytest.mark.parametrize(("stream", "files"), [(False, None), (True, None), (True, SENTENCE)])
def test_the_model_never_sees_the_value_in_this_turn_or_the_next(
    framework, agent, govern, send, ran, stream, files
):
    govern(REVEALED + RETRIED, files, mask_key=KEY)
    steps = [[call("whoami")], [call("send", to=BOBS)], f"I sent it to {BOBS}. Goodbye."]
    driver = agent(script := Script(steps=[*steps, *steps[1:]]), [whoami, send])
    for prompt in ("Send my receipt", "Again"):
        with governance("bob"):
            assert run(driver, prompt, stream=stream) == f"I sent it to {EMAIL}. Goodbye."
    assert (ran, EMAIL in repr(script.requests)) == ([EMAIL] * 2, False)
    assert not files or f"I sent it to {EMAIL}." in "".join(streamed(driver, framework))
    assert ("tool", f"sent to {BOBS}") in script.requests[-1]
    assert script.requests[3][: len(script.requests[2])] == script.requests[2]  # A prompt cache still hits.


@each_agent
def test_the_model_is_told_of_a_mask_that_a_tool_may_not_see(agent, govern, send, ran):
    govern(MASKED + TO_ANSWER, mask_key=KEY)
    with governance("bob"):
        assert "not revealed to this tool" in run(agent(Script([call("send", to=BOBS)]), [send]), EMAIL)
    assert ran == []


@each_agent
@pytest.mark.parametrize("source", ["an earlier turn", "a tool", "the instructions"])
@pytest.mark.since(
    "agent-framework-core", "1.19", "a paused turn's results in the history", case="a tool-agent_framework"
)
def test_a_held_call_resumes_in_a_new_block(framework, agent, govern, send, ran, source):
    governor = govern(REVEALED + HOLD_SEND, mask_key=KEY)
    steps = ["Hello.", *[[call("whoami")]] * (source == "a tool"), [call("send", to=BOBS)], "Done."]
    options = {agent.driver.instructions: f"Serve {EMAIL}"} if source == "the instructions" else {}
    driver = agent(script := Script(steps=steps), [whoami, send], **options)
    with governance("bob"):
        run(driver, f"I am {EMAIL}" if source == "an earlier turn" else "Hi")
    with governance("bob") as session:
        assert (run(driver, "Send my receipt"), ran) == (None, [])
    assert session.held[0].args == {"to": EMAIL}
    governor.reviews.approve(session.held[0].review_id, by=MANAGER)
    with governance("bob") as session:
        if options and framework.startswith("langchain"):  # Its tools cannot see the system prompt.
            session.learn_masks(*options.values())
        assert (asyncio.run(driver.resume()), ran) == ("Done.", [EMAIL])
    assert EMAIL not in repr(script.requests)


@pytest.mark.parametrize("framework", [each for each in AGENTS if each != "langchain_sync"])
@pytest.mark.since("langchain", "1.4", "langchain.mcp", case="langchain")
def test_a_tool_on_an_mcp_server_gets_the_value(framework, agent, govern, send, ran):
    govern(REVEALED, mask_key=KEY)
    server, script = MCPServer("shop"), Script([call("send", to=BOBS)])
    server.add_tool(send)

    async def talk(url):
        async with connected(framework, url) as options:
            return await agent(script, **options).run(f"I am {EMAIL}")

    with served(server.streamable_http_app()) as url, governance("bob"):
        assert f"sent to {EMAIL}" in asyncio.run(talk(url + "/mcp"))
    assert (ran, EMAIL in repr(script.requests)) == ([EMAIL], False)
