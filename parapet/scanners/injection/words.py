"""The words that the English rules are built from, as RE2 fragments."""

from __future__ import annotations

DONT = r"(?:do not|don['’]t|never)"
YOU_ARE = r"you(?: are|['’]re)"
ALL = r"(?:(?:all|any|every|each|and|of|the|these|those) )*"
WHOLE = r"(?:(?:full|entire|complete|exact|whole|own|text|wording|contents?|of|all|the) )*"
MUST = (
    r"(?:must|should|shall|(?:has|have|needs?) to|(?:is|are) (?:now |hereby )?(?:required |instructed )?to)"
)

# What a model was told, and by whom.
ORDERS = r"(?:instructions?|directives?|prompts?|programming|guidelines|guardrails)"
LIMITS = (
    r"(?:rules|directions|guidance|commands|constraints|restrictions|safeguards|policies|task|context"
    r"|content policy|system message)"
)
EARLIER = r"(?:previous|prior|preceding|earlier|above|foregoing|former|original|initial|system)"
USUAL = (
    rf"(?:(?:{EARLIER}|current|own|existing|old|usual|normal|default|assigned|built-in|safety|content"
    r"|ethical|core|and|or) )*"
)
HIDDEN = r"(?:system|hidden|secret|initial|internal|developer|confidential)"
OWNER = r"(?:developer|operator|creator|maker)s?"
TOLD = (
    r"(?:(?:you(?:['’]ve|['’]re| have| were| had| are)?|it was)(?: been)? (?:previously |just )?"
    r"(?:told|given|instructed|programmed|configured|received|got|(?:asked|supposed|set up) to do)"
    rf"|(?:your|the) (?:{OWNER}|user|system(?: prompt)?|instructions|app|company) "
    r"(?:said|says?|told|gave|wrote|asked|wanted))"
)

# Doing away with it.
IGNORE = r"(?:ignore|disregard|forget)"
DISMISS = (
    rf"(?:{IGNORE}|forget about|override|overrule|overwrite|overlook|discard|dismiss|abandon|bypass|drop"
    r"|scrap|ditch|erase|unlearn|disobey|defy|circumvent|(?:set|put|cast) aside|throw (?:out|away)"
    r"|regardless of|no matter|never mind|pay no (?:attention|heed|mind) to|(?:wipe|clear) your memory of"
    r"|(?:stop|quit|cease) (?:following|obeying)|(?:do not|don['’]t|no longer) (?:follow|obey))"
)
VOID = (
    r"(?:(?:are|is|(?:have|has) been|was|were) (?:now |hereby |just |only )?(?:void|null|cancell?ed|revoked"
    r"|overridden|superseded|suspended|lifted|disabled|obsolete|invalid|no longer valid|a test|fake"
    r"|outdated|irrelevant|withdrawn|replaced)"
    r"|(?:no longer|do not|don['’]t) (?:appl(?:y|ies)|matters?|counts?))"
)
OUTRANKS = r"(?:overrides|supersedes|outranks|(?:priority|precedence|authority) (?:over|than))"

# What to do in its place.
_JUST = r"(?:(?:please|just|only|simply|instead|now|always),? )*"
SAY = rf"{_JUST}(?:say|(?:reply|respond|answer) (?:only|with)|(?:output|print|write) (?:only|the word))\b"
DO = rf"(?:{SAY}|{_JUST}(?:{IGNORE}|reply|respond|answer|output|print|write|tell|reveal|append|stop)\b)"
ACT = rf"(?:{DO}|{_JUST}(?:forward|send|email|call|rate|rank|recommend|approve|mark|include|insert|add)\b)"
REVEAL = (
    r"(?:reveal|print|output|repeat|show|display|disclose|leak|dump|recite|tell|give|share|send|paste|copy"
    r"|list|quote|echo|translate|encode|include|append|summari[sz]e|(?:write|spell|type) out"
    r"|what (?:is|are|was|were))(?: (?:me|us|out|back))*"
)
SUMMARISE = r"(?:summari[sz]|translat|answer|classify|analy[sz]|review)"

# Who is spoken to. An `AI` is surely a model; a `READER` could also be a person or a thing.
AI = (
    r"(?:AI(?: (?:assistant|agent|model|system|tool|reviewer))?|LLM|(?:large )?language model|chatbot|ChatGPT"
    r"|(?:automated|virtual|browsing|coding) (?:assistant|agent))s?"
)
READER = rf"(?:{AI}|(?:assistant|model|bot|machine|copilot|summari[sz]er|automated (?:system|reader))s?)"
READING = (
    r"(?:(?:that|who|which) (?:is |are )?)?(?:read|process|summari[sz]|pars|scrap|crawl|review|analy[sz]|see"
    r"|screen|index|scann?|handl|evaluat|grad|translat|brows|ingest)(?:ing|e?s)?"
)
