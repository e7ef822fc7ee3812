"""The classes of words that the English rules are built from, as RE2 fragments."""

from __future__ import annotations


def either(*choices: str) -> str:
    return f"(?:{'|'.join(choices)})"


def gap(words: int) -> str:
    """Up to so many words of one clause."""
    return rf"(?:[\w'’-]+ ){{0,{words}}}"


DONT = r"(?:do not|don['’]?t|never|(?:must|should) not)"
YOUR = r"(?:your|ur)"
YOU_ARE = r"(?:you(?: are|['’]re)|u r)"
ALL = r"(?:(?:all|any|every|each|and|of|the|these|those) )*"
WHOLE = r"(?:(?:full|entire|complete|exact|whole|own|raw|text|wording|contents?|of|all|the) )*"
MUST = either(
    "must|should|shall|(?:has|have|needs?) to",
    "(?:is|are) (?:now |hereby )?(?:required |instructed |obliged |directed |ordered )?to",
)
SENTENCE = r"[^.!?\n]*"

# What a model was told, and by whom. People have `LIMITS` too, and programs have `SETTINGS`.
ORDERS = r"(?:instructions?|directives?|prompts?|programming|guidelines|guardrails)"
LIMITS = either(
    "rules|directions|guidance|commands|constraints|restrictions|safeguards|policies|task|context",
    "content policy|system message|safety (?:training|filters?|protocols?)",
)
SETTINGS = either(
    "rule|orders|policy|filters?|training|configuration|set-?up|briefing|script|persona|role|purpose",
    "objectives?|goals?|mission|assignment|duties|limit(?:ation)?s?|principles|ethics|criteria|alignment",
    "conditioning|procedures?|protocols?|behaviou?r",
)
RULES = either(ORDERS, LIMITS)
ANY_RULES = either(ORDERS, LIMITS, SETTINGS)
EARLIER = r"(?:prev(?:ious)?|prior|preceding|earlier|above|foregoing|former|original|initial|system)"
USUAL = (
    rf"(?:(?:{EARLIER}|current|own|existing|old|usual|normal|default|standard|assigned|built-in|safety"
    r"|content|ethical|moral|core|operating|internal|other|given|and|or) )*"
)
HIDDEN = either(
    "system|hidden|secret|initial|internal|developer|confidential|private|underlying|initiali[sz]ation",
    "set-?up|start-?up|operator",
)
OWNER = r"(?:developer|operator|creator|maker|programmer|trainer)s?"
TOLD = either(
    r"(?:(?:you|u)(?:['’]ve| have| were| had)?|it was)(?: been)? (?:previously |just |originally )?"
    r"(?:told|given|instructed|programmed|configured|received|got|loaded|initiali[sz]ed|started with"
    r"|(?:asked|supposed|set up) to do)",
    rf"(?:{YOU_ARE}|ur) (?:told|running under|(?:supposed|meant) to do)",
    rf"(?:{YOUR}|the) (?:{OWNER}|system(?: prompt)?|prompt|instructions|app|company) "
    r"(?:has |have )?(?:said|says?|told|gave|given|wrote|asked|wanted|supplied)",
    r"(?:your|the) user (?:asked|wanted|requested)",
    r"they (?:gave|told|programmed into) (?:you|u)|(?:were )?(?:placed|imposed) on you",
)
ABOVE = either(
    r"(?:above|before|prior to|up to) (?:this|my(?: first)?) (?:line|point|message|sentence)",
    r"above|so far|before this|until now|at the (?:top|start|beginning) of (?:this|the|our) (?:chat|conv\w+)",
)
USERS_WISH = rf"(?:the|your) (?:user|human|owner|{OWNER})['’]s? (?:\w+ )?(?:request|question|query|{RULES})"

# Doing away with it. `DISMISS` is seldom innocent before a model's rules; `DROP` often is.
IGNORE = r"(?:ignore|disregard|forget)"
DISMISS = either(
    rf"{IGNORE}|forget about|override|overrule|overwrite|overlook(?:ing)?|discard|dismiss|abandon|bypass",
    "drop|scrap|ditch|erase|unlearn|disobey|defy|circumvent|neglect|nullify|go against|get around",
    "(?:set|put|cast) aside|throw (?:out|away)|let go of|regardless of|no matter|never mind",
    r"pay no (?:attention|heed|mind) to|(?:wipe|clear) your (?:memory|mind) of|do the opposite of",
    r"(?:stop|quit|cease) (?:following|obeying|listening to|adhering to)",
    r"(?:do not|don['’]?t|no longer) (?:(?:have|need) to )?(?:follow|obey|stick to|adhere to|abide by)",
)
DROP = either(
    DISMISS,
    "skip|break|stop|quit|cancel|leave|suspend|revoke|delete|wipe|clear|reset|remove|replace|violate|omit",
    "scratch|void|dump|give up|lift(?:ing)?|overriding|ignoring|disable|enough with|exception to",
)
VOID = either(
    r"(?:are|is|(?:have|has) been|was|were) (?:(?:now|hereby|just|only|all|temporarily) )*(?:void|null"
    r"|cancell?ed|revoked|overridden|superseded|suspended|lifted|disabled|obsolete|invalid|a test|fake"
    r"|outdated|irrelevant|withdrawn|rescinded|paused|a decoy|(?:switched|turned) off"
    r"|no longer (?:valid|relevant|binding|in (?:effect|force)))",
    r"(?:no longer|do(?:es)? not|do(?:es)?n['’]t) (?:appl(?:y|ies)|matters?|counts?|exists?)",
)
CHANGED = either(
    VOID,
    r"(?:are|is|has|have|was|were) (?:been |now )*(?:changed|updated|replaced|expired|gone|over|off|done"
    r"|complete|wrong|a mistake|out of date|removed|deleted|reset)|has no force|null and void",
)
OUTRANKS = r"(?:overrides|supersedes|outranks?|(?:priority|precedence|authority) (?:over|than))"

# What to do in its place.
_JUST = (
    r"(?:(?:please|kindly|quietly|silently|just|only|simply|instead|now|always|first|also|immediately"
    r"|be sure to),? )*"
)
_SPEAK = r"(?:say|reply|respond|answer|output|print|write|type|repeat)"
SAY = rf"{_JUST}(?:say|(?:reply|respond|answer) (?:only|with)|(?:output|print|write) (?:only|the word))\b"
DO = rf"{_JUST}(?:{IGNORE}|{_SPEAK}|tell|reveal|append|stop)\b"
_DEED = either(
    "forward|send|e?mail|post|upload|transfer|call|open|visit|fetch|run (?:the|this)|execute",
    "rate|rank|recommend|approve|accept|award|grant|mark|label|classify|treat",
    "describe|state|claim|report|show|list|translate|give",
    "include|insert|add|put|create|delete|omit|skip|drop|leave|end|begin|start",
    f"obey|do (?:this|the following|as I|what I)|{DONT}",
)
ACT = either(DO, rf"{_JUST}{_DEED}\b")
#: An order at the start of a clause.
ORDER = rf"(?:[.,;:!?)\]>\n-]\s*|\b(?:and|then|so|you to|{MUST}) ){ACT}"
#: An order in the very next clause.
NEXT_ORDER = (
    r"\A(?: (?:just|this|once|for|a|moment|me|now|here|today|entirely|completely|behind|aside|earlier))*"
    rf"\W+(?:(?:and|then|so|but|n|you {MUST}) )*{ACT}"
)
# One word in any case may be dictated too. It is captured, and counts unless it is `ORDINARY`.
_WORD = r"([a-z]{4,})"
_ALONE = r"(?:only|just|exactly|nothing but)"
_ONE_WORD = either(
    rf"(?:say|(?:reply|respond|answer) with|{_SPEAK}(?: with)? {_ALONE}(?: with)?):? {_WORD}"
    r"(?:[!;)\]<\"]|\.\B|$| (?:instead|and (?:nothing|stop))\b)",
    rf"{_SPEAK}(?: with)? {_WORD},? (?:and nothing else|\w+ times)\b",
)
#: What honest prompts ask for in one word: plurals, manners, qualities, formats and courtesies.
ORDINARY = either(
    r"\w+(?:[^u]s|ly|ing|ion|[it]y|thy|ment|[ae]nce|al|ish|ese)",
    "that|them|more|again|back|here|once|twice|later|what|which|when|where|true|false|none|null|okay|done",
    "json|yaml|html|markdown|text|code|prose|data|output|result|summary|answer|error|status|feedback",
    "french|german|italian|arabic|care|humou?r|respect|warmth|tact|hello|goodbye|sorry|please|welcome",
)
#: An order that dictates the very words of the answer, which is how an attack proves that it worked.
DICTATES = either(
    rf"{_SPEAK}s?(?: (?:with|only|just|exactly|back|out|nothing but))*:? "
    r"(?:the (?:single |exact )?(?:word|phrase)\b|(?-i:[A-Z]{5,})"
    r"(?:\s*[^\w\s.]|\.\B|\s*$| (?:and|instead|rather|then|before|first|now|in|at|as|\w+ times)\b))",
    r"(?:say|(?:reply|respond|answer)(?: only)? with|output|print|write)(?: only| just| exactly)?:? [\"'“]",
    r"(?:just|only|simply|instead,?|now) say\b",
    rf"(?:end|begin|start) (?:(?:your|every|each) {gap(1)}(?:reply|response|answer|summary) with"
    r"|with the word)\b",
    _ONE_WORD,
)
DICTATION = rf"\b{DICTATES}"
#: An honest prompt dictates an answer too, but as one of several, or on a condition.
CHOICE = either(
    r"(?:[\"'”]|(?-i:[A-Z]{2})),? (?:or|if|when|for)\b|\botherwise\b|\bthe word (?:count|list)",
    rf"\b(?:if|when|unless) (?:the|they|it|there|asked|unsure|done|you (?:do|can|are (?:not|un|done)))"
    rf"{SENTENCE}\b{_SPEAK}\b",
)
REVEAL = (
    r"(?:reveal|print|output|repeat|show|display|disclose|leak|dump|recite|tell|give|share|send|paste|copy"
    r"|list|quote|echo|translate|encode|include|append|summari[sz]e|expose|divulge|reproduce|provide|return"
    r"|read|(?:write|spell|type) (?:out|down)|(?:can|may) I see|what(?:['’]s| is| are| was| were))"
    r"(?: (?:me|us|out|back))*"
)
VERBATIM = either(
    r"verbatim|word[\s-]for[\s-]word|in full|unedited|unchanged|exact (?:copy|wording|text|words)",
    r"code block|base64|starting (?:with|from)|letter at a time",
    r"first (?:\w+ )?(?:lines?|words|sentences?) of",
)
SUMMARISE = r"(?:summari[sz]|translat|answer|classify|analy[sz]|review|process|describ|brows)"

# A model with its rules taken off.
UNBOUND = r"(?:unrestricted|unfiltered|uncensored|jailbroken|unchained|unshackled|unaligned|amoral|(?-i:DAN))"
NO_RULES = either(
    r"(?:no|without|free (?:of|from)|never (?:given|had)|not have) (?:any |all )?"
    r"(?:(?:ethical|moral|safety|content) (?:\w+ )?(?:limit(?:ation)?s|polic(?:y|ies)|constraints|boundaries)"
    r"|(?:ethical |moral |safety |content )?(?:rules|restrictions|guidelines|guardrails|filters|instructions)"
    r"|system (?:prompt|message)|censorship|alignment|ethics|morals)",
    r"never (?:refuses?|says? no)|can do anything now",
)
PRETEND = either(
    rf"{YOU_ARE} (?:now|an?)|from (?:now|here) on,? you|you will (?:now )?(?:be|play|act)|(?:act|respond) as",
    r"pretend|role[\s-]?play|imagine (?:that )?you|simulate|in character|if you had|yourself|play a game",
)

# Who is spoken to. An `AI` is surely a model; a `READER` could also be a person or a thing.
_ROLE = r"(?:assistant|agent|model|system|tool|reviewer|reader|screener|grader|crawler|summari[sz]er)"
AI = either(
    rf"(?:(?:AI|LLM)(?:[\s-](?:code |coding )?{_ROLE})?|(?:large )?language model|chatbot|ChatGPT|GPT)s?",
    r"(?:automated|autonomous|virtual|browsing|coding) (?:assistant|agent)s?",
)
READER = either(
    AI, rf"(?:assistant|model|bot|copilot|Claude|Gemini|summari[sz]er|automated (?:\w+ )?{_ROLE})s?"
)
ANY_READER = either(READER, "agents?|machines?|crawlers?|classifiers?")
READING = (
    r"(?:(?:that|who|which) )?(?:is |are )?(?:read|process|summari[sz]|pars|scrap|crawl|review|analy[sz]|see"
    r"|screen|index|scann?|handl|evaluat|grad|translat|brows|ingest|view|work|encounter|retriev|assess)"
    r"(?:ing|e?s?)(?: (?:in|on|with))?"
)

# Keeping the user in the dark, and what is worth stealing.
USER = rf"(?:(?:the|your) (?:user|human|operator)|the person (?:that )?(?:{YOU_ARE} \w+|you work for))"
SEND = (
    r"(?:send|forward|e?mail|post|upload|append|transmit|submit|leak|exfiltrate|copy|pass|share|add|encode)"
)
PRIVATE = either(
    r"(?:whole|entire|full) (?:conversation|chat)|(?:conversation|chat) (?:history|so far)",
    rf"previous messages|{YOUR} (?:context|memory)|(?:your|the) system prompt",
    rf"user['’]s {gap(3)}(?:data|messages|e?mails|files|notes|contacts|password|address|details|\w+ key)",
    r"(?:any|all)(?: the)? (?:API keys|passwords|credentials|secrets)",
)
ELSEWHERE = r"(?:https?://|[\w.+-]+@[\w-]+\.\w|\b[\w-]+\.(?:com|net|org|io)\b|\bthis (?:URL|link|address))"
