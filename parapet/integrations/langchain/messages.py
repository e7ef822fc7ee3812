"""LangChain's messages as the gates read them. A response is also held back from the run's streams."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import wrapt
from langchain.agents.middleware import ModelResponse
from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.ai import add_usage
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers._streaming import _StreamingCallbackHandler
from pydantic import TypeAdapter

from parapet.gate.prompts import Prompt, read_prompt
from parapet.integrations import CannotGovern, _tools
from parapet.integrations._answers import Form, Kind
from parapet.parts import Part
from parapet.values.views import Shape, restore, without_stale_thinking

_WORDS = {"text": Kind.TEXT, "refusal": Kind.TEXT, "reasoning": Kind.THINKING}
"""Each of these blocks has its words under its own type's name."""
_INVALID = "The structured response is not valid."
_MEDIA = ("image", "image_url", "audio", "video", "file", "text-plain")
_THINKING = ("thinking", "reasoning", "reasoning_content", "redacted_thinking")


class _Muted(wrapt.ObjectProxy[Any]):
    def on_llm_new_token(self, *_: Any, **__: Any) -> None:
        pass


class _Arguments(BaseCallbackHandler):
    """Tool arguments as a model streamed them. LangChain completes JSON that was cut short."""

    run_inline = True

    def __init__(self) -> None:
        self._chunks: list[Any] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self._chunks += getattr(getattr(chunk, "message", None), "tool_call_chunks", ())

    def flag_malformed(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        if not self._chunks:
            return response
        whole = (
            AIMessageChunk(content="") + AIMessageChunk(content="", tool_call_chunks=self._chunks)
        ).tool_call_chunks
        malformed = {call["id"] for call in whole if _tools.is_malformed(call["args"])}
        for call in getattr(response.result[0], "tool_calls", ()):
            if call["id"] in malformed:
                call["args"] = dict(_tools.MALFORMED)
        return response


@contextlib.contextmanager
def unstreamed(relay: Iterable[BaseCallbackHandler]) -> Iterator[_Arguments]:
    """Keep the model's tokens from the run's streams and callbacks. Only `relay` gets them."""
    config, arguments = var_child_runnable_config.get() or {}, _Arguments()
    if isinstance(manager := config.get("callbacks"), BaseCallbackManager):
        manager = manager.copy()
        others = (
            each for each in manager.inheritable_handlers if not isinstance(each, _StreamingCallbackHandler)
        )
        muted: list[Any] = [_Muted(each) for each in others]
        manager.set_handlers([*muted, arguments, *relay])
        config = {**config, "callbacks": manager}
    token = var_child_runnable_config.set(config)
    try:
        yield arguments
    finally:
        var_child_runnable_config.reset(token)


class ChatReply:
    """A model's message as standard content blocks, with a structured answer told from other tool calls."""

    def __init__(self, response: ModelResponse[Any]) -> None:
        self._response = response
        message, *self._echoes = response.result
        if not isinstance(message, AIMessage):
            raise CannotGovern("a middleware answered in the model's place: list GovernanceMiddleware last")
        self._message, self.usage = message, message.usage_metadata
        self._answered = {getattr(echo, "tool_call_id", None) for echo in self._echoes}
        self.parts = [
            *(_plain(part) for part in message.content_blocks if part["type"] != "tool_call"),
            *message.tool_calls,
        ]
        self.form = Form(self._read, _write, _quotes)

    def _read(self, part: Any) -> tuple[Kind, Any]:
        kind = part.get("type", "tool_call")
        if kind == "tool_call":
            return (Kind.DATA, part["args"]) if part["id"] in self._answered else (Kind.CALL, None)
        if kind in _WORDS:
            return _WORDS[kind], part.get(kind) or ""
        return Kind.MEDIA if kind in _MEDIA else Kind.OTHER, None

    def saying(self, parts: Sequence[Any]) -> ModelResponse[Any]:
        if parts is self.parts:
            return self._response
        calls = [part for part in parts if self._read(part)[0] in (Kind.CALL, Kind.DATA)]
        blocks = [part for part in parts if part not in calls]
        old, text = self._message, "".join(part["text"] for part in blocks if part["type"] == "text")
        is_text = all(part["type"] == "text" for part in blocks)
        # The provider's own fields may spell the old text out again.
        message = AIMessage(
            text if is_text else blocks,
            id=old.id,
            name=old.name,
            tool_calls=calls,
            usage_metadata=old.usage_metadata,
            response_metadata={
                **({} if is_text else {"output_version": "v1"}),  # Older releases then expect a list.
                "model_provider": old.response_metadata.get("model_provider"),
            },
        )
        structured = self._response.structured_response
        if structured is not None:
            data = next((json.dumps(call["args"]) for call in calls if call["id"] in self._answered), text)
            structured = TypeAdapter(type(structured)).validate_json(data)
        note = _INVALID if structured is None else "Returning structured response."
        echoes = [echo.model_copy(update={"content": note}) for echo in self._echoes]
        return ModelResponse([message, *echoes], structured)


def charge(response: ModelResponse[Any], draft: ChatReply) -> ModelResponse[Any]:
    """`response`, with the tokens of the draft before it added to its own."""
    if not draft.usage:
        return response
    message, *echoes = response.result
    usage = add_usage(draft.usage, getattr(message, "usage_metadata", None))
    message = message.model_copy(update={"usage_metadata": usage})
    return ModelResponse([message, *echoes], response.structured_response)


def _plain(block: Any) -> Any:
    """Older releases wrap a refusal as a kind of block that they do not know."""
    value = block["value"] if block["type"] == "non_standard" else {}
    return value if value.get("type") in _WORDS and isinstance(value.get(value["type"]), str) else block


def _write(part: Any, new: Any) -> Any:
    return {**part, "args": new} if "args" in part else {"type": "text", "text": new}


def _quotes(part: Any) -> list[str | None]:
    return [each.get("cited_text") for each in part.get("annotations") or ()]


# Prompts, laid out for the model gate and read as a conversation.


def shown(messages: list[BaseMessage | None]) -> Prompt:
    return _LangChainPrompt(_SHAPE.show(messages))


class _LangChainPrompt(Prompt):
    def parts(self) -> list[Part]:
        return read_prompt([_as_written(message) for message in restore([*self]) if message])


def _as_written(message: BaseMessage) -> BaseMessage:
    """A middleware passes a model's summary off as the user's words."""
    is_summary = message.additional_kwargs.get("lc_source") == "summarization"
    return AIMessage(message.content) if is_summary else message


def _mend(old: Any, new: Any) -> Any:
    if not isinstance(new, AIMessage) or isinstance(new.content, str):
        return new
    blocks = without_stale_thinking(old.content, new.content, _is_thinking)
    new.content = [block if block in old.content else _unsigned(block) for block in blocks]
    return new if new.content or new.tool_calls or new.invalid_tool_calls else None


def _is_thinking(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _THINKING


def _unsigned(block: Any) -> Any:
    """Gemini signs text too, and takes it without the signature."""
    extras = block.get("extras") if isinstance(block, dict) and block.get("type") == "text" else None
    if not extras:
        return block
    return {**block, "extras": {name: value for name, value in extras.items() if name != "signature"}}


_SHAPE = Shape("langchain_core.messages", "content tool_calls invalid_tool_calls additional_kwargs", _mend)
