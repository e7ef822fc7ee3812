"""Phone numbers: with a country code, in a layout that only they have, or next to words that say so.

Those words are English, with the commonest of about a dozen other languages.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from parapet.scanners import context
from parapet.scanners.engine import compiled
from parapet.scanners.pii.checksums import compact
from parapet.scanners.rule import ScanRule, Span

_GROUP_END = re.compile(rb"\d(?!\d)")
_EXTENSION = re.compile(rb" ?(?:x|ext\.? ?)\d{1,6}\b", re.IGNORECASE)
_NORTH_AMERICAN = re.compile(
    rb"(?:(?:00)?1[ .-]?)?"
    rb"(?:\(\d{3}\)[ -]?\d{3}[ .-]?|[2-9]\d\d([.-])\d{3}\1|[2-9]\d\d \d{3}-)\d{4}(?![.-]?\d)"
)
# A number with a layout of its own may follow another figure, such as a postcode.
_LATER_NUMBER = re.compile(rb"(?<= )" + _NORTH_AMERICAN.pattern)
_DIALLED_ABROAD = re.compile(rb"00[1-9]\d{0,2}[ -]")
_OTHER_LAYOUTS = re.compile(
    rb"(?!\d{4}.\d{4}.\d{4})0[1-9]\d{0,3}([ -])\d{3,4}\1\d{3,4}"
    rb"|0[1-9]\d{1,2}-\d{2,3} \d\d \d\d|0[1-9](?:\.\d\d){4}"
    rb"|07\d{3} \d{6}|\(0[1-9]\d{0,3}\) ?\d{3,4}[ -]?\d{3,4}|\([1-9]\d\) ?\d{4,5}-\d{4}"
)
_SOMETHING_ELSE = re.compile(
    rb"(?:19|20)\d\d([./-])\d\d?\1\d\d?(?: .*)?|\d\d?([./-])\d\d?\2(?:19|20)\d\d(?: .*)?"  # Dates
    rb"|(?:19|20)\d\d ?- ?(?:19|20)\d\d|\d+\.\d+|\d(?:[ .]\d{3}){2}|[\d .]*000[ .]?000"  # Years and amounts
    rb"|\d{3}-\d\d-\d{4}|\d{1,3}(?:\.\d{1,3}){3}|(?:\d[ .-])+\d\d?"  # SSNs, IP addresses and lists
    rb"|1[4-9]\d{8}(?:\d{3})?"  # Unix times
)

_NOUN = (
    r"\b(?:(?:tele|cell)?phones?|phoneno|phonenumber|tel|mobile|mob|fax|landline|hotline|helpline|whats ?app"
    r"|msisdn|t[eé]l[eé](?:f|ph)on\w*|telefoon\w*|tlf|celular|cellulare|m[oó]vil|handy(?:nummer)?|rufnummer"
    r"|mobil(?:nummer)?|komórk\w*|sms"
    r"|(?:my|his|her|their|our|contact|cell|callback|home|work|office|direct) (?:new )?number)\b"
    r"|телефон|тел[.:\s]|電話|电话|手机|手機|携帯|전화|휴대폰|هاتف|फ़ोन|फोन"
)
_VERB = (
    r"\b(?:call(?:s|ed|ing)?|ring|rang|dial(?:l?ed)?|text(?:s|ed)?|messages?|reach(?:ed|able)?|contact(?:ed)?"
    r"|answer(?:s|ing)?|voicemail|ll[aá]m\w+|appel[\w-]+|ruf|rufen|erreich\w+|chiam\w+|ligue|zadzwoń)"
)
_LINE = r"(?:office|desk|home|work|cell|mobile|fax|phone|tel)"
_CUE_BEFORE = (
    rf"(?:(?:{_NOUN})([^\d,;{{}}!$€£\n]{{0,32}}\n?\W{{0,8}})"
    rf"|{_VERB}((?: [a-z'.]+){{0,3}}) "
    r"(?:at|on|to|from|via|al|au|unter|pod|me|us|him|her|(?:my|this) [a-z]+):? "
    r"|\b(?:call|called|ring|dial|text) "
    rf"|\b(?:{_LINE}|contact|ph)\W{{0,2}}:\W{{0,3}})\z"
)
_CUE_ATTACHED = re.compile(rf"\b(?:{_LINE}|ph)[ -]?\Z")
_CUE_AFTER = re.compile(rf" ?[(-]? ?{_LINE}\b(?! ?[a-z:=])| is my (?:\w+ )?(?:number|phone|mobile|cell)\b")
_NOT_THE_NUMBER = re.compile(
    rb"[a-z]{3}\. [a-z]|\b(?:ids?|price|costs?|sold|sales|users|subscribers|serial|imei|order|model|pin|code"
    rb"|count|(?:cre|upd)ated|verified at|volumes?|revenue|traffic|apps?|data|games?|downloads|made|rose"
    rb"|grew|fell|(?:in|de)creased|total|minutes)\b"
)
_FRACTION = re.compile(rb"\+\d*\.\d+")
_THOUSANDS = re.compile(rb"\+(\d{1,3})(?:[ .]\d{3})+")
_AMOUNT_LABEL = re.compile(r"\b(?:revenue|profit|income|balance|total|amount|change|delta|growth|net)\W*\Z")
_EARLIER_NUMBERS = re.compile(r"(?:[+(]?\d[\d ().-]{5,18}\d\W{0,2}(?:,|/| or| and|;) ?\W?)+\Z")
# What a run of digit groups takes in from the sentence around it: "(24 hours)", "9am", "10:30".
_STRAY_END = re.compile(rb" ?\(\d[^)]*\Z")
_STRAY_GROUP = re.compile(rb" \d\d?(?:[a-wyz%]|:\d)")


def _locate(data: bytes, start: int, end: int) -> Iterator[Span]:
    """The phone numbers in a run of digit groups."""
    if data[start] == ord("(") and b")" not in data[start : min(end, start + 8)]:
        start += 1
    tail = max(start + 1, end - 20)
    if stray := _STRAY_END.search(data, tail, end) or _STRAY_GROUP.search(data, end - 3, end + 2):
        end = stray.start()
    is_joined = context.continues_before(data, start)
    if is_joined and _NORTH_AMERICAN.match(data, start, end):
        is_joined = not _CUE_ATTACHED.search(context.before(data, start))
    while start < end:
        if stop := _number_end(data, start, end, is_joined=is_joined):
            extension = _EXTENSION.match(data, stop)
            if extension or not context.continues_after(data, stop):
                yield start, extension.end() if extension else stop
            start = stop + 1
        elif later := _LATER_NUMBER.search(data, start + 1, end):
            start = later.start()
        else:
            return
        is_joined = False


def _number_end(data: bytes, start: int, end: int, *, is_joined: bool) -> int | None:
    if b"+" in data[start : start + 2]:
        return _international_end(data, start, end)
    if is_joined:
        return None
    if match := _NORTH_AMERICAN.match(data, start, end) or _OTHER_LAYOUTS.fullmatch(data, start, end):
        is_reference = context.names_a_reference(context.before(data, start))
        if len(compact(match[0])) >= 10 and not is_reference and not context.continues_an_iban(data, start):
            return match.end()
    if end - start > 24:
        return None
    written = data[start:end]
    if not 7 <= len(compact(written)) <= 15 or _SOMETHING_ELSE.fullmatch(written):
        return None
    if _DIALLED_ABROAD.match(written) and _validity(b"+" + written[2:]) == _VALID:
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
        if _is_signed_amount(data, start, stop) and not _is_cued(data, start, stop):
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


def _is_signed_amount(data: bytes, start: int, end: int) -> bool:
    """A fraction, or thousands that follow a word such as "revenue" or begin with no country's code."""
    import phonenumbers

    if thousands := _THOUSANDS.fullmatch(data, start, end):
        is_country = int(thousands[1]) in phonenumbers.COUNTRY_CODE_TO_REGION_CODE
        return not is_country or bool(_AMOUNT_LABEL.search(context.before(data, start, 32)))
    return bool(_FRACTION.fullmatch(data, start, end))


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
    lead = context.before(data, start, 80)
    if lead.rstrip(" \"'").endswith((",", "/", ";", " or", " and")):
        lead = _EARLIER_NUMBERS.sub("", lead)
    cue = compiled(_CUE_BEFORE).search(lead.encode())
    if cue and not _NOT_THE_NUMBER.search(cue[1] or cue[2] or b""):
        return True
    return bool(_CUE_AFTER.match(context.after(data, end)))


_GAP = r"(?:\) ?-?| ?\(|[ ./-])"
# Every phone number with a layout holds one of these. Dates, times and prices do not, and so cost nothing.
_CORES = (
    r"\+\(?(?:\d{1,3}\.)?\d{7}",
    rf"\d{{3}}{_GAP}\d{{3}}",
    r"\d(?:\) ?|[ /-])\d{5}|\d{5}[ /-]\d|\d\.\d+\.\d{5}",
    r"\d\d\)? \d{2,4}[ -]\d\d|\d{4} \d \d{4}",
    rf"\b\d{{2,3}}(?:{_GAP}\d{{2,3}}){{3}}",
    r"\b(?:\d{3}[.-]\d\d|\d\d[.-]\d{3})[ .-]\d\d",
)
_RUN = rf"(?:\+\(?|\(\+?)?(?:\d{_GAP}?)*(?:{'|'.join(_CORES)})(?:{_GAP}?\d)*"

# Plain digits are mostly ids and timestamps. This loose form of the cues spares looking at each one.
_CUE_WORD = f"{_NOUN}|{_VERB}|(?:{_LINE}|ph).?.?:".replace(r"\b", "").replace(" ", "[ _]?")
_ANY_CUE = rf"(?i)(?:{_CUE_WORD})\D{{0,48}}\d[\d ().-]{{5}}|\d{{7}}[ (_-]{{0,3}}(?:{_LINE}|is my)"

RULES = (
    ScanRule("pii", "phone", _RUN, gate=_CORES, locate=_locate),
    ScanRule("pii", "phone", r"\d{7,}", needs=_ANY_CUE, locate=_locate),
)
