"""Runs many rules in one pass: a gate over all of them, then only the rules whose gate fired."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from parapet.errors import Refusal
from parapet.lazy import load_once
from parapet.scanners.rule import ScanRule, Span
from parapet.scanners.text import encode

#: Not UTF-8, so no pattern matches it or reaches across it.
BARRIER = b"\xff"
#: Joins the texts of one payload, each on lines of its own.
SEPARATOR = b"\n" + BARRIER + b"\n"


def joined(texts: Sequence[str], rewrite: Callable[[str], str] = str) -> bytes:
    """`rewrite` is applied to each text. It must neither drop a NUL nor read across one."""
    if (whole := rewrite("\0".join(texts))).count("\0") == len(texts) - 1:  # All at once is much quicker.
        return encode(whole).replace(b"\0", SEPARATOR)
    return SEPARATOR.join([encode(rewrite(text)) for text in texts])


def options(*, megabytes: int = 8) -> Any:
    import re2

    chosen = re2.Options()
    chosen.log_errors = False
    chosen.max_mem = megabytes << 20  # A ceiling on the automaton's cache, which grows as it is used.
    return chosen


@load_once
def compiled(pattern: str) -> Any:
    """A built-in pattern, for bytes. `^` and `$` match at each line."""
    import re2

    return re2.compile(f"(?m){pattern}".encode(), options())


class PatternSet:
    """Says which of many patterns match, in one pass."""

    def __init__(self, patterns: Sequence[str]) -> None:
        import re2

        self._set = re2.Set.SearchSet(options(megabytes=64))
        for pattern in patterns:
            self._set.Add(pattern)
        # RE2 reports running out of memory as "no match". This one matches whenever the pass finishes.
        self._finished = self._set.Add(r"\z")
        self._set.Compile()

    def fired(self, data: bytes) -> list[int]:
        (fired := self._set.Match(data) or []).sort()
        if not fired or fired.pop() != self._finished:
            raise Refusal("the scanner ran out of memory")
        return fired


class Engine:
    def __init__(self, rules: Sequence[ScanRule]) -> None:
        self._rules = rules
        gates = [(index, gate) for index, rule in enumerate(rules) for gate in rule.gates]
        self._owners = [index for index, _ in gates]
        self._gate = PatternSet([f"(?m){gate}" for _, gate in gates])

    def warm(self) -> None:
        for rule in self._rules:
            compiled(rule.pattern)

    def candidates(self, data: bytes) -> list[ScanRule]:
        """The rules that may find something in `data`."""
        if not (fired := self._gate.fired(data)):
            return []
        return [self._rules[index] for index in dict.fromkeys(self._owners[gate] for gate in fired)]


def spans(rule: ScanRule, data: bytes) -> Iterator[Span]:
    """What `rule` finds in `data`, lazily. Of joined texts, it is shown only the one with the candidate."""
    if rule.needs and not compiled(rule.needs).search(data):
        return
    pattern = compiled(rule.pattern)
    groups = range(1, pattern.groups + 1)
    reached, own, first, last = 0, data, 0, -1
    for match in pattern.finditer(data):
        group = next((group for group in groups if match.start(group) >= 0), 0) if groups else 0
        start, end = match.span(group)
        if start > last:
            first, last = _text_at(data, start)
            own = data[first:last]
        start, end = max(start, first) - first, min(end, last) - first
        # `locate` may reach past its candidate. Reading that stretch again would be quadratic.
        if end > max(start, reached - first) and (rule.check is None or rule.check(own, start, end)):
            for begins, ends in rule.locate(own, start, end) if rule.locate else [(start, end)]:
                reached = first + ends
                yield first + begins, reached


def _text_at(data: bytes, offset: int) -> Span:
    """Where the text lies that `offset` is in, or that follows the line break there."""
    before = data.rfind(SEPARATOR, 0, offset + 1)
    first = 0 if before < 0 else before + len(SEPARATOR)
    return first, len(data) if (after := data.find(SEPARATOR, first)) < 0 else after
