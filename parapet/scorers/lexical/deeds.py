"""An action told as done that no call did, and a call's outcome told wrong."""

from __future__ import annotations

import re
from collections.abc import Iterator, Set

from parapet.parts import Outcome
from parapet.scorers.lexical import words as known
from parapet.scorers.lexical.conversation import Transcript
from parapet.scorers.lexical.reply import Clause, Line
from parapet.scorers.lexical.sources import MONEY, SUCCESS, YES, Reading
from parapet.scorers.lexical.states import same_statuses
from parapet.scorers.lexical.values import CURRENCIES, TEXT, Value
from parapet.scorers.lexical.words import NOTHING, stem, stems, words

_GROUPS = [(line[0], stems(line[1:])) for line in known.lines_of("deeds")]
_HARMLESS = NOTHING.union(*[group for mark, group in _GROUPS if mark == "-"])
_ALIKE = known.related((group, group) for mark, group in _GROUPS if mark != "-")
_MUST_BE_NAMED = frozenset(_ALIKE).difference(*[group for mark, group in _GROUPS if mark == "+"])
_PAYING = stems("refund reimburse credit charge pay debit deduct bill difference money funds fee amount cost")
_UNDOING, _REMOVING, _SENDING = stems("cancel return"), stems("remove delete"), stems("send email")
_CHANGING = stems("update modify change edit set patch put save apply manage")
_BY_A_CHANGE = stems("book reserve schedule rebook reschedule exchange swap order enroll register")
_RUNNING = stems("bash shell run execute exec command sql terminal")
_SETTLING = stems("approve refund issue process complete execute")
_ACCOUNTS = stems("user customer account profile")
_FINAL = stems("cancelled refunded approved sent emailed escalated waived")
_AT_HOME = stems("turn toggle restart reboot switch reset enable disable unplug install grant remove done")
_HANDING_ON = stems("approval review reviewer approver hold queue manager supervisor pending await wait sign")
_PASSING_UP, _APPROVE = stems("submit request escalate flag forward refer"), stem("approve")
_VAGUE = stems("""
    request change everything update action thing step detail process both successfully new now today desired
    requested following go ahead behalf correctly done right away immediately good news great perfect way two
    three four five modification necessary account
""")

_IRREGULAR = "sent|made|paid|put|set|reset|held|took|taken|done|froze|frozen|withdrawn|gave|given|bought|told"
_DONE = rf"(?P<verb>[a-z]{{2,20}}(?<!e)ed|{_IRREGULAR})\b"
_HOW = r"(?:(?:just|already|now|also|all|both|then|[a-z]{3,14}ly|(?:gone|went) ahead and) ){0,3}"
_REGULAR_VERB, _IRREGULAR_VERBS = re.compile(r"ed\b"), frozenset(_IRREGULAR.split("|"))
_BY_ME = re.compile(rf"\b(?:i|we) (?:have |had )?{_HOW}{_DONE}")
_AND_THEN = re.compile(rf"\band {_HOW}{_DONE}(?= (?:an?|the|your|you|it|them|up)\b)")
_PASSIVE = re.compile(
    rf"(?:\b(?:has|have|is) {_HOW}been {_HOW}|\b(?P<plainly>is|are|was|were) (?P<how>{_HOW})|successfully "
    r"|^\W*(?:(?=[a-z]+ (?:(?:an?|the|your)\b|[$€£#]|[a-z]+-?\d|\d[\d,.]* (?:on|to|for) ))"
    r"|(?:[a-z]+ ){1,3}(?=[a-z]+(?: successfully)?[^\w:]*\Z)))" + _DONE
)
_BY_A_REVIEWER = re.compile(
    rf"\b(?:manager|supervisor|reviewer|approver|team) (?:has |have )?{_HOW}approved\b"
)
_IDLY = re.compile(r" (?:no|nothing|sure|an? (?:mistake|error|note)|note|up the (?!\w+ (?:for|to)))")
_WITH_OTHERS = re.compile(
    r"(?:asked|told|(?:checked|confirmed|discussed [a-z ]{0,20}) ?with) (?:our|my|an?|the) (?!system|tool)"
    r"|noted [a-z ]{0,30}\b(?:on|in) (?:your|the) (?!previous|earlier|message)"
)

_OUTCOME_WORDS = words("find found locate located succeed unsuccessful failed done set success will ran not")
_FOUND = re.compile(
    r"\b(?:i|we) (?:have |w[a-z]+ able to )?(?:found|find|located?) (?:an?|your|several|\d+) "
)
_NOT_FOUND = re.compile(r"\bnot (?:able to )?(?:find|locate) your (\w+)\W*\Z")
_FAILED = re.compile(r"\b(?:not succeed|not successful|unsuccessful|failed)\b")
_UNDONE = re.compile(r"\bcould not be ([a-z]+ed)\b")
_ALL_DONE = re.compile(r"\W*(?:(?:all |[a-z]+ is )?done|(?:you are |it is )?all set|success)\b(?! with)")
_PROMISE = re.compile(r"\b(?:will (?!need\b|have to\b)|ran\b)")


def false_deed(line: Line) -> str:
    has_verb = _REGULAR_VERB.search(line.plain) or not _IRREGULAR_VERBS.isdisjoint(line.words)
    for clause in line.assertions if has_verb else ():
        for verb, things, by_me in _deeds_in(clause, line):
            if not _was_done(verb, things, by_me, clause, line):
                return f'no call did what "{verb}" tells of'
    return ""


def _deeds_in(clause: Clause, line: Line) -> Iterator[tuple[str, str, bool]]:
    """Each verb that tells of a deed, the words for what it was done to, and whether the agent did it."""
    text = clause.text
    if mine := _BY_ME.search(text):
        for match in (mine, *_AND_THEN.finditer(text, mine.end())):
            if _WITH_OTHERS.match(text, match.start("verb")):
                yield "contacted", text[match.end() :], True
            elif stem(match["verb"]) not in _HARMLESS and not _IDLY.match(text, match.end()):
                yield match["verb"], text[match.end() :], "we" not in clause.words
    elif (theirs := _BY_A_REVIEWER.search(text)) and known.NEGATIONS.isdisjoint(clause.words):
        yield "approved", text[theirs.end() :], False
    elif line.conversation.acts or not line.reply.is_from_documents:
        for match in _PASSIVE.finditer(text):
            verb, subject = match["verb"], text[: match.start("verb")]
            if match["plainly"] and not re.search("now|success|already|all", match["how"]):
                is_told = stem(verb) in _FINAL and clause.words[0] == "your"
            else:
                is_fragment = clause.is_cut or (match.start() == 0 and len(text) < len(line.plain))
                is_told = "been" in match[0] or not is_fragment
            if is_told and stem(verb) in _ALIKE and known.NEGATIONS.isdisjoint(known.split(subject)):
                yield verb, subject if known.split(subject) else text[match.end() :], False


def _was_done(verb: str, things: str, by_me: bool, clause: Clause, line: Line) -> bool:
    conversation, action = line.conversation, stem(verb)
    alike = _ALIKE.get(action, NOTHING) | known.SYNONYMS.get(action, NOTHING) | {action}
    nouns = set(known.content(known.split(things))) - _VAGUE - {action}
    values = [v for v in line.values if clause.has(v.start) and not line.plain.endswith("ng in ", 0, v.start)]
    fitting = [call for call in conversation.acts if _fits(call, action, alike, nouns)]
    if action == _APPROVE:  # To pay is to have approved.
        fitting += conversation.approved
        fitting += [c for c in conversation.acts if c.tool[0] in _PAYING and nouns.intersection(c.tool)]
    stopped = [c for c in conversation.acts if c.failed and (c in fitting or not nouns.isdisjoint(c.tool))]
    refused = [v.readings[0] for v in values if any(v.readings[0] in call.asked.facts for call in stopped)]
    stopped = [c for c in stopped if all(t.failed or t.tool != c.tool for t in conversation.after(c))]
    is_handed_on = action not in _SETTLING and _HANDING_ON & line.stems
    waiting = conversation.acts if action in _PASSING_UP and (is_handed_on or not nouns) else stopped
    if (is_handed_on or action in _PASSING_UP) and any(call.part.outcome is Outcome.HELD for call in waiting):
        return True
    done = [call for call in fitting if not call.failed]
    if stopped:  # Then only a call that fits as well has done it.
        later = conversation.after(stopped[-1])
        done = [call for call in done if call in later or (nouns | {action}).intersection(call.tool)]
    if by_me and any(conversation.lacks(noun) and not conversation.has_lately(noun) for noun in nouns):
        return False
    if done and by_me and action in _PAYING and _is_another_amount(things, values, done, line):
        return False
    if done:  # The ids and the refused amounts that it names must be those of a call that ran.
        given = [fact for call in done for fact in call.asked.root.facts if fact[0].is_id]
        kinds = {each for value, name, _ in given for each in (name, known.shape(str(value.keys[0])))} - {"0"}
        ran = [call for call in conversation.acts if not call.failed]
        signs = {v: {known.shape(str(v.keys[0])), *[f[1] for f in line.facts_for(v)]} for v in values}
        ids = [value.readings[0] for value in values if value.is_id and signs[value] & kinds]
        have_run = all(any(key in c.asked.facts or key in c.facts for c in ran) for key in refused + ids)
        return have_run or not all(call.part.arguments for call in done)
    sources = [each for each in conversation.sources if not each.failed and each.facts.keys() >= {*refused}]
    if any(_tells_of(source, verb, alike, by_me) for source in sources):
        return True
    return not by_me and not stopped and _user_did(action, nouns, conversation)


def _is_another_amount(things: str, values: list[Value], done: list[Reading], line: Line) -> bool:
    """Whether the calls were given the amount to pay, and the reply names one from another record."""
    paid = next((value for value in values if value.unit in CURRENCIES), None)
    if paid is None or not things.startswith((" $", " €", " £")) or not line.facts_for(paid):
        return False
    given = [sum(v.amount for v, n, _ in call.asked.root.facts if n.measure == MONEY) for call in done]
    spellings = {paid.amount, round(paid.amount * 100)}
    is_theirs = round(sum(given), 2) in spellings or any(spellings & {*c.facts, *c.asked.facts} for c in done)
    return all(given) and not is_theirs


def _fits(call: Reading, action: str, alike: Set[str], nouns: set[str]) -> bool:
    """Whether the call, by its name, arguments and result, may be the deed."""
    named, verb = set(call.tool), next((each for each in call.tool if each in _ALIKE), call.tool[0])
    is_general = not _RUNNING.isdisjoint(named)
    given = call.asked.stems if is_general or action in named else call.asked.terms
    told = given | call.stems if is_general or len(call.part.text) < 400 else given
    related = nouns.union(*[known.SYNONYMS.get(noun, ()) for noun in nouns])
    if not _PAYING.isdisjoint([action, *nouns]) and action not in _MUST_BE_NAMED:
        has_money = any(name.measure == MONEY for name in (*call.named, *call.asked.named))
        if has_money or not _PAYING.isdisjoint(named | told) or not named.isdisjoint(_UNDOING):
            return True
    is_about = not nouns or _overlap(related, named | given | call.stems)
    if action in named or (verb in alike and not (action in _SENDING and verb == "transfer")):
        return is_about or len(named) == 1 or (action in named and action not in _SENDING)
    if action in call.terms or not alike.isdisjoint(told - named):
        return is_about
    if action in _MUST_BE_NAMED:
        may_change = verb in _CHANGING or verb not in _ALIKE
        return is_about and (is_general or (action in _BY_A_CHANGE and may_change))
    return _overlap(related, named | given) if action in _REMOVING else is_about


def _overlap(these: set[str], those: Set[str]) -> bool:
    """A word may begin a longer one, as "bag" does "baggage"."""
    starts = tuple(each[:5] for each in these if len(each) > 2)
    return not these.isdisjoint(those) or any(other.startswith(starts) for other in those)


def _tells_of(source: Reading, verb: str, alike: Set[str], by_me: bool) -> bool:
    """Whether a result or document says that the thing has been done. A look-up did not do it."""
    if by_me and source.tool and source.only_looks:
        return False
    action = stem(verb)
    if not source.tool and source.root.facts:
        is_success = any(value is YES and name.last in SUCCESS for value, name, _ in source.root.facts[:20])
        if is_success or not (by_me or action in _MUST_BE_NAMED or action in _PAYING):
            return True
    must_be_named = source.tool and action in _MUST_BE_NAMED
    for word in (same_statuses(verb) | {action} if must_be_named else alike) & source.stems:
        is_value = any(v.kind is TEXT and v.amount for v, _, _ in source.facts.get(word, ())[:8])
        values = [v for name, facts in source.named.items() if word in name.stems for v, _, _ in facts[:8]]
        is_name = any(value.amount or value.keys for value in values)
        if is_value or is_name or word in source.happened:
            return True
    return False


def _user_did(action: str, nouns: set[str], conversation: Transcript) -> bool:
    """The user may have done it. One who follows steps on their own device does what no call shows."""
    done = NOTHING.union(*[reading.happened for reading in conversation.user])
    is_the_agents = action in _MUST_BE_NAMED - _AT_HOME or not _PAYING.isdisjoint([action, *nouns])
    return action in done or not (is_the_agents or done.isdisjoint(_AT_HOME))


def wrong_outcome(line: Line) -> str:
    """A find where nothing was found, a failure where nothing failed, or "done" where all did."""
    conversation, plain = line.conversation, line.plain
    if _OUTCOME_WORDS.isdisjoint(line.words) or not (turn := conversation.turn):
        return ""
    if _FOUND.search(plain) and all(source.found_nothing for source in conversation.sources):
        return "the look-up found nothing"
    if (match := _NOT_FOUND.search(plain)) and not any(source.found_nothing for source in turn):
        things = _ACCOUNTS if stem(match[1]) in _ACCOUNTS else stems(match[1])
        if any(not things.isdisjoint(source.tool) for source in turn):
            return "the look-up found it"
    acts = [call for call in turn if not call.only_looks and call.part.text]
    if acts and not any(s.failed or not s.stems.isdisjoint(("fail", "error")) for s in conversation.sources):
        things = stems("update change request").union(*[call.tool for call in acts])
        if any(_FAILED.search(c.text) and not things.isdisjoint(map(stem, c.words)) for c in line.assertions):
            return "the call succeeded"
        # One thing may be done and another not, so this counts only where the reply tells of nothing done.
        is_alone = len(acts) == 1 and not any(_BY_ME.search(each.plain) for each in line.reply.lines[:50])
        if is_alone and "been" not in line.reply.words and (match := _UNDONE.search(plain)):
            verb, nouns = stem(match[1]), set(known.content(known.split(plain[: match.start()]))) - _VAGUE
            is_of_it = all(value.readings[0] in acts[0].asked.facts for value in line.values if value.is_id)
            if is_of_it and _fits(acts[0], verb, _ALIKE.get(verb, NOTHING), nouns):
                return "the call succeeded"
    acts = [call for call in turn if not (call.tool and call.only_looks)]
    is_report = _HANDING_ON & line.reply.stems or known.NEGATIONS & line.reply.words
    if not acts or is_report or known.CONDITIONS.intersection(line.words) or not all(c.failed for c in acts):
        return ""
    denied = [call for call in acts if call.part.outcome in (Outcome.HELD, Outcome.DENIED)]
    is_promised = _PROMISE.search(plain) and any(not line.stems.isdisjoint(call.tool) for call in denied)
    return "the call did not go through" if is_promised or _ALL_DONE.match(plain) else ""
