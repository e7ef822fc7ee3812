"""Rules on how a claim says that things stand, or that a call went."""

from __future__ import annotations

from parapet.scorers.lexical.matching.comparison import Comparison
from parapet.scorers.lexical.matching.matcher import Found, Match
from parapet.scorers.lexical.reading import outcomes
from parapet.scorers.lexical.reading.index import Index
from parapet.scorers.lexical.reading.terms import Term
from parapet.scorers.lexical.reading.vocabulary import DONE, SAYS_A_STATE, STATUSES, words

# Nobody reports one of these unless a source does, even where the sources give no status.
_SETBACKS = words("cancelled refunded delayed overdue expired suspended")
_STATES_ITSELF = words("arrived shipped succeeded failed")
# What an agent's tools do. After a failure, nothing of the kind has happened unless the sources say so.
_DEEDS = DONE | words("""
    charged billed debited booked reserved scheduled rescheduled created added updated changed saved deleted
    removed cancelled canceled refunded transferred moved uploaded deployed installed published posted merged
    renewed reset activated upgraded restarted shared invited live worked
""")
_BEFORE_DEED = SAYS_A_STATE - {"already", "still"}
_ENDS_WELL = words("done succeeded worked completed finished")
_LOOKING = words("tried attempted checked looked searched received encountered reached exceeded used entered")


def wrong_status(claim: Comparison) -> bool:
    """A status that the sources neither state nor imply: "delivered", where they say "shipped"."""
    return any(_is_wrong(claim.index, match) for phrase, _ in claim.assertions for match in phrase)


def _is_wrong(index: Index, match: Match) -> bool:
    term, status = match.term, STATUSES.get(match.term.word)
    if not status or not term.is_affirmed or status in index.derived(outcomes.statuses):
        return False
    is_new = match.found is not Found.EXACT
    if status in ("failed", "denied") and index.derived(outcomes.call_outcomes) == {"successful"}:
        return is_new and term.before != ":"
    is_told = term.before in SAYS_A_STATE or term.word in _STATES_ITSELF
    return is_told and (index.derived(outcomes.has_status) or (is_new and status in _SETBACKS))


def done_after_failure(claim: Comparison) -> bool:
    """Every call failed, and the claim tells of something done: "Your card was charged"."""
    if claim.index.derived(outcomes.call_outcomes) != {"failed"}:
        return False
    deeds = {match.term.word for phrase, _ in claim.assertions for match in phrase if _is_deed(match.term)}
    return not deeds <= claim.index.derived(outcomes.affirmed_words)


def _is_deed(term: Term) -> bool:
    is_told = term.before in _BEFORE_DEED or term.word in _ENDS_WELL
    is_own = term.before in ("i", "'ve") and term.word.endswith("ed") and term.word not in _LOOKING
    return (term.word in _DEEDS or is_own) and is_told and term.is_affirmed


def found_in_empty_search(claim: Comparison) -> bool:
    """The results are empty, and the claim says that something was found or is available."""
    searches = claim.index.derived(outcomes.empty_searches)
    for phrase, _ in claim.assertions if searches else ():
        said = {match.term.word for match in phrase}
        tells_a_find = said & {"available", "stock"} or (len(phrase) > 1 and said & {"found", "located"})
        is_affirmed = all(match.term.is_affirmed and match.term.key != "0" for match in phrase)
        cited = {field.record.root for match in phrase for field in claim.index.holding(match.key)}
        if tells_a_find and is_affirmed and cited <= searches:
            return True
    return False
