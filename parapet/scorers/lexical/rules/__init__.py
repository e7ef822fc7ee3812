"""Step 3: contradictions. A rule takes a `Comparison`, and says whether it finds its fault in the claim.

`actions` stands apart: it reads the gate's own notes, before the comparison is made.
To see what each rule catches, and what it blocks by mistake, run tests/benchmarks/lexical.py --rules.
"""

from __future__ import annotations

from collections.abc import Callable

from parapet.scorers.lexical.matching.comparison import Comparison
from parapet.scorers.lexical.rules import additions, fields, flags, hours, ranking, rows, statuses

Rule = Callable[[Comparison], bool]

FOR_ANY_SOURCE: list[Rule] = [
    additions.new_value,
    additions.mostly_new,
    additions.new_name,
    additions.given_away,
    additions.rival_word,
    additions.altered_copy,
    statuses.wrong_status,
]
FOR_RECORDS: list[Rule] = [
    rows.mixed_rows,
    rows.not_all_rows,
    fields.wrong_key,
    fields.wrong_end,
    fields.wrong_unit,
    fields.wrong_sign,
    fields.dropped_qualifier,
    flags.wrong_flag,
    flags.flipped_value,
    flags.denied_list,
    statuses.done_after_failure,
    statuses.found_in_empty_search,
    ranking.wrong_rank,
    ranking.wrong_side_of_limit,
    ranking.wrong_trend,
    hours.wrong_hours,
]


def is_contradicted(claim: Comparison) -> bool:
    rules = FOR_ANY_SOURCE + FOR_RECORDS if claim.index.fields else FOR_ANY_SOURCE
    return any(rule(claim) for rule in rules)
