"""How a value is assigned to a name, and the values that only stand in for a secret."""

from __future__ import annotations

import re
import unicodedata

_SIGN = r"""["'`*\]]{0,2}[ \t]{0,8}(?::=|=>|: ?str ?=|[:=])(?:\*\*|\*[ \t])?[ \t]{0,8}"""
_EQUALS = r"""["']? ?[:=] ?"""
_NEXT_FIELD = rf"""[,\s]+(?:"?(?i:type|id|class|description){_EQUALS}"[^"\n]*"[,\s]+)*["']?(?:Parameter)?"""
# The name is itself a value: `{"Name": "DB_PASSWORD", "Value": ...}`, and the like in YAML and XML.
_PAIRED = rf"""["']?{_NEXT_FIELD}[Vv]alue{_EQUALS}"""
_TAG_END = r"""(?:\s+[\w:.-]+=(?:"[^"<>]*"|'[^'<>]*'))*>"""
_VALUE_TAG = rf"\s*<(?:\w+:)?(?i:value|string){_TAG_END}"
# The name is an element's, or is in its attribute, or fills the element before it.
_ELEMENT = rf"""(?:["']?{_TAG_END}(?:{_VALUE_TAG})?|</[\w:]+>{_VALUE_TAG})\s*(?:<!\[CDATA\[\s*)?"""
_IN_WORDS = r" (?:is|was|to):? | for(?: [\w@.'-]+){1,4}?(?: is:?|:) "
ASSIGN = rf"(?:{_SIGN}|{_PAIRED}|{_ELEMENT}|{_IN_WORDS})"

# What forms say about a password, in any language. Locale files hold it where a password would be.
# A word with a letter beyond ASCII needs no entry.
_WORD_FOR_PASSWORD = re.compile(
    r"(?i)(?<!\S)(?:pass(?:word|wort|wurd|ord|e|code|phrase)|adgangskode|contrasenya|contrasinal|contrasigno"
    r"|cyfrinair|f[ao]cal[ -]faire|fjalekalimi|geslo|ger-tremen|haslo|heslo|kata ?laluan|kata sandi"
    r"|kennwort|kodeord|lozinka|lykilord|nenosiri|nywila|parol[aei]?|palavra-(?:passe|chave)|pasahitza"
    r"|pasfhocal|pasvorto|modpas|salasana|parool|senha|wachtwoord|wachtwurd|wagwoord|zaporka|clave"
    r"|contrasena|\Asandi\Z)(?![\w-])"
)
# Languages that join nouns say which password is meant: `E-Mail-Passwort`.
_COMPOUND = re.compile(r"(?:[A-Z][A-Za-z]*-)+(?i:passwort|kennwort|wachtwoord|adgangskode|passord|salasana)")
_LENGTH = re.compile(
    r"(?i)(?<!\S)\d\d?(?:\+|-\d\d)? (?:[ck]h?ara[ckt]|zeichen|te(?:ken|cken|gn)|znak|merkki)"
)
_NAMES_A_CONTROL = re.compile(
    r"\b(?:show|hide|toggle|reveal|forgot|forgotten|lost|reset|recover|change|update|edit|set|enter|retype|repeat"
    r"|confirm|copy|generate|save|remember|invalid|wrong|incorrect|weak|strong|missing"
    r"|labels?|errors?|placeholders?|hint|title|button|btn)(?: (?:your|my|new))?[ .-]?\Z"
)
# A digit or a sign inside a word, as passwords have them.
_MIXED = re.compile(r"[A-Za-z]\d|\d[A-Za-z]{2}|[@#$^&*+=~_|\\]|[!?%(\[]\w*\d|[!?][A-Za-z]|^\d+$")
_SLOT = re.compile(r"%\(\w+\)[sd]|%(?:\d\$)?[sd]|\{+ ?\w* ?\}+|</?\w+[^<>]*>|<a href=")
_CAPTION = re.compile(r"[A-Z][a-z']+(?:,? [\w'-]+)* ?[.?!:…]*")
_SENTENCE = re.compile(r"[A-Z]\S*(?: +\S+)+\.")


def other_pairs(name: str) -> str:
    """A pattern for a quoted value that comes before `name`, or after it in `("name", "value")`."""
    value, named = r"""(?:"([^"\n]+)"|'([^'\n]+)')""", rf"""["'][\w./:-]*{name}["']"""
    return rf"[Vv]alue{_EQUALS}{value}{_NEXT_FIELD}(?i:name|key){_EQUALS}{named}|\({named}, ?{value}\)"


REFERENCE = re.compile(
    rb"\$\{|\$\(|\$[A-Za-z_]+\Z|\$[A-Z_0-9]+\Z|\{\{|\{[\w.\[\]'\"]*\}|<.*>|%\(|%s|\+\w+\+|%\w+%\Z|#\{|\[.*\]\Z"
    rb"|(?:~|\.{1,2})?/[\w.-]+(?:/|\Z)|[A-Z]:\\|https?://|arn:|op://|vault:|\$(?:2[aby]|argon2\w+|[156y])\$"
    rb"|%[a-z_]+[.(][\w:.()]+%\Z|@[A-Z][a-z]+(?:\.[A-Z]\w+)+\("  # Symfony's parameters, and Azure's.
)
# A YAML tag and what it looks up. After `!!str` and `!unsafe` comes the value itself.
TAGGED = re.compile(
    rb"""!(?!unsafe)[A-Za-z][A-Za-z_:/]+ +(?:[|>\[{"']|[^\s\xff#]+[ \t]*(?:[\r\n\xff#]|\Z))"""
)
PLACEHOLDER = re.compile(
    rb"(?-i:[Yy]our|YOUR)|example|placeholder|redacted|change[_-]?(?:me|this)|replace|insert|dummy|[_-]here"
    rb"|x{4}|\*{3}|\.{3}|\xe2\x80[\xa2\xa6]",
    re.IGNORECASE,
)
# What stands after `password:` in schemas, forms and messages.
_ORDINARY = re.compile(
    rb"(?:my|the|new|old|user|db|confirm)?[_ -]?pass(?:word|wd|phrase)?|[a-z_]*_pass(?:word)?"
    rb"|confirm|passwort|pwd|token|string|str"
    rb"|text|bytes|none|null|nil|true|false|undefined|empty|blank|hidden|unknown|varchar|boolean|integer|number"
    rb"|optional|invalid|incorrect|correct|missing|wrong|strong|forgotten|mandatory|default|unset|reset|[a-z]+ed"
    rb"|sha-?\d+|md5|base64|utf-?8|argon2\w*|pbkdf2\w*|[bs]crypt|aes-?\d+|\d+[+-]\d*|\d+-[a-z]+"
    rb"|latest|pflichtfeld|erforderlich|obligatoire|obb?ligatori[oa]|verplicht"
    rb"|(?:(?:files|compat|systemd|sss|ldap|nis|winbind|db|cache)(?: +|\Z))+",  # nsswitch.conf
    re.IGNORECASE,
)
_NUMBER = rb"(?:0|[1-9]\d{0,2}|[x*])"
_RELEASE = rb"%b\.%b\.%b(?:-(?:alpha|beta|rc|next|canary|dev|pre)[\d.]*)?" % ((_NUMBER,) * 3)
_BOUND = rb"(?:[~^]|~>|[<>=~]=|[<>]) ?(?:%b|%b(?:\.%b)?)" % (_RELEASE, _NUMBER, _NUMBER)
_VERSION = rb"(?:%b|v?%b|%b\.[x*]|workspace:[*~^])" % (_BOUND, _RELEASE, _NUMBER)
_VERSIONS = re.compile(rb"%b(?:(?:,? | ?\|\| ?| - |,)%b)*" % (_VERSION, _VERSION))
# What a validator asks of a field: `required|min:8`, `type=string`.
_CONSTRAINT = (
    rb"(?:required|nullable|sometimes|optional|string|confirmed|omitempty|current_password"
    rb"|(?:min|max)(?:_?[Ll]en(?:gth)?)?[:=]\d+|(?:type|format|required|same|different|between)[:=][a-z_\d,]+)"
)
_CONSTRAINTS = re.compile(rb"%b(?:[|, ]+%b|\|[a-z_]+(?::[^|]+)?)*+" % (_CONSTRAINT, _CONSTRAINT))


def stands_for_a_secret(value: bytes) -> bool:
    if REFERENCE.match(value) or TAGGED.match(value) or PLACEHOLDER.search(value):
        return True
    return any(form.fullmatch(value) for form in (_ORDINARY, _VERSIONS, _CONSTRAINTS))


def is_wording(value: bytes, lead: str) -> bool:
    """Whether `value` is a label or a message. `lead` is the words before `password` in its name."""
    text = _SLOT.sub("", value.decode(errors="ignore"))
    if _MIXED.search(text):
        return False
    if any(not char.isascii() and unicodedata.category(char)[0] == "L" for char in text):
        return " " in text or not text[-1].isdigit()
    return bool(
        _WORD_FOR_PASSWORD.search(text)
        or (_CAPTION.fullmatch(text) and _NAMES_A_CONTROL.search(lead))
        or _COMPOUND.fullmatch(text)
        or _LENGTH.search(text)
        or _SENTENCE.fullmatch(text)
    )
