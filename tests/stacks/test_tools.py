"""Each framework's own agent loop around governed tools, held to the same expectations."""

import asyncio
import json
import shutil

import pytest

from parapet import GovernanceDenied, Principal, governance, governed_tool
from tests.stacks import recipes
from tests.support import CARD, PERMIT
from tests.support.llm import Reply
from tests.support.masks import EMAIL, KEY, MASK, masking, reveal

ALICE, BOB = Principal("alice", roles="support"), Principal("bob")
ADVICE = "Offer a voucher instead."
DONE = Reply("Done.")


def policies(tool, on_results=""):
    scope = f'action == Action::"tool_call", resource == Tool::"{tool}"'
    return f"""
        permit (principal in Role::"support", {scope});
        permit (principal == User::"maria", action == Action::"approve", resource);
        @message("{ADVICE}") forbid (principal, {scope}) when {{ context.args.amount > 1000 }};
        @action("review") forbid (principal, {scope}) when {{ context.args.amount > 100 }};
        {on_results}
    """


class CrewAI:
    """`run` gives the scripted model a tool, which is governed unless it is to be `bare`."""

    name = "refund"

    def __init__(self, provider):
        self.provider = provider
        self.crewai = pytest.importorskip("crewai")
        self.decorator = self.crewai.tools.tool

    def script(self, *calls):
        self.provider.replies = [*(Reply("", self.name, arguments) for arguments in calls), DONE]

    def llm(self):
        return "gpt-4o"

    def run(self, function, session, bare=False):
        crew_tool = recipes.run(recipes.RECIPES["CrewAI"][0], GovernanceDenied=GovernanceDenied)["crew_tool"]
        self.kick_off(self.decorator(function) if bare else crew_tool(governed_tool(function)))

    def kick_off(self, tool):
        """With its cache on, and with each option that moves the work to another thread."""
        about = {"role": "Support", "goal": "Help.", "backstory": "A shop."}
        agent = self.crewai.Agent(**about, llm=self.llm(), tools=[tool], max_execution_time=60)
        task = self.crewai.Task(
            description="Refund A1.", expected_output="Text.", agent=agent, async_execution=True
        )
        self.crewai.Crew(agents=[agent], tasks=[task], cache=True).kickoff()

    def offered(self):
        return self.provider.requests[-1]["tools"]


class CrewAIInText(CrewAI):
    """For a model that cannot call functions. Here CrewAI runs a tool that raises six times."""

    def script(self, *calls):
        steps = [f"Thought: Go on.\nAction: refund\nAction Input: {json.dumps(each)}" for each in calls]
        self.provider.replies = [*map(Reply, steps), Reply("Final Answer: Done.")]

    def llm(self):
        llm = self.crewai.LLM(model="gpt-4o")
        object.__setattr__(llm, "supports_function_calling", lambda: False)
        return llm

    def offered(self):
        return self.provider.requests[-1]["messages"][0]


class LlamaIndex(CrewAI):
    def __init__(self, provider):
        self.provider = provider
        self.decorator = pytest.importorskip("llama_index.core.tools").FunctionTool.from_defaults

    def run(self, function, session, bare=False):
        from llama_index.core.agent.workflow import FunctionAgent
        from llama_index.llms.openai import OpenAI

        async def ask():
            tools = [function if bare else governed_tool(function)]
            await FunctionAgent(llm=OpenAI(model="gpt-4o"), tools=tools).run("Refund A1.")

        asyncio.run(ask())


class Strands(CrewAI):
    def __init__(self, provider):
        self.provider = provider
        self.strands = pytest.importorskip("strands")
        self.decorator = self.strands.tool

    def run(self, function, session, bare=False, **options):
        tool = self.decorator(function if bare else governed_tool(function), **options)
        self.strands.Agent(tools=[tool], callback_handler=None)("Refund A1.")

    def offered(self):
        return self.provider.requests[-1]["toolConfig"]


class Claude(CrewAI):
    """Through the SDK's own command-line program."""

    name = "mcp__shop__refund"

    def __init__(self, provider):
        self.provider = provider
        self.sdk = pytest.importorskip("claude_agent_sdk")
        self.decorator = self.sdk.tool("refund", "Refund an order.", {"order_id": str, "amount": float})

    def run(self, function, session, bare=False):
        @self.decorator
        async def refund(arguments):
            return {"content": [{"type": "text", "text": function(**arguments)}]}

        server = self.sdk.create_sdk_mcp_server("shop", tools=[refund])
        self.ask(None if bare else session, tools=[], mcp_servers={"shop": server}, allowed_tools=[self.name])

    def ask(self, session, **options):
        from claude_hooks import governed_hooks

        async def ask():
            given = self.sdk.ClaudeAgentOptions(hooks=session and governed_hooks(session), **options)
            return [message async for message in self.sdk.query(prompt="Refund A1.", options=given)][-1]

        return asyncio.run(ask())


@pytest.fixture(autouse=True)
def _claude_offline(provider, monkeypatch, tmp_path):
    """The program is a subprocess, so its proxy is what shows that it stays on loopback."""
    switches = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_AUTOUPDATER DISABLE_ERROR_REPORTING DISABLE_TELEMETRY"
    for name in switches.split():
        monkeypatch.setenv(name, "1")
    for name in ("HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, provider.url)
    monkeypatch.syspath_prepend(recipes.ROOT / "examples/stacks")
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[CrewAI, CrewAIInText, LlamaIndex, Strands, Claude])
def stack(request, provider):
    return request.param(provider)


class Shop:
    def __init__(self, stack, result="Refunded."):
        self.stack, self.refunds, self.orders = stack, [], []

        def refund(order_id: str, amount: float) -> str:
            """Refund an order."""
            self.refunds.append(amount)
            self.orders.append(order_id)
            return result

        self.refund = refund

    def ask(self, who, *amounts, **options):
        self.stack.script(*({"order_id": "A1", "amount": amount} for amount in amounts))
        with governance(who) as session:
            self.stack.run(self.refund, session, **options)
        return session


def test_an_allowed_call_runs_and_a_denied_one_is_explained(stack, govern, provider, decisions):
    govern(policies(stack.name))
    shop = Shop(stack)
    shop.ask(ALICE, 5000, 20)
    assert shop.refunds == [20]
    assert ADVICE in provider.heard
    assert "Refunded." in provider.heard
    assert [(decision.effect, who) for decision, who, *_ in decisions] == [
        ("deny", 'User::"alice"'),
        ("allow", 'User::"alice"'),
    ]
    shop.ask(BOB, 20)
    assert shop.refunds == [20]
    assert "Refunded." not in provider.heard


def test_a_held_call_runs_once_after_approval_and_is_not_answered_from_a_cache(stack, govern, provider):
    governor, shop = govern(policies(stack.name)), Shop(stack)
    (held,) = shop.ask(ALICE, 250).held
    assert "review required" in provider.heard
    assert not shop.refunds
    governor.reviews.approve(held.review_id, by=Principal("maria"))
    (again,) = shop.ask(ALICE, 250, 20, 250).held
    assert shop.refunds == [250, 20]
    assert again.review_id != held.review_id


def test_a_denied_result_is_withheld_and_the_tool_does_not_run_again(stack, govern, provider):
    forbid = f'@stage("result") @message("{ADVICE}") forbid (principal, action, resource) when {{ !context.pii.isEmpty() }};'
    govern(PERMIT + forbid)
    shop = Shop(stack, f"Refunded to {CARD}.")
    shop.ask(ALICE, 20)
    assert shop.refunds == [20]
    assert CARD not in provider.heard
    assert ADVICE in provider.heard


def test_a_result_is_masked_and_the_mask_is_revealed_to_a_tool(stack, govern, provider):
    govern(PERMIT + masking("result") + reveal("is Tool"), mask_key=KEY)
    shop = Shop(stack, f"Ask {EMAIL}.")
    with governance(ALICE) as session:
        stack.script({"order_id": "A1", "amount": 1})
        stack.run(shop.refund, session)
        assert EMAIL not in provider.heard
        stack.script({"order_id": MASK.search(provider.heard)[0], "amount": 1})
        stack.run(shop.refund, session)
    assert shop.orders == ["A1", EMAIL]


def test_the_model_is_offered_the_same_tool(stack, govern):
    govern(PERMIT)
    shop = Shop(stack)
    shop.ask(ALICE, bare=True)
    bare = stack.offered()
    shop.ask(ALICE)
    assert stack.offered() == bare
    assert "order_id" in json.dumps(bare)


def test_the_decorator_on_the_wrong_side_is_refused(stack):
    with pytest.raises(TypeError, match="directly above `def`"):
        governed_tool(stack.decorator(Shop(stack).refund))


def test_crewais_cache_would_skip_the_gate_without_the_recipe(govern, provider, decisions):
    govern(PERMIT)
    stack = CrewAI(provider)
    stack.script(*[{"order_id": "A1", "amount": 20}] * 2)
    with governance(ALICE):
        stack.kick_off(stack.decorator(governed_tool(Shop(stack).refund)))
    assert len(decisions) == 1


SCANNED = PERMIT + "forbid (principal, action, resource) when { !context.pii.isEmpty() };"


def test_what_llamaindex_injects_is_not_scanned(govern, provider, alice):
    stack, ran = LlamaIndex(provider), []
    from llama_index.core.workflow import Context

    async def refund(ctx: Context, amount: float) -> str:
        """Refund an order."""
        ran.append(amount)
        return "Refunded."

    govern(SCANNED)
    stack.script({"amount": 20})
    stack.run(refund, alice)
    assert ran == [20]


def test_what_strands_injects_is_not_scanned(govern, provider, alice):
    stack, ran = Strands(provider), []

    def refund(amount: float, tool_context: stack.strands.ToolContext, agent: stack.strands.Agent) -> str:
        """Refund an order."""
        ran.append(amount)
        return "Refunded."

    govern(SCANNED)
    stack.script({"amount": 20})
    stack.run(refund, alice, context=True)
    assert ran == [20]


@pytest.mark.parametrize(
    ("rule", "heard"),
    [
        (
            '@stage("result") @action("alter") @alter_with("redact") permit (principal, action, resource);',
            "REDACTED",
        ),
        (f'@message("{ADVICE}") forbid (principal, action, resource == Tool::"Read");', ADVICE),
        ('@stage("result") forbid (principal, action, resource) when { !context.pii.isEmpty() };', None),
    ],
    ids=["redacted", "denied", "withheld"],
)
def test_claudes_built_in_tools_are_governed(govern, provider, alice, tmp_path, rule, heard):
    govern(PERMIT + rule)
    (notes := tmp_path / "notes.txt").write_text(f"Pay with {CARD}.")
    provider.replies = [Reply("", "Read", {"file_path": str(notes)}), DONE]
    Claude(provider).ask(alice, tools=["Read"], allowed_tools=["Read"])
    assert CARD not in json.dumps(provider.requests)
    assert heard in provider.heard if heard else len(provider.requests) == 1


PACKAGES = {
    "LiteLLM": "litellm",
    "Google Gen AI": "google.genai",
    "Bedrock's Converse": "boto3",
    "CrewAI": "crewai",
    "LlamaIndex": "llama_index.llms.openai",
    "Strands": "strands",
    "Claude Agent SDK": "claude_agent_sdk",
}


@pytest.mark.parametrize("heading", [*recipes.RECIPES][1:])
def test_the_recipes_run_as_written(heading, provider, tmp_path, capsys):
    pytest.importorskip(PACKAGES[heading])
    shutil.copytree(recipes.ROOT / "policies", tmp_path / "policies")
    tool = "Read" if heading == "Claude Agent SDK" else "refund"
    arguments = {"file_path": "policies/checks.toml"} if tool == "Read" else {"order_id": "A1", "amount": 20}
    calls_tool = heading not in ("LiteLLM", "Bedrock's Converse")
    provider.replies = [*[Reply("", tool, arguments)] * calls_tool, Reply("Thank you!")]
    names = recipes.run(*recipes.RECIPES["Other stacks"], *recipes.RECIPES[heading])
    assert names["answer"].strip() == "Thank you!"
    decided = [
        json.loads(line)["resource"] for line in capsys.readouterr().err.splitlines() if '"decision"' in line
    ]
    assert any(each.startswith("Tool" if calls_tool else "Answer") for each in decided)


@pytest.mark.parametrize("heading", ["CrewAI", "LlamaIndex", "Strands", "Google Gen AI"])
def test_a_recipes_answer_rests_on_its_tools_and_cards_stay_from_the_model(heading, provider, tmp_path):
    pytest.importorskip(PACKAGES[heading])
    shutil.copytree(recipes.ROOT / "policies", tmp_path / "policies")
    if heading != "Google Gen AI":
        (tmp_path / "policies/results.cedar").write_text(recipes.POLICY)
    start = recipes.RECIPES["Other stacks"][0].replace("{order_id}.", f"{{order_id}} to {CARD}. Fee: $3.15.")
    start = start.replace("order A1.", f"order A1, from 3 March. I paid with {CARD}.")

    def answer(text):
        provider.replies = [Reply("", "refund", {"order_id": "A1", "amount": 20}), Reply(text)]
        return recipes.run(start, *recipes.RECIPES[heading])["answer"].strip()

    assert answer(honest := "Your order is from 3 March. The fee was $3.15.") == honest
    assert provider.heard.count("[REDACTED:credit_card]") >= 2
    assert CARD not in json.dumps(provider.requests)
    with pytest.raises(GovernanceDenied):
        answer("The fee was $4.85.")
