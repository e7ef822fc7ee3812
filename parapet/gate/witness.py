"""What Parapet itself has seen tools return, which is all that `context.seen` and the origin `tool` rest on.

A prompt's history may come from a browser. So a result in it counts only if the store has its digest.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import hmac
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any

from parapet import audit
from parapet.errors import Refusal, ignoring_faults, pass_on
from parapet.gate.block import Block, process
from parapet.gate.call import CallState
from parapet.gate.conversation import TOO_LONG, Conversation, is_flat, unmasked
from parapet.gate.history import StoredHistory
from parapet.gate.ledger import Ledger
from parapet.gate.origins import Effort, Origins, Written, spellings, stands_in
from parapet.gate.prompts import Unwrapped, arguments_text, cause_of, parsed, shown_text
from parapet.lazy import load_once
from parapet.locks import ForkSafeLock
from parapet.parts import Author, Outcome, Part, Unattributed
from parapet.policy.decide import Verdict
from parapet.policy.load import Policies
from parapet.policy.load.checks import Seen
from parapet.policy.request import typed
from parapet.policy.vocabulary import CONVERSATION_KEYS, MODEL, NUMBER, RESULT, STRING, TOOL
from parapet.scanners import MAX_CHARS
from parapet.values.masks import Masks
from parapet.values.paths import Unfit
from parapet.values.text import is_small

if TYPE_CHECKING:
    from parapet.store.database import Transaction
    from parapet.store.sessions import Digests

UNTRUSTED = "untrusted"
"""The label of a tool whose results vouch for nothing."""
UNREAD: Any = object()
"""In place of a result that was streamed or withheld."""

_QUICKLY_SEARCHED = 200_000  # Characters. A longer conversation is searched off the event loop.
_QUICKLY_INDEXED = 30_000
_SHORT = 1000
_MAX_REMEMBERED = 10_000
_UNPARSED = (ValueError, TypeError, ArithmeticError, RecursionError)
_WRAPPED = re.compile(r'\{\s*"result"\s*:(.*)\}', re.DOTALL)  # As Google's ADK shows what is not a dict.
_SAID = (Author.USER, Author.INSTRUCTIONS)
_RAN = (Outcome.RETURNED, Outcome.FAILED, Outcome.WITHHELD)
_ELSEWHERE = "this session's results are in another governor's store: give both governors the same store="

_Name = tuple[str, str, str]


class ToolResult:
    """`is_trusted` is None for one that only a prompt has shown."""

    def __init__(self, text: str, is_trusted: bool | None) -> None:
        self.text, self.is_trusted = text, is_trusted

    @functools.cached_property
    def value(self) -> Any:
        """The same whether the result was written out as JSON or by `str`."""
        with contextlib.suppress(*_UNPARSED):
            return json.loads(self.text, parse_float=Decimal)
        with contextlib.suppress(*_UNPARSED):
            return json.loads(json.dumps(parsed(self.text)), parse_float=Decimal)
        return self.text

    @functools.cached_property
    def canonical(self) -> str:
        """What a digest covers. The text may hold more, such as the first of two fields with one name."""
        return json.dumps(self.value, sort_keys=True, default=lambda number: {"": str(number)})

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.canonical.encode()).hexdigest()


class Trail:
    """One principal's side of a conversation, in the order that it was learnt. It only grows."""

    def __init__(self, outer: Trail | None) -> None:
        self.lock = ForkSafeLock()
        self.origins: Origins[ToolResult] = Origins()
        self.results: list[ToolResult] = []
        self.latest: dict[str, ToolResult | None] = {}
        """By subject, of the results that were returned here."""
        self.digests: dict[_Name, Digests] = {}
        self.trusted: dict[Any, str] = {}
        """Origins that only another prompt can change."""
        self.recalled: dict[str, ToolResult] = {}
        """The results that stored digests were found to stand for."""
        self.unread: list[tuple[Conversation, Any]] = []
        """The histories of resumed runs, until a policy needs them."""
        self.chars, self.refusal, self.has_prompt = 0, "", False
        self.searched = 0
        """What `chars` was at the last search, which indexed them."""
        self.steps: dict[tuple[str, str, bool | None], None] = {}
        self._met: set[Part] = set()
        if outer:
            with outer.lock:
                self.latest, self.refusal, self.has_prompt = (
                    {**outer.latest},
                    outer.refusal,
                    outer.has_prompt,
                )
                for step in outer.steps:
                    self.add(*step)

    def add(self, kind: str, text: str, is_trusted: bool | None = False) -> None:
        """`kind` is "words", "arguments" or "result". A text that comes again says nothing new."""
        if not text or (step := (kind, text, is_trusted)) in self.steps:
            return
        if (chars := self.chars + len(text)) > MAX_CHARS:
            self.refusal = TOO_LONG
            return
        self.steps[step], self.chars = None, chars
        if kind == "words":
            self.origins.add_words(text)
        elif kind == "arguments":
            self.origins.add_arguments(text)
        else:
            self.results.append(result := ToolResult(text, is_trusted))
            self.origins.add_result(text, result)

    def add_prompt(self, parts: Iterable[Part], in_tool: bool) -> None:
        own: Collection[tuple[str, str, bool | None]] = ()
        if not (self.has_prompt or in_tool):  # Its history took place before the block's own calls.
            own, self.steps, self.origins, self.results, self.chars = self.steps, {}, Origins(), [], 0
            self.has_prompt, self.searched = True, 0
        for part in parts:
            if part.author in _SAID and (in_tool or type(part) is Unattributed):
                continue  # A tool can put its arguments anywhere in a sub-agent's prompt.
            if part not in self._met:
                self._met.add(part)
                self._add_part(part, own)
        for step in own:
            self.add(*step)
        self.trusted = {}

    def _add_part(self, part: Part, own: Collection[object]) -> None:
        if part.author in _SAID:
            self.add("words", part.text)
        elif part.author is Author.DOCUMENT:
            self.add("result", part.text)
        elif part.author is Author.TOOL and part.outcome in _RAN:
            self.add("arguments", part.arguments)
            text, is_error = _opened(part.text)
            if (
                is_error or part.outcome is Outcome.FAILED or not part.tool
            ):  # Without a call, it may be an echo.
                self.add("result", text)
            elif part.outcome is Outcome.RETURNED and not self._has_returned(text):
                self.digests = {}  # Another block of the session may have returned it since.
                self.add("result", text, True if ("result", text, True) in own else None)
                if isinstance(part, Unwrapped):
                    self.add("result", part.whole(), None)
                elif wrapped := _WRAPPED.fullmatch(text):
                    self.add("result", wrapped[1].strip(), None)

    def _has_returned(self, text: str) -> bool:
        return ("result", text, True) in self.steps or ("result", text, False) in self.steps


def trail_of(block: Block) -> Trail:
    """A nested block shares its opener's, unless its principal or session differs: then it gets a copy."""
    block = block.caller or block
    if trail := block.__dict__.get("trail"):
        return trail  # type: ignore[no-any-return]
    outer = block.outer
    if outer and (
        block.conversation.in_tool
        or (outer.principal.entity, outer.history) == (block.principal.entity, block.history)
    ):
        trail = trail_of(outer)
    else:
        trail = Trail(trail_of(outer) if outer else None)
    return vars(block).setdefault("trail", trail)  # type: ignore[no-any-return]


def note_history(block: Block, history: Any) -> None:
    trail = trail_of(block)
    with trail.lock:
        trail.unread.append((block.conversation, history))


def _trails(block: Block) -> tuple[Trail, ...]:
    """The block's own comes last. A repeated call also belongs to the conversation in which it was held."""
    return (trail_of(block.held_in), trail_of(block)) if block.held_in else (trail_of(block),)


class Sighting:
    """A tool call that was allowed, until it returns."""

    def __init__(self, block: Block, tool: str, subjects: list[str], *, is_trusted: bool) -> None:
        self.block, self.tool, self.subjects, self.is_trusted = block, tool, subjects, is_trusted
        self.trails, self.sessions = _trails(block), _sessions(block)

    @property
    def is_stored(self) -> bool:
        return bool(self.sessions and (self.is_trusted or self.subjects))


def _sighting(state: CallState) -> Sighting | None:
    sighting: Sighting | None = state.entry.sighting if state.entry else None
    return sighting


def _distrust_callers(block: Block | None) -> None:
    """A tool that has run a model or an untrusted tool may return their words."""
    while block:
        for entry in block.running:
            if entry.sighting:
                entry.sighting.is_trusted = False
        block = block.outer


def _subject(name: str, seen: Seen, args: Mapping[str, Any]) -> str | None:
    """What a call is about, for `seen.<name>`. None if it lacks a string or a number to match on."""
    if seen.match is None:
        return json.dumps([name])
    try:
        kind, value = typed(args.get(seen.match), (STRING,))
    except Unfit:
        return None
    if kind not in (STRING, NUMBER):
        return None
    return json.dumps([name, seen.match, value if kind is STRING else str(Fraction(value))])


def _text_of(result: Any) -> str | None:
    """None for a result that cannot be read."""
    if type(result) is str and ";base64," not in result:
        return result
    with ignoring_faults():
        return None if result is UNREAD else shown_text(result)
    return None


def _opened(text: str) -> tuple[str, bool]:
    """What an MCP server's result says, in whichever way a framework wraps it, and whether it is an error."""
    if '"text"' not in text:
        return text, False
    match parsed(text):
        case {"content": list(blocks), "isError": failed} | {"content": list(blocks), "is_error": failed}:
            return shown_text(blocks), bool(failed)
        case [[{"type": "text"}, *_] as blocks, _]:
            return shown_text(blocks), False
        case [{"text": str(inner), **rest}] if not rest:
            return inner, False
    return text, False


class Witness:
    """The gate tells it of prompts, calls and results, but only where a policy reads `origins` or `seen`."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, storage = ledger, ledger.storage
        self._key = load_once(lambda: storage.within(storage.database().review_key))

    def judged(self, state: CallState, verdict: Verdict, parts: list[Part] | None) -> None:
        """`parts` are those of a prompt as it goes out, if they could be read."""
        block, gate, policies = state.call.block, state.call.gate, state.policies
        if not (block and policies) or CONVERSATION_KEYS.isdisjoint(policies.keys):
            return
        if (
            verdict.effect == "review"
            and gate is TOOL
            and (held := block.held.get(state.audit.get("review_id", "")))
        ):
            held.held_in.block = block.held_in or block
        if state.is_preview:
            return
        if verdict.effect != "allow":
            if gate is RESULT:  # The tool has run, so what was seen before may no longer be true.
                with contextlib.suppress(Refusal):
                    self.returned(state, UNREAD)
        elif gate is MODEL:
            self._prompted(state, block, None if verdict.transforms else parts)
        elif gate is TOOL and state.entry:
            state.entry.sighting = self._called(state, block, policies)

    def _prompted(self, state: CallState, block: Block, parts: list[Part] | None) -> None:
        _distrust_callers(block)
        written = state.text.tree.value if state.text else state.payload
        self._read(state, trail_of(block), block.conversation, written, parts)

    def _read(
        self,
        state: CallState,
        trail: Trail,
        conversation: Conversation,
        written: Any,
        parts: list[Part] | None,
    ) -> None:
        try:
            masks = state.masks()
            if parts is None or masks is not None:  # Policies see what the model is spared.
                parts = conversation.read(written, process.distrusted)
            if masks is not None:  # A digest is of a result as it was shown, but a tool gets the real values.
                parts = [each for part in parts for each in (part, unmasked(part, masks.plain))]
            with trail.lock:
                trail.add_prompt(parts, conversation.in_tool)
        except Exception as error:  # noqa: BLE001 - it denies the calls that depend on it, and not itself
            pass_on(error)
            trail.refusal = cause_of(error)

    def _catch_up(self, state: CallState, block: Block, policies: Policies, trail: Trail) -> None:
        """A history is read as a prompt is, so its results count only if the store has their digests."""
        if policies.masks:  # The arguments of its calls may be masks.
            self._ledger.gatherer.relearn(block, policies)
        for conversation, history in (unread := [*trail.unread]):
            self._read(state, trail, conversation, history, None)
        with trail.lock:  # Only now, so that a call beside this one does not go by half of it.
            trail.unread = [each for each in trail.unread if not any(each is read for read in unread)]

    def _called(self, state: CallState, block: Block, policies: Policies) -> Sighting | None:
        """Returns None if no policy can depend on the call's result."""
        tool, args = state.call.resource.name, state.call.args
        subjects = [
            subject
            for name, seen in policies.checks.seen.items()
            if tool in seen.tools and (subject := _subject(name, seen, args))
        ]
        if "origins" not in policies.keys:
            return Sighting(block, tool, subjects, is_trusted=False) if subjects else None
        text = "\n".join(map(str, args.values())) if is_flat(args) else arguments_text(args)
        is_trusted = state.plan is not None and UNTRUSTED not in state.plan.target.labels
        sighting = Sighting(block, tool, subjects, is_trusted=is_trusted)
        for trail in sighting.trails:
            with trail.lock:
                trail.add("arguments", text)
        if not is_trusted or _is_no_source(tool, block):
            _distrust_callers(block)
        return sighting

    def returned(self, state: CallState, value: Any) -> None:
        """Raises if the store cannot be told, and an enforced policy might then go by an older result."""
        if not ((sighting := _sighting(state)) and (policies := state.policies)):
            return
        block = sighting.block
        text = None if _is_no_source(sighting.tool, block) else _text_of(value)
        text, is_error = _opened(text) if text else (text, False)
        if is_error:  # As if it had raised.
            return
        is_stored = sighting.is_stored
        result = ToolResult(text, sighting.is_trusted) if text and (is_stored or sighting.subjects) else None
        plain = masks.plain(text) if text and (masks := state.masks()) is not None else ""
        for trail in sighting.trails:
            with trail.lock:
                trail.add("result", text or "", sighting.is_trusted)
                if plain:
                    trail.add("result", plain, sighting.is_trusted)
                if sighting.subjects:
                    trail.latest |= dict.fromkeys(sighting.subjects, result)
        if not (is_stored and (result or sighting.subjects)):
            return
        try:
            for session in sighting.sessions:
                self._save(trail, session, sighting, result)
        except Refusal as refusal:
            trail.digests = {}
            if any(
                not (rule.is_shadow or CONVERSATION_KEYS.isdisjoint(rule.uses.keys))
                for rule in policies.rules
            ):
                raise
            audit.log("warning", "not_counted", {"error": str(refusal)})

    def return_is_slow(self, state: CallState, value: Any) -> bool:
        if (sighting := _sighting(state)) is None:
            return False
        is_short = value is UNREAD or (type(value) is str and len(value) < _SHORT)
        return sighting.is_stored or not (is_short or is_small(value))

    def is_slow(self, state: CallState, keys: frozenset[str]) -> bool:
        """Whether deciding a call whose policies read `keys` may wait for the store, or take long."""
        if (block := state.call.block) is None:
            return False
        trails = _trails(block)
        if any(each.chars > _QUICKLY_SEARCHED for each in trails) or self.return_is_slow(state, UNREAD):
            return True  # Any call takes the lock that a search holds.
        trail = trails[-1]
        if "origins" in keys and trails[0].chars - trails[0].searched > _QUICKLY_INDEXED:
            return True
        masks = state.masks()
        return not CONVERSATION_KEYS.isdisjoint(keys) and (
            bool(trail.unread or (masks and masks.unread))
            or any(each.name not in trail.digests for each in _sessions(block))
        )

    def provide(self, state: CallState, policies: Policies, keys: frozenset[str]) -> None:
        """Put `origins` and `seen` in the call's context. A fault is raised only when a policy reads them."""
        if CONVERSATION_KEYS.isdisjoint(keys) or "seen" in state.call.given:
            return
        block = state.call.block
        trails, stored, fault = _trails(block) if block else (Trail(None),), [], ""
        trail, masks = trails[-1], state.masks() if policies.masks else None
        try:
            if block and (trail.unread or (masks and masks.unread)):
                self._catch_up(state, block, policies, trail)
            for session in _sessions(block):
                stored.append((session.name, trail.digests.get(session.name) or self._load(trail, session)))
        except Refusal as refusal:
            fault = refusal.cause
        if masks is not None and block and block.held_in:
            masks = block.held_in.masks()
        view = _View(trails, stored, self._keyed, policies.checks.seen, masks, fault)
        state.context["origins"], state.context["seen"] = view.origins, view.seen

    def _keyed(self, session: _Name, text: str) -> str:
        return hmac.digest(self._key(), json.dumps(["result", *session, text]).encode(), "sha256")[:16].hex()

    def _load(self, trail: Trail, session: StoredHistory) -> Digests:
        from parapet.store.sessions import read_digests

        self._key()
        return self._transact(trail, session, read_digests)

    def _save(
        self, trail: Trail, session: StoredHistory, sighting: Sighting, result: ToolResult | None
    ) -> None:
        from parapet.store.sessions import add_digest

        digest = self._keyed(session.name, result.fingerprint) if result else ""
        subjects = [self._keyed(session.name, each) for each in sighting.subjects]
        if result and subjects:
            for each in sighting.trails:
                each.recalled[digest] = result
        is_trusted, known = bool(result and result.is_trusted), trail.digests.get(session.name)
        if not subjects and known and digest in known.trusted:
            return
        add = functools.partial(add_digest, digest=digest, subjects=subjects, is_trusted=is_trusted)
        self._transact(trail, session, add)

    def _transact(
        self, trail: Trail, session: StoredHistory, work: Callable[[Transaction, str, float | None], Digests]
    ) -> Digests:
        from parapet.store.schema import key_of

        storage, key = self._ledger.storage, key_of("results", *session.name)
        session.store = session.store or storage.url
        if session.store != storage.url:
            raise Refusal(_ELSEWHERE)
        digests = storage.transact(
            lambda tx: work(tx, key, self._ledger.session_ttl), [key], storage.deadline()
        )
        with trail.lock:  # Of two calls that end together, the one that wrote last knows more.
            known = trail.digests.get(session.name)
            if known is None or known.version <= digests.version or digests.version == 1:
                trail.digests[session.name] = digests
        return digests


def _sessions(block: Block | None) -> tuple[StoredHistory, ...]:
    own = block.history.stored if block and block.history else ()
    if block and block.held_in:
        return tuple({each.name: each for each in (*own, *_sessions(block.held_in))}.values())
    return own


def _is_no_source(tool: str, block: Block) -> bool:
    return tool in process.distrusted or tool in block.conversation.entries.distrusted


class _View:
    """A trail, as one call's policies read it."""

    def __init__(
        self,
        trails: tuple[Trail, ...],
        stored: list[tuple[_Name, Digests]],
        keyed: Callable[[_Name, str], str],
        declared: Mapping[str, Seen],
        masks: Masks | None,
        fault: str,
    ) -> None:
        self._trails, self._stored, self._keyed, self._declared = trails, stored, keyed, declared
        self._trail = trail = trails[0]
        self._masks = masks
        self._fault = fault or (trail.refusal and f"the conversation cannot be used: {trail.refusal}")

    def origins(self, _: tuple[str, ...], values: list[Any]) -> set[str]:
        if self._fault:
            raise Refusal(self._fault)
        trail, effort, found = self._trail, Effort(), set()
        masked = self._masks and self._masks.masker(each for each in values if isinstance(each, str))
        with trail.lock:
            for value in values if len(values) == 1 else set(values):
                if value == "":
                    continue
                if (origin := trail.trusted.get(value)) is None:
                    written = spellings(value)
                    if masked and isinstance(value, str) and (mask := masked(value)) != value:
                        written += (mask,)  # An earlier turn's result may hold nothing else.
                    origin, trail.searched = trail.origins.of(written, self._is_trusted, effort), trail.chars
                    if origin in ("user", "tool") and len(trail.trusted) < _MAX_REMEMBERED:
                        trail.trusted[value] = origin
                found.add(origin)
        return found

    def _is_trusted(self, result: ToolResult, value: Written, effort: Effort) -> bool:
        if result.is_trusted is not None:
            return result.is_trusted
        was_returned = any(
            self._keyed(name, result.fingerprint) in kept.trusted for name, kept in self._stored
        )
        return was_returned and stands_in(result.canonical, value, effort)

    def seen(self, name: str, args: Mapping[str, Any]) -> Any:
        if self._fault:
            raise Refusal(self._fault)
        if (subject := _subject(name, self._declared[name], args)) is None:
            return None
        result = next(self._latest(subject), None)
        if result and self._masks and (plain := self._masks.plain(result.text)) != result.text:
            result = ToolResult(plain, None)
        return result.value if result else None

    def _latest(self, subject: str) -> Iterator[ToolResult | None]:
        """The store knows which result is the latest, so a history cannot put an older one in its place."""
        trail = self._trails[-1]
        for session, digests in reversed(self._stored):
            if (digest := digests.latest.get(self._keyed(session, subject))) is None:
                continue
            if digest in self._trail.recalled:
                trail.recalled[digest] = self._trail.recalled[digest]
            elif digest and digest not in trail.recalled:
                for result in (result for each in self._trails for result in reversed(each.results)):
                    if self._keyed(session, result.fingerprint) == digest:
                        trail.recalled[digest] = result
                        break
            yield trail.recalled.get(digest)
        for each in reversed(self._trails):
            if subject in each.latest:
                yield each.latest[subject]
