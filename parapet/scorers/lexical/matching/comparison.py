"""A claim beside its evidence: all that the rules and the features look at."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.matching.mentions import Mention
from parapet.scorers.lexical.matching.wording import Wording
from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.index import CANDIDATES, Field, Index, Passage

# How much of a statement a word carries.
SLIGHT, PLAIN, INFLECTED, FULL = 0.15, 0.5, 0.8, 1.0
IN_A_LIST = (",", "and", "or")
_SLIGHT_WORDS = known.UNITS | known.ON | known.OFF | known.DISCOURSE
_CONDITIONS = known.words("if once until unless when whether would")
_MESSAGE = 3  # Up to this many sentences of prose are read as a tool's report of a status.


class Assertion(NamedTuple):
    """A phrase that says how things stand, and the rows that it says so of."""

    phrase: list[Match]
    about: list[Mention]


class Cited(NamedTuple):
    """A term that restates the value of `fields`, and its place in its phrase."""

    match: Match
    fields: list[Field]
    phrase: list[Match]
    at: int


class Comparison:
    def __init__(
        self,
        text: str,
        matches: list[Match],
        index: Index,
        ranked: list[Passage],
        mentions: list[Mention],
        subject: list[Mention],
        *,
        is_report: bool,
    ) -> None:
        self.text, self.matches, self.index = text, matches, index
        self.ranked = ranked  # The passages that bear on the claim, best first.
        self.mentions = mentions  # The values in tables that it names.
        self.subject = subject  # What its "it" stands for.
        self.phrases = [list(group) for _, group in groupby(matches, key=lambda match: match.term.phrase)]
        self.wording = Wording(matches, ranked, index)
        # The gate's note on a call is as terse as a record, and is reworded as freely.
        self.from_records = is_report or (not ranked[0].is_prose if ranked else bool(index.fields))
        self.assertions = self._assertions() if index.fields or len(index.passages) <= _MESSAGE else []
        self.cited = self._cited() if index.fields else []

        # The weight of each term, of those that the sources lack, and of the telling words among those.
        self.weights = {match: self._weight(at) for at, match in enumerate(matches)}
        self.absent = {match: weight for match, weight in self.weights.items() if _is_absent(match)}
        self.specific = {m: weight for m, weight in self.absent.items() if weight > PLAIN and m.term.is_word}
        self.missing_share = sum(self.absent.values()) / (sum(self.weights.values()) + 1)

    def _cited(self) -> list[Cited]:
        """Prose may give a value any meaning, so one that prose has too is left out."""
        return [
            Cited(match, fields, phrase, at)
            for phrase in self.phrases
            for at, match in enumerate(phrase)
            if (fields := self.index.by_value.get(match.key))
            and len(fields) <= CANDIDATES
            and not (match.negated or match.key in self.index.in_prose)
        ]

    def _assertions(self) -> list[Assertion]:
        # A review may well speak of something that a flag beside it denies.
        quotes = self.index.fields and self.ranked and not self.from_records
        quoted = self.ranked[0].keys if quotes else set()
        assertions = []
        for whole in self.phrases:
            phrase = [m for m in whole if m.key not in quoted and m.term.modal not in _CONDITIONS]
            is_advice = any(m.term.modal.startswith("need") and m.term.before == "to" for m in phrase)
            if phrase and not is_advice:
                assertions.append(Assertion(phrase, self._named_by(phrase[0].term.phrase) or self.subject))
        return assertions

    def _named_by(self, phrase: int) -> list[Mention]:
        """The names in this part of the claim, or else in the last part before it that has any."""
        names = [mention for mention in self.mentions if mention.match.term.phrase <= phrase]
        return [mention for mention in names if mention.part == names[-1].part]

    def _weight(self, at: int) -> float:
        term = self.matches[at].term
        if not term.is_word:
            return FULL
        if term.key in _SLIGHT_WORDS or term.key in self.index.topics:
            return SLIGHT
        if self.from_records and term.word in known.DEGREES and self.index.tables:
            return SLIGHT  # A rule checks the ranking.
        is_character_pair = bool(term.value.implies)
        if term.key in known.COMMON or is_character_pair:
            return PLAIN
        if self.from_records and not term.is_name and self._goes_unsaid(at):
            return PLAIN
        return INFLECTED if term.word.endswith(known.VERB_ENDINGS) else FULL

    def _goes_unsaid(self, at: int) -> bool:
        """Whether a word labels a value, says what a number counts, or is denied. Records omit those."""
        term = self.matches[at].term
        follows_number = at > 0 and self.matches[at - 1].term.is_number
        is_counted = follows_number and not (term.before in known.FUNCTION_WORDS or term.before in IN_A_LIST)
        is_label = any(match.term.before == ":" for match in self.matches[at + 1 : at + 2])
        return is_label or is_counted or (term.negated and term.before != "non")


def _is_absent(match: Match) -> bool:
    return match.found is Found.MISSING or (match.found is Found.OPPOSITE and not match.term.negated)
