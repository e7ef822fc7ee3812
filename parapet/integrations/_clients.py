"""What the `openai` and `anthropic` adapters share. Both SDKs come from one generator.

Every HTTP call of a client passes once through its `request`, before any retry, and a copy of a client
keeps its class. So the gate is an override of `request`, in a subclass that the client is given.

Any other way out, such as a WebSocket, must first ask the client for its address or its HTTP client. Those
are guarded too, so a way that a later release adds is denied although nothing here knows of it.
"""

from __future__ import annotations

import copy
import functools
import hashlib
import json
import os.path
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar, NamedTuple

from parapet import audit
from parapet.errors import Refusal, pass_on
from parapet.gate import workers
from parapet.gate.block import Block, current, process
from parapet.gate.call import Call, CallState, Envelope
from parapet.gate.decide import keeper_for
from parapet.gate.spending import Meter
from parapet.integrations._versions import needs
from parapet.policy.vocabulary import MODEL, Resource
from parapet.principal import names
from parapet.values.messages import model_of
from parapet.values.objects import is_sentinel
from parapet.values.transport import restored, without_nested_credentials

MAX_UPLOAD_BYTES = 512 * 2**20
NOT_TEXT = b"\0"
"""The gate takes bytes with a NUL for media."""

_FILES = "uploaded files"
_CHATS = ("/completions", "/responses", "/messages")
_NO_PROMPT = re.compile(
    r"(/v1)?/(organizations?|projects|vaults|webhook_endpoints)(/[\w-]+)*|(/[\w-]+)+/cancel", re.ASCII
)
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


# Finding the prompts in a request, which the SDKs call `options`.


@dataclass(slots=True)
class Prompts:
    """One request, as the gate sees it. Each of `bodies` is one model call."""

    bodies: list[Any]
    put_back: Callable[[list[Any]], None] | None = None
    """Writes the bodies, as they were allowed, into the request. None if they hold nothing of it."""
    unread: str = ""
    """The kind of what the request holds beside them, if that cannot be read."""
    refusal: Refusal | None = None
    is_chat: bool = False
    """Whether it is a turn of the conversation. Text to embed or to moderate may be anyone's."""
    path: str = ""
    on_sent: Callable[[Any], None] = lambda response: None
    envelope: Callable[[], Envelope] | None = None
    wrappers: Sequence[Any] = ()
    """In a batch, the rest of each request, such as its `custom_id`."""


def path_of(options: Any) -> str:
    return "/" + str(options.url).partition("?")[0].strip("/")


def may_hold_prompt(options: Any) -> bool:
    """An endpoint that is not known to be free of prompts is gated, so that a new one is too."""
    return options.method.lower() not in ("get", "delete") and not _NO_PROMPT.fullmatch(path_of(options))


def read(options: Any, read_body: Callable[[Any], Prompts]) -> Prompts:
    """The prompts in a request. One that cannot be read has a single empty prompt, which says why."""
    try:
        _merge_extra_body(options)
        if options.content is not None or not isinstance(options.json_data, Mapping | None):
            return Prompts([{}], unread="raw_bodies")
        return read_body(options)
    except Exception as error:  # noqa: BLE001 - it becomes an audited denial
        pass_on(error)
        cause = str(error) if isinstance(error, Refusal) else f"reading it raised {type(error).__name__}"
    return Prompts([{}], refusal=Refusal(f"the request cannot be read: {cause}"))


def envelope_of(options: Any, client: Any, unread_kind: str) -> Envelope:
    """What a request sends that its prompts do not show."""
    query = client.qs.stringify(_merged(client.default_query, options.params))
    project = getattr(client, "project_id", None)  # Vertex's client puts it into the path later.
    unread, address = [], [options.method, str(client.base_url), project, str(options.url), query]
    for field, (name, content, *rest) in _read_files(options):
        digest = hashlib.sha256(content).hexdigest()
        address += [field, name, *rest, digest]
        if unread_kind or NOT_TEXT in content:
            unread.append(digest)
    if unread_kind == "raw_bodies":
        unread += [options.content, options.json_data]
    elif options.files:
        address.append(options.json_data)
    return Envelope(unread, address)


def _merge_extra_body(options: Any) -> None:
    """`extra_body` can replace any field, so what is judged is the merged body."""
    if options.extra_json is not None and options.content is None:
        options.json_data = _merged(options.json_data or {}, options.extra_json)
        options.extra_json = None


def _merged(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """As the SDKs merge: a sentinel, such as `omit`, removes its key."""
    return {key: value for key, value in {**base, **overrides}.items() if not is_sentinel(value)}


def whole_request(options: Any) -> Prompts:
    """The request as one prompt, with its uploads: text files are read, and others count as media."""
    files = _read_files(options)
    shown = [NOT_TEXT if NOT_TEXT in content else content for _, (_, content, *_) in files]
    body = options.json_data or {}

    def put_back(bodies: list[Any]) -> None:
        (allowed,) = bodies
        if files:
            allowed = dict(allowed)
            for position, (before, after) in enumerate(zip(shown, allowed.pop(_FILES), strict=True)):
                if after is not before:
                    _replace_file(options, position, after)
        if options.json_data is not None:
            options.json_data = allowed

    return Prompts(
        [{**body, _FILES: shown} if files else body], put_back, is_chat=path_of(options).endswith(_CHATS)
    )


def batch_of(requests: Any, field: str, put_back: Callable[[list[Any]], None]) -> Prompts:
    """A batch whose `requests` each hold a model call under `field`."""
    if not isinstance(requests, list) or not requests:
        raise Refusal("the batch is empty, or is not a list")
    if not all(isinstance(each, Mapping) and isinstance(each.get(field), Mapping) for each in requests):
        raise Refusal(f'a request of the batch has no "{field}"')
    return Prompts(
        [each[field] for each in requests],
        lambda bodies: put_back([{**each, field: body} for each, body in zip(requests, bodies, strict=True)]),
        wrappers=[{**each, field: None} for each in requests],
    )


def batch_file(options: Any) -> Prompts:
    """An upload of JSON lines. It is written out anew, so that the server reads just what the gate read."""

    def put_back(requests: list[Any]) -> None:
        _replace_file(options, 0, "".join(json.dumps(each) + "\n" for each in requests).encode())

    ((_, (_, content, *_)),) = _read_files(options)
    lines = content.decode("utf-8-sig").split("\n")
    return batch_of([json.loads(line) for line in lines if line.strip()], "body", put_back)


def _read_files(options: Any) -> list[tuple[str, tuple[Any, ...]]]:
    """Read each upload into the request, as (field, (name, bytes, …)), so that it cannot change later."""
    if not options.files:
        return []
    files = []
    for field, file in options.files.items() if isinstance(options.files, Mapping) else options.files:
        if not isinstance(file, tuple):
            file = (os.path.basename(str(getattr(file, "name", "upload"))), file)
        files.append((field, (file[0], _content_of(file[1]), *file[2:])))
    options.files = files
    return files


def _replace_file(options: Any, position: int, content: bytes) -> None:
    field, (name, _, *rest) = options.files[position]
    options.files[position] = (field, (name, content, *rest))


def _content_of(file: Any) -> bytes:
    if hasattr(file, "read"):
        if hasattr(file, "seekable") and file.seekable():
            file.seek(0)  # As the HTTP library would.
        chunks, left = [], MAX_UPLOAD_BYTES + 1
        while left and (chunk := file.read(min(left, 2**20))):
            chunks.append(chunk)
            left -= len(chunk)
        file = b"".join(chunks)
    if len(file) > MAX_UPLOAD_BYTES:
        raise Refusal(f"an upload is larger than {MAX_UPLOAD_BYTES // 2**20} MiB")
    return file.encode() if isinstance(file, str) else bytes(file)


# The gate on a client.


class Gate(NamedTuple):
    """What `govern` was told, and how its SDK lays a request out."""

    resource: Resource
    allow_unread: frozenset[str]
    read_body: Callable[[Any], Prompts]

    def read(self, options: Any, client: object) -> Prompts:
        prompts = read(options, self.read_body)
        prompts.path = path_of(options)
        prompts.envelope = functools.partial(envelope_of, options, client, prompts.unread)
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
            payload = {**body, _UNREAD_PART: NOT_TEXT} if unread else body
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
    return path_of(options).endswith(_COUNTS)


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
        if not may_hold_prompt(options):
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
        if not may_hold_prompt(options):
            return await send(cast_to, options, **how)
        options = await self._parapet_copy(options)
        if options.files or path_of(options).endswith("/batches"):  # Too much for the event loop.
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
