"""Who is calling."""

from __future__ import annotations

import copy
import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

Uid = tuple[str, str]
"""A Cedar entity's type and id."""

_NO_CLAIMS: Mapping[str, Any] = MappingProxyType({})
_SEPARATOR = re.compile(r"/|%(?=2F|25)")
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]')


def show_uid(uid: Uid) -> str:
    """`uid` as a policy spells it: `User::"alice"`."""
    return f'{uid[0]}::"{_NEEDS_ESCAPE.sub(_escape, uid[1])}"'


def _escape(match: re.Match[str]) -> str:
    return "\\" + match[0] if match[0] in '"\\' else f"\\u{{{ord(match[0]):x}}}"


def names(value: str | Iterable[str], what: str) -> tuple[str, ...]:
    """The distinct names in `value`, where a bare string is one name."""
    if type(value) is tuple and not value:
        return ()
    listed = (value,) if isinstance(value, str) else tuple(value)
    if len(listed) == 1 and type(listed[0]) is str and listed[0].isascii():
        return listed
    try:
        "".join(listed).encode()
    except (TypeError, UnicodeError):
        pass  # Raised below, since this error would carry the value.
    else:
        return tuple(dict.fromkeys(map(str.__str__, listed)))
    raise TypeError(f"{what} must be text")


def _without_slash(part: str) -> str:
    # Otherwise the user "acme/bob" would share a uid with bob of the tenant acme.
    return _SEPARATOR.sub(lambda match: f"%{ord(match[0]):X}", part)


@dataclass(frozen=True, slots=True, init=False)
class Principal:
    """A user, as the application vouches for them. Tenant and id together identify one.

    With `groups_known=False` the user may be in more groups than are listed, and a policy that depends on
    those denies.

    No tenant is `""`. None is refused, since it may be a claim that went missing. In `uid`, a `/` is written
    `%2F` in a tenant, and in the id of a user who has none.
    """

    id: str
    tenant: str
    roles: tuple[str, ...]
    groups: tuple[str, ...]
    scopes: tuple[str, ...]
    claims: Mapping[str, Any] = field(repr=False, hash=False)
    groups_known: bool
    uid: str = field(init=False, repr=False, compare=False)
    entity: Uid = field(init=False, repr=False, compare=False)
    """The Cedar type and id that `uid` spells."""
    memberships: frozenset[Uid] = field(init=False, repr=False, compare=False)
    """That entity, and those of the roles and groups."""

    def __init__(
        self,
        id: str,
        *,
        tenant: str = "",
        roles: str | Iterable[str] = (),
        groups: str | Iterable[str] = (),
        scopes: str | Iterable[str] = (),
        claims: Mapping[str, Any] | None = None,
        groups_known: bool = True,
    ) -> None:
        (id,), (tenant,) = names([id], "a principal's id"), names([tenant], "a principal's tenant")
        if not id:
            raise ValueError("a principal's id must not be empty")
        if groups_known is not True and groups_known is not False:
            raise TypeError("groups_known must be True or False")
        roles, groups = names(roles, "roles"), names(groups, "groups")
        entity = ("User", f"{_without_slash(tenant)}/{id}" if tenant else _without_slash(id))
        memberships = [entity, *[("Role", role) for role in roles], *[("Group", group) for group in groups]]
        freeze = object.__setattr__
        freeze(self, "id", id)
        freeze(self, "tenant", tenant)
        freeze(self, "roles", roles)
        freeze(self, "groups", groups)
        freeze(self, "groups_known", groups_known)
        freeze(self, "scopes", names(scopes, "scopes"))
        freeze(self, "claims", MappingProxyType(copy.deepcopy(dict(claims))) if claims else _NO_CLAIMS)
        freeze(self, "uid", show_uid(entity))
        freeze(self, "entity", entity)
        freeze(self, "memberships", frozenset(memberships))

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(
            Principal,
            tenant=self.tenant,
            roles=self.roles,
            groups=self.groups,
            groups_known=self.groups_known,
            scopes=self.scopes,
            claims=dict(self.claims),
        ), (self.id,)


def as_principal(principal: Principal | str) -> Principal:
    return principal if isinstance(principal, Principal) else Principal(principal)
