"""Rules on values that a claim puts together, and that come from different rows."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from itertools import combinations

from parapet.scorers.lexical.matching.comparison import Comparison
from parapet.scorers.lexical.matching.mentions import Mention
from parapet.scorers.lexical.reading.values import Kind
from parapet.scorers.lexical.reading.vocabulary import AUXILIARIES, stems

_CHANGES_SUBJECT = stems("other another next rest remaining second third last respectively then compared")
_MOST_MENTIONS = 40


def mixed_rows(claim: Comparison) -> bool:
    """One row's value is given to another: "The Titan costs $449", which is the price of the Nimbus."""
    parts: dict[int, list[Mention]] = defaultdict(list)
    for mention in claim.mentions:
        if not mention.match.negated and mention.match.term.before != "than":
            parts[mention.part].append(mention)
    keeps_subject = all(match.term.key not in _CHANGES_SUBJECT for match in claim.matches)
    earlier = [replace(mention, part=-1) for mention in claim.subject]
    for part in parts.values():
        if _disagree(part[:_MOST_MENTIONS]):
            return True
        if keeps_subject and len(part) == 1 and _strays(part[0], earlier[-_MOST_MENTIONS:], claim.mentions):
            return True
        earlier += part
    return False


def _disagree(part: list[Mention]) -> bool:
    """Whether two columns are named and no row holds a named value of both."""
    for one, other in combinations(part, 2):
        if not one.columns & other.columns and not one.agrees(other):
            these = [mention for mention in part if mention.columns & one.columns]
            those = [mention for mention in part if mention.columns & other.columns]
            if not any(this.agrees(that) for this in these for that in those if this is not that):
                return True
    return False


def _strays(mention: Mention, earlier: list[Mention], everyone: list[Mention]) -> bool:
    """Whether a value with no subject beside it fits nothing else that the claim names."""
    if mention.match.term.capital or mention.match.term.value.kind is Kind.CODE:
        return False
    others = [other for other in earlier + everyone[:_MOST_MENTIONS] if not other.columns & mention.columns]
    return any(other in earlier for other in others) and not any(map(mention.agrees, others))


def not_all_rows(claim: Comparison) -> bool:
    """A claim such as "All three are delivered" names a value that some rows lack."""
    if len(claim.mentions) != 1:
        return False
    (mention,) = claim.mentions
    match, term = mention.match, mention.match.term
    if not term.of_all or match.negated or term.capital:
        return False
    is_predicate = term.before in AUXILIARIES or (match is claim.matches[-1] and term.word.endswith("ed"))
    return is_predicate and all(len(rows) < len(claim.index.tables[t]) for t, rows in mention.rows.items())
