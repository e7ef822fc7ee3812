"""Numbers, dates, times and codes, each brought to one spelling."""

from __future__ import annotations

import datetime
import re
from collections.abc import Callable, Hashable
from decimal import Decimal

from parapet.scorers.lexical.words import ENGLISH, lines_of, stem, stems

NUMBER, DATE, TIME, CODE, TEXT, FLAG = "number", "date", "time", "code", "text", "flag"


class Value:
    """In a claim it is true if any of its `readings` is. In a source it states all of its `keys`."""

    __slots__ = ("amount", "end", "is_id", "keys", "kind", "readings", "start", "step", "text", "unit")

    def __init__(
        self,
        kind: str,
        readings: tuple[Hashable, ...],
        implies: tuple[Hashable, ...] = (),
        amount: float = 0,
        step: float = 1,
    ) -> None:
        self.kind, self.readings, self.keys = kind, readings, readings + implies if implies else readings
        self.amount = amount  # For a date, its day's number. For a time, its minute's.
        self.step = step  # Of the last digit written: 0.01 for 2.50, and 100,000 for 2.1 million.
        self.unit = self.text = ""  # Only a record's `TEXT` has its text.
        self.start = self.end = 0
        self.is_id = kind is CODE or (kind is NUMBER and step == 1 and amount >= 100_000)

    @property
    def is_amount(self) -> bool:
        return self.kind is NUMBER and not self.is_id

    @staticmethod
    def of(amount: float) -> Value:
        """A number that a record holds. Its sign is left to `amount`."""
        size = abs(amount)
        if isinstance(size, float):
            return Value(NUMBER, (round(size, 6),), (), amount, 1 if size.is_integer() else 0.01)
        return Value(NUMBER, (size,), (size % 10_000, size % 10**10) if size > 10**6 else (), amount)


CURRENCIES = stems("dollar euro pound yen rupee franc yuan")
PERCENT, CENT = stem("percent"), stem("cent")
_SIZES: list[dict[str, float]] = [
    {"millisecond": 0.001, "second": 1, "minute": 60, "hour": 3600, "day": 86400, "night": 86400}
    | {"week": 604800, "month": 2_629_800, "year": 31_557_600},
    {"mm": 0.001, "cm": 0.01, "inch": 0.0254, "ft": 0.3048, "foot": 0.3048, "meter": 1}
    | {"kilometer": 1000, "mile": 1609.34},
    {"milligram": 0.001, "gram": 1, "ounce": 28.35, "pound": 453.6, "kilogram": 1000},
    {"milliliter": 0.001, "liter": 1, "gallon": 3.785},
    {"byte": 1, "kilobyte": 1e3, "megabyte": 1e6, "gigabyte": 1e9, "terabyte": 1e12},
    {"kph": 1, "mph": 1.60934},
]
SIZES = [{stem(unit): size for unit, size in family.items()} for family in _SIZES]
"""Units that convert into one another."""
DURATIONS = SIZES[0]
UNITS = CURRENCIES.union(*SIZES, stems("cent percent celsius fahrenheit degree kwh kw ghz mhz mah mbps x"))

_MONTH_NAMES = [line.split() for line in lines_of("months")]
MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names}
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

_COUNTING = [line.split() for line in lines_of("numbers")]
_AMOUNTS = [*range(20), *range(20, 100, 10)]
_SPELLED = {word: n for line in _COUNTING for word, n in zip(line, _AMOUNTS, strict=True) if word != "-"}
_SPELLED |= {"duas": 2, "veinticuatro": 24, "vierundzwanzig": 24, "vingts": 20}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}
_SCALES |= {"trillion": 10**12}
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "b": 10**9, "bn": 10**9, "万": 10**4, "亿": 10**8, "億": 10**8}
_IN_ENGLISH = frozenset([*_COUNTING[0], *_SCALES])
_NUMBER_WORDS = frozenset([*_SPELLED, *_SCALES])
_MAY_COUNT = _NUMBER_WORDS | {"un", "une", "una", "um", "uma", "ein", "eine", "einen", "einem"}
_HAN = {numeral: amount for amount, numeral in enumerate("一二三四五六七八九十", 1)} | {"两": 2}

_MONTH = rf"(?:{'|'.join(MONTHS)})\b"
_TH = r"(?:st|nd|rd|th|er)"
_THROUGH = r"(?: ?[-–] ?| to | through | and | or | until )"
_YEAR = r"(?:\.?,? (?:de )?[12]\d{3}\b)?"
_HALF = r"[ap](?:m\b|\. ?m\b\.?)"
# The first has one comma at most and the second one point, so each is a decimal without its group marks.
_CONTINENTAL = (
    r"\d{1,3}(?:(?:\.\d{3}){1,9},\d\d?|(?:\.\d{3}){2,9})(?!\d)|(?:0,\d{3}|\d{1,40}(?<!,\d),\d\d?)(?!,?\d)"
)
_PLAIN = r"(?:\d{1,3}(?:,\d\d){0,8}(?:[,']\d{3}){1,9}(?!\d)|\d{1,40}+)(?:\.\d{1,20}+)?+"
_FROM_DIGIT = {
    "iso": r"\d{4}[-/]\d\d?[-/]\d\d?(?!\d)"
    r"(?:[t ]\d\d:\d\d(?! ?[ap]m)(?::\d\d(?:\.\d+)?(?:z|[+-]\d\d:?\d\d)?|z)?)?",
    "han_date": r"(?:\d{4}[年년] ?)?\d\d?[月월] ?\d\d?[日号일]",
    "numeric_date": r"\d\d?[-/.]\d\d?[-/.](?:[12]\d{3}|(?<=/)\d\d)\b|\d\d?/\d\d?\b(?![/.,]\d)",
    "day_month": rf"\d\d?{_TH}?(?:{_THROUGH}\d\d?{_TH}?)?\.?[ -](?:of |de )?(?!may [a-z]){_MONTH}{_YEAR}"
    rf"|\d\d?{_TH}? (?:of )?may\b(?! (?:not|be|have)\b)",
    "time": rf"\d\d?(?:[:.]\d\d?(?::\d\d)?)? ?{_HALF}|\d\d?:(?:\d\d|0)(?::\d\d)?(?!\d)"
    rf"|\d\d?(?: o'clock| uhr|(?={_THROUGH}\d\d?(?::\d\d)? ?{_HALF}))",
    "phone": r"(?:(?:1[ .-]\(?)?\d{3}\)?[ .-]\d{3}[ .-]\d{4}|(?<=\+)1\d{10})(?![a-z\d])",
    "digit_code": r"\d{1,3}(?:\.\d{1,3}){3}\b|\d{1,3}\.\d{1,3}\.\d\d?\b|\d{1,40}+[a-z]++\d[a-z\d]{0,80}+",
    "number": rf"(?:(?P<continental>{_CONTINENTAL})|{_PLAIN})(?:e[-+]\d\d?\b)?"
    rf"(?: (?:{'|'.join(_SCALES)})\b|[万亿億]|[a-z]{{1,40}}+)?",
}
_FROM_LETTER = {
    "month_day": rf"{_MONTH}\.? (?:the )?\d\d?{_TH}?(?:{_THROUGH}\d\d?{_TH}?(?!:| [a-z]{{3,9}}s\b))?\b"
    rf"(?![:.,]\d\d?\b| ?[ap]m\b){_YEAR}",
    "code": r"(?!(?:usd|eur|gbp)\d|x\d+\b|(?:mid|top|under|over|pre|post)-)(?:v\d{1,3}(?:\.\d{1,3}){1,2}|"
    r"[a-z_]{1,40}+(?:-[a-z]{1,6}+(?=-\d))?-?\d[a-z\d_]{0,80}+(?:-[a-z]{0,3}\d[a-z\d]{0,40}+(?![-.:]\d|-[a-z]{4})){0,4})",
}


def _either(patterns: dict[str, str]) -> str:
    return "|".join(f"(?P<{name}>{pattern})" for name, pattern in patterns.items())


_VALUE = re.compile(
    rf"(?<![a-z\d])(?:(?=\d)(?:{_either(_FROM_DIGIT)})|"
    rf"(?=[a-z_]{{1,40}}+(?:\.? (?:the )?|-|-[a-z]{{1,6}}-)?\d)(?:{_either(_FROM_LETTER)}))"
    r"|(?:(?<=usd|eur|gbp)|(?<=\bx))(?P<after_letters>\d[\d,]{0,15}(?:\.\d\d?)?)"
)
_ADDRESS = re.compile(
    r"https?://[^\s<>\"')\]]*[\w/]|(?<![\w.+-])[a-z\d][\w.+-]{0,63}+@[\w-]++(?:\.[\w-]++)++"
)
_DIGIT = re.compile(r"\d")
_LONGEST_LEAD = max(map(len, MONTHS)) + len(". the ")
_RUN = re.compile(r"\d+|[^\W\d_]+")
_NUMBER_WORD = rf"(?:{'|'.join(_NUMBER_WORDS)})\b"
# "One" with no noun after it.
_PRONOUN = r"one\b(?! (?!(?:of|is|was|has|that|with|for|in|can|from|at|and|you|by|more|moment)\b)[a-z])"
_IN_WORDS = re.compile(
    rf"\b(?!{_PRONOUN}){_NUMBER_WORD}(?:(?:- |[ -]|(?<=hundred) and | y | et ){_NUMBER_WORD}){{0,12}}"
    r"(?: and a half)?"
)
_ONE_UNIT = re.compile(r"\b(?:une?|una|uma?|eine?[nm]?)(?= (?:an|année|año|ano|anno|jahr|mois|mes|monat)\b)")
_HAN_COUNT = re.compile("(?<![一二三四五六七八九十百千])[一二三四五六七八九十两](?=[年]|[个かヶ]月|天|日間)")
_UNIT_AFTER = re.compile(r"[ -]?(?:([%€$£¥₹年])|° ?([cf]\b)?|([^\W\d]{1,20})(?: ([a-z]{1,12}))?)")
_BEFORE_UNIT = stems("business working calendar more extra additional full consecutive paid unused")
_DEGREE = stem("degree")
_RANGE = re.compile(rf"{_THROUGH}[$€£]?")


def read_values(plain: str, words: list[str]) -> list[Value]:
    """The values in a text that has been `read`, in order."""
    found: list[Value] = []
    if "@" in plain or "://" in plain:
        found += [_placed(_address(match[0]), match) for match in _ADDRESS.finditer(plain)]
        plain = _ADDRESS.sub(lambda match: " " * len(match[0]), plain)
    at = 0
    # Every value has a digit, and `_VALUE` is slow over the words before the next one.
    while (digit := _DIGIT.search(plain, at)) and (match := _VALUE.search(plain, _lead(plain, at, digit))):
        at = match.end()
        for value in _READERS[match.lastgroup or ""](match):
            found.append(_placed(value, match))
    if not _MAY_COUNT.isdisjoint(words) or (not plain.isascii() and _HAN_COUNT.search(plain)):
        found += _in_words(plain, words, found)
    if not found:
        return found
    if len(found) > 1:
        found.sort(key=lambda value: value.start)
    later = None
    for value in reversed(found):
        if value.kind is NUMBER:
            value.unit = value.unit or _unit_of(value, plain)
            if not value.unit and later and _RANGE.fullmatch(plain, value.end, later.start):
                value.unit = later.unit
        later = value
    return found


def _lead(plain: str, at: int, digit: re.Match[str]) -> int:
    """The first place, from `at` on, at which a value with this digit can start."""
    start = digit.start()
    if plain[start - 1] == " ":  # Only a month's name may stand apart from its digits.
        start -= _LONGEST_LEAD
    return max(plain.rfind(" ", at, start), at) if start > at else at


def _placed(value: Value, match: re.Match[str]) -> Value:
    value.start, value.end = match.span()
    return value


def _unit_of(value: Value, plain: str) -> str:
    before = plain[max(value.start - 4, 0) : value.start].rstrip(" -")
    if before.endswith(("$", "€", "£", "¥", "₹", "usd", "eur", "gbp", "chf")):
        return stem(before[-3:] if before[-1].isalpha() else before[-1])
    if not (after := _UNIT_AFTER.match(plain, value.end)):
        return ""
    if after[3]:
        unit = stem("ans" if after[3] == "an" and after[4] not in ("hour",) else after[3])
        if after[4] and (unit in _BEFORE_UNIT or (unit == _DEGREE and stem(after[4]) in UNITS)):
            unit = stem(after[4])
        return unit if unit in UNITS else ""
    return stem(after[1] or after[2] or "degree")


def _in_words(plain: str, words: list[str], taken: list[Value]) -> list[Value]:
    is_english = not ENGLISH.isdisjoint(words)
    found = []
    if not (_IN_ENGLISH if is_english else _NUMBER_WORDS).isdisjoint(words):
        ends = {value.end for value in taken}
        for match in _IN_WORDS.finditer(plain):
            parts = _RUN.findall(match[0])
            is_foreign = parts[0] not in _IN_ENGLISH
            if match.end() not in ends:
                value = _placed(_spelled(parts), match)
                # "Due" and "once" are English too.
                if not is_foreign or (not is_english and _unit_of(value, plain)):
                    found.append(value)
    if not is_english:
        found += [_placed(Value.of(1), match) for match in _ONE_UNIT.finditer(plain)]
        found += [_placed(Value.of(_HAN[match[0]]), match) for match in _HAN_COUNT.finditer(plain)]
    return found


def _spelled(parts: list[str]) -> Value:
    total = group = 0
    step = 1
    for word in parts:
        if word in _SPELLED:
            group, step = 80 if group == 4 and _SPELLED[word] == 20 else group + _SPELLED[word], 1
        elif word in _SCALES:
            group, step = (group or 1) * _SCALES[word], _SCALES[word]
            if step >= 1000:
                total, group = total + group, 0
    amount = total + group + 0.5 * (parts[-1] == "half")
    return Value(NUMBER, (amount,), (), amount, step if amount % 1 == 0 else 0.1)


def _date(year: int, month: int, day: int) -> list[Value]:
    """A date, or nothing if there is no such day. Year 0 stands for none."""
    try:
        date = datetime.date(year or 2000, month, day)
    except ValueError:
        return []
    any_year, no_year = ("any", month, day), ("none", month, day)
    implies = (stem(_MONTH_NAMES[month - 1][0]), ("day", day))
    if not year:
        value = Value(DATE, (any_year,), (no_year, *implies), date.toordinal(), step=0)
    else:
        value = Value(DATE, ((year, month, day), no_year), (), date.toordinal())
        value.keys = ((year, month, day), any_year, year, stem(WEEKDAYS[date.weekday()]), *implies)
    return [value]


def _clock(hour: int, minute: int, *, either_half: bool = False) -> list[Value]:
    keys = [(hour % 24, minute), *([((hour + 12) % 24, minute)] if either_half and hour <= 12 else [])]
    return [Value(TIME, tuple(keys), (), hour * 60 + minute)] if hour <= 24 and minute < 60 else []


def _iso(match: re.Match[str]) -> list[Value]:
    year, month, day, *clock = map(int, re.findall(r"\d+", match[0])[:5])
    return _date(year, month, day) + (_clock(*clock) if clock else [])


def _han_date(match: re.Match[str]) -> list[Value]:
    return _date(*[0, *map(int, re.findall(r"\d+", match[0]))][-3:])


def _named_month(match: re.Match[str]) -> list[Value]:
    runs = _RUN.findall(match[0])
    month = next(MONTHS[run] for run in runs if run in MONTHS)
    numbers = [int(run) for run in runs if run.isdecimal()]
    year = numbers.pop() if numbers[-1] > 999 else 0
    return [date for day in numbers for date in _date(year, month, day)]


def _numeric_date(match: re.Match[str]) -> list[Value]:
    """03/05/2027 is either day: nothing in the text says which. 3/5 may also be a share."""
    first, second, *years = map(int, _RUN.findall(match[0]))
    year = years[0] + (2000 if years[0] < 100 else 0) if years else 0
    both = _date(year, first, second) + _date(year, second, first)
    if not years:
        return [Value(TEXT, (first, second), tuple(key for date in both for key in date.keys))]
    for other in both[1:]:
        both[0].readings += other.readings
        both[0].keys += other.keys
    return both[:1]


def _time(match: re.Match[str]) -> list[Value]:
    hour, minute, *_ = *map(int, re.findall(r"\d+", match[0])), 0
    if half := re.search(_HALF, match[0]):
        hour = hour % 12 + (12 if half[0][0] == "p" else 0)
    return _clock(hour, minute, either_half=not half and match[0][0] != "0")


def _phone(match: re.Match[str]) -> list[Value]:
    digits = int("".join(_RUN.findall(match[0]))[-10:])
    return [Value(CODE, (digits,), (digits % 10_000,))]


def _address(text: str) -> Value:
    return Value(CODE, (text.rstrip("/"),))


def code(text: str) -> Value:
    """A claim may leave out a code's letters, or all but its last four digits."""
    if "." in text:
        return Value(CODE, (text.lstrip("v"),))
    runs = _RUN.findall(text)
    numbers = [int(run) for run in runs if len(run) > 2 and run.isdecimal()]
    return Value(CODE, ("".join(runs),), (*numbers, *[n % 10_000 for n in numbers if n > 9999]))


_DIGITS_AND_REST = re.compile(r"([\d.,']+(?:e[-+]\d\d?)?) ?(.*)")
_EITHER_MARK = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def _number(match: re.Match[str]) -> list[Value]:
    written = match[0]
    if written.isdecimal():
        return [Value.of(int(written))]
    digits, suffix = _DIGITS_AND_REST.findall(written)[0]
    scale = _SCALES.get(suffix) or _SHORT_SCALES.get(suffix, 1)
    unit = stem(suffix) if suffix and stem(suffix) in UNITS else ""
    if suffix in ("st", "nd", "rd", "th") and digits.isdecimal():
        return [Value(TEXT, (("day", int(digits)), int(digits)))]
    digits = digits.replace("'", "")
    english, continental = digits.replace(",", ""), digits.replace(".", "").replace(",", ".")
    spellings = [continental] if match["continental"] or english.count(".") > 1 else [english]
    if _EITHER_MARK.fullmatch(digits):
        spellings.append(continental)
    # "2.1 million" may restate a column in millions, and "5m" may be metres. "23B" is not 23.
    amounts = [Decimal(spellings[0]) * scale, *map(Decimal, spellings[scale == 1 or suffix in ("b", "k") :])]
    keys: tuple[Hashable, ...] = tuple(int(n) if n == int(n) else round(float(n), 6) for n in amounts)
    if suffix and not unit and scale == 1:
        return [Value(CODE, (digits + suffix,), keys)]
    keys += (digits + suffix,) if suffix else ()
    step = scale * 10.0 ** -len(spellings[0].partition(".")[2])
    value = Value(NUMBER, keys, (), float(amounts[0]), step)
    value.unit = unit
    return [value]


_READERS: dict[str, Callable[[re.Match[str]], list[Value]]] = {
    "iso": _iso,
    "han_date": _han_date,
    "numeric_date": _numeric_date,
    "day_month": _named_month,
    "month_day": _named_month,
    "time": _time,
    "phone": _phone,
    "digit_code": lambda match: [code(match[0])],
    "code": lambda match: [code(match[0])],
    "number": _number,
    "after_letters": lambda match: [Value.of(float(match[0].replace(",", "")))],
}
