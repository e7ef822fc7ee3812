"""What a model call spends: an estimate before it runs, and the usage that its response reports."""

from __future__ import annotations

import contextlib
import decimal
import inspect
import re
import types
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from contextvars import ContextVar
from decimal import Decimal
from typing import Any, NamedTuple

from parapet.errors import MissingExtra, Refusal, ignoring_faults
from parapet.gate.block import Reentry, current, steps, steps_async
from parapet.lazy import require_extra
from parapet.policy.load.checks import Budget, Price
from parapet.values.objects import is_from_sdk
from parapet.values.streams import ENDED, is_stream, unwrapped

_CHARS_PER_TOKEN = 4
_USUAL_OUTPUT = 1000
"""The tokens that are reserved for a response whose request sets no limit."""
_LIMITS = (
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "inferenceConfig.maxTokens"),
    *("config.max_output_tokens", "config.maxOutputTokens"),
)
_CHOICES = ("n", "config.candidate_count", "config.candidateCount")
_BEDROCK_ID = re.compile(r"arn:aws[\w-]*:bedrock:|[a-z][a-z-]+\.[a-z]")
_GOOGLE_PATH = re.compile(r"(projects/[^/]+/locations/[^/]+/)?(publishers/google/)?models/")
_NO_PRICE = (  # It does not quote the name, which is an argument of the call.
    "a budget sums this model's cost, but its price is unknown: add the name that the call gives it to "
    '[prices] in checks.toml, even if that is an alias of a router, as in [prices."my-alias"]'
)

# The names that the SDKs and frameworks use.
_HOLDERS = ("usage", "usage_metadata", "usage_details", "response.usage", "message.usage", "metadata.usage")
_INPUT = ("input_tokens", "prompt_tokens", "input_token_count", "prompt_token_count", "inputTokens")
_OUTPUT = (
    "output_tokens",
    "completion_tokens",
    "output_token_count",
    "candidates_token_count",
    "outputTokens",
)
_CACHE_READ = (
    "cache_read_input_tokens",
    "cacheReadInputTokens",
    "cache_read_tokens",
    "cached_content_token_count",
    "prompt_tokens_details.cached_tokens",
    "input_tokens_details.cached_tokens",
    "input_token_details.cache_read",
)
_CACHE_WRITE = (
    "cache_creation_input_tokens",
    "cacheWriteInputTokens",
    "cache_write_tokens",
    "input_tokens_details.cache_write_tokens",
    "prompt_tokens_details.cache_write_tokens",
    "input_token_details.cache_creation",
)
_MORE_INPUT = (
    *("cache_read_input_tokens", "cache_creation_input_tokens", "tool_use_prompt_token_count"),
    *("cacheReadInputTokens", "cacheWriteInputTokens"),
)
"""What these providers leave out of their count of the input."""
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "message_stop")


class TokenCount(NamedTuple):
    input: int = 0
    """With the cached ones."""
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0


def estimate(chars: int, *requests: Any) -> TokenCount:
    """`requests` may hold the call's options, of which the first to set one decides."""
    mappings = [each for each in requests if isinstance(each, Mapping)]
    options = [*(each.get("extra_body") for each in mappings), *mappings]
    limit = next(filter(None, (_count(each, *_LIMITS) for each in options)), _USUAL_OUTPUT)
    choices = next(filter(None, (_count(each, *_CHOICES) for each in options)), 1)
    return TokenCount(-(-chars // _CHARS_PER_TOKEN), limit * choices)


def amount_spent(budget: Budget, model: object, tokens: TokenCount, prices: Mapping[str, Price]) -> Decimal:
    if isinstance(model, Refusal) and (budget.model != "*" or budget.sum == "cost"):
        raise model
    if budget.sum != "cost":
        return Decimal(1 if budget.sum is None else tokens.input + tokens.output)
    if not isinstance(model, str):
        raise Refusal(_NO_PRICE)
    with decimal.localcontext(decimal.Context(prec=60)):
        if price := prices.get(model):
            return (tokens.input * price.input + tokens.output * price.output) / 1_000_000
        return _listed_cost(model, tokens)


def _listed_cost(model: str, tokens: TokenCount) -> Decimal:
    try:
        require_extra("prices", "genai_prices", needed_by="a model that [prices] does not list")
    except MissingExtra as missing:
        raise Refusal(str(missing)) from None
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read,
        cache_write_tokens=tokens.cache_write,
    )
    with contextlib.suppress(LookupError):  # Its text quotes the name.
        name, provider = _listed_as(model)
        return genai_prices.calc_price(usage, name, provider_id=provider).total_price
    raise Refusal(_NO_PRICE)


def _listed_as(model: str) -> tuple[str, str | None]:
    """A model's name in the list of prices, and whose part of the list has it."""
    if _BEDROCK_ID.match(model):
        return model, "aws"
    if path := _GOOGLE_PATH.match(model):
        return model[path.end() :], "google"
    return model, "litellm" if "/" in model else None  # LiteLLM's way is "provider/model".


def _at(value: Any, path: str) -> Any:
    for name in path.split("."):
        value = value.get(name) if isinstance(value, Mapping) else getattr(value, name, None)
    return value


def _is_last(event: Any) -> bool:
    return _at(event, "type") in _LAST_EVENTS or _at(event, "metadata.usage") is not None


def _count(value: Any, *paths: str) -> int:
    found = (_at(value, path) for path in paths)
    return next((each for each in found if type(each) is int and each > 0), 0)


def _reported(response: Any) -> TokenCount:
    usage = next((found for path in _HOLDERS if (found := _at(response, path)) is not None), None)
    if usage is None and isinstance(dumped := _at(response, "usageMetadata"), Mapping):  # As on the wire.
        usage = {re.sub("(?=[A-Z])", "_", name).lower(): count for name, count in dumped.items()}
    if usage is None:
        return TokenCount()
    # LiteLLM repeats Anthropic's counts beside a total that has them already.
    more = () if _count(usage, "prompt_tokens") else _MORE_INPUT
    return TokenCount(
        _count(usage, *_INPUT) + sum(_count(usage, name) for name in more),
        _count(usage, *_OUTPUT) + _count(usage, "thoughts_token_count"),
        _count(usage, *_CACHE_READ),
        _count(usage, *_CACHE_WRITE),
    )


class Meter:
    """Follows one model call's response, and settles what the gate reserved. With no reservation it idles."""

    def __init__(self) -> None:
        self.reservations: list[Callable[[TokenCount], None]] = []
        """Each replaces an estimate in the store, and raises nothing."""
        self.off_the_loop: Callable[[Callable[[], None]], Awaitable[None]] | None = None
        self._tokens = TokenCount()

    def see(self, response: Any) -> None:
        """Take a response, or a piece of one. A stream's counts are running totals."""
        if self.reservations:
            with ignoring_faults():
                self._tokens = TokenCount(*map(max, self._tokens, _reported(response)))

    def settle(self, response: Any = None, *, is_free: bool = False) -> None:
        """The response is complete. Frameworks fill a missing usage with zeros, so those settle nothing."""
        self.see(response)
        if any(self._tokens) or is_free:
            while self.reservations:
                self.reservations.pop()(self._tokens)

    async def settle_async(self, response: Any = None, *, is_free: bool = False) -> None:
        if self.reservations and self.off_the_loop:
            await self.off_the_loop(lambda: self.settle(response, is_free=is_free))

    @contextlib.contextmanager
    def taking_over(self) -> Iterator[None]:
        """Get the reservation of a governed function that only stands for the model call."""
        token = _heir.set(self)
        try:
            yield
        finally:
            _heir.reset(token)

    def watch(self, result: Any) -> Any:
        """`result`, which settles the call now or when it is complete."""
        if heir := _heir.get():
            vars(heir).update(vars(self))
        elif inspect.iscoroutine(result):
            return self._awaited(result)
        elif (stream := self._followed(result)) is not None:
            return stream
        else:
            self.settle(result)
        return result

    async def watch_async(self, result: Any) -> Any:
        if (stream := self._followed(result)) is not None:
            return stream
        await self.settle_async(result)
        return result

    async def _awaited(self, coroutine: Awaitable[Any]) -> Any:
        return await self.watch_async(await coroutine)

    def _followed(self, stream: Any) -> Any:
        if (wrapped := unwrapped(stream)) and is_stream(wrapped[0]):
            return wrapped[1](self._tapped(wrapped[0]))
        if is_from_sdk(stream) and hasattr(stream, "_iterator"):
            fields = vars(stream)  # Changed in place, so that the stream keeps its class.
            inner = fields["_iterator"]
            is_async = inspect.isasyncgen(inner)
            fields["_iterator"] = self._followed(
                self._to_last_async(inner) if is_async else self._to_last(inner)
            )
            return stream
        if is_from_sdk(stream) and isinstance(stream, Iterator | AsyncIterator):
            return self._tapped(stream)
        if isinstance(stream, types.GeneratorType):
            return self._to_its_end(stream)
        return self._to_its_end_async(stream) if isinstance(stream, types.AsyncGeneratorType) else None

    def _tapped(self, stream: Any) -> Any:
        from parapet.values.taps import tapped

        def tap(event: Any) -> None:
            if self._ends(stream, event):
                self.settle()

        async def tap_async(event: Any) -> None:
            if self._ends(stream, event):
                await self.settle_async()

        return tapped(stream, tap, tap_async)

    def _ends(self, stream: Any, event: Any) -> bool:
        """Take a stream's next event, and say whether the response is now complete."""
        if event is not ENDED:
            self.see(event)
            return _is_last(event)
        with ignoring_faults():  # LiteLLM keeps the provider's counts out of the chunks, unless it is asked.
            self.see({"usage": stream.final_usage()})
        return True

    def _to_last(self, events: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """An SDK's stream is one response, and a reader that has its last event need not ask for more."""
        with contextlib.closing(events):
            for event in events:
                if _is_last(event):
                    self.settle(event)
                yield event

    async def _to_last_async(self, events: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
        async with contextlib.aclosing(events):
            async for event in events:
                if _is_last(event):
                    await self.settle_async(event)
                yield event

    def _to_its_end(self, stream: Iterator[Any]) -> Generator[Any, Any, Any]:
        value = yield from steps(stream, Reentry(current.get()), self.see)
        self.settle()
        return value

    def _to_its_end_async(self, stream: AsyncIterator[Any]) -> AsyncGenerator[Any, Any]:
        return steps_async(stream, Reentry(current.get()), self.see, self.settle_async)


_heir: ContextVar[Meter | None] = ContextVar("parapet_meter", default=None)
