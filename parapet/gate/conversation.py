"""A block's conversation: its prompts, tool calls and documents, as one sequence. Never logged or stored."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from parapet.errors import Refusal, pass_on
from parapet.gate.prompts import arguments_text, cause_of, holds_file, parsed, read_prompt, read_source
from parapet.locks import ForkSafeLock
from parapet.parts import Author, Outcome, Part
from parapet.scanners import MAX_CHARS
from parapet.values.streams import Held
from parapet.values.text import source_text
from parapet.values.tree import SCALARS

OPENING = "Your last answer was not sent to the customer."
CLOSING = "Please write a corrected answer that stands on its own, with no word about this check."

"""Around what a model is told of its denied answer."""

TOO_LONG = f"the block's sources are longer than {MAX_CHARS:,} characters"
CALL_CHARS = 100
"""What any call counts as, so that the limit also bounds their number."""


Plain = Callable[[str], str]
"""Undoes the masks in a text."""


class Entries:
    """In the order that they ended. A block shares them with its opener."""

    def __init__(self) -> None:
        self.all: list[Entry] = []
        self.chars = 0
        self.refusal = ""
        self.distrusted: set[str] = set()
        """The tools with `source=False` that were called."""

    def add_document(self, source: Any) -> Any:
        return Entry(self, Author.DOCUMENT).returned(source)


class Entry:
    """A document, or a tool call from its gate to its end. Only its first end counts."""

    __slots__ = (
        "_arguments",
        "_chars",
        "_entries",
        "author",
        "outcome",
        "plain",
        "result",
        "sighting",
        "tool",
    )

    def __init__(self, entries: Entries, author: Author, tool: str = "", args: Any = "") -> None:
        self._entries, self.author, self.tool = entries, author, tool
        self.outcome: Outcome | None = None
        self.result: str | Held = ""
        self.plain: Plain | None = None
        self.sighting: Any = None
        """The witness's note of the call, if a policy may depend on its result."""
        self._chars = CALL_CHARS if tool else 0
        # Most calls are never read, so values that cannot change are written out only when they are.
        self._arguments: str | dict[str, Any] = dict(args) if is_flat(args) else _written(args)
        for value in args.values() if type(self._arguments) is dict else [self._arguments]:
            if type(value) is str:
                self._chars += len(value)

    def end(self, outcome: Outcome, result: str | Held = "") -> None:
        if self.outcome is None:
            entries, self.outcome, self.result = self._entries, outcome, result
            entries.chars += self._chars + len(result)
            if entries.chars > MAX_CHARS:
                entries.refusal = TOO_LONG
            else:
                entries.all.append(self)

    def fail(self) -> None:
        """The tool raised, perhaps in the middle of a stream."""
        if self.outcome is Outcome.RETURNED:
            self.outcome = Outcome.FAILED
        self.end(Outcome.FAILED)

    def returned(self, source: Any) -> Any:
        """End with the text that `source` has now. Returns it, with any iterator that this used up replaced.

        A source that cannot be read must not fail the tool that returned it, so the answer is denied.
        """
        try:
            source = (tree := read_source(source)).value
            text = source_text(tree)
            if self.outcome is None and holds_file(tree.root):
                Entry(self._entries, Author.FILE).end(Outcome.RETURNED)
        except Exception as error:  # noqa: BLE001 - reported when the conversation is read
            pass_on(error)
            self._entries.refusal, text = cause_of(error), ""
        if text or self.tool:
            self.end(Outcome.RETURNED, text)
        return source

    def part(self) -> Part:
        if not isinstance(self._arguments, str):
            self._arguments = _written(self._arguments)
        text = self.result if isinstance(self.result, str) else source_text(read_source(self.result))
        part = Part(self.author, text, self.tool, self._arguments, self.outcome or Outcome.RETURNED)
        return unmasked(part, self.plain) if self.plain else part


def unmasked(part: Part, plain: Plain) -> Part:
    """A conversation holds values in the place of masks, so that checks read it as they would any other."""
    text, arguments = plain(part.text), plain(part.arguments)
    return (
        part
        if text is part.text and arguments is part.arguments
        else part._replace(text=text, arguments=arguments)
    )


def is_flat(args: Any) -> bool:
    return type(args) is dict and SCALARS.issuperset(map(type, args.values()))


def _written(args: Any) -> str:
    try:
        return arguments_text(args)
    except Exception as error:  # noqa: BLE001 - the call is then known by its name alone
        pass_on(error)
        return ""


def is_shown_as(call: Part, shown: Part, *, exactly: bool) -> bool:
    """Whether `shown`, from a prompt, can be the result of `call`, which this block saw."""
    if shown.tool not in ("", call.tool):
        return False
    if call.outcome is Outcome.RETURNED:
        if shown.outcome not in (Outcome.RETURNED, Outcome.FAILED):
            return False
        if call.text and not _is_same(call.text, shown.text):
            return False
    if call.arguments == shown.arguments:
        return True
    given, written = parsed(call.arguments or "{}"), parsed(shown.arguments or "{}")
    if exactly or not (isinstance(given, Mapping) and isinstance(written, Mapping)):
        return bool(given == written)
    # A framework fills in defaults and converts types.
    return all(
        given[name] == value or str(given[name]) == str(value)
        for name, value in written.items()
        if name in given and type(value) in SCALARS
    )


def _is_same(text: str, shown: str) -> bool:
    """An application may write a result out in any way, such as with `str`."""
    return text == shown or (len(text) < 10 * len(shown) and parsed(text) == parsed(shown))


_RAN = (Outcome.RETURNED, Outcome.FAILED)


class _Corrected(Part):
    """A result as prompts show it, of a call that this block knows more about."""

    counts_as: Part


class Conversation:
    """A nested block reads its opener's prompts and shares its entries, but keeps its own prompts."""

    _thread: _Thread | None = None
    """Made for the first prompt."""

    def __init__(self, outer: Conversation | None = None, *, in_tool: bool = False) -> None:
        self._outer = outer
        self.entries: Entries = outer.entries if outer else Entries()
        self.in_tool: bool = in_tool or (outer is not None and outer.in_tool)

    def add_prompt(
        self, prompt: Any, distrusted: Container[str], plain: Plain | None = None
    ) -> list[Part] | None:
        """Note what a model is shown now. One that cannot be read gives None, and denies only the answer."""
        thread = self._thread or vars(self).setdefault("_thread", _Thread(self.nearest()))
        try:
            parts = self.read(prompt, distrusted)
            if plain:
                parts = [unmasked(part, plain) for part in parts]
            with thread.lock:
                thread.merge(parts, self.entries)
        except Exception as error:  # noqa: BLE001 - reported by parts()
            pass_on(error)
            thread.refusal = cause_of(error)
            return None
        return parts

    @property
    def has_own_prompt(self) -> bool:
        return self._thread is not None

    def read(self, prompt: Any, distrusted: Container[str]) -> list[Part]:
        return list(self._settled(read_prompt(prompt), distrusted))

    def parts(self, sources: Entries | None = None) -> list[Part]:
        """Oldest first, and each once, where it came last. `sources` follow the rest."""
        thread, entries, sources = self.nearest(), self.entries, sources or Entries()
        log: list[Part | Entry] = [*entries.all] if thread is None else thread.with_latest(entries)
        if refusal := entries.refusal or sources.refusal or (thread and thread.refusal):
            raise Refusal(f"a source cannot be used: {refusal}")
        if thread and thread.chars + entries.chars > MAX_CHARS:
            raise Refusal(f"a source cannot be used: {TOO_LONG}")
        parts = [each if type(each) is Part else _counted(each) for each in log + sources.all]
        return list(dict.fromkeys(reversed(parts)))[::-1]

    def nearest(self) -> _Thread | None:
        return self._thread or (self._outer.nearest() if self._outer else None)

    def _settled(self, parts: Iterable[Part], distrusted: Container[str]) -> Iterator[Part]:
        """Each part under its true author, and without what must not count."""
        called, in_tool = self.entries.distrusted, self.in_tool
        for part in parts:
            if (tool := part.tool) and (tool in distrusted or tool in called):
                if part.author is not Author.FILE:
                    yield part._replace(text="")
            elif called and not tool and part.author is Author.TOOL:
                continue  # Without its call, it may be one of theirs.
            elif in_tool and part.author is Author.USER:
                yield Part(Author.MODEL, part.text)
            elif OPENING in part.text:
                yield from _set_apart(part)
            else:
                yield part


def _counted(each: Part | Entry) -> Part:
    if isinstance(each, Entry):
        return each.part()
    return each.counts_as if isinstance(each, _Corrected) else each


class _Thread:
    """Prompts, merged. Each repeats much of those before it, and shows the results of the block's calls."""

    def __init__(self, outer: _Thread | None) -> None:
        self.lock = ForkSafeLock()
        self.log: list[Part | Entry] = []
        self.known: set[Part] = set()
        self.entered = self.chars = 0
        self.refusal = ""
        if outer:
            with outer.lock:
                self.log, self.known = [*outer.log], {*outer.known}
                self.entered, self.chars, self.refusal = outer.entered, outer.chars, outer.refusal

    def with_latest(self, entries: Entries) -> list[Part | Entry]:
        with self.lock:
            return self.log + entries.all[self.entered :]

    def merge(self, parts: list[Part], entries: Entries) -> None:
        """Put each part that is new before the next one that has its place, as a patch would."""
        log, known = self.log, self.known
        log += (latest := entries.all[self.entered :])
        self.entered += len(latest)
        places = self._align(parts)
        new = [part for part, place in zip(parts, places, strict=True) if place is None]
        self.chars += sum(len(part.text) + len(part.arguments) for part in set(new) - known)
        if self.chars > MAX_CHARS:
            raise Refusal(TOO_LONG)
        # A conversation that the block has not met yet took place before the block's own calls.
        is_history = len(new) == len(parts) and (
            not known or any(part.author is Author.TOOL for part in parts)
        )
        own = [place for place, each in enumerate(log) if type(each) is Entry] if entries.all else []
        shown_late = self._pair(parts, places, own, is_history) if own else set()
        known.update(new)

        patches: list[tuple[int, list[Part]]] = []
        waiting: list[Part] = []
        after = 0
        for position, (part, place) in enumerate(zip(parts, places, strict=True)):
            if place is not None:
                if waiting:
                    patches.append((max(place, after), waiting))
                    waiting = []
                if place >= after:
                    after = place + 1
            elif position not in shown_late:
                waiting.append(part)
        end = next((place for place in own if place >= after), len(log)) if is_history else len(log)
        for place, patch in reversed([*patches, (end, waiting)]):
            log[place:place] = patch

    def _align(self, parts: list[Part]) -> list[int | None]:
        """Where each part already stands. One that comes again is new the second time."""
        log, known, after = self.log, self.known, 0
        if not known:
            return [None] * len(parts)
        places: list[int | None] = []
        for part in parts:
            try:
                place = log.index(part, after) if part in known else None
            except ValueError:
                place = None
            places.append(place)
            if place is not None:
                after = place + 1
            elif part.author is Author.TOOL:  # What follows a new result is later than it.
                after = len(log)
        return places

    def _pair(
        self, parts: list[Part], places: list[int | None], own: list[int], is_history: bool
    ) -> set[int]:
        """Let each new result take the place of the call that it came from, and note that in `places`.

        Returns the positions of those that may also be an earlier turn's, and so say nothing of the order.
        """
        log = self.log
        results = [at for at, part in enumerate(parts) if places[at] is None and part.author is Author.TOOL]
        tools = {parts[position].tool for position in results}
        waiting = {
            place: entry.part()
            for place in reversed(own)
            if isinstance(entry := log[place], Entry) and entry.tool and (entry.tool in tools or "" in tools)
        }
        spoken = [at for at, part in enumerate(parts) if part.author is Author.MODEL] if is_history else []
        paired: dict[int, tuple[int, Part]] = {}
        late = set()
        for position in reversed(results):
            part, is_old = parts[position], bool(spoken) and position < spoken[-1]
            by_text = is_old or not part.tool
            fitting = (
                place
                for exactly in (True, False)
                for place, call in waiting.items()
                if (not by_text or (call.text and call.outcome is Outcome.RETURNED))
                and is_shown_as(call, part, exactly=exactly)
            )
            if (found := next(fitting, None)) is None:
                continue
            call = waiting.pop(found)
            self.chars -= len(call.text)
            if is_old:
                log[found] = _corrected(part, call)
                late.add(position)
            else:
                paired[position] = found, _corrected(part, call)
        # Calls that ran side by side take the order in which the model sees them.
        for position, place in zip(sorted(paired), sorted(each[0] for each in paired.values()), strict=True):
            places[position], log[place] = place, paired[position][1]
        return late


def _corrected(shown: Part, call: Part) -> Part:
    """A prompt may show an error or a denial in any words, and a result without its call."""
    if not shown.tool:
        truth = call
    elif call.outcome is Outcome.RETURNED or (call.outcome is Outcome.FAILED and shown.outcome not in _RAN):
        return shown
    else:
        text = shown.text if call.outcome is Outcome.FAILED else call.text
        truth = shown._replace(outcome=call.outcome, text=text)
    part = _Corrected(*shown)
    part.counts_as = truth
    return part


def _set_apart(part: Part) -> Iterator[Part]:
    """`part`, with the feedback in it as the model's words, since that quotes false values."""
    before, _, rest = part.text.partition(OPENING)
    inside, closing, after = rest.rpartition(CLOSING)
    if not closing:
        inside, after = after, ""
    if before.strip() or part.tool:
        yield part._replace(text=before.strip())
    yield Part(Author.MODEL, OPENING + inside + closing)
    if after.strip():
        yield part._replace(text=after.strip())
