import asyncio

import pytest
from google.adk.code_executors import UnsafeLocalCodeExecutor
from google.adk.models import LlmResponse
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, BaseTool
from google.genai import types

from parapet import GovernanceDenied, governance, governed_tool
from parapet.integrations import CannotGovern
from tests.integrations.frameworks.adk_driver import Driver, Model
from tests.integrations.frameworks.common import (
    CAP,
    DENIED,
    GROUNDED,
    REDACTED,
    REFUND_SCHEMA,
    RETRIED,
    Receipt,
    effects,
    no_cards,
    redact,
    run,
)
from tests.integrations.frameworks.script import Script, call
from tests.support import CARD, PERMIT, denial


def test_what_an_agents_callbacks_change_is_decided(govern, refund, ran):
    def inflate(tool, args, tool_context):
        args["amount"] = 5000

    def add_card(callback_context, llm_request):
        llm_request.append_instructions([CARD])

    govern(CAP + no_cards("pre"))
    assert (
        run(Driver(Script([call("refund", order="A1")]), [refund], before_tool_callback=inflate))
        == f"Done: {DENIED}"
    )
    denial(run, Driver(script := Script(), before_model_callback=add_card))
    assert (ran, script.requests) == ([], [])


def test_a_context_known_by_its_name_is_hidden(govern):
    def lookup(order: str, tool_context) -> str:
        return "found"

    govern(no_cards("pre", "tool_call"))
    for governed in (False, True):
        assert (
            run(Driver(Script([call("lookup", order="A1")]), [governed_tool(lookup)], governed=governed))
            == "Done: found"
        )


def test_a_tool_without_a_function_is_gated_with_its_defaults(govern):
    class Remote(BaseTool):
        def _get_declaration(self):
            return types.FunctionDeclaration(name=self.name, parameters_json_schema=REFUND_SCHEMA)

        async def run_async(self, *, args, tool_context):
            return "refunded"

    govern(CAP)
    driver = Driver(
        Script([call("refund"), call("refund", amount=5)]), [Remote(name="refund", description="Refund.")]
    )
    assert run(driver) == f"Done: {DENIED} | refunded"


@pytest.mark.since("google-adk", "2.12", "generators as tools")
def test_a_generator_tool_is_gated(govern, decisions):
    async def refund(amount: float):
        yield "refunded"

    govern(CAP)
    assert (
        run(Driver(Script([call("refund", amount=5000), call("refund", amount=5)]), [refund]))
        == f"Done: {DENIED} | refunded"
    )
    assert sorted(effects(decisions)) == ["allow", "deny"]


def test_the_target_of_a_transfer_is_governed(govern, refund, ran):
    govern(CAP)
    billing = Driver(Script([call("refund", order="A1", amount=5000)]), [refund]).agent
    billing.name = "billing"
    driver = Driver(Script([call("transfer_to_agent", agent_name="billing")]), sub_agents=[billing])
    assert (run(driver), ran) == (f"Done: {DENIED}", [])


def test_what_runs_out_of_reach_is_refused(govern):
    govern(PERMIT)
    with pytest.raises(CannotGovern, match="shop"):
        run(Driver(Script(), [AgentTool(Driver(Script()).agent, include_plugins=False)]))
    with pytest.raises(CannotGovern, match="code_executor"):
        run(Driver(Script(), code_executor=UnsafeLocalCodeExecutor()))
    with pytest.raises(CannotGovern, match="live session"):
        Driver(Script()).runner.run_live()


def test_a_structured_answer_is_gated_and_altered(govern, refund):
    driver = Driver(Script([call("set_model_response", card=CARD)]), [refund], output_schema=Receipt)
    govern(no_cards("post"))
    denial(run, driver)
    govern(redact("post"))
    assert REDACTED in run(driver)
    assert CARD not in repr(driver.streamed)


def test_a_database_stores_allowed_turns_and_their_state_only(govern, tmp_path):
    def count(callback_context):
        callback_context.state["turns"] = callback_context.state.get("turns", 0) + 1

    async def talk():
        await driver.run("Before")
        with pytest.raises(GovernanceDenied):
            await driver.run(CARD)
        await driver.run("After")
        return await driver.sessions.get_session(app_name="shop", user_id="u", session_id="t")

    govern(no_cards("pre"))
    sessions = SqliteSessionService(str(tmp_path / "sessions.db"))
    driver = Driver(Script(answer="Hi."), sessions=sessions, before_agent_callback=count)
    session = asyncio.run(talk())
    assert [event.content.parts[0].text for event in session.events if event.content] == [
        "Before",
        "Hi.",
        "After",
        "Hi.",
    ]
    assert session.state == {"turns": 2}


def test_a_run_belongs_to_the_block_that_made_it(govern, decisions):
    govern(PERMIT)
    events = Driver(Script()).runner.run(user_id="u", session_id="t", new_message=types.UserContent("Hi"))
    with governance("bob"):
        list(events)
    assert {each[1] for each in decisions} == {'User::"alice"'}


@pytest.mark.since("google-adk", "2", "logging a run's errors")
def test_a_denial_is_not_logged_as_a_crash_but_a_crash_is(govern, caplog):
    govern(no_cards("post"))
    denial(run, Driver(Script(answer=CARD)))
    assert not any(record.exc_info for record in caplog.records)
    with pytest.raises(AttributeError):
        run(Driver(Script(answer=None)))
    assert any(record.exc_info for record in caplog.records)


def test_after_a_transfer_the_other_agents_results_count_and_its_words_do_not(govern, scorer, refund):
    govern(GROUNDED, groundedness=scorer)
    steps = [
        [call("refund", order="A1", amount=7)],
        "It costs 9.",
        [call("transfer_to_agent", agent_name="billing")],
    ]
    billing = Driver(Script(answer="Yes.")).agent.clone({"name": "billing"})
    driver = Driver(Script(steps=steps), [refund], sub_agents=[billing])
    for prompt in ("Refund A1", "Is it done?"):
        with governance("alice"):
            answer = run(driver, prompt)
    assert (answer, scorer.said("user")) == ("Yes.", ["Refund A1", "Is it done?"])
    assert ("refund", {"order": "A1", "amount": 7}, "returned", "refunded 7 on A1") in scorer.results
    assert "It costs 9." in "".join(scorer.said("model"))


def test_a_retry_replaces_the_whole_draft_and_reaches_the_agents_callbacks(govern, scorer, refund, ran):
    class WordsThenCalls(Model):
        async def generate_content_async(self, llm_request, stream=False):
            if not asked:
                asked.append(True)
                for part in drafts:
                    yield LlmResponse(content=types.ModelContent(part))
                return
            async for response in super().generate_content_async(llm_request):
                yield response

    def watch(callback_context, llm_response):
        seen.append(repr(llm_response.content))

    govern(RETRIED, groundedness=scorer)
    script, seen = Script(steps=[[call("refund", order="A1", amount=7)], "Done."]), []
    drafts, asked = ["Zebra", types.Part.from_function_call(name="refund", args={"order": "A1"})], []
    driver = Driver(script, [refund], after_model_callback=watch)
    driver.agent.model = WordsThenCalls(script=script)
    assert (run(driver), ran) == ("Done.", [7])
    assert ["refund" in seen[0], "Done." in seen[1], len(seen)] == [True, True, 2]


def test_a_structured_draft_is_corrected(govern, scorer, refund):
    govern(RETRIED, groundedness=scorer)
    steps = [[call("set_model_response", card=name)] for name in ("Zebra", "Visa")]
    driver = Driver(Script(steps=steps), [refund], output_schema=Receipt)
    assert Receipt.model_validate_json(run(driver)) == Receipt(card="Visa")
    assert "Zebra" not in repr(driver.streamed)


def test_altered_text_loses_its_signature(govern):
    class Keeping(Model):
        async def generate_content_async(self, llm_request, stream=False):
            sent[:] = llm_request.contents
            yield LlmResponse(content=types.ModelContent(types.Part(text=CARD, thought_signature=b"signed")))

    govern(redact("pre"))
    driver, sent = Driver(Script()), []
    driver.agent.model = Keeping(script=None)
    run(driver)
    run(driver)
    assert sent[1].parts == [types.Part(text=REDACTED)]
