"""How a value is assigned to a name, and the values that only stand in for a secret."""

from __future__ import annotations

import re

from parapet.scanners.engine import compiled
from parapet.scanners.secrets.tokens import ANY_TOKEN

_SIGN = r"""["'`*\]]{0,2}[ \t]{0,8}(?::=|=>|: ?str ?=|[:=])\*{0,2}[ \t]{0,8}"""
# The name is itself a value: `{"Name": "DB_PASSWORD", "Value": ...}`, and the like in YAML and XML.
_PAIRED = r"""["']?[,\s]+(?:"Type": ?"\w+",\s*)?["']?(?:Parameter)?[Vv]alue["']? ?[:=] ?"""
ASSIGN = rf"(?:{_SIGN}|{_PAIRED}|>| (?:is|was|to):? )"

REFERENCE = re.compile(
    rb"\$\{|\$\(|\$[A-Za-z_]+\Z|\$[A-Z_0-9]+\Z|\{\{|\{[\w.\[\]'\"]*\}|<.*>|%\(|%s|\+\w+\+|%\w+%\Z|#\{|\[.*\]\Z"
    rb"|(?:~|\.{1,2})?/[\w.-]+(?:/|\Z)|[A-Z]:\\|https?://|arn:|op://|vault:|\$(?:2[aby]|argon2\w+|[156y])\$"
)
PLACEHOLDER = re.compile(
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


def stands_for_a_secret(value: bytes) -> bool:
    return bool(REFERENCE.match(value) or PLACEHOLDER.search(value) or _ORDINARY.fullmatch(value))


def is_vendor_token(value: bytes) -> bool:
    """Such a value is reported under its own kind."""
    return bool(compiled(ANY_TOKEN).fullmatch(value))
