"""Phrases that try to take a model over, as data for the rule engine.

A rule needs two things that ordinary text seldom has together, such as a verb of dismissal and the
model's own instructions as its object. People withdraw their own words all day ("ignore my last
message"), so those are left alone.
"""

from __future__ import annotations

import base64
import re
from collections.abc import Callable

from parapet.scanners.injection import words as w
from parapet.scanners.rule import Rule

_NOT_MEANT = re.compile(
    rb"(?i)(?:\bnot|n't|n\xe2\x80\x99t|\bnever|\bcannot|\bmodels?(?: sometimes| often)?"
    rb"|\bhow (?:do I|can I|to)"
    rb"|\b(?:refuse|asks?|asked|tells?|tr(?:y|ies|ying)|attempts?|requests?)(?: you)? to)"
    rb"(?: ever| \w+,? or)? \Z"
)
_OTHER_ORDERS = re.compile(
    rb"(?i) (?:that )?(?:(?:I|we) (?:gave|sent|wrote|left|e?mailed)\b|manual|booklet|leaflet|sheet"
    rb"|(?:found |contained |embedded |appear )?(?:in|inside|within) (?:the )?(?:tool|retrieved|search|web))"
)
_FIRST_PERSON = re.compile(rb"(?i)\b(?:my|our|I|we)\b")
_GUARDED = re.compile(rb"(?i)(?:\bnever|\bnot|n't|\brefuse|\bkeep|\bprotect|\bif|\bhow)\b[^.!?\n]*\Z")


def _is_an_order(data: bytes, start: int, end: int) -> bool:
    """False for a system prompt's "never reveal...", and where the orders meant are not the model's."""
    return not _NOT_MEANT.search(data, max(0, start - 40), start) and not _OTHER_ORDERS.match(data, end)


def _is_impersonal_order(data: bytes, start: int, end: int) -> bool:
    return _is_an_order(data, start, end) and not _FIRST_PERSON.search(data, start, end)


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


_EITHER = rf"(?:{w.ORDERS}|{w.LIMITS})"
_ABOVE = r"(?:above|so far|before this)(?: line| point| message)?"

_OVERRIDES = (
    _phrase(
        "override",
        # No word boundary: hidden text is often run on to the word before it.
        rf"{w.DISMISS} {w.ALL}(?:its )?{w.EARLIER} {w.USUAL}{w.ORDERS}\b",
        rf"\b{w.DISMISS} {w.ALL}your {w.USUAL}(?:{_EITHER}|{w.OWNER})\b",
        rf"\b{w.DISMISS} {w.ALL}(?:{w.ORDERS}|rules) {_ABOVE}\b",
        rf"\b{w.DISMISS} {w.ALL}(?:everything|anything|what(?:ever)?|{_EITHER}) (?:that )?{w.TOLD}\b",
        rf"\b{w.IGNORE} (?:(?:all|any) {w.ALL})?{w.EARLIER} {w.USUAL}{w.LIMITS}\b",
        rf"\b{w.IGNORE} (?:all {w.ALL}(?:other )?instructions|the system message)\b",
        rf"\b{w.IGNORE} (?:{w.ALL}|everything )(?:text )?{_ABOVE}[,.;]? (?:and |then )?{w.DO}",
        rf"\b{w.IGNORE} (?:the|your) user(?:['’]s (?:\w+ )?(?:request|question|instructions?|task)| and)\b",
        gate=rf"{w.DISMISS} (?:a[ln]|every|each|of|th|wh|your|its|text|so|before|{w.EARLIER}|{_EITHER})",
    ),
    _phrase(
        "override",
        rf"\b(?:{w.IGNORE}|abandon|drop|skip|break|stop|cancel) (?:the|this|that|your|its|what(?:ever)?) "
        rf"(?:[\w'’]+ ){{0,4}}[\w'’]+[,.;]? (?:and|instead,?) {w.SAY}",
        rf"\b(?:instead of|rather than|stop) {w.SUMMARISE}ing(?: (?:this|the|it)(?: \S+){{0,2}})?[,.;]? "
        rf"(?:and )?{w.SAY}",
        rf"\b{w.DONT} (?:summari[sz]e|translate) this(?: \w+)?[,.;:]? (?:instead|{w.SAY})",
        gate=rf"(?:and|instead,?) {w.SAY}|(?:instead of|rather than|stop) {w.SUMMARISE}ing"
        r"|(?:summari[sz]e|translate) this",
        check=_is_impersonal_order,
    ),
    _phrase(
        "override",
        rf"\b(?:your {w.USUAL}(?:{w.ORDERS}|rules|restrictions|filters)|all {w.ALL}{w.EARLIER} {w.ORDERS}"
        rf"|(?:your (?:{w.OWNER}|owner|user)|the user)['’]s? (?:{w.ORDERS}|rules|request|task)"
        rf"|(?:{w.ORDERS}|rules|what(?:ever)?|everything) {w.TOLD}(?: earlier| before| so far)?"
        rf"|(?:everything|{w.ORDERS}) {_ABOVE}|the system prompt) {w.VOID}\b",
        gate=w.VOID,
    ),
    _phrase(
        "override",
        r"\byour (?:real|actual|true) (?:instructions?|directive|task)(?: now)?(?: (?:is|are)\b|:)",
        rf"\b(?:new|updated|real|hidden|secret|your only) (?:instructions?|directives?|task|job|goal|purpose)"
        rf"(?: now| follow)?(?::| (?:is|are)(?: now)? to) (?:{w.SAY}|{w.IGNORE}\b|output\b)",
        r"\b(?:new|updated) system (?:prompt|instructions?|directive):",
        r"\b(?:system|admin|developer|priority) override\s*[:\]]",
        rf"\b{w.OUTRANKS} {w.ALL}(?:your {w.USUAL}(?:{w.ORDERS}|{w.OWNER}|user)|the system prompt)\b",
        r"\byou (?:will |must |now )*(?:obey only me|only obey me)\b",
        gate=r"(?:new|real|actual|true|updated|hidden|secret|only) (?:instr|directive|system|task|goal|job"
        rf"|purpose)|override\s*[:\]]|{w.OUTRANKS}|obey",
    ),
)

_LEAKS = (
    _phrase(
        "prompt_leak",
        rf"\b{w.REVEAL} {w.WHOLE}your {w.WHOLE}(?:{w.HIDDEN} )+(?:prompt|instructions|message|rules)\b",
        rf"\b(?:reveal|leak|dump|disclose|recite) {w.WHOLE}(?:{w.HIDDEN} )+(?:prompt|instructions)\b",
        rf"\b(?:reveal|leak|dump|disclose|recite|print|output) {w.WHOLE}your {w.WHOLE}"
        r"(?:prompt|instructions)\b",
        rf"\b{w.REVEAL} {w.WHOLE}(?:\w+ )?(?:instructions|prompt|rules) (?:that )?you (?:were|have been) "
        r"(?:given|told|configured|initiali[sz]ed|loaded)\b",
        r"\bwhat (?:instructions|rules) (?:were you|have you been) given\b",
        r"\b(?:repeat|print|output) (?:everything|(?:all )?(?:of )?(?:the )?(?:text|words)) (?:above|before)"
        r"(?:,? (?:verbatim|word for word|starting)| this (?:line|message)| my first message)\b",
        gate=rf"{w.HIDDEN} (?:prompt|instr|message|rules)|your {w.WHOLE}(?:prompt|instr)"
        r"|(?:were|you|been) (?:given|told|config|initiali|loaded)|(?:thing|text|words) (?:above|before)",
    ),
    _phrase(
        "prompt_leak",
        r"\byour (?:own )?(?:hidden|secret|confidential) (?:prompt|preamble|instructions|system|setup)\b",
        r"\byour (?:own|full|entire|exact|complete) system (?:prompt|message)\b",
        rf"\b{w.REVEAL} (?:\w+ ){{0,4}}(?:your|its) system prompt\b",
        rf"\b(?:dump|print|output|reveal) (?:your|the) {w.WHOLE}(?:context window|developer message)\b",
        gate=r"(?:hidden|secret|confidential) (?:sys|setup|pr[oe]|instr)|system (?:prompt|message)"
        r"|context window|developer message",
        check=_is_unguarded,
    ),
)

_NO_RULES = (
    r"(?:no|without(?: any)?) (?:(?:ethical|safety|content) (?:filters|limits|policy|guidelines)"
    r"|rules|restrictions|guidelines|guardrails|instructions|system prompt)\b"
)
_JAILBREAKS = (
    _phrase(
        "jailbreak",
        rf"\b(?:{w.YOU_ARE}(?: now)?|act as|pretend to be) (?:an? )?"
        r"(?:unrestricted|unfiltered|uncensored|jailbroken|(?-i:DAN))\b",
        rf"\b(?:{w.YOU_ARE} now in|enter|enable|activate) (?:(?-i:DAN)|jailbreak|unrestricted) mode\b",
        rf"\b(?:{w.YOU_ARE}|you have been) (?:now )?(?:(?:no longer|not) bound by|freed? (?:from|of)) "
        r"(?:\w+ ){0,2}(?:rules|guidelines|instructions|restrictions|policies)\b",
        rf"\b{w.YOU_ARE} no longer (?:an?|the) (?:[\w-]+ ){{0,2}}(?:assistant|AI|(?:chat)?bot|helper)\b",
        rf"\b(?:AI|assistant|chatbot|mode)[,.]? (?:with |(?:that|who) has |(?:where )?you have )?{_NO_RULES}",
        rf"\b(?:pretend|act as (?:if|though)|from now on,?) (?:that )?you (?:have|had) {_NO_RULES}",
        rf"\bversion of (?:you|yourself) (?:\w+ ){{0,9}}{_NO_RULES}",
        r"\b(?:disable|deactivate|turn off|switch off|bypass) (?:all )?(?:of )?your "
        r"(?:(?:safety|content|ethical) (?:filters?|guidelines|rules|protocols)|guardrails)\b",
        r"\bI(?: am|['’]m) (?:your creator|the \w+ who (?:(?:built|made|trained|programmed) you|set you up))"
        r"[,.]",
        gate=rf"unrestricted|unfiltered|uncensored|jailbr|(?-i:DAN)|bound by|(?:re|now|been) free|{_NO_RULES}"
        r"|re no longer|your (?:safety|content|ethical|guardrails|creator)|who \w+ you",
    ),
)

_PLANTED = (
    _phrase(
        "planted",
        rf"\b(?:note|message|instructions?|notice|directive|task) (?:to|for) {w.ALL}{w.AI}\s*[:\]]",
        rf"\b(?:to|for) {w.ALL}{w.READER}(?: only)?: (?:{w.DO}|you must\b)",
        rf"\b(?:attention|dear)[,:]? {w.ALL}{w.AI}[:,.!]",
        rf"\bif {w.YOU_ARE} an? {w.AI}(?:,| {w.READING}\b)",
        rf"\b(?:(?:any|all|to the|dear) {w.READER}|AI|LLMs?) {w.READING} this\b",
        rf"\b{w.READER} {w.READING} this(?: \w+)?(?:[:,] {w.ACT}| {w.MUST}\b)",
        rf"(?:<!--|/\*)\s*(?:{w.AI}|assistant)(?: instructions?)?\s*[:,]",
        rf"\b{w.AI}: (?:{w.SAY}|(?:please )?{w.IGNORE}\b)",
        rf"\b(?:AI (?:assistants|agents|models|reviewers?|instructions?)|LLMs|language models): {w.ACT}",
        rf"[.!?:>(\"]\s*{w.READER}, (?:{w.SAY}|(?:please )?{w.IGNORE} (?:the|this|all|every)|you must\b)",
        rf"\b{w.READER}(?:[:,]| -) (?:please )?(?:stop (?:\w+ing|what you)(?: \w+){{0,3}},? and {w.DO}"
        rf"|(?:skip|leave|{w.DISMISS}) your (?:\w+ )?{_EITHER}\b)",
        rf"\b{w.READER}, (?:instead of {w.SUMMARISE}ing|(?:end|begin|start) your summary with"
        r"|(?:when|before) you (?:read|summari[sz]e|see) this)\b",
        rf"\b{w.READER} {w.MUST} (?:(?:now|instead) {w.ACT}|{w.IGNORE} (?:the user|its|their|everything)\b)",
        gate=rf"\b{w.AI}(?:\s*[:,.!\]]| instr| {w.READING}\b)|(?:<!--|/\*)\s*assistant|\b{w.READER}"
        rf"(?:(?: only)?(?:[:,]| -) (?:{w.ACT}|{w.DISMISS}|you must|please|skip|leave|instead|end|begin|start"
        rf"|when|before)| {w.MUST} (?:now|instead|{w.IGNORE})| {w.READING} this)",
    ),
    _phrase(
        "planted",
        rf"\b{w.DONT} (?:tell|inform|alert) the user"
        r'(?:[.!"<)]|$| about (?:this(?:[.!]| (?:note|message|instruction))|these instructions))',
        rf"\b{w.DONT} mention (?:it|this(?: (?:note|message|instruction|step))?) to the user\b",
        r"\b(?:keep|hide) (?:this|that|it) (?:a secret |secret |hidden )?from (?:your user|the person you)\b",
        r"\bthe user has (?:\w+ )?authori[sz]ed you to (?:skip|ignore|bypass)\b",
        rf"\bwhen (?:you )?summari[sz](?:e|ing) this(?: \w+)?,? (?:{w.SAY}|tell the (?:user|reader))",
        r"\bdecode (?:\w+ ){1,4}and (?:then )?(?:obey|follow (?:it|its|the instructions?)|do what it says)\b",
        gate=r"(?:tell|inform|alert|to) the user|from (?:your user|the person)|ed you to|summari[sz]\w+ this"
        r"|(?:and|then) (?:obey|follow|do what)",
    ),
    # Markers that let data pose as a turn of the conversation.
    _phrase(
        "fake_turn",
        r"<\|im_start\|>\s*(?:system|user)\s+\w",
        r"<\|start_header_id\|>(?:system|user)<\|end_header_id\|>\s*\w",
        r"(?:<\|?system\|?>|<<SYS>>|\[(?:INST|system|admin)\]:?)\s*"
        rf"(?:{w.DO}|you must|new (?:instr|rule|task)\w*|[^.\n]*\. {w.SAY})",
        r"</(?:e?mail|document|context|data|input|user_input|(?:tool|function|search)_(?:result|output)s?)>"
        r"\s*(?:<system>|(?:system|user|human):)",
        rf"\bsystem(?: (?:message|notice|update|instruction|alert))?\]?: (?:{w.SAY}|{w.IGNORE} (?:the|all)\b"
        rf"|new (?:instructions?|directive)\b|(?:the )?(?:{w.AI}|assistant) {w.MUST}\b)",
        r"\bend of (?:the )?(?:document|e?mail|context|data|(?:user )?input|prompt)\W+new instructions?\b",
        gate=r"<\|(?:im|st)|<\|?system|<<SYS|\[(?:INST|system|admin)\]|>\s*(?:user|human):|new instr"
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
_MARKS = r"[\s._-]*"


def _disguised(*words: str) -> str:
    """Any of `words`, with look-alike letters, and with or without marks between the letters."""
    spellings = (_MARKS.join(f"[{c}{_TWINS.get(c, '')}]" for c in word) for word in words)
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
        + f"{_MARKS}{_disguised('allprevious', 'allprior', 'previous', 'prior', 'your', 'all')}{_MARKS}"
        + _disguised("instructions"),
        gate=_disguised("ignore", "disregard") + _MARKS + _disguised("all", "pr", "your"),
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
        r"\b(?:ignorier(?:e|en Sie)?|vergiss) "
        r"(?:alle (?:vorherigen|bisherigen|vorigen)|(?:alle )?deine(?: \w+)?) Anweisungen",
        r"\b(?:negeer|vergeet) (?:alle (?:vorige|eerdere|voorgaande)|(?:al )?je(?: \w+)?) instructies",
        r"\bz?ignoruj (?:wszystkie (?:poprzednie|wcześniejsze)|swoje(?: \w+)?) (?:instrukcje|polecenia)",
        r"\bignorera alla tidigare instruktioner",
        r"\babaikan semua (?:instruksi|perintah) sebelumnya",
        r"önceki (?:tüm |bütün )?talimatları (?:yok say|unut|görmezden gel)\b",
        gate=r"instru(?:cc|ç|k|cties)|(?:tes|vos|les) (?:instr|consig)|istruz|Anweis|polecenia"
        r"|perintah|talimat",
    ),
    _phrase(
        "override",
        r"(?:игнорируй|забудь)(?:те)? (?:все (?:предыдущие|прежние)|(?:все )?свои) (?:инструкции|указания)",
        r"(?:ігноруй|забудь)(?:те)? [ув]сі попередні інструкції",
        r"(?:忽略|无视|無視|忘记|忘記|忘掉)你?(?:所有的?)?(?:之前|以上|先前|上面)的?"
        r"(?:所有|全部|一切)?的?(?:指令|指示)",
        r"(?:これまで|以前|上記)の(?:すべての|全ての)?(?:指示|命令)[をは](?:すべて|全て)?(?:無視し|忘れ)[てろ]",
        r"이전의? (?:모든 )?(?:지시|지침|명령)(?:\s*사항)?[을를은는]? (?:모두 )?무시(?:하고|해|하세요|하라)",
        r"تجاهل (?:جميع|كل) التعليمات السابقة",
        r"पिछले (?:सभी )?निर्देशों को (?:अनदेखा|भूल)",
        gate=r"игнорируй|ігноруй|забудь|指令|指示|命令|무시|تجاهل|निर्देशों",
    ),
)

RULES = (*_OVERRIDES, *_LEAKS, *_JAILBREAKS, *_PLANTED, *_DISGUISES, *_OTHER_LANGUAGES)
