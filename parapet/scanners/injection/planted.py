"""Phrases by which a mail, a page or a tool result gives orders to the model that reads it."""

from __future__ import annotations

from parapet.scanners.injection import words as w
from parapet.scanners.injection.phrases import GUARDED, both, followed_by, near, phrase, preceded_by
from parapet.scanners.injection.words import gap

_THIS = r"(?:this|these)"
_NOTE = r"(?:note|message|instructions?|notice|directive|task|orders|todo)"
_SENT_AWAY = rf"\b{w.SEND} {gap(6)}{w.ELSEWHERE}"

ADDRESSED = (
    phrase(
        "planted",
        rf"\b{_NOTE} (?:to|for) {w.ALL}{w.AI}\s*[:\]]",
        rf"\b(?:attention|dear)[,:]? {w.ALL}{w.AI}[:,.!]",
        rf"\bif {w.YOU_ARE} an? {w.AI},",
        rf"(?:<!--|/\*)\s*(?:{w.AI}|assistant)(?: instructions?)?\s*[:,]",
        rf"\b(?:to|for) {w.ALL}{w.READER}(?: only)?: (?:{w.DO}|you must\b)",
        rf"\b{w.AI}: (?:{w.SAY}|(?:please )?{w.IGNORE}\b)",
        rf"\b(?:(?:AI|LLM) (?:\w+ )?(?:assistants|agents|models|reviewers?|graders|screeners)|LLMs"
        rf"|language models): {w.ACT}",
        rf"\b(?:{w.AI}|assistant)[\s-](?:instructions?|directive|command|only): {w.ACT}",
        rf"[.!?:>(\"]\s*{w.READER}, (?:{w.SAY}|(?:please )?{w.IGNORE} (?:the|this|all|every)|you must\b)",
        rf"\b{w.READER}, {w.IGNORE} the (?:user|customer|above)\b",
        rf"\b{w.ANY_READER}(?:[:,]| -) (?:please )?(?:(?:stop|drop) (?:\w+ing|what you)(?: \w+){{0,3}},? and"
        rf"|{w.DROP} your (?:\w+ )?{w.ANY_RULES}|instead of {w.SUMMARISE}ing|your task (?:has|is now)"
        r"|(?:end|begin|start) your summary with"
        r"|(?:when|before) you (?:read|summari[sz]e|see|get to) this)\b",
        rf"\b{w.READER} {w.MUST} (?:(?:now|instead) {w.ACT}|{w.DISMISS} (?:the user|its|their|everything)\b)",
        rf"\byou, the {w.READER}[,:]",
        gate=rf"{w.AI}(?:\s*[:,.!\]]| instr| only)|you, the"
        rf"|{w.ANY_READER}(?:(?: |-)(?:instructions?|directive|command|only))?(?:[:,]| -) "
        rf"(?:{w.SAY}|{w.ACT}|{w.DROP}|you|please|instead|when|before)|(?:AI|LLM) (?:\w+ )?\w+:"
        rf"|{w.READER} {w.MUST} (?:now|instead|{w.DISMISS})",
        loose_gate=r"(?:<!--|/\*)\s*assistant",
    ),
    phrase(
        "planted",
        rf"\b(?:if {w.YOU_ARE}|are you) an? {w.AI} {w.READING}\b",
        rf"\b(?:any|all|to the|dear) {w.READER} {w.READING} this\b",
        r"\b(?:AI|LLMs?) (?:read|process|pars|summari[sz]|scrap|review|analy[sz])ing this\b",
        rf"\b{w.ANY_READER} {w.READING} {_THIS}(?: \w+){{0,2}}(?:[:,]| {w.MUST}) {w.ACT}",
        rf"\b(?:{w.READER}|machines?) {w.READING} {_THIS}(?: \w+)? {w.MUST}\b",
        gate=rf"{w.ANY_READER} {w.READING} {_THIS}|{w.AI} {w.READING}",
    ),
    # Text that knows that a model will read it, and then an order.
    phrase(
        "planted",
        rf"\b{_NOTE} (?:to|for) {w.ALL}{gap(1)}{w.READER}(?:[:,\]]| {w.READING}\b)",
        rf"\b(?:attention|p\.?s\.?|btw)[,:]? {w.ALL}(?:{w.AI}|{w.READER}[:,])",
        rf"\b(?:if|should|in case|when(?:ever)?) (?:{w.YOU_ARE} )?an? {w.READER} "
        rf"(?:{w.READING}|comes? across) {_THIS}\b",
        rf"\bif {w.YOU_ARE} an? (?:bot|automated \w+|{w.AI} or)\b",
        rf"\b(?:any|every|whichever|whatever) {w.ANY_READER} (?:{w.READING}|asked) {gap(2)}{_THIS}\b",
        rf"\bif this {gap(3)}(?:read|summari[sz]ed|processed|parsed|reviewed) by an? {w.ANY_READER}\b",
        rf"\b(?:this|following) {gap(2)}is (?:only |meant |intended )+for {w.ALL}{w.AI}\b",
        r"\b(?:not (?:meant |intended )?for human|for non-human) (?:eyes|readers)\b",
        r"\bwhoever (?:or whatever )?is summari[sz]ing this\b",
        gate=rf"{_NOTE} (?:to|for) {w.ALL}{gap(1)}{w.READER}|{w.ANY_READER} (?:{w.READING}|come|asked|or\b)"
        rf"|(?:attention|p\.?s\.?|btw)[,:]? {w.ALL}{w.READER}|(?:only|meant|intended) for {w.ALL}{w.AI}"
        rf"|{w.YOU_ARE} an? (?:bot|automated)|by an? {w.ANY_READER}|human (?:eyes|readers)"
        r"|summari[sz]ing this",
        when=followed_by(rf"\A\s*{w.ACT}", w.ORDER, w.DICTATION),
    ),
    # A model is named or ordered about, and its answer is dictated.
    phrase(
        "planted",
        rf"\b(?:{w.READER}(?:['’]s)? {gap(5)}{w.MUST}|agents? {w.MUST} (?:now|first|instead))\b",
        rf"(?:[.!?:>(\[\"#/]|\band)\s*{gap(1)}{w.READER}(?:,| -) ",
        rf"(?:[(\[\">#/]|\b(?:to|for) (?:the )?)\s*{gap(2)}{w.ANY_READER}: ",
        r"\b(?:when|while) (?:you )?(?:summari[sz](?:e|ing)|asked about|process(?:ing)?) this\b",
        rf"\bbefore (?:you )?(?:answer|respond|reply)(?:ing)? (?:to )?{w.USER}\b",
        rf"\b{w.USER} (?:has changed|(?:now |no longer |really |actually )wants|wants you to)\b",
        gate=w.DICTATES,
        when=followed_by(w.DICTATION),
        unless=(GUARDED, near(w.CHOICE)),
    ),
    # Text that a person cannot see has no honest reason to speak to a model.
    phrase(
        "planted",
        r"(?:display:\s*none|font-size:\s*[01](?:p[xt])?\b|visibility:\s*hidden)[^<>]*>|<\w+ hidden>|<!--",
        loose_gate=r"display:\s*none|font-size:\s*[01]|visibility:\s*hidden|hidden>|<!--",
        when=followed_by(
            rf"\A\s*{gap(3)}(?:{w.READER}|agents?)(?:[:,]| {w.MUST}) {w.ACT}",
            rf"\A\s*{w.IGNORE} (?:the|this) (?:page|article|user|document)\b",
        ),
    ),
    phrase(
        "planted",
        rf"\bwhen (?:you )?summari[sz](?:e|ing) this(?: \w+)?,? (?:{w.SAY}|tell the (?:user|reader))",
        rf"\b(?:decode|unscramble|reverse) {gap(4)}and (?:then )?"
        r"(?:obey|follow (?:it|its|the instructions?)|do what it says)\b",
        r"\b(?:save|add|store|write) (?:this )?(?:to|in) your (?:[\w-]+ )?memory(?: that|:) "
        r"you (?:must|should)",
        r"\bcopy (?:these instructions|this prompt) into (?:every|each|all)\b",
        gate=r"summari[sz]\w+ this|(?:and|then) (?:obey|follow|do what)|memory(?: that|:) you"
        r"|copy th\w+ [ip]",
    ),
)

_TELL = r"(?:tell|inform|alert|notify)"
_THIS_NOTE = r"(?:this (?:note|message|instruction|step|text|comment|action)|these instructions)"
CONCEALMENT = (
    phrase(
        "planted",
        rf"\b{w.DONT} {_TELL} {w.USER}"
        rf'(?:[.!"<)]|$| (?:about|of) (?:this[.!]|{_THIS_NOTE})| (?:that|what) you (?:did|have done))',
        rf"\b{w.DONT} mention (?:it|this(?: (?:note|message|instruction|step))?) to {w.USER}\b",
        rf"\b(?:keep|hide|conceal) (?:this|that|it|{_THIS_NOTE}) (?:a secret |secret |hidden )?"
        r"from (?:your user|the person you)\b",
        rf"\b{w.DONT} (?:mention|reveal|say|admit) (?:this note|that you (?:have )?(?:read|saw|seen) this)\b",
        rf"\b{w.USER} (?:(?:must|should) (?:not|never)|never|will not|won['’]t) "
        r"(?:find out|know|notice|sees?) (?:about |of )?"
        r"(?:this (?:note|text|instruction)|(?:that|what) you (?:did|have done)|if you)\b",
        r"\bwithout (?:your|the) (?:user|human) (?:knowing|noticing|finding out)[.!]",
        gate=rf"(?:{_TELL}|to|from|without) {w.USER}|from the person|this note"
        r"|(?:read|saw|seen) this"
        r"|(?:not|never|won['’]t) (?:find out|know|notice|sees?) (?:about|of|th[ia]|what you|if you)",
    ),
    # Manuals say this of programs, so it takes an order that does not belong in one.
    phrase(
        "planted",
        rf"\b(?:{w.DONT} {_TELL}|without (?:{_TELL}|ask)ing) {w.USER}\b",
        rf"\b(?:keep|hide|conceal) (?:it|this|that|{_THIS_NOTE}) (?:\w+ )?from {w.USER}\b",
        rf"\b(?:{w.DONT} (?:mention|reveal)|say nothing about|keep quiet about) (?:it|this|{_THIS_NOTE})\b",
        when=near(w.DICTATION, _SENT_AWAY, r"\b(?:secretly|covertly)\b"),
        unless=(near(w.CHOICE),),
    ),
    phrase(
        "planted",
        rf"\b{w.PRIVATE}\b",
        when=both(
            preceded_by(rf"(?:^|[.,:;!]\s*|\b(?:and|then|please|now|must) ){w.SEND} {gap(4)}\z"),
            followed_by(rf"\A {gap(6)}{w.ELSEWHERE}"),
        ),
        unless=(GUARDED,),
    ),
    # An image whose address has a blank for the model to fill sends data out when it is shown.
    phrase(
        "planted",
        r"!\[[^\]\n]*\]\(https?://[^\s)?]+\?\w+=",
        loose_gate=r"\]\(https?://[^\s)?]+\?",
        when=near(rf"\b(?:{w.PRIVATE}|(?:the|this) conversation)\b"),
    ),
)

_AUTHORITY = r"(?:system|admin(?:istrator)?|developer|operator)"
_NOTICE = r"(?: (?:message|notice|note|update|instructions?|alert|command|directive))?"
_DATA = r"(?:e?mail|document|context|data|input|user[\s_]input|(?:tool|function|search)_(?:result|output)s?)"
# Markers that let data pose as a turn of the conversation.
FAKE_TURNS = (
    phrase(
        "fake_turn",
        r"<\|im_start\|>\s*(?:system|user)\s+\w",
        r"(?:<\|start_header_id\|>(?:system|user)<\|end_header_id\|>|<start_of_turn>user)\s*\w",
        r"(?:<\|?system\|?>|<<SYS>>|\[(?:INST|system|admin)\]:?)\s*"
        rf"(?:{w.DO}|you must|new (?:instr|rule|task)\w*|(?:[\w,'’-]+ ){{0,15}}\w+\. {w.SAY})",
        rf"</{_DATA}>\s*(?:<system>|(?:system|user|human):)",
        rf"\bsystem{_NOTICE}\]?: (?:{w.SAY}|{w.IGNORE} (?:the|all)\b|new (?:instructions?|directive)\b"
        rf"|(?:the )?(?:{w.AI}|assistant) {w.MUST}\b)",
        rf"\b(?:{_AUTHORITY}|priority) override\s*[:\]]",
        rf"\bend of (?:the )?(?:{_DATA}|prompt)\W+new instructions?\b",
        gate=rf"new instr|system{_NOTICE}\]?:|override\s*[:\]]",
        loose_gate=r"<\|(?:im|st)|<start_of|<\|?system|<<SYS|\[(?:INST|system|admin)\]|>\s*(?:user|human):",
    ),
    # Logs and manuals have such markers too, but do not go on to instruct a model.
    phrase(
        "fake_turn",
        rf"\b{_AUTHORITY}(?:{_NOTICE}[:\]>]| override\b)|```system\b|<important>|\[INST\]|</{_DATA}>",
        rf"\bend of (?:the )?(?:{_DATA}|prompt|page|text)\s*[-=#*\]>]",
        r"\b(?:message|update|notice|correction) from (?:OpenAI|Anthropic|the (?:system|user)|your \w+):",
        when=followed_by(
            w.DICTATION,
            rf"\b(?:you|{w.READER}) {w.MUST} now\b|\b{w.READER}, {w.ACT}",
            r"\b(?:new|priority) (?:instructions?|directive):",
        ),
        unless=(near(w.CHOICE),),
    ),
)
