"""A function's parameters: binding a call's arguments to them, and telling which a framework fills in."""

from __future__ import annotations

import ast
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from parapet.errors import Refusal
from parapet.values.messages import model_of

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_PROMPTS = frozenset({"messages", "input", "contents", "prompt"})
_UNNAMED_MODEL = "this function takes *args, so a policy cannot tell which one is the model: pass model="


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
        self._partial = (
            (function, Binder(function.func, name, is_method=False))
            if isinstance(function, functools.partial)
            else None
        )

    def model(self, args: Args, kwargs: Kwargs) -> Any:
        """The model of a call whose own arguments name none: None, a partial's, or why it cannot be told."""
        if self._partial:
            partial, inner = self._partial
            args, kwargs = partial.args + args, partial.keywords | kwargs
            named = model_of(inner.signature.bind_partial(*args).arguments | kwargs)
            return inner.model(args, kwargs) if named is None else named
        unnamed = args[len(self._positional) :] if self.is_open else ()
        if not any(isinstance(each, str) for each in unnamed):
            return None
        is_the_prompt = len(args) == 1 + bool(self.receiver) and _PROMPTS.isdisjoint(kwargs)
        return None if is_the_prompt else Refusal(_UNNAMED_MODEL)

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


# Injected parameters hold the run's state and connections, not the model's words, so policies and scanners
# never see them. One that cannot be recognised stays in view, where a value that cannot be read denies.

_CLASSES = {
    "agent_framework": {"FunctionInvocationContext"},
    "agents": {"RunContextWrapper"},
    "fastmcp": {"Context", "UserSession"},
    "google.adk": {"Context"},
    "langchain_core": {"RunnableConfig", "InjectedToolArg", "_DirectlyInjectedToolArg", "BaseRunManager"},
    "mcp": {"Context", "Resolve"},
    "pydantic_ai": {"RunContext"},
    "strands": {"Agent", "ToolContext"},
    "uncalled_for": {"Provider"},
    "workflows": {"Context"},  # LlamaIndex's.
}
"""By package: the types that are injected, and the markers of injection. Subclasses count."""
_DEFAULTS = {"uncalled_for": {"Dependency"}}
_FACTORIES = {"uncalled_for": {"Depends", "Shared"}}
_TYPE_CHECKING_ONLY = frozenset(
    {"FunctionInvocationContext", "RunContext", "RunContextWrapper", "ToolContext", "ToolRuntime"}
)
"""Names that are plain enough to go by when they are not defined at run time. `Context` is not."""
_UNIONS = (typing.Union, typing.Optional, types.UnionType)


def injected_parameters(function: Any, signature: inspect.Signature) -> frozenset[str]:
    source = inspect.unwrap(function.func if isinstance(function, functools.partial) else function)
    namespace = getattr(source, "__globals__", {})
    return frozenset(
        name
        for name, parameter in signature.parameters.items()
        if _is_one_of(parameter.default, _DEFAULTS)
        # Google's ADK goes by this name where there is no annotation.
        or (name == "tool_context" and parameter.annotation is parameter.empty)
        or any(map(_is_injected, _parts(parameter.annotation, namespace)))
    )


def _is_injected(part: Any) -> bool:
    if isinstance(part, ast.Name):
        return part.id in _TYPE_CHECKING_ONLY
    return _is_one_of(part, _FACTORIES if inspect.isfunction(part) else _CLASSES)


def _is_one_of(value: Any, known: Mapping[str, set[str]]) -> bool:
    kinds = (
        [value] if inspect.isfunction(value) else (value if isinstance(value, type) else type(value)).__mro__
    )
    return any(
        kind.__name__ in names and f"{kind.__module__}.".startswith(f"{package}.")
        for kind in kinds
        for package, names in known.items()
    )


def _parts(annotation: Any, namespace: Mapping[str, Any], depth: int = 0) -> Iterator[Any]:
    """The type itself, each member of a union, and `Annotated` markers; never a container's elements."""
    origin = typing.get_origin(annotation)
    if isinstance(annotation, typing.ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str | ast.expr):
        inner = _written(annotation, namespace)
    elif origin is typing.Annotated:
        first, *markers = typing.get_args(annotation)
        inner = [first, *(marker for marker in markers if not isinstance(marker, str))]
    else:
        inner = list(typing.get_args(annotation)) if origin in _UNIONS else []
    yield from () if inner else [origin or annotation]
    for each in inner if depth < 20 else ():  # An alias can name itself.
        yield from _parts(each, namespace, depth + 1)


def _written(node: str | ast.expr, namespace: Mapping[str, Any]) -> list[Any]:
    """One step into an annotation that is still text. Nothing is evaluated, so `Deps` may come later."""
    match node:
        case str(text) | ast.Constant(str(text)):
            try:
                return [ast.parse(text.strip(), mode="eval").body]
            except (SyntaxError, ValueError):
                return []
        case ast.BinOp(left, ast.BitOr(), right):
            return [left, right]
        case ast.Call(maker):
            return [maker]
        case ast.Subscript(head, index):
            first, *rest = index.elts if isinstance(index, ast.Tuple) and index.elts else [index]
            generic = _look_up(head, namespace)
            if generic is typing.Annotated:
                return [first, *(marker for marker in rest if not isinstance(marker, ast.Constant))]
            return [first, *rest] if any(generic is union for union in _UNIONS) else [head]
    found = _look_up(node, namespace)
    return [] if found is None else [found]


def _look_up(node: object, namespace: Mapping[str, Any]) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(_look_up(node.value, namespace), node.attr, None)
    return namespace.get(node.id) if isinstance(node, ast.Name) else None
