"""A LangChain model's tokens, on their way to the run's streams.

The streams never see the model's own run. What has passed is shown to them as a run of its own.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Coroutine
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain_core.callbacks import (
    AsyncCallbackManager,
    BaseCallbackHandler,
    BaseCallbackManager,
    CallbackManager,
)
from langchain_core.messages import AIMessageChunk
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from langchain_core.tracers import _streaming
from langchain_core.tracers._streaming import _StreamingCallbackHandler

from parapet.gate.release import Pace
from parapet.integrations._answers import Early, Kind
from parapet.integrations._versions import is_before, needs

needs(_StreamingCallbackHandler, "tap_output_aiter", "tap_output_iter")
_TAKE_NO_TOKENS = () if is_before("langchain-core", "1.3.2") else (_streaming._V2StreamingCallbackHandler,)
_KINDS = {"text": Kind.TEXT, "reasoning": Kind.THINKING}


def at_once(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """The result of a coroutine in which nothing suspends, so that its first step is its last."""
    try:
        coroutine.send(None)
    except StopIteration as done:
        return done.value
    raise RuntimeError("a blocking model call was suspended")


class TokenRelay:
    def __init__(self, *, blocking: bool) -> None:
        self.early = Early(blocking=blocking)
        self.handlers: list[BaseCallbackHandler] = []
        """For the model's run. One of them makes it stream."""
        self._run: Any = None
        self._id: str | None = None
        self._start: tuple[Any, dict[str, Any]] | None = None
        self._is_spoilt = False
        manager = (var_child_runnable_config.get() or {}).get("callbacks")
        if self.early.pace is Pace.WHOLE or not isinstance(manager, BaseCallbackManager):
            return
        self._streams: list[Any] = [
            each
            for each in manager.inheritable_handlers
            if isinstance(each, _StreamingCallbackHandler) and not isinstance(each, _TAKE_NO_TOKENS)
        ]
        self._kind = CallbackManager if blocking else AsyncCallbackManager
        self.handlers += [(_TokenHandler if blocking else _AsyncTap)(self)] if self._streams else []

    def start(self, model: Any, details: dict[str, Any]) -> None:
        # A fallback model's tokens cannot follow those of the model that failed.
        self._is_spoilt = self._id is not None
        self._start = model, details

    async def take(self, chunk: Any) -> None:
        if self._is_spoilt or not isinstance(chunk, ChatGenerationChunk):
            return
        message, passed = chunk.message, []
        for block in message.content_blocks:
            kind = _KINDS.get(block["type"], Kind.CALL)
            words: Any = block.get(block["type"]) or "" if kind is not Kind.CALL else ""
            passed += await self.early.passed(block, kind, words)
            self._id = self._id or message.id
        for each in passed:
            await self._send([each])

    async def end(self, response: ModelResponse[Any]) -> ModelResponse[Any]:
        """Send the rest. A message has the id of its chunks, so the graph does not stream it again."""
        if self._run is None or self._is_spoilt:
            return response
        message, *echoes = response.result
        message = message.model_copy(update={"id": self._id})
        calls = [
            tool_call_chunk(name=call["name"], args=json.dumps(call["args"]), id=call["id"], index=at)
            for at, call in enumerate(getattr(message, "tool_calls", ()))
        ]
        if self.early.pace is Pace.AT_ONCE:
            rest = [block for block in self.early.waiting if block["type"] in _KINDS]
        else:
            rest = [self.early.rest]
        usage = getattr(message, "usage_metadata", None)
        details = message.response_metadata
        await self._send(
            rest,
            tool_call_chunks=calls,
            usage_metadata=usage,
            response_metadata=details,
            chunk_position="last",
        )
        run, self._run = self._run, None
        await _done(run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]])))
        return ModelResponse([message, *echoes], response.structured_response)

    async def close(self) -> None:
        self.early.close()
        if self._run:
            await _done(self._run.on_llm_error(RuntimeError("the answer was cut short")))

    async def _send(self, blocks: list[Any], **fields: Any) -> None:
        if self._run is None and self._start:
            model, details = self._start
            manager = self._kind(
                self._streams,
                parent_run_id=details.get("parent_run_id"),
                tags=details.get("tags"),
                metadata=details.get("metadata"),
            )
            (self._run,) = await _done(manager.on_chat_model_start(model, [[]], name=details.get("name")))
        blocks = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        content = text if all(block["type"] == "text" for block in blocks) else blocks
        chunk = ChatGenerationChunk(message=AIMessageChunk(content=content, id=self._id, **fields))
        await _done(self._run.on_llm_new_token(text, chunk=chunk))


async def _done(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


class _TokenHandler(BaseCallbackHandler, _StreamingCallbackHandler[Any]):
    run_inline = raise_error = True

    def __init__(self, relay: TokenRelay) -> None:
        self._relay = relay

    def on_chat_model_start(self, serialized: Any, messages: Any, **details: Any) -> None:
        self._relay.start(serialized, details)

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> Any:
        at_once(self._relay.take(chunk))

    def tap_output_aiter(self, run_id: Any, output: Any) -> Any:
        return output

    tap_output_iter = tap_output_aiter


class _AsyncTap(_TokenHandler):
    async def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        await self._relay.take(chunk)
