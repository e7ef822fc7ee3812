"""Numbers, dates, times and codes, each brought to one spelling."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from typing import NamedTuple

from parapet.scorers.lexical.reading.vocabulary import UNITS, WEEKDAYS, stem


class Kind(Enum):
    WORD = "word"
    NUMBER = "number"
    DATE = "date"
    TIME = "time"
    CODE = "code"


class Value(NamedTuple):
    """`key` is the usual reading. A claim may also mean one of `readings`; a source also states `implies`."""

    kind: Kind
    key: str
    readings: tuple[str, ...] = ()
    implies: tuple[str, ...] = ()
    amount: float = 0.0
    step: float = 0.0  # Of the last digit written: 0.01 for 2.50, and 100,000 for 2.1 million.


_MONTH_NAMES = [
    line.split()
    for line in """january jan januar enero janvier gennaio janeiro января
    february feb februar febrero février febbraio fevereiro февраля
    march mar märz marzo mars março марта
    april apr abril avril aprile апреля
    may mai mayo maggio maio мая
    june jun juni junio juin giugno junho июня
    july jul juli julio juillet luglio julho июля
    august aug agosto août августа
    september sep sept septiembre septembre settembre setembro сентября
    october oct oktober octubre octobre ottobre outubro октября
    november nov noviembre novembre novembro ноября
    december dec dezember diciembre décembre dicembre dezembro декабря""".splitlines()
]
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names}
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: n for n, word in enumerate(_SMALL.split())}
_NUMBER_WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
_SCALES = {
    "dozen": 12,
    "hundred": 100,
    "thousand": 10**3,
    "million": 10**6,
    "billion": 10**9,
    "trillion": 10**12,
}
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9, "万": 10**4, "亿": 10**8, "億": 10**8}
# Besides digits, the words that a value can start with.
FIRST_WORDS = frozenset([*_MONTHS, *_NUMBER_WORDS, *_SCALES, "noon", "midnight", "half", "twice"])

_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})\b"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er)?"
_LAST_DAY = r"(?:(?: ?[-–] ?| to | through | and | until )(?P<last>\d\d?)(?:st|nd|rd|th)?)?"
_YEAR = r"(?:\.?,? (?:de )?(?P<year>[12]\d{3})\b)?"
_HALF_DAY = r" ?(?P<half>[ap])(?:m\b|\. ?m\b\.?)"
_NUMBER_WORD = rf"(?:{'|'.join([*_NUMBER_WORDS, *_SCALES])})\b"
# The first has one comma at most and the second one point, so each is a decimal without its group marks.
_CONTINENTAL = (
    r"\d{1,3}(?:(?:\.\d{3}){1,9},\d\d?|(?:\.\d{3}){2,9})(?!\d)|(?:0,\d{3}|\d{1,40}(?<!,\d),\d\d?)(?!,?\d)"
)
_ENGLISH = r"(?:\d{1,3}(?:,\d\d){0,8}(?:[,']\d{3}){1,9}(?!\d)|\d{1,40})(?:\.\d{1,20})?"
# "One" with no noun after it.
_PRONOUN = r"one\b(?![ -](?!(?:of|is|was|has|that|with|for|in|can|from|at|and)\b)[a-z])"


def number_key(amount: float | Decimal) -> str:
    """The key of a number, without its sign."""
    digits = f"{amount:f}".lstrip("-")
    return digits.rstrip("0").rstrip(".") if "." in digits else digits


def _date(year: int, month: int, day: int) -> list[Value]:
    """A date, or nothing if there is no such day. Year 0 stands for none."""
    try:
        date = datetime.date(year or 2000, month, day)
    except ValueError:
        return []
    any_year, no_year = f"*-{month}-{day}", f"?-{month}-{day}"
    implies: tuple[str, ...] = (stem(_MONTH_NAMES[month - 1][0]), f"{day}th")
    if not year:
        return [Value(Kind.DATE, any_year, (), (no_year, *implies))]
    implies += (any_year, str(year), WEEKDAYS[date.weekday()])
    return [Value(Kind.DATE, date.isoformat(), (no_year,), implies, date.toordinal())]


def _clock(hour: int, minute: int, *, either_half: bool = False) -> list[Value]:
    readings = (f"{(hour + 12) % 24}:{minute:02}",) if either_half and hour <= 12 else ()
    return [Value(Kind.TIME, f"{hour % 24}:{minute:02}", readings, (), hour * 60 + minute)]


def _written_date(match: re.Match[str]) -> list[Value]:
    parts = match.groupdict()
    month = int(parts["month"]) if parts["month"].isdecimal() else _MONTHS.get(parts["month"].lower(), 0)
    days = [int(day) for day in (parts["day"], parts.get("last")) if day]
    found = [date for day in days for date in _date(int(parts["year"] or 0), month, day)]
    return found + _clock(int(parts["hour"]), int(parts["minute"])) if found and parts.get("hour") else found


def _numeric_date(match: re.Match[str]) -> list[Value]:
    """03/05/2027 is either day: nothing in the text says which."""
    first, second, year = int(match[1]), int(match[2]), int(match[3])
    year += 2000 if year < 100 else 0
    both = _date(year, first, second) + _date(year, second, first)
    if len(both) < 2:
        return both
    one, other = both
    return [
        one._replace(readings=(*one.readings, other.key), implies=(*one.implies, other.key, *other.implies))
    ]


def _time(match: re.Match[str]) -> list[Value]:
    parts = match.groupdict()
    hour, minute = int(parts["hour"]), int(parts.get("minute") or 0)
    if half := parts.get("half"):
        hour = hour % 12 + (12 if half.lower() == "p" else 0)
    return _clock(hour, minute, either_half=not half and parts["hour"][0] != "0") if hour <= 24 else []


def _code(match: re.Match[str]) -> list[Value]:
    parts = re.findall(r"\d+|[a-z]+", match[0].lower())
    if len(parts) == 2 and parts[0].isdecimal():
        if parts[1] in ("st", "nd", "rd", "th"):
            return [Value(Kind.NUMBER, parts[0], (f"{parts[0]}th",), (), float(parts[0]))]
        if stem(parts[1]) in UNITS or parts[1] in (*_SHORT_SCALES, "s", "min"):
            return []
    return [Value(Kind.CODE, "".join(parts), (), tuple(stem(part.lstrip("0") or "0") for part in parts))]


def _number(match: re.Match[str]) -> list[Value]:
    digits, suffix = match["digits"].replace("'", ""), (match["scale"] or "").strip().lower()
    english, continental = digits.replace(",", ""), digits.replace(".", "").replace(",", ".")
    spellings = [continental] if match["continental"] else [english]
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", digits):
        spellings.append(continental)
    scale = _SCALES.get(suffix) or _SHORT_SCALES.get(suffix, 1)
    amount = Decimal(f"{spellings[0]}{match['exponent'] or ''}")
    step = scale * 10.0 ** -len(spellings[0].partition(".")[2])
    # "2.1 million" may restate a column in millions, and "5m" may be metres. "23B" is not 23.
    unscaled = spellings[1:] if scale == 1 or suffix in ("b", "k") else spellings
    others = tuple(number_key(Decimal(spelling)) for spelling in unscaled)
    # Arithmetic would round a long identifier.
    key = number_key(amount * scale) if scale > 1 else number_key(amount)
    implies = others
    if key.isdecimal() and len(key) >= 10:
        implies += (key[-10:], key[-4:].lstrip("0"))
    return [Value(Kind.NUMBER, key, others, implies, float(amount) * scale, step)]


def _spelled_number(match: re.Match[str]) -> list[Value]:
    total = group = 0
    step = 1
    for word in re.findall(r"\w+", match[0].lower()):
        if word in _NUMBER_WORDS:
            group, step = group + _NUMBER_WORDS[word], 1
        elif word in _SCALES:
            group, step = (group or 1) * _SCALES[word], _SCALES[word]
            if step >= 1000:
                total, group = total + group, 0
    amount = total + group + 0.5 * match[0].lower().endswith("half")
    return [Value(Kind.NUMBER, number_key(amount), (), (), amount, step if amount % 1 == 0 else 0.1)]


_Reader = Callable[[re.Match[str]], list[Value]]
_FROM_DIGIT: list[tuple[str, _Reader]] = [
    (
        r"(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?!\d)"
        r"(?:[T ](?P<hour>\d\d):(?P<minute>\d\d)(?! ?[ap]m)(?::\d\d(?:\.\d+)?(?:Z|[+-]\d\d:?\d\d)?|Z)?)?",
        _written_date,
    ),
    (r"(?:(?P<year>\d{4})[年년] ?)?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日号일]", _written_date),
    (r"(\d\d?)[-/.](\d\d?)[-/.]([12]\d{3}|(?<=/)\d\d)\b", _numeric_date),
    (rf"{_DAY}{_LAST_DAY}\.?[ -](?:of |de )?{_MONTH}{_YEAR}", _written_date),
    (rf"(?P<hour>\d\d?)(?:[:.](?P<minute>\d\d?)(?::\d\d)?)?{_HALF_DAY}", _time),
    (r"(?P<hour>\d\d?):(?P<minute>\d\d|0)(?::\d\d)?(?!\d)", _time),
    (r"(?P<hour>\d\d?)(?: o'clock| uhr|(?=(?: ?[-–] ?| to | and )\d\d?(?::\d\d)? ?[ap]\.?m\b))", _time),
    (
        r"(?:1[ .-]\(?)?(\d{3})\)?[ .-](\d{3})[ .-](\d{4})\b",
        lambda phone: [Value(Kind.CODE, "".join(phone.groups()), (), phone.groups())],
    ),
    (r"\d{1,3}(?:\.\d{1,3}){3}\b|\d{1,3}\.\d{1,3}\.\d\d?\b", lambda dotted: [Value(Kind.CODE, dotted[0])]),
    (r"\d{1,40}+(?!e[-+]\d)[a-z][a-z\d]{0,80}+", _code),
    (
        rf"(?P<digits>(?P<continental>{_CONTINENTAL})|{_ENGLISH})(?P<exponent>e[-+]\d\d?\b)?"
        rf"(?P<scale> (?:{'|'.join(_SCALES)})\b|(?:bn|[kmb])\b|[万亿億])?",
        _number,
    ),
]
_FROM_LETTER: list[tuple[str, _Reader]] = [
    (rf"{_MONTH}\.? (?:the )?{_DAY}{_LAST_DAY}\b(?![:.,]\d\d?\b| ?[ap]m\b){_YEAR}", _written_date),
    (r"half(?= an? (?:hour|day|year))", _spelled_number),
    (r"twice\b", lambda _: [Value(Kind.NUMBER, "2", (), (), 2)]),
    (r"noon\b", lambda _: _clock(12, 0)),
    (r"midnight\b", lambda _: _clock(0, 0)),
    (
        rf"(?!{_PRONOUN}){_NUMBER_WORD}(?:(?:[ -]|(?<=hundred) and ){_NUMBER_WORD}){{0,12}}(?: and a half)?",
        _spelled_number,
    ),
    (r"v?(\d{1,3}(?:\.\d{1,3}){2})\b", lambda version: [Value(Kind.CODE, version[1])]),
    (r"(?!(?:usd|eur|gbp|v)\d|(?:mid|top|under|over|pre|post)-)[a-z]{1,12}-?\d[a-z\d]{0,80}+", _code),
]
_LONE_NUMBER = re.compile(r"\d{1,40}+(?:\.\d{1,20}+)?\.?\Z")
_READERS = {
    starts_with_digit: [(re.compile(pattern, re.IGNORECASE), reader) for pattern, reader in readers]
    for starts_with_digit, readers in ((True, _FROM_DIGIT), (False, _FROM_LETTER))
}


def read_value(text: str, start: int) -> tuple[list[Value], int]:
    """The values written at `start`, if any, and where they end."""
    readers = _READERS[text[start].isdecimal()]
    # Most numbers in records stand alone, and only the last reader can read those.
    for pattern, reader in readers[-1:] if _LONE_NUMBER.match(text, start) else readers:
        if (match := pattern.match(text, start)) and (values := reader(match)):
            return values, match.end()
    return [], start
