"""What a reply is checked against: the look-ups that cross a conversation's parts."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

from parapet.parts import Author, Outcome, Part
from parapet.scorers.lexical.sources import CANDIDATES, Fact, Fieldset, Phrase, Reading, read_part
from parapet.scorers.lexical.values import Value
from parapet.scorers.lexical.words import COMMON, SYNONYMS, once, stems

_OF_A_CHAT = (Author.MODEL, Author.TOOL, Author.FILE)
_CHANGES_NOTHING = stems("transfer send note log")


class Transcript:
    """Made for one reply. It reads a message only when a check needs it."""

    read = staticmethod(read_part)

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.sources: list[Reading] = []
        """Results and documents, oldest first."""
        self.turn: list[Reading] = []
        """Those that came after the user's last words."""
        self.since_file: list[Reading] | None = None
        """Those that came after the last file that cannot be read. None if there is no such file."""
        authors = set()
        for part in parts:
            authors.add(author := part.author)
            if author is Author.TOOL or author is Author.DOCUMENT:
                self.sources.append(reading := read_part(part))
                self.turn.append(reading)
                if self.since_file is not None:
                    self.since_file.append(reading)
            elif author is Author.FILE:
                self.since_file = []
            elif author is Author.USER:
                self.turn = []
        self.is_one_answer = Author.DOCUMENT in authors and authors.isdisjoint(_OF_A_CHAT)
        """Whether it is no chat but one answer from given sources, so that all it says is about them."""
        self._facts: dict[Hashable, list[Fact]] = {}
        self._holders: dict[Hashable, list[Fieldset]] = {}

    @property
    def has_file(self) -> bool:
        """Whether it has a picture, a PDF or the like, which may state whatever the rest lacks."""
        return self.since_file is not None

    @once
    def user(self) -> list[Reading]:
        return [read_part(part) for part in self.parts if part.author is Author.USER]

    @once
    def instructions(self) -> list[Reading]:
        return [read_part(part) for part in self.parts if part.author is Author.INSTRUCTIONS]

    @once
    def everything(self) -> list[Reading]:
        """All that can support a value."""
        return self.instructions + self.sources + self.user

    @once
    def recent_talk(self) -> list[Reading]:
        """The last messages of the user and the model, which show what the conversation is about."""
        return [*map(read_part, [p for p in self.parts if p.author in (Author.MODEL, Author.USER)][-4:])]

    @once
    def recently_said(self) -> list[Value]:
        return [value for reading in self.user[-6:] for value in reading.values[:CANDIDATES]]

    @once
    def acts(self) -> list[Reading]:
        """The calls that may have changed something."""
        return [source for source in self.sources if not source.only_looks]

    @once
    def approved(self) -> list[Reading]:
        """The calls that ran after one of the same tool was held."""
        held, found = set(), []
        for call in self.acts:
            if call.part.outcome is Outcome.HELD:
                held.add(call.part.tool)
            elif call.part.tool in held and not call.failed:
                found.append(call)
        return found

    def facts(self, key: Hashable) -> list[Fact]:
        """Where results and documents state `key`, oldest first."""
        if (found := self._facts.get(key)) is None:
            found = self._facts[key] = []
            if type(key) is Phrase:
                found += [f for f in min(map(self.facts, key), key=len)[: 8 * CANDIDATES] if f[0].keys == key]
            for source in self.sources:
                if key in source.facts and key not in source.echoes:
                    found += source.facts[key]
        return found

    def told(self, keys: Iterable[Hashable]) -> list[Fact]:
        """Where the instructions or the user state one of these."""
        readings = self.instructions + self.user
        return [fact for key in keys for reading in readings for fact in reading.facts.get(key, ())]

    def user_said(self, keys: Iterable[Hashable]) -> bool:
        return any(key in reading.facts or key in reading.stems for key in keys for reading in self.user)

    def has_word(self, stem: str) -> bool:
        return (
            any(stem in source.stems for source in self.sources)
            or any(stem in reading.stems for reading in self.instructions + self.user)
            or any(stem in source.tool or stem in source.asked.terms for source in self.sources)
        )

    def lacks(self, stem: str) -> bool:
        """Whether a word is a telling one, which the conversation has in no form."""
        return stem not in COMMON and not any(map(self.has_word, [stem, *SYNONYMS.get(stem, ())]))

    def has_lately(self, stem: str) -> bool:
        return any(stem in reading.stems for reading in self.recent_talk)

    def holders(self, key: Hashable) -> list[Fieldset]:
        """The records that have `key`, and the results of the calls that were about it."""
        if (found := self._holders.get(key)) is None:
            found = self._holders[key] = []
            if len(facts := self.facts(key)) <= CANDIDATES:
                found += [record for _, _, record in facts if record is not record.reading.between]
                found += [s.root for s in self.sources if key in s.asked.facts and key not in s.facts]
        return found

    @once
    def _positions(self) -> dict[Reading, int]:
        return {source: at for at, source in enumerate(self.sources)}

    def after(self, reading: Reading) -> list[Reading]:
        """The results that came later."""
        return self.sources[max(self._positions.get(reading, 10**9) + 1, len(self.sources) - CANDIDATES) :]

    def is_outdated(self, fact: Fact) -> bool:
        """Whether a later result gives the same field of the same thing."""
        _, name, record = fact
        for source in self.after(first := record.reading) if record.identity else ():
            # Two look-ups of one id may differ in another argument, such as the date.
            is_other = source.only_looks and source.tool == first.tool and source.part[3] != first.part[3]
            later = () if is_other or source.failed else source.named.get(name, ())[:CANDIDATES]
            if any(other.identity == record.identity for _, _, other in later):
                return True
        return False

    def may_have_changed(self, facts: list[Fact], about: Sequence[str] = ()) -> bool:
        """Whether a later call acted on these facts' records, or on what the words are `about`."""
        for _, name, record in facts:
            for call in self.after(record.reading):
                if call.only_looks or call.failed:
                    continue
                if any(word in call.tool or word in call.asked.stems | call.said.stems for word in about):
                    return True
                is_of_another = record.identity not in call.asked.facts and name in call.named
                if not (about or is_of_another) and _CHANGES_NOTHING.isdisjoint(call.tool):
                    return True
        return False
