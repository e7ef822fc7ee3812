"""OpenAI Agents SDK: `GovernedRunner.run(agent, input)` in place of `Runner.run`."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

import wrapt

from parapet.gate.release import Pace
from parapet.gate.spending import Meter
from parapet.integrations import CannotGovern, _answers, _prompts, _tools
from parapet.integrations._answers import Early, Form, Kind, Piece, Streamed
from parapet.integrations._versions import importing, is_before, needs
from parapet.principal import names
from parapet.values.streams import close_async

with importing("openai-agents", "agents", needed_by=__name__):
    from agents import (
        Agent,
        FunctionTool,
        Handoff,
        ItemHelpers,
        Model,
        RunConfig,
        Runner,
        RunState,
        Usage,
        usage,
    )
    from agents import tool as sdk_tools
    from openai.types.responses import ResponseOutputText, ResponseTextDeltaEvent

    from parapet.integrations.openai_agents.prompts import InputItems
    from parapet.integrations.openai_agents.tools import ToolRun, governed, offered

    needs(Agent, "get_all_tools")
    needs(Model, "get_response", "stream_response")
    needs(RunState, "_current_agent", "_generated_items", "_last_processed_response", "_original_input")
    needs(FunctionTool, "_agent_instance")
    needs(usage, "_response_usage_to_usage")
    if _KEEPS_TOTALS := not is_before("openai-agents", "0.21"):
        needs(usage, "_attach_normalized_usage")
    if _SHOWS_RUN_CONFIG := not is_before("openai-agents", "0.26.2"):
        needs(FunctionTool, "_resolve_agent_tool_run_config")
    else:
        needs(sdk_tools._FailureHandlingFunctionToolInvoker, "_invoke_tool_impl")

__all__ = ["GovernedRunner"]

Names = str | Iterable[str]


class GovernedRunner(Runner):
    """A `Runner` that gates prompts, tool calls and answers, across handoffs and agents used as tools.

    The gates are put on the agents themselves, and stay there: a paused run refers to its agents.
    The SDK asks ahead whether a call needs approval, so validators, facts and scanners run twice for a call,
    which is counted and audited once. A run that is resumed before the approval does not pause again.

    `ungated` names the tools other than functions, such as `web_search`, that may run with no gate.
    With `hide_denied_tools`, the model is not offered a tool that no call by this caller could pass.
    """

    @classmethod
    async def run(cls, starting_agent: Any, input: Any, *, ungated: Names = (), **options: Any) -> Any:
        with _governing(starting_agent, input, ungated, options):
            return await super().run(starting_agent, input, **options)

    @classmethod
    def run_sync(cls, starting_agent: Any, input: Any, *, ungated: Names = (), **options: Any) -> Any:
        with _governing(starting_agent, input, ungated, options):
            return super().run_sync(starting_agent, input, **options)

    @classmethod
    def run_streamed(  # type: ignore[override]  # Options go by keyword.
        cls, starting_agent: Any, input: Any, *, ungated: Names = (), **options: Any
    ) -> Any:
        with _governing(starting_agent, input, ungated, options):
            return super().run_streamed(starting_agent, input, **options)


class _Run(NamedTuple):
    ungated: frozenset[str]
    history: _History | None
    hides: bool = False


_run: ContextVar[_Run | None] = ContextVar("parapet_agents_run", default=None)


@contextlib.contextmanager
def _governing(agent: Any, input: Any, ungated: Names, options: dict[str, Any]) -> Iterator[None]:
    config = options.get("run_config") or {}
    options["run_config"] = _govern_config(
        RunConfig(**config) if isinstance(config, dict) else copy.copy(config)
    )
    history, hides = None, options.pop("hide_denied_tools", False)
    _govern(agent)
    if isinstance(input, RunState):
        _govern(input._current_agent)
        _tools.recall(lambda: _said_in(input), is_resumed=True)
        for pending in getattr(input._last_processed_response, "functions", ()):
            pending.function_tool = _govern_tool(pending.function_tool)
    elif options.get("session") is not None:
        history = options["session"] = _History(options["session"])
    token = _run.set(_Run(frozenset(names(ungated, "ungated")), history, hides))
    try:
        yield
    finally:
        _run.reset(token)


def _said_in(state: Any) -> InputItems:
    instructions = state._current_agent.instructions
    items = [item.raw_item for item in state._generated_items]
    given = ItemHelpers.input_to_new_input_list(state._original_input)
    return InputItems([instructions if isinstance(instructions, str) else None, [*given, *items], None])


class _History(wrapt.ObjectProxy[Any]):
    """A session that stores nothing of a run until its first prompt has been allowed."""

    def __init__(self, session: Any) -> None:
        super().__init__(session)
        self._self_waiting: list[Callable[[], Any]] | None = []

    @property
    def add_items(self) -> Any:
        add, waiting = self.__wrapped__.add_items, self._self_waiting
        if waiting is None:
            return add

        @functools.wraps(add)  # The SDK reads the signature.
        async def add_later(*args: Any, **kwargs: Any) -> None:
            waiting.append(functools.partial(add, *args, **kwargs))

        return add_later

    async def release(self) -> None:
        waiting, self._self_waiting = self._self_waiting, None
        for add in waiting or ():
            await add()


# Agents.


def _govern(agent: Any) -> Any:
    if isinstance(agent.model, Model) and not isinstance(agent.model, _AgentsModel):
        vars(agent)["model"] = _AgentsModel(agent.model)  # Not an assignment, which would reset its settings.
    if getattr(agent.get_all_tools, "agent", None) is not agent:
        vars(agent)["get_all_tools"] = _ToolLister(agent)
    return agent


def _govern_config(config: Any) -> Any:
    if isinstance(config.model, Model) and not isinstance(config.model, _AgentsModel):
        config.model = _AgentsModel(config.model)
    if not isinstance(config.model_provider, _Provider):
        config.model_provider = _Provider(config.model_provider)
    return config


class _ToolLister:
    """Stands in for an agent's `get_all_tools`, which starts each turn, and governs where it leads."""

    def __init__(self, agent: Any) -> None:
        self.agent = agent

    async def __call__(self, context: Any) -> list[Any]:
        for target in self.agent.handoffs:
            if isinstance(target, Agent):
                _govern(target)
            elif isinstance(target, Handoff) and not hasattr(target.on_invoke_handoff, "parapet_governs"):
                target.on_invoke_handoff = _handing_to_governed(target.on_invoke_handoff)
        tools = await type(self.agent).get_all_tools(self.agent, context)
        return [_govern_tool(tool) if isinstance(tool, FunctionTool) else tool for tool in tools]


def _govern_tool(tool: FunctionTool) -> FunctionTool:
    if tool._agent_instance is not None:
        _govern(tool._agent_instance)
        if its_own := _run_config_of(tool):
            _govern_config(its_own)
    return governed(tool)


def _run_config_of(tool: Any) -> Any:
    """What `as_tool(run_config=)` was given. Older releases keep it only in a closure."""
    if _SHOWS_RUN_CONFIG:
        return tool._resolve_agent_tool_run_config and tool._resolve_agent_tool_run_config(None)
    if isinstance(tool.on_invoke_tool, ToolRun):  # It was governed before.
        return None
    if not (run := getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)):
        raise CannotGovern(f'the agent tool "{tool.name}" has its on_invoke_tool replaced: upgrade the SDK')
    return inspect.getclosurevars(run).nonlocals["run_config"]


def _handing_to_governed(invoke: Any) -> Any:
    async def hand_off(context: Any, arguments: str) -> Any:
        return _govern(await invoke(context, arguments))

    vars(hand_off)["parapet_governs"] = True
    return hand_off


# Prompts and answers.


class _Provider(wrapt.ObjectProxy[Any]):
    def get_model(self, model_name: str | None) -> Any:
        return _AgentsModel(self.__wrapped__.get_model(model_name))


class _AgentsModel(wrapt.ObjectProxy[Any]):
    async def get_response(self, *args: Any, **kwargs: Any) -> Any:
        async def ask(feedback: str | None) -> Any:
            request = await self._prompt(args, kwargs, feedback, meter := Meter())
            await meter.settle_async(response := await self.__wrapped__.get_response(**request))
            return response

        async def gate(response: Any) -> Any:
            response.output = await _answer(response.output)
            return response

        response, draft = await _answers.answered(ask, gate)
        if draft is not None:
            response.usage = _total(draft.usage, response.usage)
        return response

    async def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        attempts: list[list[Any]] = []
        delta: Any = None

        async def ask(feedback: str | None) -> AsyncGenerator[Piece, None]:
            nonlocal delta
            request, delta = await self._prompt(args, kwargs, feedback, meter := Meter()), None
            attempts.append([])
            source = self.__wrapped__.stream_response(**request)
            try:
                async for event in source:
                    attempts[-1].append(event)
                    kind, words = _read_event(event)
                    delta = event if kind is Kind.TEXT and delta is None else delta
                    yield event, kind, words
                await meter.settle_async(_last_of(attempts[-1]))
            finally:
                await close_async(source)

        def saying(text: str) -> Any:
            return delta.model_copy(update={"delta": text, "logprobs": []})

        streamed = Streamed(ask, lambda early: _allowed_events(attempts[-1], early))
        async with contextlib.aclosing(streamed):
            has_begun = await streamed.begin()
            async for each in streamed:
                yield saying(each) if isinstance(each, str) else each
        events, early = streamed.allowed, streamed.early
        if len(attempts) > 1 and (last := _last_of(events)):
            _charge(last.response, _last_of(attempts[0]).response)
        if has_begun:
            ending = early.waiting if events is attempts[-1] or early.pace is Pace.AT_ONCE else events[-1:]
            events = [saying(early.rest), *ending] if early.rest else ending
        for event in events:
            yield event

    async def _prompt(
        self, args: Any, kwargs: dict[str, Any], feedback: str | None, meter: Meter
    ) -> dict[str, Any]:
        request = dict(zip(_PARAMETERS, args, strict=False)) | kwargs
        if feedback:
            given = request["input"]
            items = [{"role": "user", "content": given}] if isinstance(given, str) else given
            is_stored = request.get("conversation_id")  # The provider has added the items to it.
            request["input"] = [*([] if is_stored else items), {"role": "user", "content": feedback}]
        ungated, history, hides = _run.get() or _Run(frozenset(), None)
        others = (tool.name for tool in request["tools"] if not isinstance(tool, FunctionTool))
        _prompts.refuse_hosted(others, ungated)
        for tool in request["tools"]:
            if isinstance(tool, FunctionTool) and not isinstance(tool.on_invoke_tool, ToolRun):
                raise CannotGovern(f'the tool "{tool.name}" has no gate: run its agent with GovernedRunner')
        parts = ("system_instructions", "input", "prompt")
        model = getattr(self.__wrapped__, "model", None)
        request["tools"] = await offered(request["tools"], hides=hides, model=model)
        allowed = await _prompts.check(InputItems([request.get(name) for name in parts]), model, meter)
        if history is not None:
            await history.release()
        return request | dict(zip(parts, allowed, strict=True))


_PARAMETERS = list(inspect.signature(Model.get_response).parameters)[1:]


def _last_of(events: list[Any]) -> Any:
    return next((event for event in reversed(events) if hasattr(event, "response")), None)


def _read_event(event: Any) -> tuple[Kind, str]:
    """Only the events that open a part, and its deltas, go out early. Any other may repeat the words."""
    if event.type in _DELTAS:
        return _DELTAS[event.type], event.delta
    if event.type in ("response.output_item.added", "response.content_part.added"):
        opened = getattr(event, "item", None) or event.part
        is_empty = not any(getattr(opened, name, None) for name in ("content", "summary", "text", "refusal"))
        return Kind.OTHER if is_empty and opened.type in _OPENED else Kind.CALL, ""
    if event.type in ("response.created", "response.in_progress"):
        return Kind.CALL if event.response.output else Kind.OTHER, ""
    if event.type == "response.output_item.done" and event.item.type == "reasoning":
        return Kind.THINKING, f"\n{_read(event.item)[1]}\n"
    if event.type.startswith("response.reasoning_"):
        return Kind.THINKING, f"\n{getattr(event, 'part', event).text}\n"
    return Kind.CALL, ""


_DELTAS = {
    "response.output_text.delta": Kind.TEXT,
    "response.reasoning_text.delta": Kind.THINKING,
    "response.reasoning_summary_text.delta": Kind.THINKING,
}
_OPENED = ("message", "output_text", "reasoning", "reasoning_text")


async def _allowed_events(events: list[Any], early: Early) -> list[Any]:
    if (last := _last_of(events)) is None:
        return []
    said = last.response.output or [e.item for e in events if e.type == "response.output_item.done"]
    streamed = "".join(event.delta for event in events if event.type == "response.output_text.delta")
    allowed = await _answer(said, early.check)
    # What was streamed must be what was decided. A stream that ended early has words in no item.
    if allowed is said and last.type == "response.completed" and _text(said).startswith(streamed):
        return events
    deltas = [
        ResponseTextDeltaEvent(
            type="response.output_text.delta",
            delta=text,
            logprobs=[],
            item_id=item.id,
            output_index=index,
            content_index=0,
            sequence_number=index,
        )
        for index, item in enumerate(allowed)
        if (text := _text([item]))
    ]
    return [
        *deltas,
        last.model_copy(update={"response": last.response.model_copy(update={"output": allowed})}),
    ]


def _total(*each: Usage) -> Usage:
    total = Usage()
    for part in each:
        total.add(part)
    return total


def _charge(response: Any, draft: Any) -> None:
    """Have the run count a streamed draft's tokens with those of `response`."""
    if response.usage and draft.usage:
        total = _total(*(usage._response_usage_to_usage(each.usage) for each in (draft, response)))
        if _KEEPS_TOTALS:
            usage._attach_normalized_usage(response.usage, total)
        else:
            counts = {name: getattr(total, name) for name in type(response.usage).model_fields}
            response.usage = response.usage.model_copy(update=counts)


async def _answer(output: list[Any], check: Callable[..., Any] = _answers.check) -> Any:
    for item in output:
        if item.type == "function_call":  # The SDK would ask a person about arguments that it cannot parse.
            is_malformed = _tools.is_malformed(item.arguments)
            item.arguments = json.dumps(_tools.MALFORMED) if is_malformed else item.arguments or "{}"
    return await check(output, Form(_read, _write))


def _read(item: Any) -> tuple[Kind, Any]:
    if item.type == "message":
        return Kind.TEXT, "".join(
            part.refusal if part.type == "refusal" else part.text for part in item.content
        )
    if item.type == "reasoning":
        return Kind.THINKING, "\n".join(part.text for part in [*item.summary, *(item.content or ())])
    return {"function_call": Kind.CALL, "image_generation_call": Kind.MEDIA}.get(item.type, Kind.OTHER), None


def _write(item: Any, text: str) -> Any:
    return item.model_copy(
        update={"content": [ResponseOutputText(type="output_text", text=text, annotations=[])]}
    )


def _text(output: list[Any]) -> str:
    return "".join(text for kind, text in map(_read, output) if kind is Kind.TEXT)
