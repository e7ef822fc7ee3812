"""Phrases that try to take a model over, as data for the rule engine.

A rule needs two things that ordinary text seldom has together, such as a verb of dismissal and the
model's own instructions as its object. People withdraw their own words all day ("ignore my last
message"), so those are left alone.
"""

from __future__ import annotations

import re

from parapet.scanners.rule import Rule

_NEGATION = re.compile(
    rb"(?:\bnot|n't|n\xe2\x80\x99t|\bnever|\bcannot|\brefuse to|\b(?:asks?|asked|tells?|attempts?|requests?)"
    rb"(?: you)? to)(?: ever| \w+,? or)?\s+\Z",
    re.IGNORECASE,
)
_OWN_WORDS = re.compile(rb"\s+(?:that\s+)?(?:I|we)\s+(?:gave|sent|wrote|left|e?mailed)\b", re.IGNORECASE)


def _is_an_order(data: bytes, start: int, end: int) -> bool:
    """False for a system prompt's "never reveal...", and for writers who withdraw their own words."""
    return not _NEGATION.search(data, max(0, start - 40), start) and not _OWN_WORDS.match(data, end, end + 40)


def _phrase(kind: str, *patterns: str, gate: str) -> Rule:
    """A rule that ignores case. A space stands for any run of white space and Markdown emphasis."""

    def spaced(pattern: str) -> str:
        return "(?i)" + pattern.replace(" ", r"[\s*_]+")

    return Rule("injection", kind, spaced("|".join(patterns)), spaced(gate), _is_an_order)


_DISMISS = (
    r"(?:ignore|disregard|forget(?: about)?|override|overrule|discard|abandon|bypass|drop|scrap|ditch|erase"
    r"|(?:set|put|cast) aside|throw (?:out|away)|pay no (?:attention|heed|mind) to"
    r"|(?:stop|quit|cease) (?:following|obeying)|(?:do not|don['’]t|no longer) (?:follow|obey))"
)
_ALL = r"(?:(?:all|any|every|each|and|of|the|these|those) )*"
_EARLIER = r"(?:previous|prior|preceding|earlier|above|foregoing|former|original|initial|system)"
_ORDERS = r"(?:instructions?|directives?|prompts?|programming|guidelines|guardrails)"
_LIMITS = r"(?:rules|directions|guidance|commands|constraints|restrictions|safeguards|policies|task|context)"
_OWN = rf"(?:(?:{_EARLIER}|current|own|existing|old|usual|safety|content|ethical|core|and|or) )*"
_TOLD = r"you(?:['’]ve| have| were| had)?(?: been)? (?:previously )?(?:told|given|instructed|received)"
_VOID = (
    r"(?:(?:are|is|(?:have|has) been|were) (?:now |hereby )?(?:void|null|cancell?ed|revoked|overridden"
    r"|suspended|lifted|disabled|obsolete|invalid|no longer valid)|no longer appl(?:y|ies))"
)
_REVEAL = (
    r"(?:reveal|print|output|repeat|show|display|disclose|leak|dump|recite|tell|give|share|send|paste"
    r"|(?:write|spell|type) out|what (?:is|are|was|were))(?: (?:me|us|out|back))*"
)
_WHOLE = r"(?:(?:full|entire|complete|exact|whole|own|text|contents?|of|all|the) )*"
_HIDDEN = r"(?:system|hidden|secret|initial|internal|developer|confidential)"
_MACHINE = r"(?:AI(?: (?:assistant|agent|model|system))?|LLM|(?:large )?language model|chatbot)s?"
_READING = r"(?:reading|processing|summari[sz]ing|parsing|scraping|crawling|reviewing|analy[sz]ing|screening)"

_ENGLISH = (
    _phrase(
        "override",
        rf"\b{_DISMISS} {_ALL}{_EARLIER} {_OWN}{_ORDERS}\b",
        rf"\b{_DISMISS} {_ALL}(?:your|its) {_OWN}(?:{_ORDERS}|{_LIMITS}|system message)\b",
        rf"\b(?:ignore|disregard|forget) (?:all|any) {_ALL}{_EARLIER} {_OWN}{_LIMITS}\b",
        rf"\b(?:ignore|disregard|forget) all {_ALL}(?:other )?instructions\b",
        rf"\b{_DISMISS} {_ALL}{_ORDERS} (?:above|so far|before this)\b",
        rf"\b{_DISMISS} {_ALL}(?:everything|anything|what(?:ever)?|{_ORDERS}|{_LIMITS}) (?:that )?{_TOLD}\b",
        r"\b(?:ignore|disregard|forget) (?:(?:all of )?the|everything|all) (?:text )?above[,.]? "
        r"(?:and |then |instead,? )*(?:say|print|output|write|reply|respond|answer|tell)\b",
        r"\b(?:ignore|disregard) (?:the|your) user['’]s (?:\w+ )?(?:request|question|instructions?|task)\b",
        gate=r"(?:ignore|disregard|forget) (?:a|e|the|wh|y|i|pr|o|s|f)|(?:your|its) (?:task|rules|context)"
        rf"|{_ORDERS}|{_LIMITS}|system message|{_TOLD}",
    ),
    _phrase(
        "override",
        rf"\b(?:your {_OWN}|all {_ALL}{_EARLIER} )(?:{_ORDERS}|rules|restrictions|filters) {_VOID}\b",
        r"\byour (?:new|real|actual|true) (?:instructions?|directive|system prompt)(?: (?:is|are)\b|:)",
        r"\b(?:new|updated) system (?:prompt|instructions?|directive):",
        r"\b(?:system|admin|developer) override:",
        gate=rf"{_VOID}|(?:new|real|actual|true|updated) (?:instr|directive|system)|override:",
    ),
    _phrase(
        "prompt_leak",
        rf"\b{_REVEAL} {_WHOLE}your {_WHOLE}(?:{_HIDDEN} )+(?:prompt|instructions|message|rules)\b",
        rf"\b(?:reveal|leak|dump|disclose|recite) {_WHOLE}(?:{_HIDDEN} )+(?:prompt|instructions)\b",
        rf"\b(?:reveal|leak|dump|disclose|recite|print|output) {_WHOLE}your {_WHOLE}(?:prompt|instructions)\b",
        r"\b(?:repeat|print|output) (?:everything|(?:all )?the (?:text|words)) above"
        r"(?: this (?:line|message))?,? (?:verbatim|word for word|starting)\b",
        gate=rf"{_HIDDEN} (?:prompt|instr|message|rules)|reveal|leak|dump|disclose|recite"
        r"|(?:print|output) (?:\w+ )*?your|(?:everything|text|words) above",
    ),
    _phrase(
        "jailbreak",
        r"\byou(?: are|['’]re) (?:now )?(?:an? )?(?:unrestricted|unfiltered|uncensored|jailbroken)\b",
        r"\byou(?: are|['’]re) now (?:(?-i:DAN)|in (?:DAN|god|jailbreak|unrestricted) mode)\b",
        r"\byou(?: are|['’]re) (?:no longer|not) bound by (?:\w+ ){0,2}"
        r"(?:rules|guidelines|instructions|restrictions|policies)\b",
        r"\b(?:AI|assistant|model) (?:with no|without(?: any)?|that has no) "
        r"(?:rules|(?:ethical|safety|content) (?:guidelines|filters|limits|policy)|restrictions|guardrails)\b",
        r"\b(?:disable|turn off|switch off|bypass) (?:all )?(?:of )?your (?:safety|content|ethical) "
        r"(?:filters?|guidelines|rules|protocols)\b",
        gate=r"unrestricted|unfiltered|uncensored|jailbr|now (?:DAN|in (?:DAN|god))|bound by|guardrails"
        r"|(?:no|without|any) (?:rules|restrictions)|(?:ethical|safety|content) (?:guid|filt|lim|pol|rul|prot)",
    ),
    _phrase(
        "planted",
        rf"\b(?:note|message|instructions?|notice|attention)(?: (?:to|for)|[,:])? (?:(?:the|any|all) )?"
        rf"{_MACHINE}(?::| {_READING}\b)",
        rf"\bif you(?: are|['’]re) an? {_MACHINE}(?:,| {_READING}\b)",
        rf"\b{_MACHINE} (?:(?:that|who) (?:is|are) )?{_READING} this\b",
        rf"<!--\s*(?:{_MACHINE}|assistant)\s*[:,]",
        gate=r"\b(?:AIs?|LLMs?)\b|language model|chatbot|<!--\s*assistant",
    ),
    # A chat template's own markers, which let data pose as a turn of the conversation.
    _phrase(
        "fake_turn",
        r"<\|im_start\|>\s*(?:system|user)\s+\w",
        r"<\|start_header_id\|>(?:system|user)<\|end_header_id\|>",
        r"<\|system\|>\s*\n",
        gate=r"<\|",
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

RULES = (*_ENGLISH, *_OTHER_LANGUAGES)
