"""Working out the context keys that policies read, and no others, and altering the text that they name."""

from __future__ import annotations

import functools
import hmac
import json
from collections.abc import Callable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from parapet.errors import Refusal, pass_on
from parapet.gate import workers
from parapet.gate.block import Block
from parapet.gate.call import CallState
from parapet.gate.conversation import Conversation, Entries, unmasked
from parapet.gate.workers import guarded
from parapet.parts import Author, Evidence, Outcome, Part
from parapet.policy.load import Backends, Policies
from parapet.policy.rule import kinds_altered
from parapet.policy.vocabulary import ANSWER, MODEL, RESULT, SCANNER_KEYS, SCORER_KEYS, TEXT_KEYS
from parapet.principal import Principal
from parapet.scanners import MAX_CHARS, Scanners, is_bare_mark
from parapet.scorers import Grounding
from parapet.values.alter import Alter, Redact
from parapet.values.definitions import keep_structure, tools_in
from parapet.values.masks import Mask, Masks
from parapet.values.objects import BYTES, COLLECTIONS, fields_of
from parapet.values.pages import HistoryPage, Paged
from parapet.values.streams import Held, Replay
from parapet.values.text import TEXT_TOO_LONG, Text, as_json, read_text
from parapet.values.tree import MAX_DEPTH, MAX_PARTS, TOO_MANY, Tree, Use

T = TypeVar("T")


LOAD_SECONDS = 900
"""The time that a model gets to download and load, apart from the time limit of a check."""

_QUICKLY_SCORED = 50_000  # Characters. Past this, even the lexical scorer gets the time limit.
READS_TEXT = TEXT_KEYS | SCORER_KEYS
_SOURCES = (Author.TOOL, Author.DOCUMENT)
_BY_LABEL = frozenset({"pii", "secrets"})
_REDACTED = _BY_LABEL | {"patterns"}


def clock() -> datetime:
    return datetime.now(UTC)


class Gatherer:
    mask_key: Callable[[], bytes]
    """Set by the ledger, since it may be the store's."""

    def __init__(self, backends: Backends | None = None, seconds: float = 30.0) -> None:
        self.backends, self.seconds = backends or Backends(), seconds
        self._scorers, transforms = self.backends.scorers, self.backends.transforms
        self._transforms = transforms if isinstance(transforms, Mapping) else {}
        self._warm: set[str] = set()

    def gather(self, state: CallState, policies: Policies, keys: frozenset[str]) -> None:
        context = state.context
        if "args" in keys:
            context["args"] = state.call.args
        keys = keys.difference(context)
        if "model" in keys:
            if isinstance(model := state.call.model_name, Refusal):
                raise model
            context["model"] = model
        if "now" in keys:
            context["now"] = policies.checks.now(clock())
        if "facts" in keys:
            context["facts"] = guarded("a facts function", lambda: self._facts(state))
        if "session" in keys:  # It is read as the call is counted, so only a shadow policy can lack it.
            raise Refusal("the session's history is not available")
        if "sources" in keys:
            context["sources"] = state.audit["sources"] = _count_sources(self.conversation(state))
        if keys & READS_TEXT:
            text, scanned = self._text(state), keys & SCANNER_KEYS
            found = self._findings(text, policies, scanned)
            if isinstance(text, Paged):
                self._add_pages(found, text, policies, scanned)
            for key in keys & TEXT_KEYS:
                context[key] = state.audit[key] = found[key]
            if not keys.isdisjoint(SCORER_KEYS):
                self._score(state, policies, keys)

    def is_slow(self, state: CallState, policies: Policies, keys: frozenset[str]) -> bool:
        """Whether gathering `keys` must leave the event loop."""
        if keys.isdisjoint(READS_TEXT):
            return "sources" in keys and bool(state.call.sources)
        scanned = keys & SCANNER_KEYS
        if keys & SCORER_KEYS or not scanned <= self._warm or policies.scanners.is_slow(scanned):
            return True
        if isinstance(state.payload, Held):
            return True
        try:
            self._read(state, is_small=True)
        except Exception as error:  # noqa: BLE001 - reading it again, in full, tells whether this was a fault
            pass_on(error)
            return True
        return False

    def alter(
        self,
        state: CallState,
        policies: Policies,
        transforms: Iterable[str],
        kinds: Mapping[str, frozenset[str]],
    ) -> None:
        text, recurs = self._text(state), state.call.gate is MODEL
        payload = state.payload
        for name in transforms:
            if name in self._transforms:
                alter, slow = Alter(self._transforms[name], is_request=state.call.gate is MODEL), True
            else:
                self.warm(policies, _REDACTED)
                slow, call = policies.scanners.is_slow(_REDACTED), state.call
                read = text if recurs or text.tree.value is payload else None
                if name == "mask" and call.principal:
                    masks = call.block.masks() if call.block else Masks()
                    alter = Mask(
                        policies.scanners,
                        read,
                        kinds.get(name),
                        masks,
                        self._digest(call.principal),
                        recurs=recurs,
                    )
                else:
                    alter = Redact(policies.scanners, read, kinds.get(name), recurs=recurs)
            apply = functools.partial(_altered, alter, payload, text.tree, state.call.gate is ANSWER)
            payload = self._check(f'the transform "{name}"', slow, apply)
        if payload is not state.payload and state.call.gate is MODEL:
            for (name, before), (_, after) in zip(tools_in(state.payload), tools_in(payload), strict=False):
                keep_structure(name, before, after)
        if payload is not state.payload and not state.can_alter:
            raise Refusal("a policy alters this text, and only a decorator can hand the altered text back")
        state.payload = payload

    def relearn(self, block: Block, policies: Policies) -> None:
        """Learn the masks of the messages that the block was given for this."""
        masks, kinds = block.masks(), kinds_altered(policies.rules, "mask")
        with masks.lock:  # Calls side by side need the same messages.
            while masks.unread:
                self.warm(policies, _REDACTED)
                mask = Mask(policies.scanners, None, kinds, masks, self._digest(block.principal))
                try:
                    root = Tree(masks.unread[0]).root
                    self.scanning(policies, _REDACTED, functools.partial(mask.edit, root, False))
                finally:
                    del masks.unread[0]  # Only now, so that no event loop waits for this lock.

    def _digest(self, principal: Principal) -> Callable[[str], str]:
        """Masks are kept in users' histories, so what is hashed here must never change."""

        def digest(value: str) -> str:
            text = json.dumps(["mask", principal.tenant, principal.id, value])
            return hmac.digest(self.mask_key(), text.encode(), "sha256").hex()

        return digest

    def read(self, state: CallState) -> None:
        """Make the payload safe to read again: a replay takes the place of each iterator in it."""
        self._text(state)

    def warm_at_start(self, policies: Policies) -> None:
        """No call is waiting, and no content is about, so a failure may show its cause."""
        policies.scanners.warm(policies.keys & SCANNER_KEYS)
        self._scorers.warm(policies.keys & SCORER_KEYS)
        self._warm |= policies.keys & (SCANNER_KEYS | SCORER_KEYS)

    def warm(self, policies: Policies, keys: frozenset[str]) -> None:
        for backend, served in ((policies.scanners, SCANNER_KEYS), (self._scorers, SCORER_KEYS)):
            if cold := (keys & served) - self._warm:
                self._check(
                    "loading a check",
                    backend.is_slow(cold),
                    functools.partial(backend.warm, cold),
                    LOAD_SECONDS,
                )
                self._warm |= cold

    def scanning(self, policies: Policies, keys: frozenset[str], work: Callable[[], T]) -> T:
        """Do `work`, which uses the scanners for `keys`, within their time limit."""
        return self._check("a scanner", policies.scanners.is_slow(keys), work)

    def conversation(self, state: CallState) -> list[Part]:
        if state.sources is None:
            state.sources = Entries()
            for source in state.call.sources:
                state.sources.add_document(source)
        block = state.call.block
        parts = (block.conversation if block else Conversation()).parts(state.sources)
        if masks := state.masks():
            return [unmasked(part, masks.plain) if part.author is Author.DOCUMENT else part for part in parts]
        return parts

    def answer(self, state: CallState) -> str:
        text = self._text(state)
        answer = as_json(text.tree.root) if text.prose is None else text.prose
        if text.media and not answer.strip():
            raise Refusal("the answer is not text, so it cannot be scored")
        return masks.plain(answer) if (masks := state.masks()) else answer

    def _facts(self, state: CallState) -> Mapping[str, Any]:
        facts = state.call.block.facts if state.call.block else {}
        for found in state.call.facts.get(self.seconds) if state.call.facts else ():
            if not isinstance(found, Mapping):
                raise Refusal("a facts function did not return a mapping")
            if not facts.keys().isdisjoint(found):
                raise Refusal("a fact is set twice, by the block or the tool")
            facts = {**facts, **found}
        return facts

    def _text(self, state: CallState) -> Text:
        text = state.text or guarded("reading the payload", lambda: self._read(state))
        if text.tree.unreadable:
            raise text.tree.unreadable
        return text

    def _read(self, state: CallState, *, is_small: bool = False) -> Text:
        is_output = (gate := state.call.gate) in (RESULT, ANSWER)
        use = Use.ALL if is_output else Use.GENERATED if gate is MODEL else Use.VALIDATED
        use = use if state.can_alter else Use.NONE
        if gate is MODEL and not is_small and _may_page(state.policies):
            text: Text = Paged(Tree(state.payload, use))
        else:
            text = read_text(
                state.payload, use, is_output=is_output, is_answer=gate is ANSWER, is_small=is_small
            )
        state.text, state.payload = text, text.tree.value
        return text

    def _findings(self, text: Text, policies: Policies, keys: frozenset[str]) -> dict[str, Any]:
        """The values of `chars`, `media` and the scanners' `keys`."""
        found = {"chars": text.chars if text.prose is None else len(text.prose), "media": text.media}
        if not keys:
            return found
        if not keys <= self._warm:
            self.warm(policies, keys)
        return found | self.scanning(policies, keys, lambda: _scanned(text, policies.scanners, keys))

    def _add_pages(
        self, found: dict[str, Any], text: Paged, policies: Policies, keys: frozenset[str]
    ) -> None:
        def scan(page: HistoryPage) -> list[tuple[str, Any]]:
            findings = self._findings(guarded("reading the payload", page.read), policies, keys)
            return [(key, value) for key, value in findings.items() if value]

        for page in text.pages:
            for key, value in policies.scanners.remembered(page.written, keys, functools.partial(scan, page)):
                if key == "chars":
                    found[key] += value
                else:
                    found[key] = value is True or sorted({*found[key], *value})
            if found["chars"] > MAX_CHARS:
                raise Refusal(TEXT_TOO_LONG)

    def _score(self, state: CallState, policies: Policies, keys: frozenset[str]) -> None:
        if "groundedness" in keys:
            state.grounding = self.grounding(state, policies)
            failed = state.grounding.failed
            state.context["groundedness"] = {"failed": failed}
            state.audit["groundedness_failed"] = failed
        if "judge" in keys:
            self.warm(policies, frozenset(["judge"]))
            judge = functools.partial(
                self._scorers.violations, self.answer(state), policies.checks.violations
            )
            violations = sorted(self._check("the judge", True, judge))
            state.context["judge"] = {"failed": bool(violations), "violations": violations}
            state.audit |= {"judge_failed": bool(violations), "violations": violations}

    def grounding(self, state: CallState, policies: Policies) -> Grounding:
        keys = frozenset(["groundedness"])
        self.warm(policies, keys)
        sources = Evidence(self.conversation(state))
        state.audit["sources"] = _count_sources(sources.parts)
        answer = self.answer(state)
        is_slow, is_long = self._scorers.is_slow(keys), len(answer) + sum(map(len, sources)) > _QUICKLY_SCORED
        score = functools.partial(self._scorers.ground, answer, sources)
        return self._check("the groundedness scorer", is_slow, score, is_long=is_long)

    def _check(
        self, what: str, is_slow: bool, work: Callable[[], T], grace: float = 0, *, is_long: bool = False
    ) -> T:
        if is_slow:
            workers.step_aside()
        elif not is_long:
            return guarded(what, work)
        return workers.checks.within(self.seconds, what, lambda: guarded(what, work), grace=grace)


def _may_page(policies: Policies | None) -> bool:
    """A user's scanner is asked each time, and a block learns its masks from all of a history."""
    return policies is not None and policies.scanners.are_built_in and not policies.masks


def _scanned(text: Text, scanners: Scanners, keys: frozenset[str]) -> dict[str, Any]:
    # A field's name tells what its value is, but would hide the start of a sentence or pattern.
    by_label = keys & _BY_LABEL if text.labelled else keys
    found: dict[str, Any] = scanners.summarise(text.with_labels(), by_label) if by_label else {}
    if by_label != keys:
        found |= scanners.summarise(text.bare(), keys - by_label)
    for key in keys - {"injection"}:
        found[key] = sorted(found[key])
    return found


def _altered(alter: Alter, payload: Any, tree: Tree, is_answer: bool) -> Any:
    """An earlier transform may have changed the payload since `tree` was read."""
    return alter.apply(tree if tree.value is payload else Tree(payload), is_answer=is_answer)


def _count_sources(parts: Iterable[Part]) -> int:
    """The documents, and the tools' results that count."""
    return sum(
        part.author in _SOURCES and part.outcome is Outcome.RETURNED and part.text != "" for part in parts
    )


BARE_MARK = "an argument is only a redaction mark, not the value that it replaced"
_WORDLESS = frozenset({int, float, bool, type(None), range, *BYTES})


def refuse_bare_marks(args: Mapping[str, Any]) -> None:
    """Iterators are left unread, since that would use them up."""
    level: Any = args.values()
    seen: dict[int, object] = {}
    parts = 0
    for _ in range(MAX_DEPTH):
        inner: list[Any] = []
        for value in level:
            if isinstance(value, str):
                if "[REDACTED:" in value and is_bare_mark(value):
                    raise Refusal(BARE_MARK)
            elif type(value) not in _WORDLESS and id(value) not in seen:
                seen[id(value)] = value
                inner += _members(value)
        if not (level := inner):
            return
        if (parts := parts + len(level)) > MAX_PARTS:
            raise Refusal(TOO_MANY)
    raise Refusal(f"the payload is nested more than {MAX_DEPTH} levels deep")


def _members(value: Any) -> Any:
    if type(value) is list:
        return value
    if (fields := fields_of(value)) is not None:
        return fields.values()
    if isinstance(value, Replay):
        return value.waiting
    return value if isinstance(value, COLLECTIONS) else ()
