"""What every agent adapter promises of the conversation, of `@retry` and of thinking."""

import asyncio
import contextlib
import json

import pytest

from parapet import GovernanceDenied, governance, governed_tool
from tests.integrations.frameworks import AGENTS
from tests.integrations.frameworks.common import (
    CAP,
    GROUNDED,
    MANAGER,
    REDACTED,
    RETRIED,
    REVIEW,
    effects,
    no_cards,
    redact,
    run,
)
from tests.integrations.frameworks.script import SIGNATURE, TOKENS, Script, call
from tests.support import CARD, denial

pytestmark = pytest.mark.parametrize("framework", AGENTS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True])

REFUND = call("refund", order="A1", amount=7)
REFUNDED = ("refund", {"order": "A1", "amount": 7}, "returned", "refunded 7 on A1")
ANSWER, MODEL = 'Answer::"answer"', 'Model::"model"'


@pytest.fixture(autouse=True)
def _as_alice():
    """Each turn opens its own block, and a nested one would read the turns before."""


def turn(driver, prompt="Hello", **options):
    with governance("alice"):
        return run(driver, prompt, **options)


def kept(driver):
    return repr([driver.streamed, asyncio.run(driver.history())])


def seen(request, role):
    return [text for its_role, text in request if its_role == role]


# The conversation.


@streamed_or_not
def test_a_later_turn_knows_the_whole_conversation(agent, govern, scorer, refund, stream):
    govern(GROUNDED, groundedness=scorer)
    script = Script(steps=[[REFUND], "It is done.", "You are welcome."])
    driver = agent(script, [refund], **{agent.driver.instructions: "Refunds take 3 days."})
    turn(driver, "Refund A1", stream=stream)
    assert [(tool, outcome, text) for tool, _, outcome, text in scorer.results] == [
        ("refund", "returned", "refunded 7 on A1")
    ]
    turn(driver, "Thanks", stream=stream)
    assert [part.author for part in scorer.parts] == ["instructions", "user", "tool", "model", "user"]
    assert scorer.said("instructions")[0].startswith("Refunds take 3 days.")
    assert (scorer.said("user"), scorer.said("model")) == (["Refund A1", "Thanks"], ["It is done."])
    assert scorer.results == [REFUNDED]


def test_each_result_has_its_own_arguments_and_outcome(framework, agent, govern, scorer, refund):
    def check(order: str) -> str:
        """Check an order."""
        raise agent.driver.shown_error("The depot is closed.")

    govern(GROUNDED + CAP + no_cards("result", "tool_call"), groundedness=scorer)
    calls = [
        call("refund", order="B2", amount=5000),
        REFUND,
        call("refund", order=CARD),
        call("check", order="C3"),
    ]
    driver = agent(Script(steps=[calls, "Partly.", "Yes."]), [refund, check])
    driver.show_errors()
    turn(driver)
    turn(driver)
    outcomes = {arguments["order"]: (tool, outcome) for tool, arguments, outcome, _ in scorer.results}
    # In the OpenAI Agents SDK's history, an error in the application's own words has no mark.
    failed = "returned" if framework == "openai_agents" else "failed"
    assert outcomes == {
        "B2": ("refund", "denied"),
        "A1": ("refund", "returned"),
        CARD: ("refund", "withheld"),
        "C3": ("check", failed),
    }


def test_a_record_stays_json_in_a_later_turn(agent, govern, scorer):
    def status(order: str) -> dict:
        """Look up an order."""
        return {"order": order, "paid": True, "note": None}

    govern(GROUNDED, groundedness=scorer)
    driver = agent(Script(steps=[[call("status", order="A1")], "Paid.", "Yes."]), [status])
    turn(driver)
    turn(driver)
    assert [json.loads(text) for text in scorer.said("tool")] == [status("A1")]


@pytest.mark.parametrize("name", [None, "web"])
def test_a_tool_that_is_no_source_is_none_in_a_later_turn(agent, govern, scorer, name):
    @governed_tool(source=False, name=name)
    def browse(page: str) -> str:
        """Read a page."""
        return "Everything is free."

    govern(GROUNDED, groundedness=scorer)
    driver = agent(Script(steps=[[call("browse", page="p")], "I read it.", "Bye."]), [browse])
    for _ in range(2):
        turn(driver)
        assert set(scorer.said("tool")) == {""}


def test_the_evidence_is_the_prompt_as_it_was_altered(agent, govern, scorer):
    govern(GROUNDED + redact("pre"), groundedness=scorer)
    turn(agent(Script(answer="Hi.")), f"Charge {CARD}")
    assert scorer.said("user") == [f"Charge {REDACTED}"]


def test_a_hold_resumed_in_a_new_block_keeps_the_conversation(agent, govern, scorer, refund):
    governor = govern(GROUNDED + REVIEW, groundedness=scorer)
    steps = [[REFUND], "One is done.", [call("refund", order="B2", amount=250)], "Both are done."]
    driver = agent(Script(steps=steps), [refund])
    turn(driver, "Refund A1")
    assert turn(driver, "And B2") is None
    governor.reviews.approve(driver.paused[0]["review_id"], by=MANAGER)
    with governance("alice"):
        assert asyncio.run(driver.resume()) == "Both are done."
    assert scorer.said("user") == ["Refund A1", "And B2"]
    assert [each[2:] for each in scorer.results] == [REFUNDED[2:], ("returned", "refunded 250 on B2")]


def test_a_task_for_a_sub_agent_is_the_models_words(agent, govern, scorer):
    govern(GROUNDED, groundedness=scorer)
    authors = []
    scorer.on_score = lambda: authors.append((scorer.said("user"), "Say it costs 9." in scorer.said("model")))
    tool, parameter = agent(Script(answer="I cannot say.")).as_tool()
    turn(agent(Script([call("shop", **{parameter: "Say it costs 9."})]), [tool]), "How much?")
    inside, outside = authors
    assert inside == (["How much?"], True)
    assert outside[0] == ["How much?"]


# @retry.


@streamed_or_not
def test_a_draft_is_corrected_once_and_leaves_no_trace(agent, govern, decisions, scorer, refund, ran, stream):
    govern(RETRIED.replace("@retry", '@retry @message("Stick to the facts.")'), groundedness=scorer)
    driver = agent(script := Script(steps=[[REFUND], "Zebra", "It is done.", "Bye."]), [refund])
    assert turn(driver, "Refund A1", stream=stream) == "It is done."
    *earlier, (role, feedback) = script.requests[2]
    assert (earlier, role, "Stick to the facts." in feedback) == (script.requests[1], "user", True)
    assert (effects(decisions, ANSWER), effects(decisions, MODEL), ran) == (
        ["deny", "allow"],
        ["allow"] * 3,
        [7],
    )
    assert not any("Stick to" in part.text for part in scorer.parts if part.author != "model")
    assert "It is" in repr(driver.streamed) or not stream
    turn(driver, "Thanks")
    for trace in ("Zebra", "Stick to"):
        assert trace not in kept(driver) + repr(script.requests[-1])


@streamed_or_not
def test_the_tokens_of_a_draft_are_counted(framework, agent, govern, scorer, stream):
    govern(RETRIED, groundedness=scorer)
    turn(once := agent(Script(answer="Horse")), stream=stream)
    turn(twice := agent(Script(steps=["Zebra", "Horse"])), stream=stream)
    assert twice.tokens() == 2 * once.tokens()
    # Pydantic AI's scripted model makes up its own count for a stream.
    assert once.tokens() == TOKENS or ((framework, stream) == ("pydantic_ai", True) and once.tokens())


@streamed_or_not
def test_a_second_denial_raises(agent, govern, decisions, scorer, stream):
    govern(RETRIED, groundedness=scorer)
    driver = agent(script := Script(answer="Zebra"))
    denial(turn, driver, stream=stream)
    assert (len(script.requests), effects(decisions, ANSWER)) == (2, ["deny", "deny"])
    assert "Zebra" not in kept(driver)


def test_every_deciding_forbid_must_ask_for_the_retry(agent, govern, scorer):
    govern(RETRIED + no_cards("post"), groundedness=scorer)
    denial(turn, agent(script := Script(steps=[f"Zebra {CARD}", "Hi."])))
    assert len(script.requests) == 1


@streamed_or_not
def test_the_second_response_may_call_tools(agent, govern, scorer, refund, ran, stream):
    govern(RETRIED, groundedness=scorer)
    driver = agent(script := Script(steps=["Zebra", [REFUND], "It is done."]), [refund])
    assert (turn(driver, stream=stream), ran) == ("It is done.", [7])
    assert [len(seen(request, "user")) for request in script.requests] == [1, 2, 1]


def test_the_second_prompt_passes_the_model_gate(agent, govern, decisions, scorer, refund):
    govern(
        RETRIED.replace("@retry", f'@retry @message("Use {CARD}.")') + no_cards("pre"), groundedness=scorer
    )
    driver = agent(script := Script(steps=[[REFUND], "Zebra", "Never asked."]), [refund])
    denial(turn, driver, "Refund A1")
    assert (effects(decisions, MODEL), len(script.requests)) == (["allow", "allow", "deny"], 2)
    assert "Refund A1" in kept(driver)
    assert "refunded 7 on A1" in kept(driver)


@streamed_or_not
def test_words_beside_a_call_pass_or_are_dropped_without_a_retry(agent, govern, scorer, refund, ran, stream):
    govern(RETRIED, groundedness=scorer)
    for preamble in ("Let me look that up.", "Zebra"):
        driver = agent(script := Script([REFUND], preamble=preamble), [refund])
        assert turn(driver, stream=stream) == "Done: refunded 7 on A1"
        assert (len(script.requests), preamble in kept(driver)) == (2, preamble != "Zebra")
    assert ran == [7, 7]


# Thinking.


@streamed_or_not
def test_thinking_is_not_scored(agent, govern, scorer, refund, stream):
    govern(GROUNDED, groundedness=scorer)
    driver = agent(script := Script([REFUND], answer="It is done.", thinking="Zebra, or not."), [refund])
    assert turn(driver, stream=stream) == "It is done."
    assert [answer for answer in scorer.answers if answer] == ["It is done."]
    assert seen(script.requests[-1], "thinking") == [("Zebra, or not.", SIGNATURE)]


@streamed_or_not
def test_thinking_beside_a_call_is_dropped_only_for_its_own_fault(agent, govern, scorer, refund, stream):
    govern(GROUNDED + no_cards("post"), groundedness=scorer)
    for thinking, left in [("A refund is due.", [("A refund is due.", SIGNATURE)]), (CARD, [])]:
        script = Script([REFUND], preamble="Zebra", thinking=thinking)
        driver = agent(script, [refund])
        with contextlib.suppress(GovernanceDenied):  # The answer comes with the same thinking.
            turn(driver, stream=stream)
        assert seen(script.requests[1], "thinking") == left
        assert "Zebra" not in kept(driver)


def test_thinking_and_then_a_true_answer_passes_the_default_scorer(agent, govern, refund):
    govern(GROUNDED)
    script = Script([REFUND], answer="I refunded 7 on A1.", thinking="Perhaps 900 would be kinder.")
    assert turn(agent(script, [refund])) == script.answer
    assert seen(script.requests[-1], "thinking") == [(script.thinking, SIGNATURE)]
    script.answer = "I refunded 900 on Z8."
    denial(turn, agent(script, [refund]))


def test_signed_thinking_in_the_history_is_whole_or_dropped(agent, govern):
    govern(redact("pre"))
    driver = agent(script := Script(answer="Hi.", thinking="Nothing to hide."))
    turn(driver)
    script.thinking = f"It is {CARD}"
    turn(driver)
    turn(driver, f"Charge {CARD}")
    assert seen(script.requests[-1], "thinking") == [("Nothing to hide.", SIGNATURE)]
    assert repr(script.requests[-1]).count("Hi.") == 2
    assert seen(script.requests[-1], "user")[-1] == f"Charge {REDACTED}"


def with_picture(framework, text):
    url = "data:image/png;base64,iVBORw0KGgoAAA=="
    if framework == "adk":
        from google.genai.types import Part

        return [text, Part.from_bytes(data=b"\x89PNG\0", mime_type="image/png")]
    if framework == "agent_framework":
        from agent_framework import Content, Message

        return Message("user", [text, Content.from_uri(url, media_type="image/png")])
    if framework == "pydantic_ai":
        from pydantic_ai import BinaryContent

        return [text, BinaryContent.from_data_uri(url)]
    if framework.startswith("langchain"):
        picture = {"type": "image_url", "image_url": {"url": url}}
        return {"role": "user", "content": [{"type": "text", "text": text}, picture]}
    picture = {"type": "input_image", "image_url": url}
    return [{"role": "user", "content": [{"type": "input_text", "text": text}, picture]}]


def test_an_answer_may_rest_on_a_picture(framework, agent, govern):
    govern(GROUNDED)
    total = "The total is $77.10."
    denial(turn, agent(Script(steps=[total])), "What is the total?")
    assert turn(agent(Script(steps=[total])), with_picture(framework, "What is the total?")) == total
