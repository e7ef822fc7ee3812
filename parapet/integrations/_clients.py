"""What the `openai` and `anthropic` adapters share. Both SDKs come from one generator.

Every HTTP call of a client passes once through its `request`, before any retry, and a copy of a client
keeps its class. So the gate is an override of `request`, in a subclass that the client is given.
"""

from __future__ import annotations

import copy
import functools
import json
import os.path
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from parapet import audit
from parapet.errors import Refusal
from parapet.governor import declared, workers
from parapet.governor.call import Call
from parapet.governor.governor import keeper_for
from parapet.payload.messages import is_sentinel, model_of
from parapet.policy.vocabulary import MODEL, Resource
from parapet.principal import names
from parapet.session.block import current

MAX_UPLOAD_BYTES = 512 * 2**20

UNREAD = {
    "batch_files": "a batch file that this user did not upload through a governed client in this process",
    "raw_bodies": "a request body given as raw content",
    "token_ids": "a prompt given as token ids",
    "upload_parts": "a file uploaded in parts",
    "websockets": "what is sent over a WebSocket",
}
"""What cannot be read, by its name in `allow_unread=`."""

_NOT_TEXT = b"\0"  # The gate takes bytes with a NUL for media.
_FILES, _UNREAD_PART = "uploaded files", "unread part"
_NO_PROMPT = re.compile(
    r"(/v1)?/(organizations?|projects|vaults|webhook_endpoints)(/[\w-]+)*|(/[\w-]+)+/cancel", re.ASCII
)


@dataclass(slots=True)
class Prompts:
    """One request, as the gate sees it. Each of `bodies` is one model call."""

    bodies: list[Any]
    put_back: Callable[[list[Any]], None] | None = None
    """Writes the bodies, as they were allowed, into the request. None if they hold nothing of it."""
    unread: str = ""
    refusal: Refusal | None = None
    on_sent: Callable[[Any], None] | None = None


class Gated:
    """The base of a governed client. A subclass for each SDK says how to read its requests."""

    _parapet_resource: ClassVar[Resource]
    _parapet_unread: ClassVar[frozenset[str]]
    _parapet_bare: ClassVar[type]

    def _parapet_read(self, options: Any) -> Prompts:
        raise NotImplementedError

    def _parapet_prompts(self, options: Any) -> Prompts:
        try:
            merge_extra_body(options)
            if options.content is not None or not isinstance(options.json_data, Mapping | None):
                return Prompts([{}], unread="raw_bodies")
            return self._parapet_read(options)
        except Exception as error:  # noqa: BLE001 - it becomes an audited denial
            cause = str(error) if isinstance(error, Refusal) else f"reading it raised {type(error).__name__}"
        return Prompts([{}], refusal=Refusal(f"the request cannot be read: {cause}"))

    def _parapet_calls(self, prompts: Prompts) -> list[Call]:
        session, unread = current.get(), prompts.unread
        if unread and unread not in self._parapet_unread:
            prompts.refusal = Refusal(f'{UNREAD[unread]} cannot be read (see allow_unread="{unread}")')
        principal, calls = session.principal if session else None, []
        for body in prompts.bodies:
            payload = {**body, _UNREAD_PART: _NOT_TEXT} if unread else body
            call = Call(MODEL, self._parapet_resource, session, principal, payload)
            call.model, call.refusal = model_of(body), prompts.refusal
            calls.append(call)
        return calls

    def _parapet_check(self, prompts: Prompts) -> None:
        calls = self._parapet_calls(prompts)
        for call in calls:
            keeper_for(call.session).check(call)
        _let_through(prompts, calls)


class SyncGated(Gated):
    def _parapet_copy(self, options: Any) -> Any:
        return copy.copy(options)

    def request(self, cast_to: Any, options: Any, **how: Any) -> Any:
        send = super().request  # type: ignore[misc]  # The SDK's class comes next.
        if not _may_hold_prompt(options):
            return send(cast_to, options, **how)
        options = self._parapet_copy(options)
        self._parapet_check(prompts := self._parapet_prompts(options))
        return _sent(prompts, send(cast_to, options, **how))


class AsyncGated(Gated):
    async def _parapet_copy(self, options: Any) -> Any:
        return copy.copy(options)

    async def request(self, cast_to: Any, options: Any, **how: Any) -> Any:
        send = super().request  # type: ignore[misc]  # The SDK's class comes next.
        if not _may_hold_prompt(options):
            return await send(cast_to, options, **how)
        options = await self._parapet_copy(options)
        if options.files or path_of(options).endswith("/batches"):  # Too much for the event loop.
            prompts = await workers.gates.run_async(lambda: self._parapet_prompts(options))
            await workers.gates.run_async(lambda: self._parapet_check(prompts))
        else:
            calls = self._parapet_calls(prompts := self._parapet_prompts(options))
            for call in calls:
                await keeper_for(call.session).check_async(call)
            _let_through(prompts, calls)
        return _sent(prompts, await send(cast_to, options, **how))


def install(client: Any, gate: type[Gated], name: str, allow_unread: str | Iterable[str]) -> None:
    unread = frozenset(names(allow_unread, "allow_unread"))
    if not unread <= UNREAD.keys():
        raise ValueError(f"allow_unread must be among {', '.join(UNREAD)}")
    if not isinstance(name, str) or not name:
        raise TypeError("name= must be a string that is not empty")
    if "request" in vars(client):
        raise TypeError("this client's request method has been replaced, so it would not pass the gate")
    resource = Resource("Model", name)
    declared.resources.add(resource)
    bare: Any = client._parapet_bare if isinstance(client, Gated) else type(client)
    client.__class__ = _governed_class(bare, gate, resource, unread)  # type: ignore[arg-type]  # Classes hash.


@functools.cache
def _governed_class(bare: type, gate: type, resource: Resource, unread: frozenset[str]) -> type:
    settings = {"_parapet_resource": resource, "_parapet_unread": unread, "_parapet_bare": bare}
    # An object can change to a class only if the first base is of its own kind. All the gate's classes are
    # listed, so that each comes before the SDK's. The name goes into the User-Agent header.
    bases = (type(bare.__name__, (bare,), {}), *gate.__mro__[:-1], bare)
    return type(bare.__name__, bases, settings)


def path_of(options: Any) -> str:
    return "/" + str(options.url).partition("?")[0].strip("/")


def merge_extra_body(options: Any) -> None:
    """`extra_body` can replace any field, so what is judged is the merged body."""
    if options.extra_json is not None and options.content is None:
        merged = {**(options.json_data or {}), **options.extra_json}
        options.json_data = {key: value for key, value in merged.items() if not is_sentinel(value)}
        options.extra_json = None


def whole_request(options: Any) -> Prompts:
    """The request as one prompt, with its uploads: text files are read, and others count as media."""
    files = read_files(options)
    shown = [_NOT_TEXT if _NOT_TEXT in content else content for _, (_, content, *_) in files]
    body = options.json_data or {}

    def put_back(bodies: list[Any]) -> None:
        (allowed,) = bodies
        if files:
            allowed = dict(allowed)
            for position, (before, after) in enumerate(zip(shown, allowed.pop(_FILES), strict=True)):
                if after is not before:
                    replace_file(options, position, after)
        if options.json_data is not None:
            options.json_data = allowed

    return Prompts([{**body, _FILES: shown} if files else body], put_back)


def batch_of(requests: Any, field: str, put_back: Callable[[list[Any]], None]) -> Prompts:
    """A batch whose `requests` each hold a model call under `field`."""
    if not isinstance(requests, list) or not requests:
        raise Refusal("the batch is empty, or is not a list")
    if not all(isinstance(each, Mapping) and isinstance(each.get(field), Mapping) for each in requests):
        raise Refusal(f'a request of the batch has no "{field}"')
    return Prompts(
        [each[field] for each in requests],
        lambda bodies: put_back([{**each, field: body} for each, body in zip(requests, bodies, strict=True)]),
    )


def batch_file(options: Any) -> Prompts:
    """An upload of JSON lines. It is written out anew, so that the server reads just what the gate read."""

    def put_back(requests: list[Any]) -> None:
        replace_file(options, 0, "".join(json.dumps(each) + "\n" for each in requests).encode())

    ((_, (_, content, *_)),) = read_files(options)
    lines = content.decode("utf-8-sig").split("\n")
    return batch_of([json.loads(line) for line in lines if line.strip()], "body", put_back)


def read_files(options: Any) -> list[tuple[str, tuple[Any, ...]]]:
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


def replace_file(options: Any, position: int, content: bytes) -> None:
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


def _may_hold_prompt(options: Any) -> bool:
    """An endpoint that is not known to be free of prompts is gated, so that a new one is too."""
    return options.method.lower() not in ("get", "delete") and not _NO_PROMPT.fullmatch(path_of(options))


def _let_through(prompts: Prompts, calls: list[Call]) -> None:
    if prompts.unread:
        audit.log("warning", "sent_unread", {"kind": prompts.unread})
        for call in calls:
            del call.payload[_UNREAD_PART]
    if prompts.put_back:
        prompts.put_back([call.payload for call in calls])


def _sent(prompts: Prompts, result: Any) -> Any:
    if prompts.on_sent:
        prompts.on_sent(result)
    return result
