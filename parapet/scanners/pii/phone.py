"""Phone numbers: with a country code, in a layout that only they have, or next to words that say so."""

from __future__ import annotations

import re
from collections.abc import Iterator

from parapet.scanners import context
from parapet.scanners.pii.checksums import compact
from parapet.scanners.rule import Rule, Span

_GROUP_END = re.compile(rb"\d(?!\d)")
_EXTENSION = re.compile(rb" ?(?:x|ext\.? ?)\d{1,6}\b", re.IGNORECASE)
_NORTH_AMERICAN = re.compile(
    rb"(?:(?:00)?1[ .-]?)?(?:\(\d{3}\)[ -]?\d{3}[ .-]?|[2-9]\d\d([.-])\d{3}\1|[2-9]\d\d \d{3}-)\d{4}(?![.-]?\d)"
)
_OTHER_LAYOUTS = re.compile(
    rb"0[1-9]\d{0,3}([ -])\d{3,4}\1\d{3,4}|0[1-9]\d{1,2}[ -]\d{2,3} \d\d \d\d|0[1-9](?:\.\d\d){4}"
    rb"|07\d{3} \d{6}|\(0?[1-9]\d{0,3}\) ?\d{3,5}[ -]\d{3,4}"
)
_SOMETHING_ELSE = re.compile(
    rb"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?: .*)?|\d\d?([./-])\d\d?\2(?:19|20)\d\d(?: .*)?"  # Dates
    rb"|(?:19|20)\d\d ?- ?(?:19|20)\d\d|\d+\.\d+|\d(?:[ .]\d{3}){2}|[\d .]*000[ .]?000"  # Years and amounts
    rb"|\d{3}-\d\d-\d{4}|\d{1,3}(?:\.\d{1,3}){3}|(?:\d[ .-])+\d\d?"  # SSNs, IP addresses and lists
)

_NOUN = (
    r"\b(?:(?:tele|cell)?phones?|phoneno|phonenumber|tel|mobile|mob|fax|landline|hotline|helpline|whats ?app"
    r"|msisdn|tel[eé]fon\w*|téléphone|portable|telefoon\w*|tlf|celular|cellulare|m[oó]vil|handy(?:nummer)?"
    r"|rufnummer|mobil(?:nummer)?|komórk\w*|тел(?:ефон\w*)?"
    r"|(?:my|his|her|their|our|contact|cell|callback|home|work|office|direct) (?:new )?(?:number|no))\b"
    r"|電話|电话|手机|手機|携帯|전화|휴대폰|هاتف|फ़ोन|फोन"
)
_VERB = (
    r"\b(?:call(?:s|ed|ing)?|ring|dial(?:l?ed)?|text(?:s|ed)?|sms|messages?|reach(?:ed|able)?|contact(?:ed)?"
    r"|answer(?:s|ing)?|ll[aá]m\w+|appel\w+|anrufen|erreich\w+|chiam\w+|ligue|zadzwoń|звони\w*|позвони\w*)"
)
_LINE = r"(?:office|desk|home|work|cell|mobile|fax|phone|tel)"
_CUE_BEFORE = re.compile(
    rf"(?:{_NOUN})(?P<gap>[^\d,;{{}}!$€£\n]{{0,32}}\n?\W{{0,8}})\Z"
    rf"|{_VERB}(?: [^\W\d]+){{0,3}} (?:at|on|to|from|via|al|au|unter|pod|me|us|him|her|(?:my|this) [a-z]+):? \Z"
    r"|\b(?:call|ring|dial|text|sms) \Z"
    rf"|\b(?:{_LINE}|contact|ph)\W{{0,2}}:\W{{0,3}}\Z"
)
_CUE_AFTER = re.compile(rf" ?[(-]? ?{_LINE}\b(?! ?[a-z:=])| is my (?:\w+ )?(?:number|phone|mobile|cell)\b")
_NOT_THE_NUMBER = re.compile(
    r"\. |\b(?:ids?|price|costs?|sold|sales|users|subscribers|serial|imei|order|model|pin|code|\w+ed at)\b"
)
_LIST_JOINT = re.compile(r"(?:[+(]?\d[\d ().-]{5,18}\d\W{0,2}(?:,|/| or| and|;) ?\W?)+\Z")


def _locate(data: bytes, start: int, end: int) -> Iterator[Span]:
    """The phone numbers in a run of digit groups."""
    while start < end:
        stop = _number_end(data, start, end)
        if not stop:
            # A number may follow another figure, such as a postcode, if it has a mark of its own.
            later = _NORTH_AMERICAN.search(data, start + 1, end)
            while later and data[later.start() - 1] != ord(" "):
                later = _NORTH_AMERICAN.search(data, later.end(), end)
            if not later:
                return
            start = later.start()
            continue
        extension = _EXTENSION.match(data, stop)
        if extension or not context.continues_after(data, stop):
            yield start, extension.end() if extension else stop
        start = stop + 1


def _number_end(data: bytes, start: int, end: int) -> int | None:
    if data[start] == ord("+"):
        return _international_end(data, start, end)
    if context.continues_before(data, start):
        return None
    if match := _NORTH_AMERICAN.match(data, start, end):
        lead = context.before(data, start)
        return match.end() if not context.names_an_identifier(lead) or _is_cued(data, start, end) else None
    if end - start > 24:
        return None
    written = data[start:end]
    digits = len(compact(written))
    if (
        not 7 <= digits <= 15
        or _SOMETHING_ELSE.fullmatch(written)
        or written.count(b"(") != written.count(b")")
    ):
        return None
    if 10 <= digits <= 11 and _OTHER_LAYOUTS.fullmatch(written):
        if not context.names_an_identifier(context.before(data, start)):
            return end
    if written.startswith(b"00") and not written.isdigit() and _validity(b"+" + written[2:]) == _VALID:
        return end
    return end if _is_cued(data, start, end) else None


_IMPOSSIBLE, _POSSIBLE, _VALID = range(3)


def _international_end(data: bytes, start: int, end: int) -> int | None:
    """Where a number with a country code ends: other figures may follow it."""
    previous = data[max(0, start - 1) : start]
    if previous.isdigit() or previous == b")" or (previous.isalpha() and not _is_cued(data, start, end)):
        return None  # A sum, a time zone or base64.
    best, best_stop = _IMPOSSIBLE, None
    for stop in reversed(
        [group.end() for group in _GROUP_END.finditer(data, start + 7, min(end, start + 28))]
    ):
        written = data[start:stop]
        is_fraction = written.count(b".") == 1 and written[1:].replace(b".", b"").isdigit()
        if is_fraction and not _is_cued(data, start, stop):
            continue
        validity = _validity(written)
        if validity == _VALID:
            return stop
        if validity > best:
            best, best_stop = validity, stop
    if best_stop is None and end - start <= 24 and len(compact(data[start:end])) >= 8:
        return end if _is_cued(data, start, end) else None
    if best_stop and len(compact(data[start:best_stop])) < 10 and not _is_cued(data, start, best_stop):
        return None
    return best_stop


def _validity(written: bytes) -> int:
    import phonenumbers

    try:
        number = phonenumbers.parse(written.decode())
    except phonenumbers.NumberParseException:
        return _IMPOSSIBLE
    if phonenumbers.is_possible_number_with_reason(number) != phonenumbers.ValidationResult.IS_POSSIBLE:
        return _IMPOSSIBLE
    return _VALID if phonenumbers.is_valid_number(number) else _POSSIBLE


def _is_cued(data: bytes, start: int, end: int) -> bool:
    lead = _LIST_JOINT.sub("", context.before(data, start, 80))
    cue = _CUE_BEFORE.search(lead[-56:])
    if cue and not _NOT_THE_NUMBER.search(cue["gap"] or ""):
        return True
    return bool(_CUE_AFTER.match(context.after(data, end)))


RULES = (
    Rule(
        "pii",
        "phone",
        r"(?:\+\(?|\()?\d(?:(?:\) ?-?| ?\(|[ ./-])?\d){6,}",
        locate=_locate,
    ),
)
