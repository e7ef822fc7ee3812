"""All the scanners of one policy folder, behind one door."""

from __future__ import annotations

import functools
import importlib
import itertools
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

from parapet.errors import Refusal
from parapet.lazy import load_once
from parapet.scanners import redaction, unfinished
from parapet.scanners.allow import AllowList
from parapet.scanners.columns import Cells, has_columns
from parapet.scanners.engine import Engine, compiled, joined, spans
from parapet.scanners.finding import KEYS, Finding, Scanner
from parapet.scanners.memory import Memory, digest
from parapet.scanners.patterns import Patterns
from parapet.scanners.plugin import Plugin
from parapet.scanners.rule import ScanRule, Span
from parapet.scanners.text import character_spans, encode, normalise, original_spans

T = TypeVar("T")

#: The most characters in one payload. A longer one is refused, never cut short.
MAX_CHARS = 32 * 2**20

_RULE_MODULES = {"pii": "pii", "secrets": "secrets", "injection": "injection.rules"}
# Run together, these two would multiply each other's states, and new text would be slow for a long time.
_SHAPES, _PHRASES = frozenset({"pii", "secrets"}), frozenset({"injection"})
_REDACTED_KEYS = frozenset({"pii", "secrets", "patterns"})
_REDACTION_PASSES = 8
_BLOCK_CHARS = 4096
_SAMPLE_STEP = 17  # A prime, so that the sample meets every field of a row.
_REMEMBERED_BLOCKS = 20_000
_MOST_REMEMBERED_FINDINGS = 32

# A category, a kind, and where it may be found. The spans are worked out only as they are read.
_Lead = tuple[str, str, Iterator[Span]]
# A context key, and a kind that was found under it.
_Kind = tuple[str, str]
_INJECTED = ("injection", "any")  # Policies do not see its kinds, so one finding settles it.


def _rules(key: str) -> Sequence[ScanRule]:
    if key not in _RULE_MODULES:
        return ()
    rules: Sequence[ScanRule] = importlib.import_module(f"parapet.scanners.{_RULE_MODULES[key]}").RULES
    return rules


@load_once
def _engine(keys: frozenset[str]) -> Engine:
    return Engine([rule for key in sorted(keys) for rule in _rules(key)])


@functools.cache
def _engines(keys: frozenset[str], passes: tuple[frozenset[str], ...]) -> list[Engine]:
    return [_engine(wanted) for served in passes if (wanted := served & keys)]


class Scanners:
    """The built-in rules, users' patterns and users' scanners. Safe to share between threads.

    `keys` names the context keys wanted, of `pii`, `secrets`, `patterns` and `injection`. Only the
    checks that they need are run.
    """

    skips_masks = False
    """Set for a folder that writes masks: `[password:3f9a1c0b]` is then no password."""

    def __init__(
        self,
        *,
        allow: Sequence[str] = (),
        patterns: Mapping[str, str] | None = None,
        injection: str | Scanner = "rules",
        extra: Sequence[Scanner] = (),
    ) -> None:
        if isinstance(allow, str):
            raise TypeError("allow must be a list of strings")
        self._allow = AllowList(allow)
        self._pattern_names = frozenset(patterns or ())
        self._patterns = Patterns(patterns) if patterns else None
        self._plugins = [Plugin(scanner) for scanner in extra]
        self._memory: Memory[tuple[_Kind, ...]] = Memory(_REMEMBERED_BLOCKS)
        self._summaries: Memory[Any] = Memory(_REMEMBERED_BLOCKS)
        self._clean_flags: Memory[bytes] = Memory(_REMEMBERED_BLOCKS)
        self._findings: Memory[list[Finding]] = Memory(_REMEMBERED_BLOCKS)
        self._passes: tuple[frozenset[str], ...] = (_SHAPES, _PHRASES)
        if injection != "rules":
            from parapet.scanners.injection import backend

            self._plugins.append(Plugin(backend(injection), only="injection"))
            self._passes = (_SHAPES,)

    def kinds(self, key: str) -> frozenset[str]:
        """Every kind that can be reported under `key`."""
        own = self._pattern_names if key == "patterns" else frozenset(rule.kind for rule in _rules(key))
        return own.union(*(plugin.kinds.get(key, ()) for plugin in self._plugins))

    def require(self, keys: frozenset[str]) -> None:
        """Raise `MissingExtra` if a backend is not installed. Loads no model."""
        for plugin in self._plugins_for(keys):
            plugin.call_if_defined("require")

    def warm(self, keys: frozenset[str]) -> None:
        """Load and compile now what the first scan would."""
        for engine in _engines(keys, self._passes):
            engine.warm()
        normalise("\u00a0")  # Builds the tables for text beyond ASCII.
        if "pii" in keys:
            importlib.import_module("phonenumbers")
        for plugin in self._plugins_for(keys):
            plugin.call_if_defined("warm")

    def is_slow(self, keys: frozenset[str]) -> bool:
        """Whether a model or a user's object would run."""
        return bool(self._plugins) and any(plugin.slow for plugin in self._plugins_for(keys))

    def summarise(self, texts: Sequence[str], keys: frozenset[str]) -> dict[str, frozenset[str] | bool]:
        """The kinds found under each key; for `injection`, whether any is. No finding spans two texts."""
        _check_size(chars := sum(map(len, texts)))
        *earlier, last = _blocks(texts) if chars >= _BLOCK_CHARS else [texts]
        found = self._kinds_in(last, keys) if chars else set()
        for block in earlier:
            found.update(self._remembered_kinds_in(block, keys))
        for plugin in self._plugins_for(keys):
            stops_at_first = plugin.kinds.keys() & keys == _PHRASES
            for text in texts:
                if stops_at_first and _INJECTED in found:
                    break
                found.update(_kind(f.category, f.kind) for f in self._ask(plugin, normalise(text), keys))
        kinds: dict[str, Any] = dict.fromkeys(keys, frozenset())
        for key, kind in found:
            kinds[key] |= {kind}
        if "injection" in keys:
            kinds["injection"] = bool(kinds["injection"])
        return kinds

    def find(self, text: str, keys: frozenset[str]) -> list[Finding]:
        """Every finding, in order of position. Findings of different kinds may overlap."""
        _check_text(text)
        return self._find(text, keys)

    def redact(
        self,
        text: str,
        *,
        label: str = "",
        keys: frozenset[str] = _REDACTED_KEYS,
        kinds: frozenset[str] | None = None,
        mark: redaction.Mark = redaction.redacted,
        recurs: bool = False,
    ) -> str:
        """`text` with personal data, secrets and patterns replaced, or only those of `kinds`.

        It is read as `label: text`. If it `recurs`, as a history does, its findings' places are remembered.
        """
        _check_text(text)
        keys &= self._keys_for(kinds)
        prefix, has_card = f"{label}: " if label else "", False
        find = self._remembered_findings if recurs and not self._plugins_for(keys) else self._find
        # Taking one finding out can lay bare another that was run together with it.
        for _ in range(_REDACTION_PASSES):
            findings = [
                Finding(
                    found.category, found.kind, max(0, found.start - len(prefix)), found.end - len(prefix)
                )
                for found in find(prefix + text, keys)
                if found.end > len(prefix) and (kinds is None or found.kind in kinds)
            ]
            if not findings:
                return _without_card_codes(text, mark) if has_card else text
            has_card |= any(found.kind == "credit_card" for found in findings)
            if label and any((f.category, f.kind, f.start) == ("secret", "password", 0) for f in findings):
                return mark("password", text)  # Its label named it, so it ends only where the value does.
            text = redaction.replace(text, findings, mark)
        raise Refusal(f"the text still has findings after {_REDACTION_PASSES} rounds of redaction")

    def may_go_on(self, text: str, keys: frozenset[str]) -> bool:
        """Whether more text could complete a finding that begins in `text`. A user's scanner is not asked."""
        from parapet.scanners.pii import card_code  # The rules are imported on first need.

        data = self._bytes(normalise(text))
        if any(compiled(each).search(data) for key in keys for each in unfinished.UNFINISHED.get(key, ())):
            return True
        if ("secrets" in keys and unfinished.has_open_key(data)) or ("pii" in keys and card_code.is_in(data)):
            return True
        patterns = self._patterns if "patterns" in keys else None
        return bool(patterns and any(map(patterns.may_go_on, {data, self._bytes(text)})))

    @property
    def are_built_in(self) -> bool:
        """Whether no user's scanner or model is among them. Those may not answer the same twice."""
        return not self._plugins

    def remembered(self, data: bytes, question: Hashable, scan: Callable[[], T]) -> T:
        """What `scan` answers to `question` about `data`. That must hold no content."""
        if (found := self._summaries.recall(key := (question, digest(data)))) is None:
            self._summaries.keep(key, found := scan())
        return cast("T", found)

    def known_clean(self, texts: Sequence[str], kinds: frozenset[str] | None = None) -> set[str]:
        """Most of `texts`, short of the last block, that hold nothing to redact. Blocks are remembered."""
        clean: set[str] = set()
        if self._plugins_for(self._keys_for(kinds)):  # A user's scanner may not answer the same twice.
            return clean
        for block in _blocks(texts)[:-1]:
            key = (kinds, digest(joined(block)))
            if (flags := self._clean_flags.recall(key)) is None:
                self._clean_flags.keep(key, flags := self._flags_for(block, kinds))
            clean.update(itertools.compress(block, flags))
        return clean

    def _flags_for(self, block: Sequence[str], kinds: frozenset[str] | None) -> bytes:
        if self.are_clean(block, kinds):
            return b"\1" * len(block)
        # Probably a column of findings. Redacting reads each of them anyway.
        if len(block) > _SAMPLE_STEP and not any(self.are_clean([t], kinds) for t in block[::_SAMPLE_STEP]):
            return bytes(len(block))
        return bytes([self.are_clean([text], kinds) for text in block])

    def are_clean(self, texts: Sequence[str], kinds: frozenset[str] | None) -> bool:
        """Whether the rules and patterns find nothing to redact."""
        found = {kind for _, kind in self._kinds_in(texts, self._keys_for(kinds))}
        return not (found if kinds is None else found & kinds)

    def _keys_for(self, kinds: frozenset[str] | None) -> frozenset[str]:
        if kinds is None:
            return _REDACTED_KEYS
        return frozenset(key for key, own in self._redacted_kinds.items() if not own.isdisjoint(kinds))

    def _find(self, text: str, keys: frozenset[str]) -> list[Finding]:
        plain = normalise(text)
        data = self._bytes(plain)
        findings = self._follow([*self._rule_leads(data, keys), *self._pattern_leads(data, keys)], data)
        for plugin in self._plugins_for(keys):
            findings += self._ask(plugin, plain, keys)
        if plain != text:
            places = original_spans(text, ((finding.start, finding.end) for finding in findings))
            findings = [Finding(f.category, f.kind, *span) for f, span in zip(findings, places, strict=True)]
            data = self._bytes(text)
            findings += self._follow(self._pattern_leads(data, keys), data)
        return _distinct(findings) if findings else []

    def _remembered_findings(self, text: str, keys: frozenset[str]) -> list[Finding]:
        key = (keys, digest(encode(text)))
        if (found := self._findings.recall(key)) is None:
            found = self._find(text, keys)
            if len(found) <= _MOST_REMEMBERED_FINDINGS:
                self._findings.keep(key, found)
        return found

    def _remembered_kinds_in(self, block: Sequence[str], keys: frozenset[str]) -> tuple[_Kind, ...]:
        key = (keys, digest(joined(block)))
        if (found := self._memory.recall(key)) is None:
            self._memory.keep(key, found := tuple(self._kinds_in(block, keys)))
        return found

    def _kinds_in(self, texts: Sequence[str], keys: frozenset[str]) -> set[_Kind]:
        """What the rules and patterns find. The search for each kind stops at its first finding."""
        data = self._unmarked(joined(texts, normalise))
        searches = [(data, self._rule_leads(data, keys))]
        if self._patterns and "patterns" in keys:
            # As written too: a pattern may be after the very backslash that normalising takes away.
            forms = map(self._bytes, {*texts, *map(normalise, texts)})
            searches += [(form, self._pattern_leads(form, keys)) for form in forms]
        found = set()
        for data, leads in searches:
            for category, name, places in leads:
                kind = _kind(category, name)
                if kind not in found and any(not self._allow.covers(data, *span) for span in places):
                    found.add(kind)
        return found

    def _rule_leads(self, data: bytes, keys: frozenset[str]) -> list[_Lead]:
        leads = self._leads_in(data, keys)
        if has_columns(data):
            named = self._leads_in((cells := Cells(data)).named, keys & _SHAPES)
            leads += [(category, kind, cells.in_original(places)) for category, kind, places in named]
        return leads

    def _leads_in(self, data: bytes, keys: frozenset[str]) -> list[_Lead]:
        leads = []
        for engine in _engines(keys, self._passes):
            for rule in engine.candidates(data):
                leads.append((rule.category, rule.kind, spans(rule, data)))
        return leads

    def _pattern_leads(self, data: bytes, keys: frozenset[str]) -> list[_Lead]:
        if not self._patterns or "patterns" not in keys:
            return []
        return [("pattern", name, places) for name, places in self._patterns.search(data)]

    def _follow(self, leads: list[_Lead], data: bytes) -> list[Finding]:
        if not leads:
            return []
        hits = [
            (category, kind, span)
            for category, kind, places in leads
            for span in places
            if not self._allow.covers(data, *span)
        ]
        places = character_spans(data, [span for _, _, span in hits])
        return [
            Finding(category, kind, *span) for (category, kind, _), span in zip(hits, places, strict=True)
        ]

    def _ask(self, plugin: Plugin, text: str, keys: frozenset[str]) -> Iterator[Finding]:
        for finding in plugin.scan(text):
            if (
                KEYS[finding.category] in keys
                and not self._allow.covers_text(text, finding.start, finding.end)
                and not redaction.is_in_marker(text, finding, self.marker_kinds, masks=self.skips_masks)
            ):
                yield finding

    def _plugins_for(self, keys: frozenset[str]) -> list[Plugin]:
        return self._plugins and [plugin for plugin in self._plugins if not keys.isdisjoint(plugin.kinds)]

    def _bytes(self, text: str) -> bytes:
        return self._unmarked(encode(text))

    def _unmarked(self, data: bytes) -> bytes:
        if self.skips_masks:
            data = redaction.hide_markers(data, self.marker_kinds, masks=True)
        return redaction.hide_markers(data, self.marker_kinds) if redaction.MARKER_START in data else data

    @functools.cached_property
    def _redacted_kinds(self) -> dict[str, frozenset[str]]:
        return {key: self.kinds(key) for key in _REDACTED_KEYS}

    @functools.cached_property
    def marker_kinds(self) -> frozenset[str]:
        """Every kind that can be redacted or masked."""
        return frozenset[str]().union(*self._redacted_kinds.values())


def _without_card_codes(text: str, mark: redaction.Mark) -> str:
    from parapet.scanners.pii import card_code  # The rules are imported on first need.

    return card_code.redact(text, mark=mark)


def _kind(category: str, name: str) -> _Kind:
    return _INJECTED if category == "injection" else (KEYS[category], name)


def _blocks(texts: Sequence[str]) -> list[Sequence[str]]:
    """`texts` in runs of a few pages. As a conversation grows, all but the last of them stay the same."""
    blocks, start, offsets = [], 0, list(itertools.accumulate(map(len, texts), initial=0))
    while (end := bisect_left(offsets, offsets[start] + _BLOCK_CHARS, start)) < len(texts):
        blocks.append(texts[start:end])
        start = end
    return [*blocks, texts[start:]]


def _check_text(text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"the text to scan must be a str, not {type(text).__name__}")
    _check_size(len(text))


def _check_size(chars: int) -> None:
    if chars > MAX_CHARS:
        raise Refusal(f"the text is longer than the limit of {MAX_CHARS:,} characters")


def _distinct(findings: list[Finding]) -> list[Finding]:
    """Findings in order, with overlapping ones of the same kind joined."""
    groups: dict[tuple[str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.category, finding.kind), []).append(finding)
    merged = (finding for group in groups.values() for finding in redaction.merged(group))
    return sorted(merged, key=lambda finding: (finding.start, -finding.end, finding.category, finding.kind))
