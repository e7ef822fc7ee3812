"""What one run on Google's ADK stores in its session, and when."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any

import wrapt
from google.adk.events import Event
from google.adk.flows.llm_flows.functions import generate_request_confirmation_event
from google.adk.sessions import BaseSessionService
from google.genai import types


class DeferredHistory(wrapt.ObjectProxy[Any]):
    """A session service that stores nothing of a run until its first prompt has been decided."""

    def __init__(self, service: Any) -> None:
        super().__init__(service)
        self._self_waiting: list[tuple[Any, Any]] | None = []
        self._self_is_withdrawn = False
        self._self_lock = asyncio.Lock()
        self._self_requests: list[tuple[Any, Any]] = []
        self._self_at_the_end = contextlib.ExitStack()

    @property
    def at_the_end(self) -> contextlib.ExitStack:
        """Closed when the run ends. The ADK has no callback for a model's stream that is abandoned."""
        return self._self_at_the_end

    async def append_event(self, session: Any, event: Any) -> Any:
        async with self._self_lock:
            if self._self_waiting is None:
                return await self.__wrapped__.append_event(session=session, event=event)
            self._self_waiting.append((session, event))
            return await BaseSessionService.append_event(self.__wrapped__, session, event)

    def withdraw(self) -> None:
        self._self_is_withdrawn = self._self_waiting is not None

    async def release(self) -> None:
        async with self._self_lock:
            if self._self_is_withdrawn:
                return
            waiting, self._self_waiting = self._self_waiting or [], None
            unstored = {id(event) for _, event in waiting}
            for session in {id(session): session for session, _ in waiting}.values():
                session.events[:] = [event for event in session.events if id(event) not in unstored]
            for session, event in waiting:
                await self.__wrapped__.append_event(session=session, event=event)

    def ask_again(self, tool_context: Any) -> None:
        """The ADK asks for one confirmation of a call. One that is still held after it needs another."""
        invocation, call_id = tool_context._invocation_context, tool_context.function_call_id
        made = next(
            event
            for event in reversed(invocation.session.events)
            if any(call.id == call_id for call in event.get_function_calls())
        )
        held = Event(author=made.author, content=types.Content(role="user"), actions=tool_context.actions)
        self._self_requests.append(
            (invocation.session, generate_request_confirmation_event(invocation, made, held))
        )

    async def requests_again(self) -> list[Event]:
        return [await self.append_event(session, event) for session, event in self._self_requests]
