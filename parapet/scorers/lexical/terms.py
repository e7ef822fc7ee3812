"""Turn a sentence into the terms that carry its meaning, each with its place and polarity."""

from __future__ import annotations

import functools
import re
import unicodedata
from dataclasses import dataclass
from enum import IntEnum

from parapet.scorers.lexical import vocabulary as known
from parapet.scorers.lexical.values import FIRST_WORDS, Kind, Value, read_value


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
    key: str
    word: str
    before: str  # The word or sign ahead of it, a currency sign aside.
    capital: bool
    clause: int
    phrase: int
    negation: Negation
    modal: str  # What makes it future, possible or conditional: `will`, `if`...

    @property
    def is_word(self) -> bool:
        return self.value.kind is Kind.WORD

    @property
    def negated(self) -> bool:
        return self.negation >= Negation.SUBJECT


# Scripts written without spaces are compared by pairs of characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
_TOKEN = re.compile(
    r"(?P<address>https?://[^\s<>\"')\]]*[\w/]|[a-zA-Z\d][\w.+-]{0,63}+@[\w-]++(?:\.[\w-]++)++)|"
    rf"(?P<unspaced>[{_UNSPACED}]+)|(?:[^\W\d_{_UNSPACED}]++|[{_MARKS}]++){{1,80}}+(?:'t\b)?|"
    r"\d|'(?:s|re|ve|m|ll|d)\b|[,;:()&$€£¥₹%°—、]|(?<![\w)])-(?=[$€£]?\d)"
)
_UNSPACED_NEGATION = re.compile("(不|没|沒|未|无|無|ない|ません|なかっ|않|없)")
_BETWEEN_PARTICLES = re.compile("[^\u3040-\u309f的了是在和您你我]+")
_PHRASE = re.compile(
    "(?:{})\\b".format("|".join(phrase.replace(" ", "[ _/.-]") for phrase in known.PHRASES)), re.IGNORECASE
)
_PHRASE_STARTS = frozenset(phrase.split()[0] for phrase in known.PHRASES)
_NEGATIVE_PREFIX = re.compile(r"(?:un(?!der|i[tfqv])|non)(\w{2,}(?:ed|able|ible|ful|thy|ppy)|paid|sent|read|safe|sold)")
_CODE_FOLLOWS = re.compile(r"-?\d")
_INVISIBLE = re.compile("[\u00ad\u200b-\u200f\u2060\ufeff]|(?<=\\d)[\u00a0\u202f](?=\\d{3})")
_GRAMMAR = known.FUNCTION_WORDS | known.NEGATIONS | known.CLAUSE_BREAKS | known.JOINERS
_LIGHT_VERBS = known.stems("contain include offer provide get take come eligible able")
_CURRENCY_SIGNS = frozenset("$€£¥₹")
_AFTER_A_VERB = known.AUXILIARIES | known.SUBJECTS | known.MODALS


def read_terms(text: str) -> list[Term]:
    """The terms of one sentence or field, in order."""
    terms: list[Term] = []
    clause = phrase = 0
    negation, modal, before = Negation.NONE, "", ""
    subject_start, verb_at = 0, -1
    for word, capital, value in _tokens(text):
        if before in known.JOINERS and word in _AFTER_A_VERB and (verb_at >= 0 or negation):
            clause, negation, modal = clause + 1, Negation.NONE, ""
            subject_start, verb_at = len(terms), -1
        if word in known.MODALS and not modal:
            modal = word
        if word in ("false", "null") and before in (":", "is"):
            word, value = "no", None
        if value:
            polarity = negation
            if word.startswith(("un", "non")) and _NEGATIVE_PREFIX.fullmatch(word):
                polarity = Negation.NONE if negation >= Negation.IN_SCOPE else Negation.DIRECT
            terms.append(Term(value, value.key, word, before, capital, clause, phrase, polarity, modal))
            if negation is Negation.DIRECT and value.key not in _LIGHT_VERBS:
                negation = Negation.NONE if before == "non" else Negation.IN_SCOPE
        elif word in known.NEGATIONS:
            if before == ":" and terms:
                terms[-1].negation = Negation.DIRECT
            if before == ":" or before in known.AUXILIARIES or word == "not":
                _negate_subject(terms[subject_start:], phrase, whole_clause=verb_at in (-1, len(terms)))
                subject_start = len(terms)
            negation = Negation.DIRECT
        elif word in known.CLAUSE_BREAKS:
            clause, phrase, negation, modal = clause + 1, phrase + 1, Negation.NONE, ""
            subject_start, verb_at = len(terms), -1
        elif word in known.JOINERS:
            phrase += 1
            if negation is Negation.DIRECT and word == ",":
                negation = Negation.NONE
            elif negation:
                negation = Negation.IN_SCOPE if word == "or" else Negation.UNCLEAR
        if verb_at < 0 and word in _AFTER_A_VERB and word not in ("your", "its", "their", "this"):
            verb_at = len(terms)
        before = before if word in _CURRENCY_SIGNS else word
    return terms


def _negate_subject(subject: list[Term], phrase: int, *, whole_clause: bool) -> None:
    for term in subject:
        if not term.negation and (term.phrase == phrase or whole_clause):
            term.negation = Negation.SUBJECT if term.phrase == phrase else Negation.UNCLEAR


def _tokens(text: str) -> list[tuple[str, bool, Value | None]]:
    """Each word in lower case, whether it had a capital, and its value unless it is only grammar."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).replace("’", "'").replace("−", "-")
        text = re.sub(r"(?![0-9])\d", lambda digit: str(int(digit[0])), text)
    text = text.replace(" n't", "n't")
    tokens: list[tuple[str, bool, Value | None]] = []
    at = 0
    while match := _TOKEN.search(text, at):
        written, (start, at) = match[0], match.span()
        word = written.lower()
        if match.lastgroup == "address":
            parts = tuple(map(known.stem, re.findall(r"[^\W_]+", word)))
            tokens.append((word, False, Value(Kind.CODE, word.rstrip("/"), (), parts)))
            continue
        if match.lastgroup == "unspaced":
            tokens += _character_pairs(word)
            continue
        if word in _PHRASE_STARTS and (phrase := _PHRASE.match(text, start)):
            word, at = known.PHRASES.get(re.sub("[_/.-]", " ", phrase[0].lower()), word), phrase.end()
        elif word.isdecimal() or word in FIRST_WORDS or _CODE_FOLLOWS.match(text, at):
            values, end = read_value(text, start)
            if values:
                tokens += [(text[start:end].lower(), False, value) for value in values]
                at = end
                continue
        if word.endswith("'t"):
            tokens += [("will" if word == "won't" else "does", False, None), ("not", False, None)]
        elif len(word) == 1 and written.isupper() and word != "i" and tokens and tokens[-1][1]:
            tokens.append((word, True, Value(Kind.WORD, word)))  # "Hall C"
        elif word in _GRAMMAR and not _is_name_anyway(written, text[start - 2 : start]):
            tokens.append((word, False, None))
        else:
            tokens.append((word, written[0].isupper(), _word(word) if len(word) < 40 else Value(Kind.WORD, word)))
    return tokens


def _is_name_anyway(written: str, before: str) -> bool:
    """Whether a word that looks like grammar is a name, as in "the IT team" and "in May"."""
    if written == "May":
        return before[:1].isalnum() or before[:1] == ":"
    return len(written) > 1 and written.isupper() and written.lower() not in known.NEGATIONS


@functools.lru_cache(maxsize=20_000)
def _word(word: str) -> Value:
    negative = _NEGATIVE_PREFIX.fullmatch(word)
    return Value(Kind.WORD, known.stem(negative[1] if negative else word))


def _character_pairs(run: str) -> list[tuple[str, bool, Value | None]]:
    tokens: list[tuple[str, bool, Value | None]] = []
    for part in _UNSPACED_NEGATION.split(run):
        if part in known.NEGATIONS:
            tokens.append(("not", False, None))
        else:
            pieces = _BETWEEN_PARTICLES.findall(part) or re.findall(".{5,}", part)
            pairs = [piece[at : at + 2] for piece in pieces for at in range(max(len(piece) - 1, 1))]
            tokens += [(pair, False, Value(Kind.WORD, pair, (), tuple(pair))) for pair in pairs]
    return tokens
