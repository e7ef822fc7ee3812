"""Passwords: after their name, in a URL, in SQL and on a command line.

This misses the later words of an unquoted password in mid-line, one that reads like a form's wording, a
variable, a version or a call, and those in `.netrc`, `.pgpass` and Docker's `"auth"` field. A label or
setting that it does not know, as in `password: keyring`, is taken for a password.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from parapet.scanners import context
from parapet.scanners.engine import SEPARATOR
from parapet.scanners.rule import ScanRule, Span
from parapet.scanners.secrets.tokens import is_vendor_token
from parapet.scanners.secrets.values import (
    ASSIGN,
    REFERENCE,
    TAGGED,
    is_wording,
    other_pairs,
    stands_for_a_secret,
)

_PASSWORD = (
    r"(?i:pass(?:word|wd|phrase|wort|code)|[_.-]pass|\bpwd|_pwd?|contraseña|mot de passe|senha|hasło|пароль"
    r"|密码|パスワード)"
)
_LONGEST = 256
_ATTRIBUTE = re.compile(rb"[A-Za-z_$]\w*(?:\.[A-Za-z_]\w*)+!?")
_CALL = re.compile(rb"\(?[A-Za-z_$][\w$]*(?:(?:\.|->|::|\?\.)[A-Za-z_]\w*)*[(\[]")
_CALL_GOES_ON = re.compile(rb"""\S*?(?:[(\[=][a-z]?["'`]|[(\[{,](?:\s|\Z))""")
_OPENER = re.compile(rb"[(\[]")
_INNERMOST_BRACKETS = re.compile(rb"\([^()\[\]]*\)|\[[^()\[\]]*\]")
_NEVER_IN_CODE = re.compile(rb"[)\]][\w$@#%^&*~=]|\w[@#~^!?$]\w|[@#~^%&$][)\]]|\b\d+[A-Z]\w*[a-z]")
_ELEMENT_START = re.compile(rb"(?<!=)>\s*(<!\[CDATA\[\s*)?\Z")
_ELEMENT_TEXT = re.compile(rb"([^<\n\xff]{0,1023}[^<\s\xff])\s*</")
_CDATA_TEXT = re.compile(rb"([^\n\xff]{1,1024}?)\s*\]\]>")
_NAMING_ATTRIBUTE = re.compile(rb"""(?i)\b(?:name|key)=["'][\w./: -]*\Z""")
# A quote inside the value has lost its backslash by now, so a closing quote is known by what follows it.
_VALUE = re.compile(
    rb"""[bu]?(["'`])(?P<quoted>[^\n\xff]{0,256}?)\1(?![\w!@#$%^&*])|["']?(?P<bare>[^\s\xff]{1,256})"""
)
_REST_OF_WORD = re.compile(rb"""[^\s\xff"']*""")
_REST_OF_LINE = re.compile(rb"[^\r\n\xff]{0,255}[^\s\xff](?=[ \t]*(?:[\r\n]|\Z))")
_NEXT_FIELD = re.compile(rb"""[&;,][\w ]+=|</|["'],|,"[\w.-]+":|[.,;:)}\]"']+\Z""")
_COLLECTION = re.compile(rb"""\{\s*+(?=["'][^"'\n]*+["']:|\d++:)|\[\s*+(?=["'])""")
_MEMBER = re.compile(
    rb"""\s*+(?:["']?(?P<key>[^"'\n\xff:,\]}]{1,64})["']?:\s*+)?"""
    rb"""(?:(["'])(?P<text>[^\n\xff]{0,256}?)\2|[\w.+-]++)\s*+(?:,|(?=[\]}])|\Z)"""
)
_OPENS_ANOTHER = re.compile(rb"""[\[{]\s*+(?:["']|\d++:)""")
_DESCRIBES = re.compile(rb"(?i)ref\Z|id\Z|pattern|regex|example|placeholder|type|name|title|label")
_LINE_END = re.compile(rb"[ \t]*(?:[\r\n;]|\Z)")
_KEY_OPENS_LINE = re.compile(rb"(?:\A|\n)[ \t-]*(?:\w+ )?[\w.\x80-\xfe-]+: +\Z")
_MIXED = re.compile(rb"\d|[!@#$%^&*+=?~]\w|\w[!@#$%^&*]|\A\w+[(\[]\w")
_MIXED_WORD = re.compile(rb"[A-Za-z][!@#$%^&*]?\d|\d[A-Za-z]")
# Both cases, and a digit or a sign that code has no use for. No quotes, unlike `os.environ['DB_1']`.
_GENERATED = re.compile(rb"""(?=.*[a-z])(?=.*[A-Z])(?=.*[\d!@#%^&*?~])(?!.*[(\[]["'])""")
# What forms and validators say of a password.
_MESSAGE = re.compile(
    rb"(?i)\b(?:pass(?:word|wort|phrase|code|e\b)|contrase|senha|has\xc5\x82|(?:must|should|cannot|can't|enter"
    rb"|please|required|invalid|incorrect|characters?|field|least|match|too (?:short|long|weak|common)"
    rb"|not (?:set|provided|shown|be)|sent (?:by|to|via))\b)"
)
_PROSE = re.compile(
    rb"(?i)\b(?:is|be|not|the|an?|at|of|de|to|for|if|or|in|with|used?|user|optional|default|see)\b"
)
_EXPRESSION = re.compile(rb"[ ),;+.\]}|>]|\w+ [=|] |.*[,;{(]\Z|.*[,;] [\w ]+[:=]")


def _locate(data: bytes, name_start: int, start: int) -> Iterator[Span]:
    label = data[name_start:start]
    if collection := _COLLECTION.match(data, start):
        yield from _members(data, collection.end(), context.before(data, name_start, 24))
        return
    if element := _ELEMENT_START.search(label):
        span = _element_text(data, name_start, start, is_cdata=bool(element[1]))
    else:
        span = _assigned_value(data, label, start)
    if span and _is_password(data, *span):
        lead = context.before(data, name_start, 24)
        if not is_wording(data[span[0] : span[1]], lead):
            yield span


def _members(data: bytes, at: int, lead: str) -> Iterator[Span]:
    """The passwords in a list or a record. A record may as well describe one, as a schema does."""
    is_last = False
    while not is_last and (member := _MEMBER.match(data, at)):
        at, key, text, span = member.end(), member["key"], member["text"], member.span("text")
        is_last = bool(_OPENS_ANOTHER.search(member[0]))  # Reading on from each would be quadratic.
        if not text or is_wording(text, lead):
            continue
        if key is None:
            if (b" " not in text or _is_passphrase(text)) and _is_password(data, *span):
                yield span
        elif not _DESCRIBES.search(key) and _is_paired_password(data, *span):
            yield span


def _assigned_value(data: bytes, label: bytes, start: int) -> Span | None:
    match = _VALUE.match(data, start)
    if not match or TAGGED.match(data, start, start + _LONGEST):
        return None
    if match["quoted"] is None:
        return _rest_of_line(data, start) or _bare_word(data, label, match)
    return match.span("quoted") if _is_passphrase(match["quoted"]) or b" " not in match["quoted"] else None


def _element_text(data: bytes, name_start: int, start: int, *, is_cdata: bool) -> Span | None:
    text = (_CDATA_TEXT if is_cdata else _ELEMENT_TEXT).match(data, start)
    if not text:  # A prompt, as in `Password>`, or a placeholder in a sentence.
        word = _VALUE.match(data, start) if data.endswith(b">", 0, start) else None
        is_password = word and word["bare"] and b"<" not in word["bare"] and _MIXED_WORD.search(word["bare"])
        return _bare_word(data, b"", word) if word and is_password else None
    if b" " in text[1] and not _is_passphrase(text[1]):
        return None
    if re.match(rb"""[^\s<>]*["']""", data[name_start:start]):  # Unlike `<label for="password">`.
        is_named = _NAMING_ATTRIBUTE.search(data, max(0, name_start - 80), name_start)
        return text.span(1) if is_named else None
    return text.span(1)


def _is_password(data: bytes, start: int, end: int) -> bool:
    return _is_filled_in(data, start, end) and not is_vendor_token(data[start:end])


def _is_paired_password(data: bytes, start: int, end: int) -> bool:
    """Two strings side by side may as well be two fields' names, so the value must look the part."""
    value = data[start:end]
    looks_the_part = _GENERATED.match(value) and _MIXED.search(value) and b" " not in value
    return bool(looks_the_part) and _is_password(data, start, end) and b"assword" not in value


def _is_code(data: bytes, start: int, end: int) -> bool:
    """Whether a word is an attribute, a call or a subscript. Unlike a password's, code's brackets close."""
    if not _CALL.match(data, start, end + 1):
        return bool(_ATTRIBUTE.fullmatch(data, start, end))
    line = data[start : start + _LONGEST].partition(b"\n")[0]
    if _CALL_GOES_ON.match(line):
        return True
    if _NEVER_IN_CODE.search(data, start, end):
        return False
    for _ in range(4):
        line = _INNERMOST_BRACKETS.sub(b"", line)
    return not re.match(rb"\S*[(\[]", line)


def _is_filled_in(data: bytes, start: int, end: int) -> bool:
    return end - start >= 4 and not stands_for_a_secret(data[start:end])


def _is_passphrase(value: bytes) -> bool:
    """Whether a value with spaces is neither code nor a message about a password."""
    if _EXPRESSION.match(value):
        return False
    return bool(_MIXED_WORD.search(value.partition(b" ")[0])) or not _MESSAGE.search(value)


def _rest_of_line(data: bytes, start: int) -> Span | None:
    """The value of a line `password: several words`, which is also how a mapping's field is read."""
    key = _KEY_OPENS_LINE.search(data, max(0, start - 80), start)
    line = key and _REST_OF_LINE.match(data, start)
    if not key or not line:
        return None
    first, space, rest = line[0].partition(b" ")
    is_whole_text = (key.start() == 0 or data.endswith(SEPARATOR, 0, key.start() + 1)) and (
        line.end() == len(data) or data.startswith(SEPARATOR, line.end())
    )
    if not space:
        return line.span() if is_whole_text and (first.isalnum() or _GENERATED.match(first)) else None
    if _is_code(data, start, start + len(first)):
        return None
    # Among other lines, it may as well be a parameter's description, or have a comment after it.
    has_comment = first.startswith(b"#") or rest.lstrip().startswith((b"#", b"("))
    is_prose = has_comment or _PROSE.search(line[0]) or stands_for_a_secret(first)
    return line.span() if _is_passphrase(line[0]) and (is_whole_text or not is_prose) else None


def _bare_word(data: bytes, label: bytes, match: re.Match[bytes]) -> Span | None:
    value, start = match["bare"], match.start("bare")
    if REFERENCE.match(value):
        return None
    if field := _NEXT_FIELD.search(value):
        value = value[: field.start()]
    end = start + len(value)
    if _is_code(data, start, end) or not _reads_as_password(value, label, bool(_LINE_END.match(data, end))):
        return None
    if data[end : end + 1] in (b")", b"]"):
        earlier = data[max(0, start - _LONGEST) : start].rpartition(b"\n")[2]
        if _OPENER.search(value) or not _OPENER.search(earlier):  # It closes nothing around the password.
            return start, end + 1
    rest = _REST_OF_WORD.match(data, end) if len(value) == _LONGEST else None
    return start, rest.end() if rest else end


def _reads_as_password(value: bytes, label: bytes, ends_line: bool) -> bool:
    """Without quotes, a value may as well be a variable or the next word of a sentence."""
    if not (value.isascii() or re.search(rb"\d", value)):
        return False
    in_sentence = not re.search(rb"[:=]", label)
    if _MIXED.search(value.rstrip(b"!?") if in_sentence else value):
        return len(value) >= 6 or (ends_line and not in_sentence)
    if in_sentence or not ends_line or len(value) < 6:
        return False
    if label.endswith(b"="):
        return label.isupper() or b"_" not in value
    return b"=" not in label and bool(re.fullmatch(rb"[a-z-]+|[A-Za-z]{16,}", value))


def _is_argument(data: bytes, start: int, end: int) -> bool:
    is_port_map = re.fullmatch(rb"[\d.]+(?::\d+)+", data[start:end])  # docker run --name mysql -p3306:3306
    return not is_port_map and _is_filled_in(data, start, end)


def _is_directives_value(data: bytes, start: int, end: int) -> bool:
    """A sentence may name a directive too, so a plain word counts only if the two fill a line."""
    if not _is_password(data, start, end):
        return False
    opens_line = _DIRECTIVE_OPENS_LINE.search(data[max(0, start - 80) : start])
    fills_line = opens_line and re.match(rb"""["']?[ \t]*(?:[\r\n\xff]|\Z)""", data[end : end + 80])
    return bool(fills_line or _MIXED_WORD.search(data, start, end))


def _is_url_password(data: bytes, start: int, end: int) -> bool:
    return not stands_for_a_secret(data[start:end])


_QUOTED = r"""'((?:[^'\n]|'')+)'|"([^"\n]+)\""""
_ARGUMENT = rf"""(?:{_QUOTED}|([^\s"'`]+))"""
_OPTIONS = r"(?: +(?:\\\r?\n|[^\s|;&]+)){0,24}? +"
_SQL_ACCOUNT = r"\b(?:(?:create|alter) (?:user|role)|grant)"
_MYSQL = r"\b(?:mysql|mariadb)(?:-?dump|admin)?"
# Settings whose value follows a space: Docker's, Redis's and LDAP's.
_DIRECTIVE = r"\b(?:ENV +\w*(?i:password|passwd|passphrase|_pass|_pwd?)|requirepass|masterauth|bindpw|rootpw)"
_DIRECTIVE_OPENS_LINE = re.compile(rf"""(?:\A|[\n\xff]|: )[ \t]*{_DIRECTIVE}[ \t]+["']?\Z""".encode())

RULES = (
    ScanRule(
        "secret",
        "password",
        rf"{_PASSWORD}{ASSIGN}|--password ",
        locate=_locate,
    ),
    ScanRule(
        "secret", "password", other_pairs(_PASSWORD), gate=rf"""{_PASSWORD}["']""", check=_is_paired_password
    ),
    ScanRule(
        "secret",
        "password",
        rf"(?i){_SQL_ACCOUNT}(?:\s+[^\s;]+){{1,12}}?\s+(?:password|by) (?:{_QUOTED})",
        gate=r"""(?i:password|identified (?:with \w+ )?by) ['"]""",
        check=_is_filled_in,
    ),
    ScanRule(
        "secret",
        "password",
        rf"""\bcurl{_OPTIONS}(?:-[a-z]*u ?|--user[ =])(?:'[^\s:']*:([^'\n]+)'|"[^\s:"]*:([^"\n]+)"|"""
        rf"""[^\s:'"]*:{_ARGUMENT})""",
        gate=r"\bcurl ",
        check=_is_filled_in,
    ),
    ScanRule(
        "secret",
        "password",
        rf"(?:{_MYSQL}{_OPTIONS}-p|\bsshpass -p ?|\bdocker login{_OPTIONS}-p |\bredis-cli{_OPTIONS}-a )"
        + _ARGUMENT,
        gate=rf"{_MYSQL} |\bsshpass |\bdocker login |\bredis-cli ",
        check=_is_argument,
    ),
    ScanRule(
        "secret",
        "password",
        rf"{_DIRECTIVE}[ \t]+{_ARGUMENT}",
        gate=r"\b(?:ENV|requirepass|masterauth|bindpw|rootpw)[ \t]",
        check=_is_directives_value,
    ),
    ScanRule(
        "secret",
        "url_password",
        r"""://[^\s:/@"'<>]{0,128}:([^\s/"'<>]{1,256})@[\w\[]""",
        gate=r"://[^\s:/]*:[^\s/]+@",
        check=_is_url_password,
    ),
)
