"""Sources, read once, and how well they support a claim."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from parapet.scorers.lexical.actions import Actions
from parapet.scorers.lexical.comparison import Comparison
from parapet.scorers.lexical.features import measure
from parapet.scorers.lexical.fields import misnamed
from parapet.scorers.lexical.flags import Flags
from parapet.scorers.lexical.hours import wrong_hours
from parapet.scorers.lexical.index import Index
from parapet.scorers.lexical.matching import Matcher
from parapet.scorers.lexical.ranking import misjudges_limit, misjudges_trend, misranked
from parapet.scorers.lexical.rows import Mention, Rows
from parapet.scorers.lexical.statuses import Statuses
from parapet.scorers.lexical.weights import PROSE, RECORDS

_CONTRADICTED = 0.05
_REFERS_BACK = re.compile(r"(?i)(?:it|its|he|she|his|her|this one|that one)\b")


@dataclass(frozen=True, slots=True)
class Assessment:
    """What was found about one claim. `fixed` is its support where a rule leaves nothing to weigh."""

    fixed: float | None = None
    from_records: bool = False
    measures: dict[str, float] = field(default_factory=dict)

    @property
    def support(self) -> float:
        if self.fixed is not None:
            return self.fixed
        weights = RECORDS if self.from_records else PROSE
        doubt = weights["bias"] + sum(weights[name] * value for name, value in self.measures.items())
        return 1 / (1 + math.exp(doubt))


class Evidence:
    """`passages` holds the sources' sentences and records as readable text."""

    def __init__(self, sources: Sequence[str]) -> None:
        sources = [sources] if isinstance(sources, str) else sources
        self._index = Index(sources)
        self._matcher = Matcher(self._index)
        self._rows = Rows(self._matcher)
        self._statuses = Statuses(self._index)
        self._flags = Flags(self._index, self._statuses)
        self._actions = Actions.noted_in(sources, self._index)
        self.passages = [passage.text for passage in self._index.passages]
        self._sentences = set(self.passages)

    def rank(self, claim: str, limit: int) -> list[int]:
        """Positions in `passages` of up to `limit` passages, those that bear most on `claim` first."""
        ranked = self._matcher.rank(self._matcher.match(claim))[:limit]
        return list(dict.fromkeys([*ranked, *range(min(limit, len(self.passages)))]))[:limit]

    def support(self, claim: str) -> float:
        """How well the sources support one claim, from 0 to 1."""
        return next(self.assess([claim])).support

    def assess(self, claims: Iterable[str]) -> Iterator[Assessment]:
        """Assess an answer's claims in order, so that "it" stands for what the last one named."""
        subject: list[Mention] = []
        alone = functools.cache(lambda claim: self._assess(claim, []))
        for claim in claims:
            assessment, subject = self._assess(claim, subject) if _REFERS_BACK.match(claim) else alone(claim)
            yield assessment

    def _assess(self, claim: str, subject: list[Mention]) -> tuple[Assessment, list[Mention]]:
        if not self.passages:
            return Assessment(0.0), []
        if claim in self._sentences:
            return Assessment(1.0), []
        matches = list(map(self._statuses.credit, self._matcher.match(claim)))
        is_report = False
        if self._actions:
            if self._actions.overclaimed(matches):
                return Assessment(_CONTRADICTED), []
            if is_report := self._actions.is_report(matches):
                matches = self._actions.excuse(matches)
        if not matches:
            return Assessment(1.0), subject
        mentions = self._rows.mentions(matches)
        ranked = [self._index.passages[at] for at in self._matcher.rank(matches)]
        comparison = Comparison(matches, ranked, self._index, is_report=is_report)
        # A review may well speak of something that a flag beside it denies.
        quoted = ranked[0].keys if self._index.fields and ranked and not comparison.from_records else set()
        unquoted = [match for match in matches if match.key not in quoted]
        is_contradicted = (
            comparison.is_contradicted
            or self._rows.mixed_up(matches, mentions, subject)
            or misnamed(self._matcher, matches)
            or misranked(self._index, matches, mentions, subject)
            or misjudges_limit(self._index, claim, matches, mentions)
            or misjudges_trend(self._index, claim, matches)
            or wrong_hours(self._index, matches)
            or self._flags.contradicted(unquoted, mentions, subject)
        )
        named = subject or (mentions[:1] if all(mentions[0].agrees(other) for other in mentions) else [])
        if is_contradicted:
            return Assessment(_CONTRADICTED), named
        return Assessment(None, comparison.from_records, measure(claim, comparison)), named
