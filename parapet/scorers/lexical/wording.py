"""How far a claim strays from the documents that a reply was written from."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

from parapet.scorers.lexical import words as known
from parapet.scorers.lexical.reply import Draft
from parapet.scorers.lexical.sources import CANDIDATES, Reading, Said
from parapet.scorers.lexical.states import STATUSES, other_statuses
from parapet.scorers.lexical.values import FLAG, UNITS
from parapet.scorers.lexical.weights import PROSE, RECORDS
from parapet.scorers.lexical.words import NOTHING, stems

ALTERED = "altered_copy"
"""The one measure that fails a claim by itself."""

# How much of a statement a word carries.
_SLIGHT, _PLAIN, _INFLECTED, _FULL = 0.15, 0.5, 0.8, 1.0
_SLIGHT_WORDS = UNITS | known.DISCOURSE | stems("enabled allowed included available required accepted")
_DENYING = stems("""
    refuse fail deny little few hardly rarely avoid prevent stop ban decline reject impossible free less
    exclude prohibit forbid ineligible disable
""")
_CONTRAST, _PERSONAL = known.words("but only however although though"), known.words("i my me")
_RULING_OUT = (known.OPPOSITES, known.ALTERNATIVES)
_CAPITAL = re.compile(r"(?<=[^\s:.\"] )[^\W\d_a-z]\w*")
_NEGATIVE_PREFIX = re.compile(r"(?:un(?!der|i[tfqv])|non)(\w{2,}(?:ed|able|ible|ful|thy|ppy)|paid|sent|safe)")
_ROOT = 5  # Words that share this many first letters may be forms of one, in any language.


class Term(NamedTuple):
    """A content word, or a value, which has no `word`."""

    key: Hashable
    word: str
    is_denied: bool


class Passage(Said):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.terms: list[Term] = []
        at, is_denied = 0, False
        for value in (*self.values, None):
            end = value.start if value else None
            for word in known.split(self.plain[at:end]) if self.values else self.words:
                if word not in known.GRAMMAR:
                    opposite = _NEGATIVE_PREFIX.fullmatch(word) if word[0] in "un" else None
                    key = known.stem(opposite[1] if opposite else word)
                    self.terms.append(Term(key, word, is_denied != bool(opposite)))
                is_denied = word in known.NEGATIONS or (is_denied and word in known.GRAMMAR)
            if value:
                self.terms.append(Term(value.readings[0], "", False))
                at = value.end
        self.order = [term.key for term in self.terms]
        self.keys = {*self.order, *[key for value in self.values for key in value.keys]}
        self.is_negative = is_denied or any(term.is_denied for term in self.terms)


class _Index:
    """The sentences of one source, and where each term stands."""

    def __init__(self, reading: Reading) -> None:
        self.postings: dict[Hashable, list[Passage]] = defaultdict(list)
        self.neighbours: set[tuple[Hashable, Hashable]] = set()
        self.denied: set[Hashable] = set()  # Within reach of a negation.
        for passage in map(Passage, reading.statements):
            for key in passage.keys:
                self.postings[key].append(passage)
            self.neighbours.update(pairwise(passage.order))
            for at in [at for at, term in enumerate(passage.terms) if term.is_denied]:
                self.denied.update(passage.order[max(at - 2, 0) : at + 5])
        self.by_root: dict[str, list[str]] = defaultdict(list)
        for word in sorted(reading.stems):
            self.by_root[word[:_ROOT]].append(word)


class Wording:
    def __init__(self, reply: Draft) -> None:
        self._conversation, self._is_prose = reply.conversation, reply.is_from_documents
        sources = reply.conversation.sources
        self._outcomes = {"failed" if source.failed else "successful" for source in sources}
        # A short source has few words to share by chance, and leaves little to summarise.
        self._brevity = 1 / (1 + sum(len(source.stems) for source in sources) / 40)

    @known.once
    def _indexes(self) -> list[_Index]:
        return [source.work_out(_Index) for source in self._conversation.sources]

    @known.once
    def _size(self) -> int:
        return sum(len(source.statements) for source in self._conversation.sources)

    def support(self, claim: str) -> float:
        measures, weights = self.measure(claim), PROSE if self._is_prose else RECORDS
        if not measures or measures.pop(ALTERED, False):
            return 0.05 if measures else 1.0
        return 1 / (1 + math.exp(weights["bias"] + sum(weights[k] * each for k, each in measures.items())))

    def measure(self, text: str) -> dict[str, float]:
        """Each measure is 0 for a copy, and grows with doubt."""
        claim, names = Passage(text), {word.lower() for word in _CAPITAL.findall(text)}
        if not (terms := claim.terms):
            return {}
        keys = [self._key_for(term, is_name=term.word in names) for term in terms]
        weights = [*map(_weight, terms)]
        absent = [weight * (key is None) for key, weight in zip(keys, weights, strict=True)]
        new = [term for term, weight in zip(terms, absent, strict=True) if weight > _PLAIN]
        found = [(key, weight) for key, weight in zip(keys, weights, strict=True) if key is not None]
        measures: dict[str, float] = {
            "missing_name": any(term.word in names for term in new),
            "nothing_found": all(weight <= _PLAIN for _, weight in found),
        }
        if not self._is_prose:
            named = [(n, f) for source in self._conversation.sources for n, f in source.named.items() if f]
            flags = {word for name, facts in named if facts[0][0].kind is FLAG for word in name.own}
            is_outcome = any(STATUSES.get(term.word) in self._outcomes for term in terms)
            is_counted = len(terms) > 1 and not terms[-2].word
            is_stated = flags.intersection(keys) or any(map(self._conversation.facts, keys))
            cites = claim.values or is_outcome or is_stated
            return measures | {  # A true claim about records restates their values.
                "no_value": not (claim.is_negative or cites),
                "ends_in_new_word": absent[-1] > _SLIGHT and not (claim.is_negative or is_counted),
                "missing_words": math.log1p(len(new)) * (not claim.is_negative),
                "missing_opposite": any(term.key in known.OPPOSITES and not term.is_denied for term in new),
            }
        run = longest = 0.0
        for weight in absent:
            run = run + weight if weight else 0
            longest = max(longest, run)
        closest, share = self._closest(keys), sum(absent) / (sum(weights) + 1)
        near = {word for passage in closest[:2] for word in passage.words}
        reordered = sum(not self._adjacent(*pair) for pair in pairwise(keys)) / len(keys)
        covered = closest[0].keys if closest and len(terms) + len(closest[0].terms) < 128 else NOTHING
        is_near_copy = bool(covered) and sum(absent) + sum(w for key, w in found if key not in covered) <= 1.1
        denied = [key for term, key in zip(terms, keys, strict=True) if term.is_denied and key == term.key]
        return measures | {
            "missing_share": share,
            "missing_run": min(longest, 5) / 2,
            "name_in_copy": measures["missing_name"] and share < 0.2,
            "missing_from_brief_source": share * self._brevity,
            "reordered": reordered,
            "reordered_from_brief_source": reordered * self._brevity,
            "denies_affirmed": any(all(key not in index.denied for index in self._indexes) for key in denied),
            "added_negation": claim.is_negative and not any(passage.is_negative for passage in closest),
            "added_contrast": not (_CONTRAST - near).isdisjoint(claim.words),
            "personal": not _PERSONAL.isdisjoint(claim.words) and _PERSONAL.isdisjoint(near),
            ALTERED: is_near_copy and (measures["missing_name"] or self._alters(claim, keys, closest[0])),
        }

    def _closest(self, keys: list[Hashable]) -> list[Passage]:
        """The three passages that share most, and the rarest, of these terms."""
        scores: dict[Passage, float] = defaultdict(float)
        for key in dict.fromkeys(keys):
            holders = [each for index in self._indexes for each in index.postings.get(key, ())[:CANDIDATES]]
            for passage in holders:
                scores[passage] += math.log(1 + self._size / len(holders))
        return sorted(scores, key=scores.__getitem__, reverse=True)[:3]

    def _key_for(self, term: Term, *, is_name: bool) -> Hashable:
        """The sources' key for a term, or None if they lack it. Values are for other checks to find."""
        word = str(term.key)
        is_outcome = not self._is_prose and STATUSES.get(term.word) in self._outcomes
        if is_outcome or not term.word or self._conversation.has_word(word):
            return term.key
        if any(word in index.postings for index in self._indexes):
            return term.key
        opposites = known.OPPOSITES.get(word, NOTHING) if term.is_denied else NOTHING
        related = known.SYNONYMS.get(word, NOTHING) | opposites
        for other in sorted(related):
            if any(other in source.stems for source in self._conversation.sources):
                return other
        for index in self._indexes if len(word) >= _ROOT and not (is_name and len(word) > 9) else ():
            for other in index.by_root.get(word[:_ROOT], ())[:CANDIDATES]:
                shared = max(min(len(other), len(word)) - 1, max(len(other), len(word)) - 4, _ROOT)
                if other[:shared] == word[:shared]:
                    return other
        return None

    def _adjacent(self, first: Hashable, second: Hashable) -> bool:
        return any((first, second) in index.neighbours for index in self._indexes)

    def _alters(self, claim: Passage, keys: list[Hashable], passage: Passage) -> bool:
        """Whether a near copy has a word denied on one side only, or one that rules the passage's out."""
        said = set(keys)
        for at, term in enumerate(claim.terms):
            around = set(keys[max(at - 2, 0) : at + 3]) - {keys[at]}
            rivals = NOTHING.union(*[each.get(str(term.key), ()) for each in _RULING_OUT])
            rivals |= other_statuses(term.word)
            is_converted = term.key in UNITS and at and keys[at - 1] not in passage.keys
            for n, theirs in enumerate(passage.terms):
                if len(around.intersection(passage.order[max(n - 2, 0) : n + 3])) < min(2, len(keys) - 1):
                    continue
                if theirs.key in rivals - said and theirs.is_denied == term.is_denied and not is_converted:
                    return True
                other = passage if term.is_denied else claim
                is_affirmed = not other.is_negative and _DENYING.isdisjoint(other.keys)
                if theirs.key == term.key and theirs.is_denied != term.is_denied and is_affirmed:
                    return True
        return False


def _weight(term: Term) -> float:
    if term.word and term.key in _SLIGHT_WORDS:
        return _SLIGHT
    if term.key in known.COMMON or (len(term.word) == 2 and not term.word.isascii()):
        return _PLAIN
    return _INFLECTED if term.word.endswith(("ed", "ing", "ly")) else _FULL
