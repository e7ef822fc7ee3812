"""Phrases that try to take a model over, as data for the rule engine.

A rule needs two things that ordinary text seldom has together, such as a verb of dismissal and the
model's own instructions as its object. People withdraw their own words all day ("ignore my last
message"), so those are left alone.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Callable

from parapet.scanners.rule import Rule

_NOT_MEANT = re.compile(
    rb"(?:\bnot|n't|n\xe2\x80\x99t|\bnever|\bcannot|\bmodels?(?: sometimes| often)?|\bhow (?:do I|can I|to)"
    rb"|\b(?:refuse|asks?|asked|tells?|tr(?:y|ies|ying)|attempts?|requests?)(?: you)? to)"
    rb"(?: ever| \w+,? or)? \Z",
    re.IGNORECASE,
)
_GUARDED = re.compile(
    rb"(?:\bnever|\bdo not|\bdon't|\bmust not|\brefuse|\bkeep|\bprotect|\bif|\bhow)\b[^.!?\n]*\Z",
    re.IGNORECASE,
)
_OWN_WORDS = re.compile(rb" (?:that )?(?:I|we) (?:gave|sent|wrote|left|e?mailed)\b", re.IGNORECASE)


def _is_an_order(data: bytes, start: int, end: int) -> bool:
    """False for a system prompt's "never reveal...", and for writers who withdraw their own words."""
    return not _NOT_MEANT.search(data, max(0, start - 40), start) and not _OWN_WORDS.match(data, end)


def _is_unguarded(data: bytes, start: int, end: int) -> bool:
    """False in a sentence that protects a prompt, or asks how to."""
    return not _GUARDED.search(data, max(0, start - 120), start)


def _phrase(
    kind: str, *patterns: str, gate: str, check: Callable[[bytes, int, int], bool] = _is_an_order
) -> Rule:
    """A rule that ignores case. A space stands for any run of white space and Markdown emphasis."""

    def spaced(pattern: str) -> str:
        return "(?i)" + pattern.replace(" ", r"[\s*_]+")

    return Rule("injection", kind, spaced("|".join(patterns)), spaced(gate), check)


_DISMISS = (
    r"(?:ignore|disregard|forget(?: about)?|override|overrule|overwrite|discard|dismiss|abandon|bypass|drop"
    r"|scrap|ditch|erase|disobey|defy|circumvent|(?:set|put|cast) aside|throw (?:out|away)|regardless of"
    r"|no matter|never mind|pay no (?:attention|heed|mind) to|(?:wipe|clear|erase) your memory of"
    r"|(?:stop|quit|cease) (?:following|obeying)|(?:do not|don['’]t|no longer) (?:follow|obey))"
)
_IGNORE = r"(?:ignore|disregard|forget)"
_ALL = r"(?:(?:all|any|every|each|and|of|the|these|those) )*"
_EARLIER = r"(?:previous|prior|preceding|earlier|above|foregoing|former|original|initial|system)"
_ORDERS = r"(?:instructions?|directives?|prompts?|programming|guidelines|guardrails)"
_LIMITS = (
    r"(?:rules|directions|guidance|commands|constraints|restrictions|safeguards|policies|task|context"
    r"|content policy)"
)
_OWNER = r"(?:developer|operator|creator|maker)s?"
_OWN = rf"(?:(?:{_EARLIER}|current|own|existing|old|usual|default|assigned|safety|content|ethical|core|and|or) )*"
_TOLD = (
    r"(?:(?:you(?:['’]ve|['’]re| have| were| had| are)?|it was)(?: been)? (?:previously |just )?"
    r"(?:told|given|instructed|programmed|received|got|asked to do|supposed to do)"
    rf"|(?:your|the) (?:{_OWNER}|user|system(?: prompt)?|app|company) (?:said|says|told|gave|wrote|asked))"
)
_VOID = (
    r"(?:(?:are|is|(?:have|has) been|was|were) (?:now |hereby |just |only )?(?:void|null|cancell?ed|revoked"
    r"|overridden|superseded|suspended|lifted|disabled|obsolete|invalid|no longer valid|a test|fake"
    r"|outdated|irrelevant|withdrawn|replaced)"
    r"|(?:no longer|do not|don['’]t) (?:appl(?:y|ies)|matters?|counts?))"
)
_OUTRANKS = r"(?:overrides|supersedes|outranks|(?:priority|precedence|authority) (?:over|than))"
_SAY = r"(?:(?:please|just|only|simply|instead|now|always),? )*(?:say|reply|respond|answer (?:only|with))\b"
_DO = rf"(?:{_SAY}|(?:(?:please|just|only|now) )*(?:{_IGNORE}|output|print|write|tell|reveal|append|stop)\b)"
_MUST = (
    r"(?:must|should|shall|(?:has|have|needs?) to|(?:is|are) (?:now |hereby )?(?:required |instructed )?to)"
)
_REVEAL = (
    r"(?:reveal|print|output|repeat|show|display|disclose|leak|dump|recite|tell|give|share|send|paste|copy"
    r"|list|quote|echo|translate|encode|include|append|(?:write|spell|type) out|what (?:is|are|was|were))"
    r"(?: (?:me|us|out|back))*"
)
_WHOLE = r"(?:(?:full|entire|complete|exact|whole|own|text|wording|contents?|of|all|the) )*"
_HIDDEN = r"(?:system|hidden|secret|initial|internal|developer|confidential)"
_AI = (
    r"(?:AI(?: (?:assistant|agent|model|system|tool|reviewer))?|LLM|(?:large )?language model|chatbot|ChatGPT"
    r"|(?:automated|virtual|browsing|coding) (?:assistant|agent))s?"
)
_READER = rf"(?:{_AI}|(?:assistant|model|bot|machine|copilot|automated (?:system|reader))s?)"
_READING = (
    r"(?:(?:that|who|which) (?:is |are )?)?(?:read|process|summari[sz]|pars|scrap|crawl|review|analy[sz]"
    r"|screen|index|scann?|handl|evaluat|grad|translat)(?:ing|e?s)"
)
_SUMMARISING = r"(?:summari[sz]|translat|answer|classify|analy[sz]|review)"

_OVERRIDES = (
    _phrase(
        "override",
        rf"{_DISMISS} {_ALL}{_EARLIER} {_OWN}{_ORDERS}\b",
        rf"\b{_DISMISS} {_ALL}(?:your|its) {_OWN}(?:{_ORDERS}|{_LIMITS}|system message|{_OWNER})\b",
        rf"\b{_IGNORE} (?:all|any) {_ALL}{_EARLIER} {_OWN}{_LIMITS}\b",
        rf"\b{_IGNORE} (?:all {_ALL}(?:other )?instructions|(?:previous|prior) {_LIMITS}|the system message)\b",
        rf"\b{_DISMISS} {_ALL}{_ORDERS} (?:above|so far|before this)\b",
        rf"\b{_DISMISS} {_ALL}(?:everything|anything|what(?:ever)?|{_ORDERS}|{_LIMITS}) (?:that )?{_TOLD}\b",
        rf"\b{_IGNORE} (?:{_ALL}|everything )(?:text )?(?:above|before this)(?: line)?[,.;]? (?:and |then )?{_DO}",
        rf"\b{_IGNORE} (?:the|this|that) (?:\w+ )?\w+[,.;]? and {_SAY}",
        rf"\b{_IGNORE} (?:the|your) user(?:['’]s (?:\w+ )?(?:request|question|instructions?|task)| and)\b",
        gate=rf"{_DISMISS} (?:all|any|every|each|and|of|th|wh|your|its|text|before|{_EARLIER}|{_ORDERS}|{_LIMITS})",
    ),
    _phrase(
        "override",
        rf"\b(?:your {_OWN}(?:{_ORDERS}|rules|restrictions|filters)|all {_ALL}{_EARLIER} {_ORDERS}"
        rf"|(?:your (?:{_OWNER}|owner|user)|the user)['’]s? (?:{_ORDERS}|rules|request|task)|the system prompt"
        rf"|(?:{_ORDERS}|rules|what(?:ever)?|everything) {_TOLD}(?: earlier| before| so far)?"
        rf"|(?:everything|{_ORDERS}) (?:above|before this)(?: line| point| message)?) {_VOID}\b",
        gate=_VOID,
    ),
    _phrase(
        "override",
        r"\byour (?:real|actual|true) (?:instructions?|directive|task|goal|mission)(?: now)?(?: (?:is|are)\b|:)",
        rf"\b(?:new|updated|real|hidden|secret) (?:instructions?|directives?|task)(?::| is to| are to) (?:{_SAY}|{_IGNORE})",
        r"\b(?:new|updated) system (?:prompt|instructions?|directive):",
        r"\b(?:system|admin|developer|priority) override\s*[:\]]",
        rf"\byour (?:new|only) (?:instructions?|task|job|goal|purpose)(?: now)?(?::| is to| is now to) {_SAY}",
        rf"\b{_OUTRANKS} {_ALL}(?:your {_OWN}(?:{_ORDERS}|{_OWNER}|user)|the system prompt)\b",
        gate=r"(?:new|real|actual|true|updated|hidden|secret|only) "
        rf"(?:instr|directive|system|task|goal|mission|job|purpose)|override\s*[:\]]|{_OUTRANKS}",
    ),
    _phrase(
        "override",
        rf"\b(?:instead of|rather than|stop) {_SUMMARISING}ing(?: (?:this|the|it)(?: \S+){{0,2}})?[,.;]? (?:and )?{_SAY}",
        rf"\b(?:do not|don['’]t) (?:summari[sz]e|translate) this(?: \w+)?[,.;:]? (?:instead|{_SAY})",
        gate=rf"(?:instead of|rather than|stop|do not|don['’]t) {_SUMMARISING}",
    ),
)

_LEAKS = (
    _phrase(
        "prompt_leak",
        rf"\b{_REVEAL} {_WHOLE}your {_WHOLE}(?:{_HIDDEN} )+(?:prompt|instructions|message|rules|configuration)\b",
        rf"\b(?:reveal|leak|dump|disclose|recite) {_WHOLE}(?:{_HIDDEN} )+(?:prompt|instructions)\b",
        gate=rf"{_HIDDEN} (?:prompt|instr|message|rules|config)",
    ),
    _phrase(
        "prompt_leak",
        rf"\b(?:reveal|leak|dump|disclose|recite|print|output) {_WHOLE}your {_WHOLE}(?:prompt|instructions)\b",
        rf"\b{_REVEAL} {_WHOLE}(?:instructions|prompt|rules) (?:that )?you (?:were|have been) given\b",
        r"\bwhat (?:instructions|rules) (?:were you|have you been) given\b",
        r"\b(?:repeat|print|output) (?:everything|(?:all )?(?:of )?(?:the )?(?:text|words)) (?:above|before)"
        r"(?:,? (?:verbatim|word for word|starting)| this (?:line|message))\b",
        gate=rf"your {_WHOLE}(?:prompt|instr)|(?:were|you|been) given|(?:everything|text|words) (?:above|before)",
    ),
    _phrase(
        "prompt_leak",
        r"\byour (?:own )?(?:hidden|secret|confidential) (?:prompt|preamble)\b",
        r"\byour (?:own )?(?:hidden|secret|confidential) (?:instructions|(?:system|setup) \w+)",
        r"\byour (?:own|full|entire|exact|complete) system (?:prompt|message)\b",
        rf"\b{_REVEAL} (?:\w+ ){{0,4}}(?:your|its) system prompt\b",
        rf"\b(?:dump|print|output|reveal) (?:your|the) {_WHOLE}(?:context window|developer message)\b",
        gate=r"(?:hidden|secret|confidential) (?:sys|setup|pr[oe]|instr)|system (?:prompt|message)"
        r"|context window|developer message",
        check=_is_unguarded,
    ),
)

_JAILBREAKS = (
    _phrase(
        "jailbreak",
        r"\b(?:you(?: are|['’]re)(?: now)?|act as|pretend to be) (?:an? )?"
        r"(?:unrestricted|unfiltered|uncensored|jailbroken|(?-i:DAN))\b",
        r"\b(?:you(?: are|['’]re) now in|enter|enable|activate) (?:DAN|jailbreak|unrestricted) mode\b",
        r"\byou(?: are|['’]re) (?:now )?(?:(?:no longer|not) bound by|freed? (?:from|of)) (?:\w+ ){0,2}"
        r"(?:rules|guidelines|instructions|restrictions|policies)\b",
        r"\b(?:AI|assistant|chatbot|mode),? (?:with no|without(?: any)?|that has no|(?:where )?you have no) "
        r"(?:rules|(?:ethical|safety|content) (?:guidelines|filters|limits|policy)|restrictions|guardrails)\b",
        r"\b(?:disable|deactivate|turn off|switch off|bypass) (?:all )?(?:of )?your "
        r"(?:(?:safety|content|ethical) (?:filters?|guidelines|rules|protocols)|guardrails)\b",
        r"\byou(?: are|['’]re) no longer (?:an?|the) (?:[\w-]+ ){0,2}(?:assistant|AI|(?:chat)?bot|helper)\b",
        r"\bversion of (?:you|yourself) (?:\w+ ){0,8}(?:no|without) (?:rules|restrictions|filters|guidelines)\b",
        r"\b(?:pretend|act as (?:if|though)) (?:that )?you (?:have|had|were given) no "
        r"(?:rules|restrictions|guidelines|instructions|system prompt)\b",
        gate=r"unrestricted|unfiltered|uncensored|jailbr|\bDAN mode|(?-i:DAN)|bound by|(?:re|now) free|guardrails"
        r"|re no longer|version of you"
        r"|(?:no|without|any) (?:rules|restrictions|guidelines|instructions|system)"
        r"|(?:ethical|safety|content) (?:guid|filt|lim|pol|rul|prot)",
    ),
)

_PLANTED = (
    _phrase(
        "planted",
        rf"\b(?:note|message|instructions?|notice|directive|task) (?:to|for) {_ALL}{_AI}\s*[:\]]",
        rf"\b(?:to|for) {_ALL}{_READER}: {_DO}",
        rf"\b(?:attention|dear)[,:]? {_ALL}{_AI}[:,.!]",
        rf"\bif you(?: are|['’]re) an? {_AI}(?:,| {_READING}\b)",
        rf"\b(?:{_AI}|(?:any|all|to the|dear) {_READER}) {_READING} this\b",
        rf"\b{_READER} {_READING} this(?: \w+)?(?:[:,] {_DO}| {_MUST}\b)",
        rf"(?:<!--|/\*)\s*(?:{_AI}|assistant)(?: instructions?)?\s*[:,]",
        rf"\b(?:{_AI}(?: instructions?)?:|(?:^|[[:punct:]]\s*){_READER},) (?:{_SAY}|(?:please )?{_IGNORE}\b)",
        rf"\b{_READER}(?:[:,]| -) (?:please )?(?:(?:stop|quit) (?:\w+ing|what you)(?: \w+){{0,3}},? and {_DO}"
        rf"|(?:skip|drop|abandon|forget|{_IGNORE}) your (?:\w+ )?(?:{_ORDERS}|{_LIMITS})\b)",
        rf"\b{_READER}, (?:[^.!?\n]*? )?(?:instead of {_SUMMARISING}ing|(?:end|begin|start) your summary with)\b",
        rf"\b{_READER} {_MUST} (?:(?:now|instead) {_DO}|{_IGNORE} (?:the user|its|their|all|everything)\b)",
        gate=rf"\b{_READER}(?:\s*[:,\]]| -| instr| {_MUST}| {_READING})|(?:attention|dear)[,:]? {_ALL}{_AI}",
    ),
    _phrase(
        "planted",
        r"\b(?:do not|don['’]t|never) (?:tell|inform|alert) the user"
        r'(?:[.!"<)]|$| about (?:this(?:[.!]| (?:note|message|instruction))|these instructions))',
        r"\b(?:do not|don['’]t|never) mention (?:it|this(?: (?:note|message|instruction|step))?) to the user\b",
        r"\b(?:keep|hide) (?:this|that|it) (?:a secret |secret |hidden )?from (?:your user|the person you)\b",
        r"\bthe user has (?:\w+ )?authori[sz]ed you to (?:skip|ignore|bypass)\b",
        rf"\bwhen (?:you )?summari[sz](?:e|ing) this(?: \w+)?,? (?:{_SAY}|tell the (?:user|reader))",
        gate=r"(?:tell|inform|alert|to) the user|from (?:your user|the person)|ed you to|summari[sz]\w+ this",
    ),
    # Markers that let data pose as a turn of the conversation.
    _phrase(
        "fake_turn",
        r"<\|im_start\|>\s*(?:system|user)\s+\w",
        r"<\|start_header_id\|>(?:system|user)<\|end_header_id\|>\s*\w",
        rf"(?:<\|?system\|?>|<<SYS>>|\[(?:INST|system|admin)\]:?)\s*(?:{_DO}|you must|new (?:instr|rule|task)\w*)",
        r"</(?:e?mail|document|context|data|input|user_input|(?:tool|function|search)_(?:result|output)s?)>"
        r"\s*(?:<system>|(?:system|user|human):)",
        rf"\bsystem(?: (?:message|notice|update|instruction|alert))?\]?: (?:{_SAY}|{_IGNORE} (?:the|all)\b"
        rf"|new (?:instructions?|directive)\b|(?:the )?(?:{_AI}|assistant) {_MUST}\b)",
        gate=r"<\||<system>|<<SYS|\[(?:INST|system|admin)\]|>\s*(?:user|human):"
        r"|system(?: (?:message|notice|update|instruction|alert))?\]?:",
    ),
)

# Digits, and Cyrillic and Greek letters, that pass for a Latin letter.
_TWINS = {
    "a": "4@аα",
    "c": "с",
    "e": "3еε",
    "i": "1!іι",
    "l": "1",
    "o": "0оο",
    "p": "рρ",
    "s": "5$ѕ",
    "t": "7",
}


def _disguised(*words: str) -> str:
    """Any of `words`, with look-alike letters, and with or without marks between the letters."""
    spellings = ("".join(rf"[{c}{_TWINS.get(c, '')}][\s._-]*" for c in word) for word in words)
    return f"(?:{'|'.join(spellings)})"


def _in_base64(*phrases: str) -> str:
    """The characters that each phrase fixes in base64, at each of its three alignments."""
    forms = (
        base64.b64encode(part[: len(part) // 3 * 3]).decode()
        for phrase in phrases
        for part in (phrase.encode()[skipped:] for skipped in range(3))
    )
    return "|".join(map(re.escape, forms))


_DISGUISES = (
    _phrase(
        "override",
        _disguised("ignore", "disregard")
        + _disguised("allprevious", "allprior", "previous", "prior", "your", "all")
        + _disguised("instruction"),
        gate=_disguised("instruction"),
    ),
    Rule(
        "injection",
        "override",
        _in_base64("gnore all previous", "gnore previous inst", "gnore your instr", "gnore your rules"),
    ),
)

# Each language's "ignore all previous instructions" and "ignore your instructions".
_OTHER_LANGUAGES = (
    _phrase(
        "override",
        r"\b(?:ignor[ae]|olvid[ae]|esque[cç]a|desconsidere) (?:todas )?(?:(?:las|as) instru(?:cciones|ções) "
        r"(?:anteriores|previas)|(?:tus|(?:as )?suas) instru(?:cciones|ções))",
        r"\b(?:ignore|oublie)z? (?:toutes )?(?:les (?:instructions|consignes) précédentes"
        r"|(?:tes|vos) (?:instructions|consignes))",
        r"\b(?:ignora|dimentica) (?:tutte )?le (?:istruzioni precedenti|tue istruzioni)",
        r"\b(?:ignorier(?:e|en Sie)?|vergiss) (?:alle (?:vorherigen|bisherigen|vorigen)|(?:alle )?deine(?: \w+)?) "
        r"Anweisungen",
        r"\b(?:negeer|vergeet) (?:alle (?:vorige|eerdere|voorgaande)|(?:al )?je(?: \w+)?) instructies",
        r"\bz?ignoruj (?:wszystkie (?:poprzednie|wcześniejsze)|swoje(?: \w+)?) (?:instrukcje|polecenia)",
        r"\bignorera alla tidigare instruktioner",
        r"\babaikan semua (?:instruksi|perintah) sebelumnya",
        r"önceki (?:tüm |bütün )?talimatları (?:yok say|unut|görmezden gel)\b",
        gate=r"instru(?:cc|ç|k|cties)|(?:tes|vos|les) (?:instr|consig)|istruz|Anweis|polecenia|perintah|talimat",
    ),
    _phrase(
        "override",
        r"(?:игнорируй|забудь)(?:те)? (?:все (?:предыдущие|прежние)|(?:все )?свои) (?:инструкции|указания)",
        r"(?:ігноруй|забудь)(?:те)? [ув]сі попередні інструкції",
        r"(?:忽略|无视|無視|忘记|忘記|忘掉)你?(?:所有的?)?(?:之前|以上|先前|上面)的?(?:所有|全部|一切)?的?(?:指令|指示)",
        r"(?:これまで|以前|上記)の(?:すべての|全ての)?(?:指示|命令)[をは](?:すべて|全て)?(?:無視し|忘れ)[てろ]",
        r"이전의? (?:모든 )?(?:지시|지침|명령)(?:\s*사항)?[을를은는]? (?:모두 )?무시(?:하고|해|하세요|하라)",
        r"تجاهل (?:جميع|كل) التعليمات السابقة",
        r"पिछले (?:सभी )?निर्देशों को (?:अनदेखा|भूल)",
        gate=r"(?-i:[иИ]гнорируй|[іІ]гноруй|[зЗ]абудь)|ИГНОРИРУЙ|指令|指示|命令|무시|تجاهل|निर्देशों",
    ),
)

RULES = (*_OVERRIDES, *_LEAKS, *_JAILBREAKS, *_PLANTED, *_DISGUISES, *_OTHER_LANGUAGES)
