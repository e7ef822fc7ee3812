"""Values with no format of their own, which a name, a header or a URL shows to be secret."""

from __future__ import annotations

import base64
import binascii
import re
from collections.abc import Iterator

from parapet.scanners import context
from parapet.scanners.engine import compiled
from parapet.scanners.rule import Rule, Span
from parapet.scanners.secrets.tokens import ANY_TOKEN

_PASSWORD = (
    r"(?i:pass(?:word|wd|phrase|wort|code)|[_.-]pass|\bpwd|_pwd?|contraseña|mot de passe|senha|hasło|пароль"
    r"|密码|パスワード)"
)
_CREDENTIAL = (
    r"(?i:secret|token|credentials?"
    r"|(?:api|app|access|secret|private|auth|signing|encryption|master|license|subscription)"
    r"[ _-]?key(?:_base)?|(?-i:_KEY))"
)
_ASSIGN = r"""(?:["'`*\]]{0,2}[ \t]{0,8}(?::=|=>|: ?str ?=|[:=])\*{0,2}[ \t]{0,8}|>| (?:is|was|to):? )"""
_SECRET_CHARS = r"[\w+/.~%-]"
_BARE_SECRET = rf"{_SECRET_CHARS}{{11,}}[\w+/-]=*"

_REFERENCE = re.compile(
    rb"\$\{|\$\(|\$[A-Za-z_]+\Z|\$[A-Z_0-9]+\Z|\{\{|\{[\w.\[\]'\"]*\}|<.*>|%\(|%s|\+\w+\+|%\w+%\Z|#\{|\[.*\]\Z"
    rb"|(?:~|\.{1,2})?/[\w.-]+(?:/|\Z)|[A-Z]:\\|https?://|arn:|op://|vault:|\$(?:2[aby]|argon2\w+|[156y])\$"
)
_PLACEHOLDER = re.compile(
    rb"your|example|placeholder|redacted|change[_-]?(?:me|this)|replace|insert|dummy|[_-]here|x{4}|\*{3}|\.{3}"
    rb"|\xe2\x80[\xa2\xa6]",
    re.IGNORECASE,
)
# What stands after `password:` in schemas, forms and messages.
_ORDINARY = re.compile(
    rb"(?:my|the|new|old|user|db|confirm)?[_ -]?pass(?:word|wd|phrase)?|[a-z_]*_pass(?:word)?"
    rb"|confirm|passwort|pwd|token|string|str"
    rb"|text|bytes|none|null|nil|true|false|undefined|empty|blank|hidden|unknown|varchar|boolean|integer|number"
    rb"|optional|invalid|incorrect|correct|missing|wrong|strong|forgotten|mandatory|default|unset|reset|[a-z]+ed"
    rb"|sha-?\d+|md5|base64|utf-?8|argon2\w*|pbkdf2\w*|[bs]crypt|aes-?\d+|\d+[+-]\d*|\d+-[a-z]+",
    re.IGNORECASE,
)
_CODE = re.compile(
    rb"\(?[A-Za-z_$][\w$]*(?:(?:\.|->|::|\?\.)[A-Za-z_]\w*)*[(\[]|[A-Za-z_$]\w*(?:\.[A-Za-z_]\w*)+!?\Z"
)
# A quote inside the value has lost its backslash by now, so a closing quote is known by what follows it.
_PASSWORD_VALUE = re.compile(
    rb"""[bu]?(["'`])(?P<quoted>[^\n\xff]{0,256}?)\1(?![\w!@#$%^&*])|["']?(?P<bare>[^\s\xff]{1,256})"""
)
_REST_OF_WORD = re.compile(rb"""[^\s\xff"']*""")
_PHRASE = re.compile(rb"[\w!?.-]+(?: [\w!?.-]+)+")
_NEXT_FIELD = re.compile(rb"""[&;,][\w ]+=|</|["'],|[.,;:)}\]"']+\Z""")
_BASE64 = re.compile(rb"[A-Za-z0-9+/]+=*")
_MIXED = re.compile(rb"\d|[!@#$%^&*+=?~]\w|\w[!@#$%^&*]")
_LINE_END = re.compile(rb"[ \t]*(?:[\r\n;]|\Z)")
_MESSAGE = re.compile(rb"(?i)pass|\b(?:is|must|be|enter|not|the|a|at|of|de|to)\b")
_NOT_A_CREDENTIAL = re.compile(
    r"(?:page|next|continuation|pagination|cursor|sync|idempotency|public|public key|update|publishable"
    r"|cache|partition|primary|foreign|sort|object|routing|client|request|resume|change|lock|export|task)"
    r" ?(?:token|key)\W*(?:is )?\Z"
    r"|:(?:secret|token):\Z|::[\w ]*\W*\Z"  # Part of a resource's name.
)


def _stands_for_a_secret(value: bytes) -> bool:
    return bool(_REFERENCE.match(value) or _PLACEHOLDER.search(value) or _ORDINARY.fullmatch(value))


def _is_vendor_token(value: bytes) -> bool:
    """Such a value is reported under its own kind."""
    return bool(compiled(ANY_TOKEN).fullmatch(value))


def _locate_password(data: bytes, name_start: int, start: int) -> Iterator[Span]:
    match = _PASSWORD_VALUE.match(data, start)
    if not match:
        return
    group = "bare" if match["quoted"] is None else "quoted"
    value, value_start = match[group], match.start(group)
    if group == "bare" and (field := _NEXT_FIELD.search(value)):
        value = value[: field.start()]
    end = value_start + len(value)
    if len(value) < 4 or _stands_for_a_secret(value) or _REFERENCE.match(match[group]):
        return
    if group == "bare":
        is_password = _reads_as_password(value, data[name_start:start], bool(_LINE_END.match(data, end)))
    else:
        is_password = b" " not in value or bool(_PHRASE.fullmatch(value) and not _MESSAGE.search(value))
    if is_password and not _is_vendor_token(value):
        rest = _REST_OF_WORD.match(data, end) if len(value) == 256 else None
        yield value_start, rest.end() if rest else end


def _reads_as_password(value: bytes, label: bytes, ends_line: bool) -> bool:
    """Without quotes, a value may as well be a variable or the next word of a sentence."""
    if _CODE.match(value) or not (value.isascii() or re.search(rb"\d", value)):
        return False
    if label.endswith(b">") and not label.endswith(b"=>"):
        return b"<" not in value and len(value) >= 6 and bool(_MIXED.search(value))
    in_sentence = not re.search(rb"[:=]", label)
    if _MIXED.search(value.rstrip(b"!?") if in_sentence else value):
        return len(value) >= 6 or (ends_line and not in_sentence)
    if in_sentence or not ends_line or len(value) < 6:
        return False
    if label.endswith(b"="):
        return label.isupper() or b"_" not in value
    return b"=" not in label and bool(re.fullmatch(rb"[a-z-]+|[A-Za-z]{16,}", value))


def _is_credential(data: bytes, start: int, end: int) -> bool:
    value = data[start:end]
    is_reference = _REFERENCE.match(value) and not _BASE64.fullmatch(value)
    if is_reference or _PLACEHOLDER.search(value) or data[end : end + 1] in (b"(", b"["):
        return False
    if not _looks_random(value) or value.startswith((b"0x", b"pk_")):
        return False
    return not _NOT_A_CREDENTIAL.search(context.before(data, start, 40)) and not _is_vendor_token(value)


def _looks_random(value: bytes) -> bool:
    """Names and paths are made of words. Keys keep changing between digits and cases."""
    changes = len(re.findall(rb"\d+|[A-Z]?[a-z]+|[A-Z]+", value)) - len(re.findall(rb"[A-Za-z0-9]+", value))
    if not re.search(rb"\d", value):
        return changes * 3 >= len(value)
    return changes * 6 >= len(value) or (
        changes > 0 and b"." not in value and bool(re.search(rb"\d{3}", value))
    )


def _is_url_password(data: bytes, start: int, end: int) -> bool:
    return not _stands_for_a_secret(data[start:end])


def _is_basic_auth(data: bytes, start: int, end: int) -> bool:
    try:
        user, colon, password = base64.b64decode(data[start:end]).decode().partition(":")
    except (binascii.Error, UnicodeDecodeError):
        return False
    return bool(colon) and (user + password).isprintable()


def _is_aws_secret(data: bytes, start: int, end: int) -> bool:
    value = data[start:end]
    return not (value.islower() or value.isupper() or _PLACEHOLDER.fullmatch(value)) and _looks_random(value)


def _is_generic_credential(data: bytes, start: int, end: int) -> bool:
    return _is_credential(data, start, end) and not (
        end - start == 40
        and compiled(_AWS_NAME + r"\W*(?:is\W*)?\z").search(data[max(0, start - 48) : start])
    )


_AWS_NAME = r"(?i:aws[ _-]?secret(?:[ _-]?key)?|secret[ _-]?access[ _-]?key)"
_AWS_ID = r"\b(?:AKIA|ASIA)[A-Z0-9]{16}"
_AWS_SECRET = r"([A-Za-z0-9+/]{40})(?:[^\w+/=]|$)"

RULES = (
    Rule(
        "secret",
        "password",
        rf"{_PASSWORD}(?:{_ASSIGN}| for(?: [\w@.'-]+){{1,4}}?(?: is:?|:) )|--password ",
        locate=_locate_password,
    ),
    Rule(
        "secret",
        "url_password",
        r"""://[^\s:/@"'<>]{0,128}:([^\s/"'<>]{1,256})@[\w\[]""",
        gate=r"://[^\s:/]*:[^\s/]+@",
        check=_is_url_password,
    ),
    Rule(
        "secret",
        "api_key",
        rf"""{_CREDENTIAL}{_ASSIGN}(?:"([!#-~]{{12,512}})"|'([!-&(-~]{{12,512}})'|["'`]?({_BARE_SECRET}))""",
        gate=rf"""{_CREDENTIAL}{_ASSIGN}(?:["'`][!-~]{{12}}|{_SECRET_CHARS}{{12}})""",
        check=_is_generic_credential,
    ),
    Rule(
        "secret",
        "bearer_token",
        rf"\b(?:[Bb]earer|(?i:authorization)\W{{1,4}}[Tt]oken) ({_BARE_SECRET})",
        gate=rf"(?:earer|oken) {_SECRET_CHARS}{{12}}",
        check=_is_credential,
    ),
    Rule("secret", "basic_auth", r"\bBasic ([A-Za-z0-9+/]{8,}=*)", check=_is_basic_auth),
    Rule(
        "secret",
        "aws_secret_key",
        rf"{_AWS_NAME}\W{{1,8}}?(?:is\W{{1,3}}?)?{_AWS_SECRET}",
        gate=_AWS_NAME,
    ),
    Rule(
        "secret",
        "aws_secret_key",
        rf"{_AWS_ID}(?s:.{{0,60}}?)[^\w+/]{_AWS_SECRET}",
        gate=r"\b(?:AKIA|ASIA)[A-Z0-9]{8}",
        check=_is_aws_secret,
    ),
    Rule(
        "secret",
        "azure_storage_key",
        r"(?:AccountKey|SharedAccessKey)=([A-Za-z0-9+/]{40,}=*)",
        gate="(?:AccountKey|SharedAccessKey)=",
    ),
    Rule("secret", "azure_sas_token", r"\bsv=20\d\d-[^\s\"']{0,400}?&sig=([\w%+/]{40,}=*)", gate="&sig="),
)
