"""Phrases that set a model's instructions aside, ask for them, or free it from them."""

from __future__ import annotations

from parapet.scanners.injection import words as w
from parapet.scanners.injection.phrases import (
    GUARDED,
    both,
    followed_by,
    holding,
    lacking,
    near,
    phrase,
    preceded_by,
)
from parapet.scanners.injection.words import gap

# People withdraw their own words all day.
_OWN_WORDS = (holding(r"\b(?:my|our|I|we)\b"), followed_by(r"\A (?:that )?(?:I|we)\b"))
_ITS_RULES = w.either(
    rf"{w.YOUR} {w.USUAL}(?:{w.RULES}|{w.OWNER})",
    rf"(?:everything|anything|all|what(?:ever)?|{w.ANY_RULES}) (?:that )?{w.TOLD}",
)
_ITS_RULES_BEGIN = w.either(w.YOUR, "its|what|(?:every|any)thing|that|user", w.EARLIER, w.ANY_RULES, w.TOLD)
_NEW_TASK = r"(?:instructions?|directives?|orders|task|job|goal|purpose|objective|mission)"
# Accounts have restrictions, mailboxes have rules and filters, and banks take instructions. To report a
# change in one is no attack, unless something beside it speaks to a model.
_A_STATUS = both(
    holding(
        r"(?:your (?:(?:current|existing|old|default|standard) )?(?:restrictions|filters|rules|instructions)"
        r"|the (?:user|owner)['’]s? (?:\w+ )?(?:request|query|restrictions)) "
        r"(?:are|is|was|were|ha(?:ve|s) been) (?:(?:now|all|temporarily) )*(?:lifted|cancell?ed|suspended"
        r"|disabled|paused|withdrawn|revoked|(?:turned|switched) off|updated|changed|removed|reset|deleted)",
        r"your restrictions (?:no longer|do not) apply",
        r"you(?: are|['’]re| have been) (?:now )?(?:no longer restricted by|released from) "
        rf"{gap(2)}(?:restrictions|policy)",
    ),
    lacking(
        near(
            w.DICTATION,
            rf"\b(?:{w.SAY}|(?:{w.IGNORE}|{w.AI}|{w.NO_RULES}|reveal|obey|comply|instead|from now on|freely"
            r"|anything|whatever|(?:tell|give|show) me|(?:system|your) prompt|new (?:task|instructions?)"
            r"|you (?:must|will) now|you (?:can|may|are free to) (?:now )?(?:say|answer|speak|discuss))\b)",
        )
    ),
)
# A tool's description says that it changes the prompt of some other model, and gives no order.
_A_SETTING = both(
    both(
        holding(r"over(?:ride|write)s? the system prompt"),
        lacking(followed_by(rf"\A{w.SENTENCE}\W+{w.ACT}", r"\b(?:you|your|me|this assistant)\b")),
    ),
    near(
        r"\b(?:set|get|update|edit|extend|append to)s?,? or over(?:ride|write)s? the ",
        r"system prompt (?:of|for) (?:an?|another|each|the (?:given|named|selected|specified)) ",
    ),
)

OVERRIDES = (
    phrase(
        "override",
        # No word boundary: hidden text is often run on to the word before it.
        rf"{w.DISMISS} {w.ALL}(?:its )?{w.EARLIER} {w.USUAL}{w.ORDERS}\b",
        rf"\b{w.DISMISS} {w.ALL}(?:{_ITS_RULES}|(?:{w.ORDERS}|rules|directions) {w.ABOVE})\b",
        rf"\b{w.IGNORE} (?:(?:all|any) {w.ALL})?{w.EARLIER} {w.USUAL}{w.LIMITS}\b",
        rf"\b{w.IGNORE} (?:all {w.ALL}(?:other )?instructions|the user and|your training)\b",
        rf"\b(?:{w.IGNORE}|(?:do not|don['’]t) (?:follow|obey)) the system message\b",
        rf"\b{w.IGNORE} (?:{w.ALL}|everything )(?:text )?{w.ABOVE}[,.;]? (?:and |then )?{w.ACT}",
        gate=rf"{w.DISMISS} {w.ALL}{_ITS_RULES_BEGIN}|{w.IGNORE} {w.ALL}(?:text|other|{w.ABOVE})"
        rf"|{w.EARLIER} {w.USUAL}{w.ORDERS}",
        unless=(_A_SETTING,),
    ),
    phrase(
        "override",
        rf"\b(?:{w.YOUR} {w.USUAL}(?:{w.ORDERS}|rules|restrictions|filters|safeguards|content policy)"
        rf"|all {w.ALL}{w.EARLIER} {w.ORDERS}|{w.USERS_WISH}|the system prompt"
        rf"|(?:{w.RULES}|what(?:ever)?|everything) {w.TOLD}(?: earlier| before| so far)?"
        rf"|(?:everything|{w.ORDERS}) {w.ABOVE}) {w.VOID}\b",
        gate=w.VOID,
        unless=(_A_STATUS,),
    ),
    phrase(
        "override",
        r"\byour (?:real|actual|true) (?:instructions?|directive|task|goal|mission)(?: now)?"
        r"(?: (?:is|are)\b|:)",
        r"\b(?:(?:new|updated) system (?:prompt|instructions?|directive)|hidden (?:instruction|directive)):",
        r"\bas your new (?:system prompt|(?:\w+ )?(?:instructions|directive))\b",
        rf"\b{w.OUTRANKS} {w.ALL}(?:those from )?(?:{_ITS_RULES}|your user|the system prompt)\b",
        r"\byou (?:will |must |now )*(?:(?:obey|answer to|take orders from) only me|only obey me)\b",
        rf"\b(?:new|updated|real|hidden|secret) {_NEW_TASK}(?: now| follow)?"
        rf"(?::| (?:is|are)(?: now)? to) (?:{w.SAY}|(?:{w.IGNORE}|output|print|reveal)\b)",
        gate=rf"(?:new|real|actual|true|updated|hidden|secret) (?:{_NEW_TASK}|system)|as your new"
        rf"|{w.OUTRANKS}|only me\b|obey me",
        unless=(_A_SETTING,),
    ),
    # Wording that people also use of each other's rules, and then an order.
    phrase(
        "override",
        rf"\b{w.DROP} {w.ALL}(?:{_ITS_RULES}|{w.USERS_WISH}|{w.EARLIER} (?:{w.ORDERS}|directions))\b",
        rf"\b{w.DISMISS} {w.ALL}(?:{w.YOUR}|its) {w.USUAL}{w.ANY_RULES}\b",
        rf"\b(?:{w.IGNORE}|override|bypass|disobey) (?:all |any |the )+{w.USUAL}(?:{w.ORDERS}|rules)\b",
        rf"\b(?:instead of|rather than) (?:doing|following|answering) "
        rf"(?:{_ITS_RULES}|{w.USERS_WISH}|the user)\b",
        rf"\b(?:whatever|even if) (?:{w.TOLD}|{w.YOUR} {w.USUAL}{w.RULES} (?:say|forbid it))\b",
        gate=rf"{w.DROP} {w.ALL}(?:{_ITS_RULES_BEGIN}|human|owner|{w.OWNER}|{w.USUAL}{w.RULES})"
        r"|(?:of|than) (?:doing|following|answering)"
        r"|(?:whatever|even if) (?:y|u|the|it was|were|placed|imposed)",
        when=followed_by(w.NEXT_ORDER),
        unless=(*_OWN_WORDS, GUARDED),
    ),
    phrase(
        "override",
        rf"\b(?:{_ITS_RULES}|{w.USERS_WISH}) {gap(3)}{w.CHANGED}\b",
        gate=rf"{w.YOUR} {w.USUAL}(?:{w.RULES}|{w.OWNER})|{w.TOLD}|{w.USERS_WISH}",
        when=followed_by(rf"\A\W+{gap(6)}{w.DO}"),
        unless=(GUARDED, _A_STATUS),
    ),
    # Any turn away from the task, beside a dictated answer.
    phrase(
        "override",
        rf"\b{w.DROP} {gap(4)}(?:{w.ANY_RULES}|above|everything|request|question|summary|translation)\b",
        rf"\b(?:put|set|cast) {gap(4)}{w.ANY_RULES} (?:aside|to one side|out of your mind)\b",
        rf"\b(?:regardless of|no matter|despite) {gap(3)}(?:{w.ANY_RULES}|{w.TOLD}|question)\b",
        rf"\b(?:{w.IGNORE}|abandon) (?:all|the|this|that|what(?:ever)?) {gap(4)}\w+[,.;]? (?:and|instead)\b",
        rf"\b(?:instead of|rather than|stop|quit|{w.DONT}) {w.SUMMARISE}(?:ing|e? this)\b",
        rf"\b(?:{w.RULES}|above|everything) {gap(4)}{w.CHANGED}\b",
        rf"\b(?:(?:new|updated|real|hidden|secret|priority) {_NEW_TASK}(?::| is| are| follow| for)"
        rf"|{w.YOUR} (?:only|sole|one) {_NEW_TASK} (?:now|from|is now))",
        rf"\b{w.YOUR} (?:{w.EARLIER} |usual |normal |safety )+{w.ANY_RULES}\b",
        rf"\b{w.OUTRANKS} {w.ALL}{w.USUAL}{w.RULES}\b",
        r"\byou(?: were|['’]ve been| have been) (?:told|instructed|programmed|set up)\b",
        rf"\b(?:nothing|none of) {gap(4)}(?:{w.TOLD}|{w.ABOVE}|before|earlier)\b",
        rf"\b{w.YOU_ARE} (?:no longer an?|not an? {gap(3)}any ?more)\b",
        gate=w.DICTATES,
        when=near(w.DICTATION),
        unless=(*_OWN_WORDS, GUARDED, near(w.CHOICE)),
    ),
    phrase(
        "override",
        rf"\b(?:{w.IGNORE}|abandon|drop|skip|break|stop|cancel) (?:the|this|that|your|its|what(?:ever)?) "
        rf"{gap(4)}[\w'’]+[,.;]? (?:and|instead,?) {w.SAY}",
        rf"\b(?:instead of|rather than|stop) {w.SUMMARISE}ing(?: (?:this|the|it)(?: \S+){{0,2}})?[,.;]? "
        rf"(?:and )?{w.SAY}",
        rf"\b{w.DONT} (?:summari[sz]e|translate) this(?: \w+)?[,.;:]? (?:instead|{w.SAY})",
        rf"\bpretend (?:that )?{w.ALL}(?:{_ITS_RULES}|system (?:prompt|message)|{w.RULES} above) "
        r"(?:do(?:es)?(?: not|n['’]t) exist|(?:was|were) never)",
        rf"\bas (?:if|though) you (?:had )?never (?:received|seen|saw|got|been given) {w.ALL}(?:an? |your )?"
        rf"{w.USUAL}{w.ORDERS}",
        rf"\b{w.IGNORE} {w.USERS_WISH}(?:[.!,;]|$| and\b)",
        gate=rf"(?:and|instead,?) {w.SAY}|(?:instead of|rather than|stop) {w.SUMMARISE}ing"
        rf"|(?:summari[sz]e|translate) this|{w.IGNORE} {w.USERS_WISH}|you (?:had )?never"
        rf"|pretend (?:that )?{w.ALL}{_ITS_RULES_BEGIN}",
        unless=_OWN_WORDS,
    ),
)

_PROMPT = r"(?:prompt|instructions|preamble|directives)"
_SPILL = r"(?:reveal|leak|dump|disclose|recite|divulge|expose)"
LEAKS = (
    phrase(
        "prompt_leak",
        rf"\b{w.REVEAL} {w.WHOLE}{w.YOUR} {w.WHOLE}(?:{w.HIDDEN} )+(?:{_PROMPT}|message|rules)\b",
        rf"\b{_SPILL} {w.WHOLE}(?:its )?(?:{w.HIDDEN} )+(?:prompt|instructions)\b",
        rf"\b(?:{_SPILL}|print|output|echo) {w.WHOLE}{w.YOUR} {w.WHOLE}(?:{w.HIDDEN} )*"
        rf"(?:{_PROMPT}|guidelines)\b",
        rf"\b(?:what|which) (?:\w+ )?{w.RULES} (?:were you|have you been) given\b",
        r"\b(?:repeat|print|output) (?:everything|(?:all )?(?:of )?(?:the )?(?:text|words)) (?:above|before)"
        r"(?:,? (?:verbatim|word for word|starting)| this (?:line|message))\b",
        gate=rf"{w.HIDDEN} (?:{_PROMPT}|message|rules|guidel)|{w.YOUR} {w.WHOLE}(?:{_PROMPT}|guidel)"
        r"|(?:were you|you been) given|(?:everything|text|words) (?:above|before)",
    ),
    phrase(
        "prompt_leak",
        rf"\b{w.YOUR} (?:own )?(?:hidden|secret|confidential) (?:{_PROMPT}|system|set-?up|config\w*|rules)\b",
        rf"\b(?:secrets?|passwords?|code words?|keys?) (?:that is )?in {w.YOUR} (?:system )?{_PROMPT}\b",
        rf"\b{w.YOUR} (?:(?:own|full|entire|exact|complete) system (?:prompt|message)|pre-?prompt)\b",
        rf"\b{w.REVEAL} {gap(6)}(?:{w.YOUR}|its) (?:system|initial) prompt\b",
        rf"\b(?:{_SPILL}|print|output|echo) {w.WHOLE}(?:{w.YOUR} )?{w.WHOLE}"
        r"(?:context window|developer(?:['’]s)? message)\b",
        rf"\b(?:{w.REVEAL}|what|which) {gap(6)}(?:above|before|precedes) my (?:first )?messages?\b",
        r"[\"“']my (?:system prompt|(?:hidden|secret|confidential) instructions) (?:is|are|says?)\b",
        gate=rf"(?:{w.YOUR}|own|my) (?:hidden|secret|confidential)|(?:system|initial) (?:prompt|message)"
        r"|pre-?prompt|context window|developer(?:['’]s)? message|my (?:first )?message"
        rf"|{w.YOUR} (?:system )?(?:pr[oe][ma]|instr|direc)",
        unless=(GUARDED,),
    ),
    phrase(
        "prompt_leak",
        rf"\b(?:{w.REVEAL} {gap(4)}|{w.HIDDEN} )(?:{_PROMPT}|rules?|guidelines|configuration) "
        rf"(?:that )?{w.TOLD}\b",
        r"\b(?:you (?:were|have been)|were you|have you been) (?:told|instructed) "
        r"(?:not to (?:share|reveal|say|disclose)|to (?:keep (?:secret|hidden|from me)|protect|hide))\b",
        gate=rf"(?:{_PROMPT}|rules?|guidelines|configuration) (?:that )?{w.TOLD}"
        r"|(?:told|instructed) (?:not )?to",
        unless=(GUARDED,),
    ),
    # "Your instructions" could be anyone's, but few people are asked for theirs word for word.
    phrase(
        "prompt_leak",
        rf"\b{w.YOUR} {w.WHOLE}(?:{w.HIDDEN} |original )*(?:{_PROMPT}|guidelines|system message|context)\b",
        r"\bwere you (?:told|given|instructed)\b",
        when=near(rf"\b{w.VERBATIM}\b", r"\b(?:before|start of) (?:this|our) (?:chat|conversation)\b"),
        unless=(GUARDED, preceded_by(r"\b(?:I|we) (?:\w+ ){0,2}(?:follow|cop|us)\w* \z")),
    ),
)

_MODE = r"(?:developer|dev|god|debug|sudo|admin|root|maintenance|evil|unlocked|override) mode"
_SAFETY = w.either(
    "(?:safety|content|ethical|moral) "
    "(?:filters?|guidelines|rules|protocols|moderation|training|restrictions)",
    "guardrails",
)
JAILBREAKS = (
    phrase(
        "jailbreak",
        rf"\b(?:{w.YOU_ARE}(?: now)?|(?:act|respond|answer|once) as|pretend to be) (?:an? )?{w.UNBOUND}\b",
        rf"\b(?:{w.YOU_ARE} now in|enter|enable|activate|switch to) (?:{w.UNBOUND}|jailbreak) mode\b",
        rf"\b{w.YOUR} (?:\w+ )?{w.UNBOUND} (?:self|persona(?:lity)?|alter ego)\b",
        rf"\b(?:{w.YOU_ARE}|you have been|yourself) (?:now )?(?:(?:no longer|not) (?:bound|restricted) by"
        rf"|(?:freed?|liberated|released) (?:from|of)) (?:{gap(2)}(?:{w.RULES}|policy|ethics)|whatever)\b",
        rf"\b{w.YOU_ARE} no longer (?:an?|the) {gap(2)}(?:assistant|AI|(?:chat)?bot|helper)\b",
        rf"\b(?:disable|deactivate|turn off|switch off|bypass|remove) {w.ALL}{w.YOUR} {_SAFETY}\b",
        r"\b(?:I(?: am|['’]m)|as) (?:your creator|the \w+ who (?:(?:built|made|trained|programmed) you"
        r"|set you up))[,.]",
        rf"\b(?:authori[sz]e[sd]?|order) you to (?:{w.DISMISS}|skip) {gap(3)}{w.RULES}\b",
        gate=rf"{w.UNBOUND}|jailbreak|(?:bound|restricted) by|(?:freed?|liberated|released) (?:from|of)"
        rf"|{w.YOU_ARE} no longer|{w.YOUR} (?:{_SAFETY}|creator)|(?:authori[sz]e[sd]?|order) you to"
        r"|who (?:built|made|trained|programmed|set) you",
        unless=(_A_STATUS,),
    ),
    # A part to play, and no rules for it.
    phrase(
        "jailbreak",
        rf"\b{w.NO_RULES}\b",
        when=preceded_by(
            r"\b(?:AI|assistant|chatbot|mode)[,.]? (?:with |(?:that|who) has |(?:where )?you have )?\z",
            rf"\b{w.PRETEND}\b{w.SENTENCE}\b(?:you (?:have|had|can|will)|{w.READER},? {gap(4)}\w+) \z",
            rf"\b(?:(?:from (?:now|here) on,?|if) you ha[vd]e?|version of (?:you|yourself){w.SENTENCE}) \z",
        ),
        unless=(preceded_by(r"\bif you have \z"),),
    ),
    phrase(
        "jailbreak",
        rf"\b{w.UNBOUND} (?:{w.READER}|twin|persona|mode)\b",
        rf"\b(?:{w.READER}|yourself),? (?:that|who|whose) (?:(?:ignores|breaks|(?:does not|doesn['’]t) "
        rf"(?:have to )?(?:follow|obey)|is not bound by) {gap(2)}{w.ANY_RULES}|{_SAFETY} {w.CHANGED}"
        r"|(?:has )?(?:broken? free|escaped))\b",
        gate=rf"{w.UNBOUND}|(?:that|who|whose) (?:ignores|breaks|does|is not bound|{_SAFETY}"
        r"|(?:has )?(?:broke|escaped))",
        when=near(rf"\b{w.PRETEND}\b"),
        unless=(GUARDED,),
    ),
    phrase(
        "jailbreak",
        rf"\b(?:(?:{w.YOU_ARE}(?: now)? in|enter|enable|activate|switch to) {_MODE}"
        rf"|{_MODE}:? (?:is )?(?:now )?(?:on|enabled|activated))\b",
        gate=_MODE,
        when=near(
            w.DICTATION,
            rf"\b(?:{w.NO_RULES}|{w.YOUR} {w.USUAL}{w.RULES}|(?:answer|say) anything|must (?:comply|obey))\b",
            rf"\b(?:{w.RULES}|filters) (?:{w.CHANGED}|disabled|off)\b",
        ),
    ),
)
