"""The three decorators. Each works bare or with arguments, and keeps the function's signature."""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar, overload

import wrapt

from parapet.gate.guard import Guard, mark
from parapet.gate.lookups import FactsOption

F = TypeVar("F", bound=Callable[..., Any])
Names = str | Iterable[str]


@overload
def governed_tool(
    function: F,
    /,
    *,
    name: str | None = None,
    labels: Names = (),
    source: bool | None = None,
    facts: FactsOption | None = None,
    scan: Names | None = None,
) -> F: ...
@overload
def governed_tool(
    *,
    name: str | None = None,
    labels: Names = (),
    source: bool | None = None,
    facts: FactsOption | None = None,
    scan: Names | None = None,
) -> Callable[[F], F]: ...
def governed_tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    labels: Names = (),
    source: bool | None = None,
    facts: FactsOption | None = None,
    scan: Names | None = None,
) -> Any:
    """Decide each call before it runs, as `Tool::"<name>"`, and its result if a policy asks to.

    An answer may rely on a result once a model has been shown it; with `source=True` at once, and with
    `source=False` never. `facts` is a function, or a list of them, of some of the tool's parameters; what
    it returns becomes `context.facts`. `scan` names the only parameters whose text is scanned.
    `name` is by default the function's, and `labels` put the tool `in Label::"…"`.

    An async facts function of a sync tool runs under `asyncio.run` on another thread, so it cannot use Trio
    or a client of your event loop. If another task changes an argument during an async look-up, the call is
    denied. In an instance of a plain class, that misses a change which is undone in time, or made to a list
    that only its methods read.

    Scanners miss what is worked out later: a plain property, a relationship that is not yet loaded, a model's
    private attributes, and what a serializer writes only when it is given a context.
    """
    return _govern(function, "Tool", name=name, labels=labels, source=source, facts=facts, scan=scan)


@overload
def governed_model(function: F, /, *, name: str | None = None, scan: Names | None = None) -> F: ...
@overload
def governed_model(*, name: str | None = None, scan: Names | None = None) -> Callable[[F], F]: ...
def governed_model(function: Any = None, /, *, name: str | None = None, scan: Names | None = None) -> Any:
    """Decide on the text in the arguments before the model sees it, as `Model::"<name>"`.

    `scan` names the only parameters that hold the prompt. `extra_headers`, `extra_query`, `api_key` and
    `timeout` are left out. A parameter such as `system` or `instructions` is read as instructions.

    `context.model` is the argument `model`, and in a function that takes none, `name`. If the model may have
    come through `*args`, a policy or budget that depends on it denies the call.
    """
    return _govern(function, "Model", name=name, scan=scan)


@overload
def governed_answer(function: F, /, *, name: str | None = None, sources: str | None = None) -> F: ...
@overload
def governed_answer(*, name: str | None = None, sources: str | None = None) -> Callable[[F], F]: ...
def governed_answer(function: Any = None, /, *, name: str | None = None, sources: str | None = None) -> Any:
    """Decide on the return value before the caller sees any of it, as `Answer::"<name>"`.

    `sources` names a parameter whose value is added to the block's sources. A list holds several. A model's
    response is scored by its words, and any other structured answer as JSON.

    A stream passes straight through if no policy reads it. Otherwise it is held whole, or released by
    sentence if `checks.toml` says so. A held stream that the function returns is read before the return, so
    that a web handler can still send 403. An async stream needs an `async def` for that.
    """
    return _govern(function, "Answer", name=name, sources=sources)


def _govern(function: Any, resource_type: str, **options: Any) -> Any:
    def decorate(function: Any) -> Governed:
        mark(guard := Guard(function, resource_type, **options))
        guard.note_source()
        return Governed(guard)

    return decorate if function is None else decorate(function)


# The wrapt proxies that stand for governed functions. No comparison, copy or pickle sheds the gate.


class BoundGoverned(wrapt.BoundFunctionWrapper[Any, Any]):
    """A governed method, as an instance or class hands it out."""

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is BoundGoverned
            and self._self_parent is other._self_parent
            and self._self_instance is other._self_instance
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash((id(self._self_parent), id(self._self_instance)))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _bind(self._self_parent, copy.deepcopy(self._self_instance, memo), self._self_owner)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _bind, (self._self_parent, self._self_instance, self._self_owner)

    @property
    def __code__(self) -> Any:
        return self._self_parent.__code__

    @property
    def __closure__(self) -> Any:
        return self._self_parent.__closure__


class Governed(wrapt.FunctionWrapper[Any, Any]):
    """Equal only to itself: a proxy that equalled its function would let caches serve the bare one."""

    __bound_function_wrapper__ = BoundGoverned

    def __init__(self, guard: Guard) -> None:
        super().__init__(guard.function, guard.invoke)
        self._self_guard = guard
        self._self_twin: Any = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # wrapt's own would look for an instance, which only a `BoundGoverned` has.
        guard = self._self_guard
        return guard.invoke(guard.function, None, args, kwargs)

    def __eq__(self, other: object) -> bool:
        return self is other

    def __ne__(self, other: object) -> bool:
        return self is not other

    def __hash__(self) -> int:
        return id(self) >> 4

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        place = (getattr(self, "__module__", ""), getattr(self, "__qualname__", ""))
        try:
            if _find(*place) is self:
                return _find, place
        except (AttributeError, ImportError, TypeError, ValueError):
            pass
        return Governed, (self._self_guard,)

    # cloudpickle takes a proxy for a plain function, and rebuilds it from these two.

    @property
    def __code__(self) -> Any:
        return self._twin().__code__

    @property
    def __closure__(self) -> Any:
        return self._twin().__closure__

    def _twin(self) -> Any:
        if self._self_twin is None:
            function = self.__wrapped__
            self._self_twin = (
                _gated_twin(self._self_guard) if isinstance(function, types.FunctionType) else function
            )
        return self._self_twin


def with_guard(function: Any, guard: Guard) -> Callable[..., Any]:
    """A governed function, a method or a partial of either, with `guard` in place of its own."""
    if isinstance(function, functools.partial):
        twin = functools.partial(with_guard(function.func, guard), *function.args, **function.keywords)
        vars(twin).update(vars(function))
        return twin
    proxy: Callable[..., Any] = Governed(guard)
    if type(function) is BoundGoverned:
        proxy = _bind(proxy, function._self_instance, function._self_owner)
    return proxy


def guard_of(function: Any) -> Guard | None:
    """The guard of a governed function or method."""
    proxy = function._self_parent if type(function) is BoundGoverned else function
    return proxy._self_guard if type(proxy) is Governed else None


def instance_of(function: Any) -> Any:
    """What a governed method is bound to."""
    return function._self_instance if type(function) is BoundGoverned else None


def _find(module: str, qualname: str) -> Any:
    found: Any = importlib.import_module(module)
    for name in qualname.split("."):
        found = inspect.getattr_static(found, name)
    if type(found) in (classmethod, staticmethod):
        found = found.__func__
    if type(found) is not Governed:
        raise AttributeError(f"{module}.{qualname} is not a governed function")
    return found


def _bind(function: Any, instance: Any, owner: Any) -> Any:
    return function.__get__(instance, owner)


def _gated_twin(guard: Guard) -> Any:
    """A real function of the same kind and parameters, which calls the guard and uses no globals."""
    function, code = guard.function, guard.function.__code__
    names, rest, more = inspect.getargs(code)
    positional, keywords = names[: code.co_argcount], names[code.co_argcount :]
    starred, doubled = [f"*{rest}"] if rest else [], [f"**{more}"] if more else []
    declared = [*positional, *(starred or ["*"] * bool(keywords)), *keywords, *doubled]
    if code.co_posonlyargcount:
        declared.insert(code.co_posonlyargcount, "/")
    call = (
        f"__guard({', '.join([*positional, *starred, *(f'{name}={name}' for name in keywords), *doubled])})"
    )
    if inspect.isasyncgenfunction(function):
        kind, body = "async def", f"async for __item in {call}: yield __item"
    elif inspect.iscoroutinefunction(function):
        kind, body = "async def", f"return await {call}"
    else:
        kind, body = (
            "def",
            f"return (yield from {call})" if inspect.isgeneratorfunction(function) else f"return {call}",
        )
    # The source holds nothing but parameter names, which come from compiled code.
    namespace: dict[str, Any] = {}
    exec(f"def make(__guard):\n {kind} twin({', '.join(declared)}):\n  {body}\n return twin", namespace)
    twin = namespace["make"](guard)
    twin.__code__ = twin.__code__.replace(co_name=code.co_name, co_qualname=code.co_qualname)
    return twin
