"""Ready-made `facts=` functions, for what Cedar cannot work out itself.

Each refuses a value that two parsers could read in two ways, so the call is denied.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import ipaddress
import os
import re
import stringprep
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

from parapet.errors import Refusal
from parapet.lazy import require_extra

__all__ = ["email_domains", "real_path", "shell_commands", "sql_query", "url_host"]

_MAX_HOST = 254  # With a final dot.
_MAX_MAILBOX = 1000
_MAX_PATH = 4096  # Resolving takes time with the square of the length.
_MAX_CODE = 100_000
_NO_ADDRESS = "a recipient is not a plain email address"
_NO_HOST = "the URL has no clear host"

_AUTHORITY = re.compile(r"(?:[^@\[\]\\\s]*@)?(?:\[[0-9a-fA-F:.]+\]|[^@\[\]\\\s:]+)(?::[0-9]*)?")
_HOST = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_NUMERIC = re.compile(r"[0-9]+|0x[0-9a-f]*")
_READ_TWO_WAYS = re.compile("[ßẞς\u200c\u200d]")  # The two versions of IDNA disagree on these.
_ADDRESS = r"[\w.+'#$&*/=?^`{|}~-]{1,64}@([\w.-]{1,254})"
_MAILBOX = re.compile(rf'\s*(?:(?:"[^"\\]*"\s*|[^"\\<>@,;:()\[\]]*)<{_ADDRESS}>|{_ADDRESS})\s*(?:[,;]|$)')
_CARRIES_IPV4 = (ipaddress.IPv6Network("64:ff9b::/96"), ipaddress.IPv6Network("::/96"))
_CONTROL_IN_CODE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")


def email_domains(parameter: str, *more: str) -> Callable[..., dict[str, Any]]:
    """Sets `facts.email_domains`: the lower-case domain of every address in the named parameters.

    The set is empty if no address is given. Domains are in their `xn--` form.
    """
    return _Helper(_mail_facts, (parameter, *more), quick=True)


def url_host(parameter: str) -> Callable[..., dict[str, Any]]:
    """Sets `facts.url_host`, the lower-case host of a URL without its port or user, and `url_is_private`.

    That is true of `localhost`, and of a literal address that is not a public one. No name is resolved.
    A host is in its `xn--` form, and one such as `127.1` is refused.
    """
    return _Helper(_url_facts, (parameter,), quick=True)


def real_path(parameter: str) -> Callable[..., dict[str, Any]]:
    """Sets `facts.real_path`: the absolute path, with links and `..` resolved."""
    return _Helper(_path_facts, (parameter,), quick=False)


def shell_commands(parameter: str) -> Callable[..., dict[str, Any]]:
    """Sets `facts.programs`, `facts.commands` and `facts.writes`, for every part of a Bash command line.

    `programs` has each as it is named. `NAME=value` and `for NAME` count as the program `NAME=`, but `export
    A=1` and `read A` only as `export` and `read`. `commands` has each simple command without its
    redirections, and leaves `$HOME` and `*.py` as written. `writes` has the targets of redirections, and
    misses what a program such as `tee` writes itself.
    """
    require_extra("shell", "tree_sitter", "tree_sitter_bash", needed_by="facts.shell_commands")
    return _Helper(_shell_facts, (parameter,), quick=False)


def sql_query(parameter: str, *, dialect: str) -> Callable[..., dict[str, Any]]:
    """Sets `facts.only_reads`, `facts.tables` and `facts.functions`. `dialect` is one of sqlglot's.

    Tables are named as the dialect folds them, and leave out CTEs. Functions are in upper case, and leave out
    `CASE`, `CAST` and operators. `only_reads` cannot see what a function or view does. PostgreSQL's `EXPLAIN`
    is refused, and MySQL's does not count as reading.
    """
    require_extra("sql", "sqlglot", needed_by="facts.sql_query")
    from parapet.facts import _sql

    _sql.dialect_named(dialect)
    return _Helper(functools.partial(_sql_facts, dialect), (parameter,), quick=False)


class _Helper:
    def __init__(
        self, find: Callable[..., dict[str, Any]], parameters: tuple[str, ...], *, quick: bool
    ) -> None:
        self._find, self.quick = find, quick
        keywords = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in parameters]
        self.__signature__ = inspect.Signature(keywords)

    def __call__(self, **arguments: Any) -> dict[str, Any]:
        return self._find(*arguments.values())


def _shell_facts(command: Any) -> dict[str, Any]:
    from parapet.facts import _shell

    return _shell.read(_code(command, "the command"))


def _sql_facts(dialect: str, query: Any) -> dict[str, Any]:
    from parapet.facts import _sql

    return _sql.read(_code(query, "the query"), dialect)


def _code(text: Any, what: str) -> str:
    if not isinstance(text, str):
        raise Refusal(f"{what} is not a string")
    if len(text) > _MAX_CODE:
        raise Refusal(f"{what} is longer than {_MAX_CODE:,} characters")
    if _CONTROL_IN_CODE.search(text):
        raise Refusal(f"{what} holds a control character")
    return text


def _mail_facts(*recipients: Any) -> dict[str, Any]:
    lists = [each if isinstance(each, list | tuple | set | frozenset) else [each] for each in recipients]
    texts = [text for each in lists for text in each if text is not None]
    return {"email_domains": {domain for text in texts for domain in _domains_in(text)}}


def _domains_in(text: Any) -> Iterator[str]:
    # Mail libraries decode "=?utf-8?q?…?=" wherever it stands, and it can spell a whole other address.
    if not isinstance(text, str) or _CONTROL.search(text) or "=?" in text:
        raise Refusal(_NO_ADDRESS)
    at, end = 0, len(text.rstrip())
    while at < end:
        mailbox = _MAILBOX.match(text, at, at + _MAX_MAILBOX)
        if not mailbox or (mailbox.end() < end and mailbox[0][-1] not in ",;"):
            raise Refusal(_NO_ADDRESS)
        # An address in the display name counts too, since a careless parser may send to it.
        for domain in re.findall(r"@([\w.-]*)", mailbox[0]):
            yield _host(domain, "a recipient's domain")
        at = mailbox.end()


def _url_facts(url: Any) -> dict[str, Any]:
    host = None if url is None else _url_host(url)
    return {"url_host": host, "url_is_private": None if host is None else _is_private(host)}


def _is_private(host: str) -> bool:
    if ":" not in host and not host.rpartition(".")[2].isdigit():
        return host.rpartition(".")[2] == "localhost"
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address):
        if any(address in network for network in _CARRIES_IPV4):
            address = ipaddress.IPv4Address(address.packed[-4:])
        elif address.is_site_local or address.is_reserved:
            return True
        else:
            address = address.sixtofour or address
    return address.is_multicast or not address.is_global


def _url_host(url: Any) -> str:
    text = str(url)
    if _CONTROL.search(text) or text.startswith(" "):  # urlsplit() would drop these.
        raise Refusal(_NO_HOST)
    try:
        parts = urlsplit(text)
        host, _ = parts.hostname, parts.port  # Reading the port checks it.
        if not (host and parts.scheme and _AUTHORITY.fullmatch(parts.netloc)):
            raise Refusal(_NO_HOST)
        if "[" in parts.netloc:
            address = ipaddress.IPv6Address(host)
            return str(address.ipv4_mapped or address)
    except ValueError:
        raise Refusal(_NO_HOST) from None
    return _host(host, "the URL's host")


def _host(name: str, what: str) -> str:
    if len(name) <= _MAX_HOST and not (_READ_TWO_WAYS.search(name) or _is_new_unicode(name)):
        with contextlib.suppress(ValueError):
            host = name.encode("idna").decode().lower().removesuffix(".")
            if _NUMERIC.fullmatch(host.rpartition(".")[2]):
                ipaddress.IPv4Address(host)  # Resolvers also take 127.1, 0x7f000001 and 2130706433.
            if _HOST.fullmatch(host):
                return host
    raise Refusal(f"{what} is not a plain host name")


def _is_new_unicode(name: str) -> bool:
    """Python's IDNA keeps what Unicode 3.2 lacks. Browsers may turn it into a plain letter, or drop it."""
    return not name.isascii() and any(map(stringprep.in_table_a1, name))


def _path_facts(path: Any) -> dict[str, Any]:
    if path is None:
        return {"real_path": None}
    text = os.fsdecode(path)
    if text.startswith("~") or "\0" in text:
        raise Refusal('the path starts with "~" or holds a NUL, so where it leads is unclear')
    if len(text) > _MAX_PATH:
        raise Refusal(f"the path is longer than {_MAX_PATH:,} characters")
    return {"real_path": os.path.realpath(text)}
