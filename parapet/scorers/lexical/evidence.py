"""Sources, read once, and how well they support a claim."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from parapet.scorers.lexical.features import measure
from parapet.scorers.lexical.matching.comparison import Comparison
from parapet.scorers.lexical.matching.matcher import Matcher
from parapet.scorers.lexical.matching.mentions import Mention, Tables
from parapet.scorers.lexical.reading.index import Index
from parapet.scorers.lexical.rules import is_contradicted
from parapet.scorers.lexical.rules.actions import Actions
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
        self._tables = Tables(self._index)
        self._actions = Actions.noted_in(sources, self._index)
        self.passages = [passage.text for passage in self._index.passages]
        self._sentences = set(self.passages)

    def rank(self, claim: str, limit: int) -> list[int]:
        """Positions in `passages` of up to `limit` passages, those that bear most on `claim` first."""
        ranked = self._matcher.rank(self._matcher.match(claim))[:limit]
        return list(dict.fromkeys([*ranked, *range(min(limit, len(self.passages)))]))[:limit]

    def supports(self, claims: Iterable[str]) -> list[float]:
        """How well the sources support each claim of an answer, from 0 to 1."""
        return [assessment.support for assessment in self.assess(claims)]

    def assess(self, claims: Iterable[str]) -> Iterator[Assessment]:
        """Assess an answer's claims in order, so that "it" stands for what the last one named."""
        subject: list[Mention] = []
        seen: dict[str, tuple[Assessment, list[Mention]]] = {}
        for claim in claims:
            if _REFERS_BACK.match(claim):
                assessment, subject = self._assess(claim, subject)
            else:
                assessment, subject = seen[claim] = seen.get(claim) or self._assess(claim, [])
            yield assessment

    def _assess(self, text: str, subject: list[Mention]) -> tuple[Assessment, list[Mention]]:
        """The claim's assessment, and the subject that it leaves for the next one."""
        if not self.passages:
            return Assessment(0.0), []
        if text in self._sentences:
            return Assessment(1.0), []
        matches = self._matcher.credit_outcomes(self._matcher.match(text))
        is_report = False
        if self._actions:
            if self._actions.overclaimed(matches):
                return Assessment(_CONTRADICTED), []
            if is_report := self._actions.is_report(matches):
                matches = self._actions.excuse(matches)
        if not matches:
            return Assessment(1.0), subject
        ranked = [self._index.passages[at] for at in self._matcher.rank(matches)]
        mentions = self._tables.mentions(matches)
        claim = Comparison(text, matches, self._index, ranked, mentions, subject, is_report=is_report)
        if not subject and all(mentions[0].agrees(other) for other in mentions):
            subject = mentions[:1]
        if is_contradicted(claim):
            return Assessment(_CONTRADICTED), subject
        return Assessment(None, claim.from_records, measure(claim)), subject
