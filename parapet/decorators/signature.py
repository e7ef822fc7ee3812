"""Binding a call's arguments to their names, with defaults, as the function will see them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from parapet.errors import Refusal

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Binder:
    def __init__(self, function: Callable[..., Any], name: str, *, is_method: bool) -> None:
        self._name = name
        self.signature = inspect.signature(function)
        parameters = list(self.signature.parameters.values())
        self._positional = [
            p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)
        ]
        self._keywords = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
        self._defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), None)
        self._more = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self.names = tuple(p.name for p in parameters if p.name != self._more)
        self.is_open = self._more is not None
        self.receiver = self._positional[0] if is_method and self._positional else None
        """The name of `self` or `cls`, which an unbound method's signature includes."""
        self.names_nothing = self.is_open and set(self.names) - {self.receiver} == {self._rest}
        """Whether the signature is `(*args, **kwargs)`, as a wrapper's is."""

    def bind(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        """Every argument by name, with `**kwargs` flattened."""
        # The lengths are compared below, and strict= would double the cost of this line.
        given = dict(zip(self._positional, args), **kwargs) if args else kwargs  # noqa: B905
        bound = self._defaults | given
        if (
            len(given) == len(args) + len(kwargs)
            and len(bound) == len(self.names)
            and self._keywords.issuperset(kwargs)
        ):
            return bound
        return self._bind_any(args, kwargs)

    def _bind_any(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError:
            bound = None  # Python's message quotes a keyword, which a model may have written.
        if bound is None:
            raise TypeError(f"the arguments do not fit {self._name}({', '.join(self.signature.parameters)})")
        bound.apply_defaults()
        arguments = dict(bound.arguments)
        more = arguments.pop(self._more) if self._more else {}
        if not arguments.keys().isdisjoint(more):
            raise Refusal("a keyword argument has the name of another parameter")
        return arguments | more

    def rebind(self, args: Args, kwargs: Kwargs, changes: Mapping[str, Any]) -> tuple[Args, Kwargs]:
        """The same call, with some arguments replaced."""
        positional, kwargs = list(args), dict(kwargs)
        for name, value in changes.items():
            if name == self._rest:
                positional[len(self._positional) :] = value
            elif name in self._positional[: len(args)]:
                positional[self._positional.index(name)] = value
            elif name in self._positional and name not in self._keywords:
                positional += [
                    self._defaults[each]
                    for each in self._positional[len(positional) : self._positional.index(name) + 1]
                ]
                positional[self._positional.index(name)] = value
            else:
                kwargs[name] = value
        return tuple(positional), kwargs
