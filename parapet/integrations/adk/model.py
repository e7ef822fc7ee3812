"""One model call on Google's ADK: its prompt, read as a conversation, and its responses."""

from __future__ import annotations

import ast
import contextlib
import importlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from google.adk.events import Event
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.genai import types

from parapet.gate.prompts import Prompt, result_part
from parapet.gate.spending import Meter
from parapet.integrations import _answers, _offers, _prompts
from parapet.integrations._answers import Early, Form, Kind
from parapet.integrations._versions import is_before
from parapet.parts import Author, Part, unread_file
from parapet.values.views import Shape, restore, without_stale_thinking


def _flows(module: str) -> Any:
    return importlib.import_module(f"google.adk.flows.llm_flows.{module}")


if is_before("google-adk", "2.10"):
    _run_and_handle_error = _flows("base_llm_flow")._run_and_handle_error
else:
    _run_and_handle_error = _flows("core._finalizer").run_and_handle_error

# How the ADK words what another agent did.
if is_before("google-adk", "2.8"):
    _PREAMBLE, _VALUE = "For context:", " (?P<value>.*)"
else:
    _fencing = _flows("_fencing" if is_before("google-adk", "2.10") else "context._fencing")
    _PREAMBLE = _fencing.OTHER_AGENT_CONTEXT_PREAMBLE
    _VALUE = f"\n{_fencing.QUOTED_CONTENT_BEGIN}\n(?P<value>.*)\n{_fencing.QUOTED_CONTENT_END}"

_STRUCTURED_ANSWER = "set_model_response"
_RESOURCE = re.compile(r"Resource .* is:", re.DOTALL)
"""The ADK shows an MCP resource as a user's message that starts so."""
_RELAYED = re.compile(
    r"\[\w+\] (?:called tool `(?P<called>[^`\n]+)` with parameters"
    r"|`(?P<tool>[^`\n]+)` tool returned result):" + _VALUE,
    re.DOTALL,
)


class ModelCall:
    """A model may give several whole responses to one request, such as its words and then its calls."""

    def __init__(self) -> None:
        self._request: LlmRequest | None = None
        """What can be asked again. None once some of the response has gone out."""
        self._is_replaced = False
        self._early: Early | None = None
        self._meter = Meter()

    async def open(self, request: LlmRequest) -> None:
        self._request = _copy_of(request)  # A transform changes it, and so do the ADK's models.
        await _gate_prompt(request, self._meter)

    async def partial(self, response: LlmResponse) -> LlmResponse | None:
        """What may go out for a piece. The whole response follows its pieces, and brings the rest."""
        if self._is_replaced:
            return LlmResponse(partial=True)
        early = self._early = self._early or Early()
        passed = []
        for part in _parts(response):
            kind, words = _read(part)
            passed += await early.passed(part, kind, words if isinstance(words, str) else "")
        if not passed:
            return LlmResponse(partial=True)
        self._request = None
        if list(map(id, passed)) != list(map(id, _parts(response))):
            parts = [types.Part(text=each) if isinstance(each, str) else each for each in passed]
            vars(response).update(
                vars(LlmResponse(content=types.Content(role="model", parts=parts), partial=True))
            )
        return None

    def close(self) -> None:
        if self._early:
            self._early.close()

    async def gate(self, context: Any, response: LlmResponse) -> LlmResponse | None:
        """Make `response` what may go out. It is changed in place, so later callbacks still get it."""
        await self._meter.settle_async(response)
        if self._is_replaced:  # The rest of a draft.
            return LlmResponse(partial=True)

        async def ask(feedback: str | None) -> LlmResponse:
            return await self._ask_again(context, feedback) if feedback else response

        async def gate(given: LlmResponse) -> LlmResponse:
            if given is not response or not self._early:
                return await _gate_answer(given, _answers.check)
            with contextlib.closing(self._early) as early:
                self._early = None
                return await _gate_answer(given, early.check)

        allowed, draft = await _answers.answered(ask, gate, lambda: self._request is not None)
        if draft is not None:
            self._is_replaced = True
            allowed.usage_metadata = _sum(draft.usage_metadata, allowed.usage_metadata)
        if _parts(allowed):
            self._request = None
        vars(response).update(vars(allowed))
        return None

    async def _ask_again(self, context: Any, feedback: str) -> LlmResponse:
        invocation, request = context._invocation_context, _copy_of(self._request)
        request.contents.append(types.UserContent(feedback))
        request.config.labels = {"adk_agent_name": context.agent_name, **(request.config.labels or {})}
        await _gate_prompt(request, meter := Meter())
        resolve = getattr(invocation.agent, "canonical_model_async", None)  # Newer releases choose per run.
        model = await resolve(context) if resolve else invocation.agent.canonical_model
        invocation.increment_llm_call_count()
        event = Event(
            invocation_id=invocation.invocation_id, author=context.agent_name, actions=context.actions
        )
        responses = _run_and_handle_error(model.generate_content_async(request), invocation, request, event)
        whole: list[LlmResponse] = [each async for each in responses if not each.partial] or [LlmResponse()]
        await meter.settle_async(whole[-1])
        parts = [part for response in whole for part in _parts(response)]
        return whole[-1].model_copy(
            update={"content": types.Content(role="model", parts=parts) if parts else None}
        )


def _copy_of(request: Any) -> LlmRequest:
    contents = [each.model_copy(update={"parts": each.parts and [*each.parts]}) for each in request.contents]
    copied: LlmRequest = request.model_copy(
        update={"contents": contents, "config": request.config.model_copy()}
    )
    return copied


def _sum(first: Any, second: Any) -> Any:
    if not (first and second):
        return first or second
    counts = {name: count + (getattr(second, name) or 0) for name, count in first if type(count) is int}
    return second.model_copy(update=counts)


# Prompts.


async def _gate_prompt(request: LlmRequest, meter: Meter) -> None:
    shown = _AdkPrompt(_SHAPE.show([request.config.system_instruction, *request.contents]))
    if (allowed := await _prompts.check(shown, request.model, meter)) is not shown:
        request.config.system_instruction, *request.contents = restore([*allowed])


class _AdkPrompt(Prompt):
    def parts(self) -> Iterator[Part]:
        instructions, *contents = restore([*self])
        yield from (Part(Author.INSTRUCTIONS, _offers.own_words(text)) for text in _texts(instructions))
        waiting: list[types.FunctionCall] = []
        for content in contents:
            parts, author = content.parts or [], Author.USER if content.role == "user" else Author.MODEL
            if parts and parts[0].text == _PREAMBLE:
                parts, author = [_as_relayed(part) for part in parts[1:]], Author.MODEL
            elif author is Author.USER and len(parts) == 2 and _RESOURCE.fullmatch(parts[0].text or ""):
                yield result_part("load_mcp_resource", None, parts[1].text or "")
                continue
            if calls := [part.function_call for part in parts if part.function_call]:
                waiting = [
                    *calls,
                    *waiting,
                ]  # The latest first: an earlier call may never have been answered.
            for part in parts:
                if part.function_response:
                    if part.function_response.parts:
                        yield unread_file(part.function_response.name or "")
                    yield _result(part.function_response, waiting)
                elif author is Author.USER and (part.inline_data or part.file_data):
                    yield unread_file()
                elif part.text and not part.thought:
                    text = (
                        _offers.own_words(part.text) if part.text.endswith(">>>") else part.text
                    )  # Instructions.
                    yield Part(author, text)


def _texts(instructions: Any) -> list[str]:
    items = getattr(instructions, "parts", instructions)
    texts = (getattr(item, "text", item) for item in (items if isinstance(items, list) else [items]))
    return [text for text in texts if isinstance(text, str)]


def _as_relayed(part: types.Part) -> types.Part:
    """What another agent did reaches this one as a user's text, with Python's spelling of the values."""
    if not (found := _RELAYED.fullmatch(part.text or "")):
        return part
    value = {"result": found["value"]} if found["tool"] else None
    with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        value = {str(name): each for name, each in dict(ast.literal_eval(found["value"])).items()}
    if found["tool"]:
        return types.Part(function_response=types.FunctionResponse(name=found["tool"], response=value))
    return types.Part(function_call=types.FunctionCall(name=found["called"], args=value))


def _result(result: types.FunctionResponse, waiting: list[types.FunctionCall]) -> Part:
    """The ADK strips its own ids from calls. Those of one name are then answered in order."""
    places = (place for place, call in enumerate(waiting) if (call.name, call.id) == (result.name, result.id))
    place = next(places, None)
    arguments = None if place is None else waiting.pop(place).args
    value: Any = result.response or {}
    is_error = bool(value.get("error"))
    if [*value] in (["result"], ["error"]):  # The ADK's wrapping of what is no mapping.
        (value,) = value.values()
    return result_part(result.name or "", arguments, value, is_error=is_error)


def _mend(old: Any, new: Any) -> Any:
    if isinstance(new, types.Part) and new.text is not None:  # Gemini signs text too, and takes it unsigned.
        new.thought_signature = None
    if not isinstance(new, types.Content):
        return new
    new.parts = without_stale_thinking(old.parts, new.parts or (), lambda part: part.thought)
    return new if new.parts else None


def said_in(invocation: Any) -> Prompt:
    """The agent's instruction, if it is a text, and all that its session holds."""
    instruction = getattr(invocation.agent, "instruction", None)
    contents = [
        event.content if event.author == "user" else event.content.model_copy(update={"role": "model"})
        for event in invocation.session.events
        if event.content
    ]
    return _AdkPrompt(_SHAPE.show([instruction if isinstance(instruction, str) else None, *contents]))


_SHAPE = Shape(
    "google.genai",
    "parts text function_call args function_response response inline_data file_data file_uri "
    "executable_code code code_execution_result output tool_call tool_response audio_transcription",
    _mend,
)


# Answers.


async def _gate_answer(response: LlmResponse, check: Callable[..., Any]) -> LlmResponse:
    parts = _parts(response)
    if (allowed := await check(parts, Form(_read, _write))) is parts:
        return response
    content = types.Content(role="model", parts=list(allowed))
    return response.model_copy(
        update={"content": content, "logprobs_result": None, "grounding_metadata": None}
    )


def _parts(response: LlmResponse) -> list[types.Part]:
    return (response.content and response.content.parts) or []


def _read(part: types.Part) -> tuple[Kind, Any]:
    if call := part.function_call:
        return (Kind.DATA, call.args) if call.name == _STRUCTURED_ANSWER else (Kind.CALL, None)
    if part.text is not None:
        return Kind.THINKING if part.thought else Kind.TEXT, part.text
    return Kind.MEDIA if part.inline_data or part.file_data else Kind.OTHER, None


def _write(part: types.Part, new: Any) -> types.Part:
    if call := part.function_call:
        return part.model_copy(update={"function_call": call.model_copy(update={"args": new})})
    return types.Part(text=new)
