"""Turn a sentence into the terms that carry its meaning, each with its place and polarity."""

from __future__ import annotations

import functools
import re
import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby

from parapet.scorers.lexical.reading import vocabulary as known
from parapet.scorers.lexical.reading.values import FIRST_WORDS, Kind, Value, read_value


class Negation(IntEnum):
    NONE = 0
    UNCLEAR = 1  # "no garage and parking"
    SUBJECT = 2  # "parking is not offered"
    IN_SCOPE = 3  # "does not offer parking"
    DIRECT = 4  # "no parking"


@dataclass(slots=True)
class Term:
    """A content word or a value. A clause bounds a negation; a phrase also ends at a comma or `and`."""

    value: Value
    key: str  # Its one spelling, by which it is looked up.
    word: str  # As written, in lower case.
    is_word: bool
    is_number: bool
    before: str  # The word or sign ahead of it, a currency sign aside.
    capital: bool
    clause: int
    phrase: int
    negation: Negation
    modal: str  # What makes it future, possible or conditional: `will`, `if`...
    of_all: bool  # Its clause opens with "all", "both" or the like.

    @property
    def negated(self) -> bool:
        return self.negation >= Negation.SUBJECT

    @property
    def is_affirmed(self) -> bool:
        """Whether it is told as a fact: neither denied, nor future, possible or conditional."""
        return not self.negation and not self.modal

    @property
    def is_name(self) -> bool:
        """Whether it has a capital that its place in the sentence does not explain."""
        return self.capital and self.before not in ("", ":") and self.key not in known.COMMON


# A word in lower case, whether it had a capital, and its value unless it is only grammar.
_Token = tuple[str, bool, Value | None]

# Scripts written without spaces are compared by pairs of characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_TOKEN = re.compile(
    rf"(?:[^\W\d_{_UNSPACED}]++|[{_MARKS}]++)++(?:'t\b|(?P<before_digit>(?=-?\d)))?|(?P<unspaced>[{_UNSPACED}]+)|"
    r"\d{1,40}|'(?:s|re|ve|m|ll|d)\b|[,;:()&$€£¥₹%°—、]|(?<![\w)])-(?=[$€£]?\d)"
)
_TOKEN_OR_ADDRESS = re.compile(
    r"(?P<address>https?://[^\s<>\"')\]]*[\w/]|[a-zA-Z\d][\w.+-]{0,63}+@[\w-]++(?:\.[\w-]++)++)|"
    + _TOKEN.pattern
)
_LONGEST_WORD = 40  # A longer one is not cached.
_UNSPACED_NEGATION = re.compile("(不|没|沒|未|无|無|ない|ません|なかっ|않|없)")
_BETWEEN_PARTICLES = re.compile("[^\u3040-\u309f的了是在和您你我]+")
_PHRASES = {
    first: re.compile("|".join(phrase.replace(" ", "[ _/.-]") + r"\b" for phrase in phrases), re.IGNORECASE)
    for first, phrases in groupby(sorted(known.PHRASES, reverse=True), key=lambda phrase: phrase.split()[0])
}
_NEGATIVE_PREFIX = re.compile(
    r"(?:un(?!der|i[tfqv])|non)(\w{2,}(?:ed|able|ible|ful|thy|ppy)|paid|sent|read|safe|sold|stop)"
)
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]|(?<=\\d)[\u00a0\u202f](?=\\d{3})")
_GRAMMAR = known.FUNCTION_WORDS | known.NEGATIONS | known.CLAUSE_BREAKS | known.JOINERS
_LIGHT_VERBS = known.stems("contain include offer provide get take come eligible able")
_UNIVERSAL = known.words("all both every each")
_SHOWS_A_VERB = known.AUXILIARIES | known.SUBJECTS | known.MODALS


def read_terms(text: str) -> list[Term]:
    """The terms of one sentence or field, in order."""
    reader = _Reader()
    for word, capital, value in _tokens(text):
        reader.read(word, capital, value)
    if reader.negation is Negation.DIRECT and reader.denied_last:
        reader.denied_last.negation = Negation.DIRECT  # Many languages put the negation last.
    return reader.terms


class _Reader:
    """Follows clauses and the reach of negations through a sentence."""

    def __init__(self) -> None:
        self.terms: list[Term] = []
        self.denied_last: Term | None = None
        self._clause = self._phrase = 0
        self._before = ""
        self._start_clause()

    def _start_clause(self) -> None:
        self._clause += 1
        self.negation, self._modal, self._of_all = Negation.NONE, "", False
        self._subject_start, self._verb_at = len(self.terms), -1

    def read(self, word: str, capital: bool, value: Value | None) -> None:
        if word in _SHOWS_A_VERB and not (word == "may" and value):
            self._read_verb(word)
        if word in ("false", "null") and self._before in (":", "is"):
            self._read_negation("no")
        elif value:
            self._read_term(word, capital, value)
        elif word in known.NEGATIONS:
            self._read_negation(word)
        elif word in _UNIVERSAL:
            self._of_all |= self._verb_at < 0 and len(self.terms) == self._subject_start
        elif word in known.CLAUSE_BREAKS:
            self._phrase += 1
            self._start_clause()
        elif word in known.JOINERS:
            self._phrase += 1
            if self.negation is Negation.DIRECT and word == ",":
                self.negation = Negation.NONE
            elif self.negation:
                self.negation = Negation.IN_SCOPE if word == "or" else Negation.UNCLEAR
        if word not in known.CURRENCY_SIGNS:
            self._before = word

    def _read_verb(self, word: str) -> None:
        if (self._before in known.JOINERS or self._before == ":") and (self._verb_at >= 0 or self.negation):
            self._start_clause()
        if word in known.MODALS and not self._modal:
            self._modal = word
        if self._verb_at < 0 and word not in ("your", "its", "their", "this"):
            self._verb_at = len(self.terms)

    def _read_term(self, word: str, capital: bool, value: Value) -> None:
        negation = self.negation
        if word.startswith(("un", "non")) and _NEGATIVE_PREFIX.fullmatch(word):
            negation = Negation.NONE if negation >= Negation.IN_SCOPE else Negation.DIRECT
        place = (self._clause, self._phrase, negation, self._modal, self._of_all)
        is_word, is_number = value.kind is Kind.WORD, value.kind is Kind.NUMBER
        self.terms.append(Term(value, value.key, word, is_word, is_number, self._before, capital, *place))
        if self.negation:
            self.denied_last = None
            if self.negation is Negation.DIRECT and value.key not in _LIGHT_VERBS:
                self.negation = Negation.NONE if self._before == "non" else Negation.IN_SCOPE

    def _read_negation(self, word: str) -> None:
        last = self.terms[-1] if self.terms and self._before not in known.JOINERS else None
        if last and self._before == ":" and _NEGATIVE_PREFIX.fullmatch(last.word):
            last.negation = Negation.NONE  # "unread: no"
            return
        if self._before == ":" or self._before in known.AUXILIARIES or word == "not":
            for term in self.terms[self._subject_start :]:
                if not term.negation and term.phrase == self._phrase:
                    term.negation = Negation.SUBJECT
                elif not term.negation and self._before != ":" and self._verb_at in (-1, len(self.terms)):
                    term.negation = Negation.UNCLEAR
            self._subject_start = len(self.terms)
        if last and self._before == ":":
            last.negation = Negation.DIRECT
        self.negation, self.denied_last = Negation.DIRECT, last


def _tokens(text: str) -> list[_Token]:
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("’", "'").replace("−", "-")
        text = re.sub(r"[^\D0-9]", lambda digit: str(int(digit[0])), text)
    text = text.replace(" n't", "n't").replace("=", ":")
    tokens: list[_Token] = []
    at = 0
    for match in (_TOKEN_OR_ADDRESS if "@" in text or "://" in text else _TOKEN).finditer(text):
        if match.start() < at:
            continue
        if match.lastgroup or len(match[0]) > _LONGEST_WORD or not (token := _plain_token(match[0])):
            found, at = _tokens_in_context(match, after_name=bool(tokens) and tokens[-1][1])
            tokens += found
        else:
            tokens.append(token)
    return tokens


@functools.lru_cache(maxsize=20_000)
def _plain_token(written: str) -> _Token | None:
    """The token for a word that reads the same wherever it stands, as most do."""
    word = written.lower()
    may_be_name = written.isupper() and len(word) <= 2
    if word.isdecimal() or word in FIRST_WORDS or word in _PHRASES or may_be_name or word.endswith("'t"):
        return None
    return _token(word, written)


def _tokens_in_context(match: re.Match[str], *, after_name: bool) -> tuple[list[_Token], int]:
    """The tokens that start at `match`, and where they end."""
    text, written, (start, end) = match.string, match[0], match.span()
    word = written.lower()
    if match.lastgroup == "address":
        parts = tuple(map(known.stem, re.findall(r"[^\W_]+", word)))
        return [(word, False, Value(Kind.CODE, word.rstrip("/"), (), parts))], end
    if match.lastgroup == "unspaced":
        return _character_pairs(word), end
    if word in _PHRASES and (phrase := _PHRASES[word].match(text, start)):
        meaning = known.PHRASES.get(re.sub("[_/.-]", " ", phrase[0].lower()), word)
        return [_token(meaning, meaning.title() if written.istitle() else meaning)], phrase.end()
    if match.lastgroup == "before_digit" or word.isdecimal() or word in FIRST_WORDS:
        values, value_end = read_value(text, start)
        if values:
            return [(text[start:value_end].lower(), False, value) for value in values], value_end
    if word.endswith("'t"):
        return [("will" if word == "won't" else "does", False, None), ("not", False, None)], end
    # Names that look like grammar or a unit: "Hall A", "the IT team", "in May".
    if len(word) == 1 and written.isupper() and word != "i" and after_name:
        return [(word, True, Value(Kind.WORD, word))], end
    is_acronym = len(word) == 2 and written.isupper() and word not in known.NEGATIONS
    if is_acronym or (written == "May" and start > 0):
        return [(word, True, Value(Kind.WORD, known.stem(word)))], end
    return [_token(word, written)], end


def _token(word: str, written: str) -> _Token:
    if word in _GRAMMAR:
        return word, False, None
    negative = _NEGATIVE_PREFIX.fullmatch(word)
    return word, written[0].isupper(), Value(Kind.WORD, known.stem(negative[1] if negative else word))


def _character_pairs(run: str) -> list[_Token]:
    tokens: list[_Token] = []
    for part in _UNSPACED_NEGATION.split(run):
        if part in known.NEGATIONS:
            tokens.append(("not", False, None))
        else:
            pieces = _BETWEEN_PARTICLES.findall(part) or re.findall(".{5,}", part)
            pairs = [piece[at : at + 2] for piece in pieces for at in range(max(len(piece) - 1, 1))]
            tokens += [(pair, False, Value(Kind.WORD, pair, (), tuple(pair))) for pair in pairs]
    return tokens
