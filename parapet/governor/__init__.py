"""`Governor`: a policy folder in force."""

from __future__ import annotations

import dataclasses
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, Unpack

from parapet import audit
from parapet.decision import Decision
from parapet.errors import PolicyError
from parapet.gate.block import process
from parapet.gate.call import CallState, input_call, output_call, tool_call
from parapet.gate.context import Gatherer
from parapet.gate.decide import Gatekeeper, OnDecision, Sink
from parapet.gate.ledger import Ledger, LedgerOptions
from parapet.gate.lookups import FactsOption
from parapet.gate.outcome import decision_of
from parapet.gate.reviews import Reviews
from parapet.gate.storage import STORE_TIMEOUT, Storage, seconds
from parapet.governor.near_misses import NearMisses
from parapet.governor.supply import FolderSupply, Options, Read, Status, Supply
from parapet.locks import ForkSafeLock
from parapet.parts import Outcome
from parapet.policy.load import Backends, Policies, load
from parapet.policy.load.folder import Files
from parapet.policy.load.names import unknown_names
from parapet.principal import Principal, Uid
from parapet.scanners import Scanner
from parapet.scorers import GroundednessScorer, Grounding, Judge, Scorers

if TYPE_CHECKING:
    from parapet.control.keys import PrivateKey
    from parapet.governor.bundles import PublicKeys
    from parapet.governor.plane import ManagedOptions


Who = Principal | str | None


class Governor:
    """Decides calls by one policy folder. Safe to share between threads and tasks.

    `check_input`, `authorize_tool` and `check_output` decide for `principal`, or else for the block's. With
    `raise_on_deny=False` they queue no review and spend no approval, but an allowed call still counts in
    history and budgets. They cannot hand text back, so they reveal no mask, and deny a generator that they
    would have to read and text that an alter would change.
    """

    _policies: Policies

    def __init__(
        self,
        supply: Supply,
        *,
        on_decision: OnDecision | None = None,
        log_decisions: bool = True,
        groundedness: str | GroundednessScorer = "lexical",
        judge: str | Judge = "nli",
        injection: str | Scanner = "rules",
        scanners: Sequence[Scanner] = (),
        transforms: Mapping[str, Callable[[str], str]] | None = None,
        check_timeout: float = 30.0,
        store: str | None = None,
        store_timeout: float = STORE_TIMEOUT,
        **for_ledger: Unpack[LedgerOptions],
    ) -> None:
        """Use `from_policy_dir`."""
        if unknown := for_ledger.keys() - LedgerOptions.__optional_keys__:
            raise TypeError(f"a governor has no option {min(unknown)!r}")
        transforms = dict(transforms or {})
        callbacks = [each for each in (on_decision, for_ledger.get("on_review")) if each is not None]
        for function in [*transforms.values(), *callbacks]:
            if not callable(function) or inspect.iscoroutinefunction(function):
                raise TypeError(
                    "on_review, on_decision and each transform must be a function that is not async"
                )
        if "redact" in transforms:
            raise ValueError('"redact" is built in: give your transform another name')
        backends = Backends(Scorers(groundedness=groundedness, judge=judge), injection, scanners, transforms)
        ledger = Ledger(
            Gatherer(backends, seconds(check_timeout, "check_timeout")),
            Storage(store, store_timeout),
            **for_ledger,
        )
        self.keeper = Gatekeeper(None, ledger, on_decision)
        """The gate that the decorators and adapters hand their calls to. It is no part of the public API."""
        self.keeper.logs_decisions = log_decisions is not False  # A stray None must not end the trail.
        self.reviews = Reviews(self.keeper)
        self._supply, self._reloading = supply, ForkSafeLock()
        self._called: set[Uid] = set()
        audit.encoder()
        supply.begin(self._install, self._reload, self.keeper)

    @classmethod
    def from_policy_dir(
        cls, path: str | os.PathLike[str], *, watch: bool = False, **options: Unpack[Options]
    ) -> Self:
        """Load a policy folder, or raise `PolicyError`. It takes the options of `configure`."""
        return cls(FolderSupply(path, watch), **options)

    @staticmethod
    def from_bundle(
        file: str | os.PathLike[str],
        *,
        public_keys: PublicKeys,
        audience: str = "default",
        min_serial: int = 0,
        **options: Unpack[Options],
    ) -> Governor:
        """Load a bundle that one of `public_keys` signed, or raise `PolicyError`.

        A key is a path, PEM text or a key object. The bundle must be for `audience`, with a serial of at
        least `min_serial`. The other options are those of `configure`, except `watch`: `reload()` reads the
        file again.
        """
        from parapet.governor.bundles import from_file

        return Governor(from_file(Path(file), public_keys, audience, min_serial), **options)

    @staticmethod
    def from_control_plane(
        url: str, *, key: PrivateKey, public_keys: PublicKeys, **options: Unpack[ManagedOptions]
    ) -> Governor:
        """Follow a control plane's bundles, as the agent that `key` is enrolled for, and report to it.

        Raises `PolicyError` if neither the control plane nor the disk has a bundle that can be trusted.

        It takes the options of `from_bundle`, and these. Times are in seconds.
        poll_interval=30: shortened by up to 20% at random. `reload()` polls at once.
        max_age=None: deny every call once the bundle has expired, or gone unconfirmed for this long.
        cache=".parapet/bundles": where the last good bundle is kept. Use a disk that outlives the process.
        timeout=10: for a whole request, apart from the DNS look-up, and for delivering decisions at exit.
        tls=None: an `ssl.SSLContext`. By default the system's roots, or those in `SSL_CERT_FILE`.
        queue_size=50_000: decisions that may wait in memory. Past it, new ones are dropped and counted.
        remote_reviews=True: False keeps reviews in `store`, where history and budgets always are.
        share_review_args=False: True, or names of arguments, to show them to approvers without secrets.

        No redirect is followed and no proxy is used. The server is also told each process's host name and id,
        and the session id of a held call.
        """
        from parapet.governor.plane import PlaneSupply

        supply = PlaneSupply(url, key=key, public_keys=public_keys, **options)
        return Governor(supply, **supply.options)

    @property
    def status(self) -> Status:
        status = self._supply.status
        return dataclasses.replace(status, warnings=(*status.warnings, *self._near_misses.warnings))

    def reload(self) -> Status:
        """Replace all the policies, or raise `PolicyError` and keep the old ones. Calls go on meanwhile."""
        return self._reload()

    def _reload(self, read: Read | None = None) -> Status:
        with self._reloading:
            try:
                self._supply.refresh(self._install, read)
            except Exception as error:
                why = str(error) if isinstance(error, PolicyError) else type(error).__name__
                self._supply.failed(why)
                audit.log("error", "policy_reload_failed", {"error": why})
                raise
            return self.status

    def add_sink(self, sink: Sink) -> None:
        """Give `sink` each decision's audit event, on the caller's thread. It must not block or change it."""
        if not callable(sink) or inspect.iscoroutinefunction(sink):
            raise TypeError("a sink must be a function that is not async")
        with self._reloading:
            self.keeper.sinks += (sink,)

    def verify(self) -> None:
        """Raise `PolicyError` for names in the policies that nothing declares. Import your tools first.

        Raise `StoreError` if the policies need the store, and it cannot be written.

        It checks roles and groups only if `entities.json` declares any, and never users, claims or facts. For
        policies that only read `context.session`, it tries the store only if you have named one.
        """
        if problems := unknown_names(self._policies, process.resources.copy()):
            raise PolicyError(*problems)
        self._verify_store()

    def warm(self) -> None:
        """Load the scanners and models that the policies need, so that no call waits for them.

        Opens the store too, as `verify` does.
        """
        self._verify_store()
        self.keeper.gatherer.warm_at_start(self._policies)

    def close(self) -> None:
        """Stop following changes, deliver queued decisions and close the store. The policies stay."""
        self._supply.close()
        self.keeper.ledger.storage.close()

    def check_input(
        self, prompt: Any, *, name: str = "model", principal: Who = None, raise_on_deny: bool = True
    ) -> Decision:
        """The model input gate. `prompt` is a string, messages, or the arguments of a whole request."""
        call = input_call(prompt, name, principal, raise_on_deny)
        return _checked(self.keeper.enforce(call))

    async def check_input_async(
        self, prompt: Any, *, name: str = "model", principal: Who = None, raise_on_deny: bool = True
    ) -> Decision:
        call = input_call(prompt, name, principal, raise_on_deny)
        return _checked(await self.keeper.enforce_async(call))

    def authorize_tool(
        self,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        labels: str | Iterable[str] = (),
        facts: FactsOption | None = None,
        principal: Who = None,
        raise_on_deny: bool = True,
    ) -> Decision:
        """The tool call gate. Include the tool's defaults in `args`: policies see only what is there."""
        call = tool_call(name, args, labels, facts, principal, raise_on_deny)
        return _checked(self.keeper.enforce(call))

    async def authorize_tool_async(
        self,
        name: str,
        args: Mapping[str, Any] | None = None,
        *,
        labels: str | Iterable[str] = (),
        facts: FactsOption | None = None,
        principal: Who = None,
        raise_on_deny: bool = True,
    ) -> Decision:
        call = tool_call(name, args, labels, facts, principal, raise_on_deny)
        return _checked(await self.keeper.enforce_async(call))

    def check_output(
        self,
        answer: Any,
        *,
        sources: Any = (),
        name: str = "answer",
        principal: Who = None,
        raise_on_deny: bool = True,
    ) -> Decision:
        """The answer gate. `sources` count beside the block's, for this answer alone."""
        call = output_call(answer, sources, name, principal, raise_on_deny)
        return _checked(self.keeper.enforce(call))

    async def check_output_async(
        self,
        answer: Any,
        *,
        sources: Any = (),
        name: str = "answer",
        principal: Who = None,
        raise_on_deny: bool = True,
    ) -> Decision:
        call = output_call(answer, sources, name, principal, raise_on_deny)
        return _checked(await self.keeper.enforce_async(call))

    def grounding(self, answer: Any, *, sources: Any = ()) -> Grounding:
        """For debugging: the scorer's view of each claim. It holds the answer's text, and is never logged."""
        state = CallState(output_call(answer, sources, "answer"), self._policies)
        return self.keeper.gatherer.grounding(state, self._policies)

    def _verify_store(self) -> None:
        ledger = self.keeper.ledger
        ledger.storage.verify(
            self._policies, keeps_reviews=ledger.keeps_reviews, keeps_mask_key=ledger.keeps_mask_key
        )

    def _install(self, files: Files) -> Policies:
        keeper = self.keeper
        generation = keeper.policies.generation + 1 if keeper.policies else 1
        policies = load(files, keeper.gatherer.backends, origin=self._supply.origin, generation=generation)
        self._policies, self._near_misses = policies, NearMisses(policies, process.resources, self._called)
        keeper.install(policies)
        return policies


def _checked(state: CallState) -> Decision:
    """An allowed tool call is taken to have run."""
    if state.entry:
        state.entry.end(Outcome.RETURNED)
    return decision_of(state, state.verdict)


def configure(
    policy_dir: str | os.PathLike[str] | Governor, *, watch: bool = False, **options: Unpack[Options]
) -> Governor:
    """Make a policy folder, or a `Governor`, the default of this process. It may follow the decorators.

    Times are in seconds.
    watch=False: reload within a second of an edit. A file that is half written but valid is taken as it is.
    groundedness="lexical": or "nli", "hhem" or a scorer.
    judge="nli": or "slm" or a judge.
    injection="rules": or "semantic", or a scanner, which runs in place of the rules.
    scanners=(), transforms=None: your own scanners, and your functions from `str` to `str` by name.
    check_timeout=30: for a model, or your scanner, scorer, transform or facts function, but not a sync
        tool's plain facts function. Loading a model has 15 minutes more. A process runs 64 checks at a
        time, and one that hangs keeps its place.
    store=None: a database URL. By default `PARAPET_STORE`, or else SQLite at `.parapet/store.db`.
    store_timeout=5: for each request to the store. A held call may make three.
    session_ttl=None: how long a named session is kept after its last use. By default for good.
    review_ttl=86400: from a hold until its review and any answer expire.
    max_pending_reviews=50: for each principal. Past it, a new held call is denied.
    review_store=None: your own `parapet.store.review.ReviewStore`.
    review_key=None, mask_key=None: secrets of at least 32 characters, in place of the store's key. A new
        key strands open approvals and rejections, or the masks in stored histories.
    on_decision=None: called with the `Decision`, the principal's uid, a `Snapshot`, the resource's uid and
        the audit event's context. Like `on_review` it holds the call up, and changes nothing if it raises.
    on_review=None: called with a step and the review, without its arguments. No timer runs, so an expiry is
        told once a call is held or reviews are listed. A step is lost if the process dies first.
    log_decisions=True: False leaves decisions to the sinks alone. Other events are still logged.
    """
    if not isinstance(policy_dir, Governor):
        policy_dir = Governor.from_policy_dir(policy_dir, watch=watch, **options)
    elif watch or options:
        raise TypeError("a Governor already has its options: give them where it is made")
    process.governor = policy_dir
    return policy_dir
