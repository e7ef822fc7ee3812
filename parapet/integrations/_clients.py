"""What the `openai` and `anthropic` adapters share. Both SDKs come from one generator.

Every HTTP call of a client passes once through its `request`, before any retry, and a copy of a client
keeps its class. So the gate is an override of `request`, in a subclass that the client is given.

Any other way out, such as a WebSocket, must first ask the client for its address or its HTTP client. Those
are guarded too, so a way that a later release adds is denied although nothing here knows of it.
"""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, ClassVar, NamedTuple

from parapet import audit
from parapet.errors import Refusal
from parapet.gate import workers
from parapet.gate.block import Block, current, process
from parapet.gate.call import Call, CallState, Envelope
from parapet.gate.decide import keeper_for
from parapet.gate.spending import Meter
from parapet.integrations import _requests
from parapet.integrations._requests import Prompts
from parapet.integrations._versions import needs
from parapet.policy.vocabulary import MODEL, Resource
from parapet.principal import names
from parapet.values.messages import model_of
from parapet.values.transport import restored, without_nested_credentials

UNREAD = {
    "batch_files": "a batch file that this user did not upload through a client of this name in this process",
    "raw_bodies": "a request body given as raw content",
    "token_ids": "a prompt given as token ids",
    "upload_parts": "a file uploaded in parts",
    "websockets": "what is sent over a WebSocket, or by any other way than a request,",
}
"""What cannot be read, by its name in `allow_unread=`."""

_UNREAD_PART = "unread part"
_DECIDED = "<decided by parapet>"
_COUNTS = ("/count_tokens", "/input_tokens")
_NO_OUTPUT = ("/embeddings", "/moderations", *_COUNTS)


class Gate(NamedTuple):
    """What `govern` was told, and how its SDK lays a request out."""

    resource: Resource
    allow_unread: frozenset[str]
    read_body: Callable[[Any], Prompts]

    def read(self, options: Any, client: object) -> Prompts:
        prompts = _requests.read(options, self.read_body)
        prompts.path = _requests.path_of(options)
        prompts.envelope = functools.partial(_requests.envelope_of, options, client, prompts.unread)
        return prompts

    def check(self, prompts: Prompts) -> Meter | None:
        calls = self._calls(prompts)
        keeper = keeper_for(current.get())
        if len(calls) > 1:
            keeper.check_ahead(calls)
        return _let_through(prompts, [keeper.enforce(call) for call in calls])

    async def check_async(self, prompts: Prompts) -> Meter | None:
        keeper = keeper_for(current.get())
        return _let_through(prompts, [await keeper.enforce_async(call) for call in self._calls(prompts)])

    def _calls(self, prompts: Prompts) -> list[Call]:
        block, unread, refusal = current.get(), prompts.unread, prompts.refusal
        if unread and unread not in self.allow_unread:
            refusal = Refusal(f'{UNREAD[unread]} cannot be read (see allow_unread="{unread}")')
        if block and not prompts.is_chat:
            block = Block(block.principal, block)  # A nested block keeps its prompts to itself.
        principal, calls = block.principal if block else None, []
        envelope = prompts.envelope
        if envelope and prompts.wrappers:
            envelope = functools.cache(envelope)
        for position, body in enumerate(prompts.bodies):
            payload = {**body, _UNREAD_PART: _requests.NOT_TEXT} if unread else body
            path = prompts.path
            if prompts.wrappers and path.endswith("/files"):  # Each line of a batch file names its endpoint.
                path = str(prompts.wrappers[position].get("url"))
            own = envelope
            if envelope and prompts.wrappers:
                own = functools.partial(_in_batch, envelope, position, prompts.wrappers[position])
            calls.append(
                Call(
                    MODEL,
                    self.resource,
                    block,
                    principal,
                    without_nested_credentials(payload),
                    refusal=refusal,
                    model=model_of(body),
                    envelope=own,
                    generates=not path.endswith(_NO_OUTPUT),
                )
            )
        return calls


def _in_batch(envelope: Callable[[], Envelope], position: int, wrapper: Any) -> Envelope:
    unread, address = envelope()
    return Envelope(unread, [*address, position, wrapper])


def _let_through(prompts: Prompts, states: list[CallState]) -> Meter | None:
    """Returns what the response settles. That to a batch tells no usage."""
    bodies = [restored(state.payload, body) for state, body in zip(states, prompts.bodies, strict=True)]
    if prompts.unread:
        audit.log("warning", "sent_unread", {"kind": prompts.unread})
        for body in bodies:
            del body[_UNREAD_PART]
    if prompts.put_back:
        prompts.put_back(bodies)
    return states[0].meter if len(states) == 1 else None


def _only_counts(options: Any) -> bool:
    return _requests.path_of(options).endswith(_COUNTS)


class _WayOut:
    """An attribute of a client with which code could send past `request`. Reading it to do so is a decision.

    Only the reader tells that purpose, since `request`, `copy` and telemetry read the same attributes.
    """

    def __init__(self, *, by_anyone: bool = False) -> None:
        self._by_anyone = by_anyone
        """Otherwise only the SDK's endpoints count, which it keeps in its package `resources`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, client: Gated, value: Any) -> None:
        if own := self._property_of(client):
            own.__set__(client, value)
        else:
            vars(client)[self._name] = value

    def __get__(self, client: Gated | None, owner: type) -> Any:
        if client is None:
            return self
        own = self._property_of(client)
        if not own and self._name not in vars(client):
            raise AttributeError(self._name)
        frames = _calls_within(client._parapet_sdk, sys._getframe(1))
        if self._opens_a_way(client, frames):
            # One call into the SDK reads several times, and is decided once.
            notes = frames[-1].f_locals if frames else {}
            if _DECIDED not in notes:
                client._parapet_gate.check(Prompts([{}], unread="websockets"))
                notes[_DECIDED] = True
        return own.__get__(client) if own else vars(client)[self._name]

    def _property_of(self, client: Gated) -> property | None:
        found = getattr(client._parapet_bare, self._name, None)
        return found if isinstance(found, property) else None

    def _opens_a_way(self, client: Gated, frames: list[FrameType]) -> bool:
        if any(frame.f_code.co_name == "copy" for frame in frames):  # A copy is governed too.
            return False
        if self._by_anyone:
            return True
        modules = (frame.f_globals["__name__"] for frame in frames)
        reader = next((module for module in modules if module not in client._parapet_modules), "")
        return reader.startswith(f"{client._parapet_sdk}.resources.")


def _calls_within(package: str, frame: FrameType | None) -> list[FrameType]:
    """`frame` and its callers, up to the first that is not in `package`."""
    frames = []
    while frame and frame.f_globals.get("__name__", "").startswith(f"{package}."):
        frames.append(frame)
        frame = frame.f_back
    return frames


class Gated:
    """The base of a governed client."""

    _parapet_sdk: ClassVar[str]
    _parapet_gate: ClassVar[Gate]
    _parapet_bare: ClassVar[type]
    _parapet_modules: ClassVar[frozenset[str]]
    """Where the client's own methods are written."""

    base_url = _WayOut()
    _base_url = _WayOut()
    _client = _WayOut()
    websocket_base_url = _WayOut(by_anyone=True)  # Agent frameworks open sockets of their own with it.


class SyncGated(Gated):
    def _parapet_copy(self, options: Any) -> Any:
        return copy.copy(options)

    def request(self, cast_to: Any, options: Any, **how: Any) -> Any:
        send, gate = super().request, self._parapet_gate  # type: ignore[misc]  # The SDK's class comes next.
        if not _requests.may_hold_prompt(options):
            return send(cast_to, options, **how)
        options = self._parapet_copy(options)
        meter = gate.check(prompts := gate.read(options, self))
        prompts.on_sent(response := send(cast_to, options, **how))
        if meter and _only_counts(options):
            meter.settle(is_free=True)
        return meter.watch(response) if meter else response


class AsyncGated(Gated):
    async def _parapet_copy(self, options: Any) -> Any:
        return copy.copy(options)

    async def request(self, cast_to: Any, options: Any, **how: Any) -> Any:
        send, gate = super().request, self._parapet_gate  # type: ignore[misc]  # The SDK's class comes next.
        if not _requests.may_hold_prompt(options):
            return await send(cast_to, options, **how)
        options = await self._parapet_copy(options)
        if options.files or _requests.path_of(options).endswith("/batches"):  # Too much for the event loop.
            prompts = await workers.readers.run_async(lambda: gate.read(options, self))
            meter = await workers.readers.run_async(lambda: gate.check(prompts))
        else:
            meter = await gate.check_async(prompts := gate.read(options, self))
        prompts.on_sent(response := await send(cast_to, options, **how))
        if meter and _only_counts(options):
            await meter.settle_async(is_free=True)
        return await meter.watch_async(response) if meter else response


def check_hooks(base: Any) -> None:
    """`base` is the SDK's module `_base_client`."""
    for kind in (base.SyncAPIClient, base.AsyncAPIClient):
        needs(kind, "request", "base_url", "_client", "qs", "default_query")
    needs(base.FinalRequestOptions, "method", "url", "params", "files", "content")
    needs(base.FinalRequestOptions, "json_data", "extra_json")


def install(
    client: Any,
    mixin: type[Gated],
    read_body: Callable[[Any], Prompts],
    name: str,
    allow_unread: str | Iterable[str],
) -> None:
    unread = frozenset(names(allow_unread, "allow_unread"))
    if not unread <= UNREAD.keys():
        raise ValueError(f"allow_unread must be among {', '.join(UNREAD)}")
    if not isinstance(name, str) or not name:
        raise TypeError("name= must be a string that is not empty")
    if "request" in vars(client):
        raise TypeError("this client's request method has been replaced, so it would not pass the gate")
    resource = Resource("Model", name)
    process.resources.add(resource)
    bare: Any = client._parapet_bare if isinstance(client, Gated) else type(client)
    client.__class__ = _governed_class(bare, mixin, Gate(resource, unread, read_body))  # type: ignore[arg-type]  # Classes hash.


@functools.cache
def _governed_class(bare: type, mixin: type, gate: Gate) -> type:
    # An object can change to a class only if the first base is of its own kind. All the mixin's classes are
    # listed, so that each comes before the SDK's. The name goes into the User-Agent header.
    bases = (type(bare.__name__, (bare,), {}), *mixin.__mro__[:-1], bare)
    modules = frozenset(kind.__module__ for kind in bare.__mro__)
    return type(
        bare.__name__, bases, {"_parapet_gate": gate, "_parapet_bare": bare, "_parapet_modules": modules}
    )
