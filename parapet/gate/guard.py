"""A governed function, and one call of it: the gate before it, the function, and its result."""

from __future__ import annotations

import contextlib
import copy
import difflib
import functools
import inspect
import types
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from parapet.errors import GovernanceReviewRequired, Refusal, ignoring_faults
from parapet.gate.block import Reentry, ToolStep, current, process, steps_async
from parapet.gate.call import Call, CallState
from parapet.gate.decide import keeper_for
from parapet.gate.delivery import FINISHED, Delivery
from parapet.gate.lookups import FactsOption, ToolFacts, lookups
from parapet.gate.prompts import each_source
from parapet.gate.signature import Args, Binder, Kwargs, injected_parameters
from parapet.parts import Outcome
from parapet.policy.vocabulary import ANSWER, MODEL, RESULT, TOOL, Resource
from parapet.principal import names
from parapet.values import transport
from parapet.values.messages import model_of
from parapet.values.objects import SDK_PACKAGES
from parapet.values.streams import Held, Replay, is_stream

_UNCHANGED = contextlib.nullcontext()
invocations: ContextVar[list[Invocation] | None] = ContextVar("parapet_invocations", default=None)
"""An adapter sets this to learn of the calls that start in a request."""
_guards: weakref.WeakKeyDictionary[Guard, None] = weakref.WeakKeyDictionary()  # A set that keeps its order.


class Guard:
    """What a decorator knows of one function: its kind, its signature and its options."""

    takes_tickets: bool
    """Set once an adapter gates a wrapper around this function."""

    def __init__(
        self,
        function: Any,
        resource_type: str,
        *,
        name: str | None = None,
        labels: str | Iterable[str] = (),
        source: bool | None = None,
        facts: FactsOption | None = None,
        scan: str | Iterable[str] | None = None,
        sources: str | None = None,
        injected: frozenset[str] = frozenset(),
        keywords: tuple[str, ...] = (),
        gates_errors: bool = False,
    ) -> None:
        """The last three are for adapters.

        A framework fills in the `injected` parameters, and a schema declares the `keywords` that come
        through `**kwargs`. With `gates_errors`, what the tool raises passes its result gate.
        """
        inner = _underlying(function, resource_type)
        name = _own_name(inner) if name is None else name
        if not isinstance(name, str) or not name:
            raise TypeError("name= must be a string that is not empty")
        self.function, self.source, self.sources = function, source, sources
        self.gate = {"Tool": TOOL, "Model": MODEL}.get(resource_type)
        """The gate before the function. An answer has none."""
        self.gates_errors, self._keywords, self.takes_tickets = gates_errors, keywords, False
        self.binder = Binder(inner, name, is_method=_is_method(function, inner))
        if resource_type == "Tool":
            injected |= injected_parameters(inner, self.binder.signature)
        self.hidden = injected.union(filter(None, [self.binder.receiver]))
        """Parameters that neither policies nor scanners see."""
        self.scan = None if scan is None else frozenset(names(scan, "scan"))
        self.lookups = lookups(facts)
        for parameter in [
            *(self.scan or ()),
            *(each for lookup in self.lookups for each in lookup.required),
            *filter(None, [sources]),
        ]:
            if parameter not in self.binder.names and not self.binder.is_open:
                raise TypeError(
                    f'{name}() has no parameter "{parameter}", which scan=, facts= or sources= names'
                )
        if self.scan is not None and (undeclared := self.scan.difference(self.binder.names)):
            self.scan |= _with_rest(name, undeclared, self.binder)
        if self.scan is not None and resource_type == "Model":
            self.scan |= {"extra_body"}  # It can replace the messages.
        parameters = tuple(each for each in self.binder.names if each not in self.hidden) + keywords
        self.resource = Resource(
            resource_type, name, frozenset(names(labels, "labels")), parameters, self.binder.is_open
        )
        self._run = _runner(inner)
        self._is_bound = not isinstance(function, classmethod) and (
            inspect.ismethod(function)
            or inspect.isbuiltin(function)
            or isinstance(function, functools.partial)
        )
        process.resources.add(self.resource)
        _guards[self] = None
        if source is False:  # Also for a copy that was pickled in another process.
            self.note_source()

    def invoke(self, wrapped: Callable[..., Any], instance: Any, args: Args, kwargs: Kwargs) -> Any:
        """wrapt's entry: `wrapped` is already bound to `instance`, if there is one."""
        receiver = () if instance is None or self._is_bound else (instance,)
        if self.takes_tickets and is_handed_over(self, receiver + args, kwargs):
            return wrapped(*args, **kwargs)
        invocation = Invocation(self, wrapped, receiver, args, kwargs)
        if self.gates_errors and (started := invocations.get()) is not None:
            started.append(invocation)
        return self._run(invocation)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.invoke(self.function, None, args, kwargs)

    @property
    def options(self) -> dict[str, Any]:
        """What would make the same guard for another function."""
        return {
            "name": self.resource.name,
            "labels": self.resource.labels,
            "source": self.source,
            "facts": [lookup.function for lookup in self.lookups],
            "scan": self.scan,
            "sources": self.sources,
        }

    def note_source(self) -> None:
        """A prompt tells tools apart by name alone, so of two with one name, the later declaration holds."""
        name = self.resource.name
        if self.source is False:  # A framework may know it by its function's name.
            process.distrusted.update({name, getattr(self.function, "__name__", name)})
        elif self.resource.type == "Tool":
            process.distrusted.discard(name)

    def gating_errors(self) -> Guard:
        """This guard as an adapter uses it. It decides every call, so it takes no tickets."""
        twin = object.__new__(Guard)
        vars(twin).update(vars(self), gates_errors=True, takes_tickets=False)
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        make = functools.partial(
            Guard,
            **self.options,
            injected=self.hidden,
            keywords=self._keywords,
            gates_errors=self.gates_errors,
        )
        return make, (self.function, self.resource.type)


class _Unnamed(dict[str, Any]):
    """The arguments of `(*args, **kwargs)`. One that a policy misses may have come by position."""

    def get(self, name: str, default: Any = None, /) -> Any:
        if name not in self:
            raise Refusal(f'this tool takes *args, so a policy cannot tell which one is "{name}"')
        return self[name]


class Invocation:
    """Made where the function is called, so it belongs to that block wherever it goes on to run."""

    _has_gaps = False
    """Whether one of a model call's arguments is judged as a copy, without a credential or an address."""

    def __init__(
        self, guard: Guard, function: Callable[..., Any], receiver: Args, args: Args, kwargs: Kwargs
    ) -> None:
        self.guard, self.function = guard, function
        self.receiver, self.args, self.kwargs = receiver, args, kwargs
        self.block = current.get()
        self.opening: CallState | None = None
        """The passage through the gate before the function. An answer has none."""
        self.refusal: Refusal | None = None
        try:
            self.arguments = guard.binder.bind(receiver + args, kwargs)
        except Refusal as refusal:
            self.arguments, self.refusal = {}, refusal

    # The four kinds of function.

    def call(self) -> Any:
        if self.opening is None and (call := self._open()):
            self.opening = opening = self.keeper.enforce(call)
            if opening.entry:
                with self._inside():
                    return self.call()  # From here on.
        try:
            result = self._run()
            return result if self._ends_with(result) else self._delivery().of(result)
        except Exception as error:
            if not (failure := self._delivery().failure(error)):
                raise
        # Outside the handler, so that neither a denial nor an altered error is chained to the original.
        raise failure.allowed(self.keeper.enforce(failure.call))

    async def call_async(self) -> Any:
        with Reentry(self.block):
            if call := self._open():
                self.opening = await self.keeper.enforce_async(call)
            with self._inside() if self.opening and self.opening.entry else _UNCHANGED:
                if self.guard.gates_errors:
                    return await self._delivery().watch(self._run(), awaits=True)
                result = await self._run()
                return result if self._ends_with(result) else await self._delivery().of_async(result)

    def stream(self) -> Generator[Any, Any, Any]:
        with Reentry(self.block):
            items = self.call()
        return (yield from items)

    def stream_async(self) -> AsyncGenerator[Any, Any]:
        async def start() -> Any:
            if call := self._open():
                self.opening = await self.keeper.enforce_async(call)
            with self._inside() if self.opening and self.opening.entry else _UNCHANGED:
                return await self._delivery().watch(self._run())

        return steps_async(start, Reentry(self.block))

    async def held_async(self) -> GovernanceReviewRequired | None:
        """Ask, in place of calling, whether this call waits for a person. See `Gatekeeper.held_async`."""
        call = self._open()
        return await self.keeper.held_async(call) if call else None

    async def pass_aside(self, said: Any) -> Any:
        """Put through the result gate what a running tool sends beside its result, such as its progress."""
        opening = self.opening
        if opening is None or not self.keeper.gates_result(opening.call, streamed=False):
            return said
        return (await self.keeper.enforce_async(self.closing(said).but(entry=None))).payload

    def step(self) -> Reentry:
        """The block in which the function's code runs."""
        entry = self.opening.entry if self.opening else None
        return ToolStep(self.block, entry) if entry else Reentry(self.block)

    def _inside(self) -> Reentry:
        """Enter a tool whose call is part of a conversation."""
        if self.block:
            self.block = self.block.inside_tool(self.opening.entry if self.opening else None)
            if self.guard.source is False:
                self.block.conversation.entries.distrusted.add(self.guard.resource.name)
        return self.step()

    def _open(self) -> Call | None:
        guard, block = self.guard, self.block
        self.keeper = keeper_for(block)
        if (gate := guard.gate) is None:
            self._add_given_sources()
            return None
        scanned = visible = self.arguments
        if guard.hidden:
            scanned = visible = {name: value for name, value in visible.items() if name not in guard.hidden}
        if gate is MODEL:
            visible = transport.without_credentials(visible, keep=guard.scan or ())
        if guard.scan is not None:
            scanned = {name: value for name, value in visible.items() if name in guard.scan}
        elif gate is MODEL:
            scanned = transport.without_addresses(visible)
        self.scanned = scanned
        principal = block.principal if block else None
        if gate is TOOL:
            args = _Unnamed(visible) if guard.binder.names_nothing and self.args else visible
            facts = ToolFacts(guard.lookups, self.arguments) if guard.lookups else None
            has_history = block is not None and block.history is not None
            return Call(
                gate, guard.resource, block, principal, scanned, args, self.refusal, facts, has_history
            )
        self._has_gaps = any(value is not self.arguments[name] for name, value in scanned.items())
        if (model := model_of(visible)) is None:
            model = guard.binder.model(self.receiver + self.args, self.kwargs)
        return Call(
            gate,
            guard.resource,
            block,
            principal,
            scanned,
            refusal=self.refusal,
            model=model,
            unscanned=transport.left_out(visible, scanned),
            starts_loop=transport.starts_loop(visible, guard.function),
        )

    def closing(self, result: Any) -> Call:
        """The call for the gate after the function."""
        refusal = result.refusal if isinstance(result, Held) else self.refusal
        if opening := self.opening:
            call = opening.call
            return Call(
                RESULT,
                call.resource,
                call.block,
                call.principal,
                result,
                call.args,
                refusal,
                call.facts,
                entry=opening.entry,
            )
        principal = self.block.principal if self.block else None
        return Call(ANSWER, self.guard.resource, self.block, principal, result, refusal=refusal)

    def _delivery(self) -> Delivery:
        guard = self.guard
        return Delivery(
            self.keeper,
            self.opening,
            self.closing,
            self.step,
            is_source=bool(guard.source),
            gates_errors=guard.gates_errors,
        )

    def _add_given_sources(self) -> None:
        given = self.arguments.get(self.guard.sources) if self.guard.sources else None
        if given is not None and self.block and self.keeper.reads_conversation:
            sources = [self.block.conversation.entries.add_document(source) for source in each_source(given)]
            if is_stream(given):
                self._replace({str(self.guard.sources): Replay(sources)})

    def _replace(self, changes: dict[str, Any]) -> None:
        args, self.kwargs = self.guard.binder.rebind(self.receiver + self.args, self.kwargs, changes)
        self.args = args[len(self.receiver) :]

    def _run(self) -> Any:
        if self.opening and self.opening.call.revealed:
            self._replace({**self.opening.call.revealed})
        if self.opening and (allowed := self.opening.payload) is not self.scanned:
            for name in self.scanned.keys() - allowed.keys():  # A keyword that was itself redacted.
                del self.kwargs[name]
            self._replace({name: new for name, new in allowed.items() if new is not self.scanned.get(name)})
        if self._has_gaps and self.opening:
            self._replace(transport.left_out(transport.restored(allowed, self.arguments), allowed))
        if self.opening and self.opening.meter:
            return self.opening.meter.watch(self.function(*self.args, **self.kwargs))
        return self.function(*self.args, **self.kwargs)

    def _ends_with(self, result: Any) -> bool:
        """End the call here if a `Delivery` is sure to have nothing to do, as for most calls."""
        opening, policies = self.opening, self.keeper.policies
        if not opening or not policies or opening.call.reports_return or self.guard.source:
            return False
        if type(result) not in FINISHED or RESULT in policies.planner.gates:
            return False
        if opening.entry:
            if opening.entry.sighting:
                if self.keeper.return_is_slow(opening, result):
                    return False
                self.keeper.returned(opening, result)
            opening.entry.end(Outcome.RETURNED)
        return True


def guards() -> dict[Resource, Guard]:
    """The latest guard of each resource, among those that the application still holds."""
    alive = filter(None, (reference() for reference in _guards.keyrefs()))
    return {guard.resource: guard for guard in alive if guard.resource in process.resources}


class _Marks(list[Guard]):
    """The guards written for one bare function. A pickle of the function leaves them behind."""

    owner: object = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Marks, ()


def mark(guard: Guard) -> None:
    """Note a tool's guard on the functions under it, since a framework may have registered one already."""
    function, seen = guard.function, set()
    while guard.resource.type == "Tool" and type(function) is types.FunctionType and function not in seen:
        seen.add(function)
        others = [each for each in marked(function) if each.options != guard.options]
        marks = vars(function)["_parapet_guards"] = _Marks([*others[:1], guard])  # Two show an ambiguity.
        marks.owner, function = function, getattr(function, "__wrapped__", None)


def marked(function: Any) -> list[Guard]:
    marks = getattr(function, "_parapet_guards", None)
    # functools.wraps copies the note to functions that it is not about.
    return marks if isinstance(marks, _Marks) and marks.owner is function else []


def _underlying(function: Any, resource_type: str) -> Any:
    inner = function.__func__ if isinstance(function, classmethod | staticmethod) else function
    is_wrapper = inspect.ismethoddescriptor(inner) and callable(inner) and hasattr(inner, "cache_info")
    if (
        inspect.isfunction(inner)
        or inspect.ismethod(inner)
        or inspect.isbuiltin(inner)
        or is_wrapper
        or isinstance(inner, functools.partial)
    ):
        return inner
    decorator = f"@governed_{resource_type.lower()}"
    if isinstance(inner, str):
        raise TypeError(f'{decorator} takes its name as a keyword: {decorator}(name="…")')
    # A framework's tool object has already taken the bare function, and would go on calling that.
    raise TypeError(
        f"{decorator} takes a function, not a {type(inner).__name__}: put it directly above `def`, "
        "under any framework's decorator"
    )


def _with_rest(name: str, undeclared: frozenset[str], binder: Binder) -> set[str]:
    """`scan=` may name a keyword of `**kwargs`. It could also arrive in `*args`, or be a slip."""
    parameters = binder.signature.parameters
    for word in undeclared:
        if close := difflib.get_close_matches(word, parameters, n=1, cutoff=0.8):
            raise TypeError(
                f'scan= names "{word}", which {name}() does not declare: it has {parameters[close[0]]}'
            )
    return {each.name for each in parameters.values() if each.kind is each.VAR_POSITIONAL}


def _own_name(function: Any) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    cells = function.__closure__ or () if type(function) is types.FunctionType else ()
    if not hasattr(function, "__wrapped__") and any(map(_holds_function, cells)):
        kinds = [each.kind for each in inspect.signature(function).parameters.values()]
        if kinds == [inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD]:
            # Under a wrapper's name, the function would escape every policy that names it.
            raise TypeError(
                f"{function.__qualname__} looks like a wrapper that hides a function's name and "
                "parameters: give it @functools.wraps, or pass name="
            )
    return str(getattr(function, "__name__", ""))


def _holds_function(cell: types.CellType) -> bool:
    return cell != types.CellType() and inspect.isfunction(cell.cell_contents)


def _is_method(function: Any, inner: Any) -> bool:
    """Whether the signature of `inner` starts with a receiver."""
    if isinstance(function, classmethod | staticmethod):
        return isinstance(function, classmethod)
    if inspect.ismethod(inner) or isinstance(inner, functools.partial):
        return False
    first = next(iter(inspect.signature(inner).parameters), None)
    *owners, _ = getattr(inner, "__qualname__", "").split(".")
    return first == "self" or (first == "cls" and bool(owners) and owners[-1] != "<locals>")


def _runner(function: Any) -> Callable[[Invocation], Any]:
    # The SDKs wrap their async methods in plain functions that only check the arguments.
    in_sdk = str(getattr(function, "__module__", "")).partition(".")[0] in SDK_PACKAGES
    if inspect.iscoroutinefunction(inspect.unwrap(function) if in_sdk else function):
        return Invocation.call_async
    if inspect.isasyncgenfunction(function):
        return Invocation.stream_async
    return Invocation.stream if inspect.isgeneratorfunction(function) else Invocation.call


# An adapter may reach a governed function only through someone else's wrapper, such as a cache, which may
# never call it. So the adapter gates the wrapper, and the function's own gate lets that call through, once.


class _Ticket:
    def __init__(self, guard: Guard, arguments: Mapping[str, Any], hidden: frozenset[str]) -> None:
        self.guard, self.block, self.arguments, self.hidden = guard, current.get(), arguments, hidden
        self.snapshot = copy.deepcopy(self._visible(arguments))
        self.unused = [True]

    def _visible(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in arguments.items() if name not in self.hidden}

    def take(self, guard: Guard, arguments: Mapping[str, Any]) -> bool:
        # Identity tells 1 from True, and the snapshot shows a list that the wrapper changed in place.
        return (
            guard is self.guard
            and current.get() is self.block
            and all(self.arguments.get(name, value) is value for name, value in arguments.items())
            and self._visible(arguments) == self.snapshot
            and self.unused.pop()
        )


_ticket: ContextVar[_Ticket | None] = ContextVar("parapet_ticket", default=None)


@contextlib.contextmanager
def handed_over(guard: Guard, arguments: Mapping[str, Any], hidden: frozenset[str]) -> Iterator[None]:
    """Within this block, `guard` does not decide again the call that has just been allowed."""
    ticket = None
    with ignoring_faults():  # Arguments that cannot be copied are decided twice.
        ticket = _Ticket(guard, arguments, hidden | guard.hidden)
    guard.takes_tickets = True
    token = _ticket.set(ticket)
    try:
        yield
    finally:
        _ticket.reset(token)
        if ticket:
            ticket.unused.clear()  # A task that the wrapper started still sees it.


def is_handed_over(guard: Guard, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    with ignoring_faults():  # A used ticket, or any doubt, means a new decision.
        ticket = _ticket.get()
        return ticket is not None and ticket.take(guard, guard.binder.bind(args, kwargs))
    return False
