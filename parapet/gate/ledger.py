"""A call that leaves a trace: reading, deciding, spending its approval and counting it are one transaction.

A `Settlement` decides the call within a `Tally`, which locks, reads and writes the history and budgets
through `storage.py`.
"""

from __future__ import annotations

import decimal
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypedDict, TypeVar

from parapet import audit
from parapet.errors import Refusal, ignoring_faults, pass_on
from parapet.gate.block import Block, process
from parapet.gate.call import Call, CallState
from parapet.gate.context import Gatherer
from parapet.gate.history import NO_HISTORY, MemoryHistory, Past, StoredHistory
from parapet.gate.holding import Holder, answered
from parapet.gate.spending import Meter, TokenCount, amount_spent, estimate
from parapet.gate.steps import OnReview, Steps
from parapet.gate.storage import Storage, seconds
from parapet.gate.workers import guarded
from parapet.policy.decide import Plan, Verdict
from parapet.policy.load import Policies
from parapet.policy.load.checks import Budget
from parapet.policy.request import typed
from parapet.policy.vocabulary import MODEL, NUMBER, RECORDED_KEYS, RESULT, TOOL, show_path
from parapet.principal import Principal
from parapet.store.review import Request, Review, ReviewStore
from parapet.values.paths import Unfit

if TYPE_CHECKING:
    from parapet.store.database import Transaction


T = TypeVar("T")

Decide = Callable[[dict[str, Any]], tuple[T, bool]]
"""Takes the context keys that were read. Returns its result, and whether the call is to be counted."""

_ELSEWHERE = "this session's history is in another governor's store: give both governors the same store="
_NO_SESSION = 'a budget is kept per session: open governance() with session=True or session="<id>"'
_EMPTY = Past()
_DIVISION = decimal.Context(prec=400, traps=[decimal.Inexact])
_ATTEMPTS = 8


def is_recorded(state: CallState, policies: Policies, plan: Plan) -> bool:
    """Whether the call may read or add to a history or a budget."""
    if state.call.block and state.call.block.history:
        return True
    return policies.remembers and (
        state.call.resource.name in policies.budgeted_tools
        or not RECORDED_KEYS.isdisjoint(plan.all_keys)
        or any(is_counted(budget, state.call, plan) for budget in policies.wide_budgets)
    )


def is_counted(budget: Budget, call: Call, plan: Plan) -> bool:
    if call.gate is MODEL:
        # A model that cannot be told may be any budget's.
        return bool(budget.model) if isinstance(call.model, Refusal) else budget.counts_model(call.model_name)
    return call.gate in (TOOL, RESULT) and budget.counts_tool(call.resource.name, plan.target.labels)


class LedgerOptions(TypedDict, total=False):
    """The governor's options that go to its `Ledger`, which has their defaults."""

    session_ttl: float | None
    review_ttl: float
    review_key: str | bytes | None
    mask_key: str | bytes | None
    review_store: ReviewStore | None
    max_pending_reviews: int
    on_review: OnReview | None


class Ledger:
    """What a governor keeps its records with."""

    def __init__(
        self,
        gatherer: Gatherer,
        storage: Storage | None = None,
        *,
        session_ttl: float | None = None,
        review_ttl: float = 86400,
        review_key: str | bytes | None = None,
        mask_key: str | bytes | None = None,
        review_store: ReviewStore | None = None,
        max_pending_reviews: int = 50,
        on_review: OnReview | None = None,
    ) -> None:
        storage = storage or Storage()
        self.gatherer, self.storage = gatherer, storage
        gatherer.mask_key, self.keeps_mask_key = self._key(mask_key, "mask_key"), mask_key is None
        key = self._key(review_key, "review_key")
        self.session_ttl = None if session_ttl is None else seconds(session_ttl, "session_ttl")
        self.reviews = functools.partial(_reviews_in, storage, review_store)
        """May import SQLAlchemy, so ask for it before a time limit starts."""
        self.steps = Steps(on_review, lambda: storage.within(_reviews_in(storage, review_store).expire))
        ttl = seconds(review_ttl, "review_ttl")
        self.holder = Holder(gatherer, key, ttl, max_pending_reviews, self.steps)
        self.keeps_reviews = review_store is None or review_key is None

    def _key(self, given: str | bytes | None, name: str) -> Callable[[], bytes]:
        """The key that was given, or else the store's, which is read on first need."""
        if given is None:
            storage = self.storage
            return functools.cache(lambda: storage.within(storage.database().review_key))
        if not isinstance(given, str | bytes) or len(given) < 32:
            raise ValueError(f"{name} must be a random string of at least 32 characters or bytes")
        key = given.encode() if isinstance(given, str) else given
        return lambda: key

    def waits_for(
        self, state: CallState, policies: Policies, plan: Plan, principal: Principal
    ) -> Literal["store", "block"] | None:
        """What the call may wait for: the store, or another call of its block, which may be using it."""
        if not is_recorded(state, policies, plan):
            return None
        needed, optional = _tallies(state, policies, plan, principal, self)
        return (
            "store" if needed.uses_store or optional.uses_store else "block" if needed.reads_history else None
        )

    def amount(self, budget: Budget, state: CallState, policies: Policies) -> Decimal:
        """What the call adds to `budget`, or a `Refusal`. For a model, that is an estimate."""
        call = state.call
        if call.gate is not MODEL:
            return amount_of(budget, call.args)
        if budget.sum and not state.estimate:
            self.gatherer.gather(state, policies, frozenset({"chars"}))
            guess = estimate(state.context["chars"], call.payload, call.unscanned)
            state.estimate = guess if call.generates else TokenCount(guess.input)
        return amount_spent(budget, call.model_name, state.estimate or TokenCount(), policies.checks.prices)

    def meter(self, state: CallState, policies: Policies, rows: Sequence[_Row]) -> None:
        """Let the response replace the estimates that `rows` hold."""
        storage, model, prices = self.storage, state.call.model_name, policies.checks.prices
        guess = state.estimate or TokenCount()

        def amend_all(tokens: TokenCount) -> None:
            from parapet.store.usage import amend

            if tokens.output and not tokens.input:  # No prompt is free, so it went unreported.
                tokens = tokens._replace(input=guess.input)
            spent = [amount_spent(row.budget, model, tokens, prices) for row in rows]

            def step(tx: Transaction) -> None:
                for row, amount in zip(rows, spent, strict=True):
                    amend(tx, row.key, row.at, row.amount, amount)

            storage.transact(step, [row.key for row in rows], storage.deadline())

        def settle(tokens: TokenCount) -> None:
            try:
                guarded("settling", lambda: amend_all(tokens))
            except Refusal as refusal:  # The model has answered, and the estimate stays.
                audit.log("warning", "not_counted", {"error": str(refusal)})

        state.meter = Meter()
        state.meter.reservations.append(settle)
        state.meter.off_the_loop = storage.run_async

    def stores_return(self, state: CallState) -> bool:
        history = state.call.block.history if state.call.block else None
        if not (history and history.stored and state.policies):
            return False
        return "called" in _readers_of(state.call.block, state.policies, self).read

    def returned(self, state: CallState) -> None:
        """Add a tool, whose opening was allowed, to `context.session.called`."""
        history, change = (
            state.call.block.history if state.call.block else None,
            Past(called=[state.call.resource.name]),
        )
        if not history:
            return
        if history.stored and state.policies and state.call.principal:
            readers, tally = (
                _readers_of(state.call.block, state.policies, self),
                Tally(state, state.call.principal),
            )
            tally.stored, tally.change, tally.ttl = history.stored, change, readers.ttl
            if "called" in readers.enforced:
                self.count(tally, True)
            elif "called" not in readers.read or not self.try_to_count(tally, True):
                for each in history.stored:
                    each.unsaved.add(change)
        if history.memory:
            history.memory.add(change)

    def count(self, tally: Tally, counts: bool) -> dict[str, Any]:
        """Returns the context keys that were read."""
        return tally.run(self.storage, lambda read: (read, counts), is_slow=False)

    def try_to_count(self, tally: Tally, counts: bool) -> dict[str, Any]:
        try:
            return guarded("counting", lambda: self.count(tally, counts))
        except Refusal as refusal:
            audit.log("warning", "not_counted", {"error": str(refusal)})
            return {}


def _reviews_in(storage: Storage, given: ReviewStore | None) -> ReviewStore:
    if given is not None:
        return given
    from parapet.store.sql_reviews import SqlReviews

    return SqlReviews(storage.database())


class _Row(NamedTuple):
    """An estimate in the store."""

    budget: Budget
    key: str
    at: int
    amount: Decimal


class _Needs(NamedTuple):
    """The slow work that a verdict calls for before it can be acted on."""

    held_by: tuple[str, ...] = ()
    transforms: tuple[str, ...] = ()
    kinds: Mapping[str, frozenset[str]] = {}  # Never changed.


_NOTHING = _Needs()


class Settlement:
    """Nothing slow is done under a lock. A verdict that needs such work is dropped, and asked for again."""

    def __init__(
        self, ledger: Ledger, state: CallState, policies: Policies, plan: Plan, principal: Principal
    ) -> None:
        self._ledger, self._state, self._policies, self._plan = ledger, state, policies, plan
        self._principal = principal
        self._needed, self._optional = _tallies(state, policies, plan, principal, ledger)
        self._ready = _NOTHING
        self._request: Request | None = None
        self._altered: Any = None

    def settle(self, may_hold: bool) -> Verdict:
        state, ledger, needed = self._state, self._ledger, self._needed
        if "session" in self._plan.keys and not (
            needed.memory or needed.stored or "session" in state.context
        ):
            raise Refusal(NO_HISTORY)
        if state.call.gate is MODEL:
            self._estimate()
        for _ in range(_ATTEMPTS):
            asks = self._request is not None
            verdict, answer = needed.run(ledger.storage, self._attempt, is_slow=asks)
            if verdict:
                break
            if self._state.judged.if_approved and not may_hold:
                return self._state.judged
            self._prepare()
        else:
            raise Refusal("the session or budget kept changing while the call was prepared")
        if answer:
            ledger.holder.note(state, self._principal, *answer)
        is_allowed = verdict.effect == "allow"
        if self._optional.uses_store and not state.is_preview and (is_allowed or self._plan.shadows):
            self._optional.remembered = needed.remembered
            self._learn(ledger.try_to_count(self._optional, is_allowed))
        if is_allowed and not state.is_preview:
            needed.defer()
            if rows := needed.reserved + self._optional.reserved:
                ledger.meter(state, self._policies, rows)
        return verdict

    def _estimate(self) -> None:
        """Reading the prompt and loading the prices are not the store's time."""
        state, needed, optional = self._state, self._needed, self._optional
        for name, budget in needed.budgets.items():
            needed.estimates[name] = self._ledger.amount(budget, state, self._policies)
        can_alter, state.can_alter = state.can_alter, False  # A shadow must not use an iterator up.
        for name, budget in optional.budgets.items():
            with ignoring_faults():
                optional.estimates[name] = self._ledger.amount(budget, state, self._policies)
        state.can_alter = can_alter
        optional.budgets = {name: optional.budgets[name] for name in optional.estimates}

    def release(self, verdict: Verdict) -> None:
        """Put the altered text in place, once nothing more will read the original."""
        if verdict.transforms and not self._state.is_preview:
            self._state.payload = self._altered

    def _attempt(
        self, read: dict[str, Any]
    ) -> tuple[tuple[Verdict | None, tuple[Review, bool] | None], bool]:
        state, answer = self._state, None
        self._learn(read)
        verdict = state.decide(self._plan, self._principal)
        if self._needs(verdict) not in (self._ready, _NOTHING):
            return (None, None), False
        if verdict.effect == "review" and self._request:
            answer = self._ledger.reviews().submit(self._request, spend=not state.is_preview)
            verdict = answered(verdict, answer[0], is_preview=state.is_preview)
        return (verdict, answer), verdict.effect == "allow" and not state.is_preview

    def _needs(self, verdict: Verdict) -> _Needs:
        state = self._state
        held_by: tuple[str, ...] = ()
        if verdict.if_approved and state.call.raises:
            held_by, verdict = verdict.ids, verdict.if_approved
        return (
            _Needs(held_by) if state.is_preview else _Needs(held_by, verdict.transforms, verdict.alter_kinds)
        )

    def _prepare(self) -> None:
        state, ledger, needs = self._state, self._ledger, self._needs(self._state.judged)
        self._request = None
        if needs.held_by:
            ledger.reviews()
            self._request = ledger.holder.request(state, self._policies, self._principal, self._state.judged)
        if needs.transforms:
            ledger.gatherer.read(state)
            original = state.payload
            ledger.gatherer.alter(state, self._policies, needs.transforms, needs.kinds)
            self._altered, state.payload = state.payload, original
        self._ready = needs

    def _learn(self, read: dict[str, Any]) -> None:
        context = self._state.context
        context |= {**read, "usage": {**context.get("usage", {}), **read.get("usage", {})}}


class Tally:
    """One atomic step of reading, deciding and counting."""

    def __init__(self, state: CallState, principal: Principal, *, is_enforced: bool = False) -> None:
        self.is_enforced = is_enforced
        self._state, self._principal = state, principal
        self.memory: MemoryHistory | None = None
        self.remembered = _EMPTY
        """What the history in memory held before this call."""
        self.stored: tuple[StoredHistory, ...] = ()
        self.deferred: tuple[StoredHistory, ...] = ()
        """Named sessions that this call may leave unwritten."""
        self.ttl: float | None = None
        self.reads_history = False
        self.change = _EMPTY
        self.budgets: dict[str, Budget] = {}
        self.estimates: dict[str, Decimal] = {}
        self.reserved: list[_Row] = []

    @property
    def uses_store(self) -> bool:
        return bool(self.stored or self.budgets)

    def run(self, storage: Storage, decide: Decide[T], *, is_slow: bool) -> T:
        """`is_slow` says that `decide` itself asks a store."""
        if self.uses_store:
            storage.database()  # Importing SQLAlchemy is not the store's time.
        deadline, memory = storage.deadline(), self.memory
        lock = memory.deciding if memory and self.reads_history else None
        # Whoever holds it may be waiting for the store.
        if lock and not (lock.acquire(0) or lock.acquire(max(0, deadline - time.monotonic()))):
            raise storage.timed_out()
        try:
            read = {}
            if memory and self.reads_history:
                self.remembered = memory.past
                read["session"] = self._shown(self.remembered)
            if self.uses_store:
                result, counts = self._in_store(storage, deadline, read, decide)
            else:
                result, counts = storage.within(lambda: decide(read), deadline) if is_slow else decide(read)
            if memory and counts:
                memory.add(self.change)
            return result
        finally:
            if lock:
                lock.release()

    def defer(self) -> None:
        """Keep an allowed call's names for a governor, or a reload, that reads them later in the block."""
        for each in self.deferred:
            each.unsaved.add(Past(self.change.labels, self.change.called))

    def _in_store(
        self, storage: Storage, deadline: float, read: dict[str, Any], decide: Decide[T]
    ) -> tuple[T, bool]:
        from parapet.store.schema import key_of
        from parapet.store.sessions import SessionRow
        from parapet.store.usage import Account

        state, stored, budgets = self._state, self.stored, self.budgets
        # By the result gate, the call has been counted.
        amounts = self.estimates or {
            name: amount_of(budget, state.call.args) if state.call.gate is TOOL else Decimal(0)
            for name, budget in budgets.items()
        }
        if self.is_enforced and state.call.gate is TOOL:
            state.amounts = [(budgets[name], amount) for name, amount in amounts.items()]
        keys = {name: key_of("usage", name, *self._account(budget)) for name, budget in budgets.items()}
        sessions = {key_of("session", *each.name): each for each in stored}
        for each in stored:
            each.store = each.store or storage.url
            if each.store != storage.url:
                raise Refusal(_ELSEWHERE)

        reserved: list[_Row] = []

        def step(tx: Transaction) -> tuple[T, bool]:
            accounts = {name: Account(tx, key, budgets[name].window_seconds) for name, key in keys.items()}
            if accounts:
                read["usage"] = {name: each.total_with(amounts[name]) for name, each in accounts.items()}
            rows = {key: SessionRow(tx, key) for key in sessions}
            pasts = {key: Past(**row.fields).then(sessions[key].unsaved.past) for key, row in rows.items()}
            if rows:
                read["session"] = self._shown(functools.reduce(Past.beside, pasts.values(), self.remembered))
            result, counts = decide(read)
            reserved.clear()  # The transaction may be tried again.
            if counts:
                for name, account in accounts.items():
                    if budgets[name].model and budgets[name].sum:
                        reserved.append(
                            _Row(budgets[name], keys[name], account.add(amounts[name]), amounts[name])
                        )
                    elif amounts[name]:
                        account.add(amounts[name])
            for key, row in rows.items():
                past = pasts[key].then(self.change) if counts else pasts[key]
                if past.filled and past._asdict() != row.fields:
                    row.write(past._asdict(), self.ttl)
                else:
                    row.keep_alive(self.ttl)
            return result, counts

        outcome = storage.transact(step, [*keys.values(), *sessions], deadline)
        self.reserved = reserved
        return outcome

    def _account(self, budget: Budget) -> tuple[str | None, ...]:
        who = self._principal
        owners: dict[str, tuple[str, ...]] = {
            "principal": (who.tenant, who.id),
            "tenant": (who.tenant,),
            "all": (),
        }
        if budget.per == "session":
            if not (history := self._state.call.block.history if self._state.call.block else None):
                raise Refusal(_NO_SESSION)
            # The outermost, so that a nested block starts no new total.
            owners["session"] = (history.memory.id,) if history.memory else history.stored[0].name
        return (*budget.subject, budget.sum, budget.per, *owners[budget.per])

    def _shown(self, past: Past) -> dict[str, Any]:
        if (
            self._state.call.gate is RESULT
        ):  # The count is of the calls before this one, at both of its gates.
            past = past._replace(tool_calls=max(0, past.tool_calls - 1))
        return past._asdict()


def _tallies(
    state: CallState, policies: Policies, plan: Plan, principal: Principal, ledger: Ledger
) -> tuple[Tally, Tally]:
    """What enforced policies depend on, and what they do not: a fault in the second changes no outcome."""
    needed, optional = Tally(state, principal, is_enforced=True), Tally(state, principal)
    history = state.call.block.history if state.call.block and "session" not in state.context else None
    change = needed.change = optional.change = _change(state, plan)
    if history and history.memory:
        needed.memory, needed.reads_history = history.memory, "session" in plan.all_keys
    if history and history.stored:
        readers = _readers_of(state.call.block, policies, ledger)
        needed.ttl = optional.ttl = readers.ttl
        changes = change.filled | {"called"} if state.call.gate is TOOL else change.filled
        if readers.elsewhere and ("session" in plan.keys or changes & readers.elsewhere):
            raise Refusal(_ELSEWHERE)
        if "session" in plan.keys or change.filled & readers.enforced:
            needed.stored = history.stored
        elif "session" in plan.all_keys or change.filled & readers.read or readers.ttl:
            optional.stored = history.stored  # With a ttl, any call shows that the session is in use.
        if not needed.stored and (change.labels or change.called):
            needed.deferred = history.stored
    if "usage" in policies.keys and "usage" not in state.context:
        for name, budget in policies.checks.budgets.items():
            if not is_counted(budget, state.call, plan):
                continue
            if name in policies.enforced.budgets and (state.call.gate is not RESULT or "usage" in plan.keys):
                needed.budgets[name] = budget
            elif budget.per == "session" and not (state.call.block and state.call.block.history):
                continue
            elif (
                "usage" in plan.all_keys
                if state.call.gate is RESULT
                else budget.model or _is_countable(budget, state.call.args)
            ):
                optional.budgets[name] = budget
    return needed, optional


def amount_of(budget: Budget, args: Mapping[str, Any]) -> Decimal:
    """What a call with `args` adds to `budget`, exactly, or a `Refusal`."""
    if budget.sum is None:
        return Decimal(1)
    try:
        if args.get(budget.sum) is None:
            raise Unfit("is absent")
        kind, value = typed(args[budget.sum])
        if kind is not NUMBER:
            raise Unfit(f"is {kind}")
        if value < 0:
            raise Unfit("is negative")
        return _DIVISION.divide(*value.as_integer_ratio()) if isinstance(value, Fraction) else Decimal(value)
    except (Unfit, decimal.Inexact) as error:
        why = str(error) if isinstance(error, Unfit) else "has no exact decimal form"
    raise Refusal(f"a budget sums {show_path(('context', 'args', budget.sum))}, which {why}")


def _is_countable(budget: Budget, args: Mapping[str, Any]) -> bool:
    try:
        amount_of(budget, args)
    except Exception as error:  # noqa: BLE001 - no enforced policy reads this budget
        pass_on(error)
        return False
    return True


def _change(state: CallState, plan: Plan) -> Past:
    if state.call.gate is TOOL:
        return Past(
            plan.target.labels, () if state.call.reports_return else (state.call.resource.name,), tool_calls=1
        )
    return Past(model_calls=1) if state.call.gate is MODEL else _EMPTY


class Readers(NamedTuple):
    """The fields of `context.session` that the governors of a call and of its blocks read."""

    read: frozenset[str]
    enforced: frozenset[str]
    """The same, without the shadow policies."""
    elsewhere: frozenset[str]
    """Those that are enforced from another store, which this call cannot reach."""
    ttl: float | None
    """The longest, so that no reader loses a label sooner than it asked to."""


def _readers_of(block: Block | None, policies: Policies, ledger: Ledger) -> Readers:
    read, enforced, elsewhere = policies.read.session, policies.enforced.session, frozenset[str]()
    ttls = [ledger.session_ttl] if read else []
    while block:
        keeper = governor.keeper if (governor := block.governor or process.governor) else None
        if keeper and keeper.ledger is not ledger and (theirs := keeper.policies) and theirs.read.session:
            if keeper.ledger.storage.url == ledger.storage.url:
                read, enforced = read | theirs.read.session, enforced | theirs.enforced.session
                ttls.append(keeper.ledger.session_ttl)
            elif block.history and block.history.stored:
                elsewhere |= theirs.enforced.session
        block = block.outer
    return Readers(read, enforced, elsewhere, None if None in ttls else max(filter(None, ttls), default=None))
