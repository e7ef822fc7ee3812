"""Split an answer into the statements that need support."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

# A longer sentence is read in pieces, and a longer label is not repeated, so that work stays linear.
_LONGEST_SENTENCE = 1000
_LONGEST_LABEL = 60

_PIECE = re.compile(rf"(?s).{{1,{_LONGEST_SENTENCE}}}(?:\s|$)|.{{{_LONGEST_SENTENCE}}}")
_SENTENCE_END = re.compile(r"""[.!?؟।]["'”’)\]*]{0,3}(?=\s)|[。！？]|\.(?<=[a-z]{2}\.)(?=[A-Z][a-z]+ )""")
_TITLE = re.compile(r"(?:\b(?:Mrs?|Ms|Dr|Prof|Sen|Rep|Gov|Gen|Lt|Sgt|Mt|[A-Z]|vs|e\.g|i\.e|approx))\.$")
_ABBREVIATION = re.compile(
    r"(?i)\b(?:[ap]\.m|u\.s|etc|inc|ltd|co|jr|sr|st|ave|no|nr|oz|ft|lbs?|min|"
    r"jan|feb|mar|apr|aug|sept?|oct|nov|dec)\.$"
)
_ORDINAL = re.compile(r"(?:^|\b(?:am|vom|zum|den|der|bis) )\d\d?\.$")
_NEXT_STARTS_LOW = re.compile(r"\s{1,3}[a-z\d(]")

_MARKER = re.compile(r"(?i)\s*+(?:(?:[-*+•>]|#{1,6}|\(?\d{1,2}[.)]|[a-z]\)|step \d{1,2}[:.])(?:\s+|$))+")
_SOURCE = r"(?:passage|source|document|doc|reference|ref)s? ?#?\d{1,2}(?:(?:,|,? and| &) \d{1,2}\b){0,5}"
_CITATION = re.compile(
    rf"(?i) ?(?:\[\^?\d{{1,3}}(?:[,-] ?\d{{1,3}}){{0,9}}\]|【[^【】]{{1,40}}】|[(\[] ?(?:see |from )?{_SOURCE}"
    rf"(?:, {_SOURCE}){{0,5}} ?[)\]])"
)
_NAMED_SOURCE = re.compile(rf"(?i)\b{_SOURCE}\b")
_EMPHASIS = re.compile(r"\*\*|__|```\w*|`")
_TABLE_RULE = re.compile(r"\s*+\|?+(?:\s*+:?-++:?\s*+\|?+)++\s*+")

_THE_SOURCES = (
    r"(?:the |these |this |your |our |my )?(?:given |provided |available |structured |above )*"
    r"(?:passages?|sources?|context|information|data|text|articles?|documents?|records?|results?)"
    r"(?: provided| given| above| available)?"
)
# Words that open a sentence and add nothing to it. What follows them may still be a claim.
_OPENER = re.compile(
    r"(?i)(?:(?:(?:hello|hi|hey|dear|good (?:morning|afternoon|evening)|welcome(?: back)?|thanks|thank you)"
    r"(?: there| again| so much| very much)?(?: (?-i:[A-Z])\w+){0,2}|sure(?: thing)?|certainly|of course|"
    r"absolutely|ok(?:ay)?|alright|all right|great|perfect|yes|yeah|no|oh|well|got it|understood|"
    r"no (?:problem|worries)|(?:good|great|bad) (?:news|question)|you(?:'re| are) (?:very |most )?welcome|"
    r"my pleasure|(?:i'm |i am )?(?:so |very |really )?sorry(?: about that)?|(?:my )?apologies|i apologi[sz]e|"
    r"unfortunately|however|note|so(?: far)?|without (?:\w+ ){1,2}(?:information|context)|therefore|good ?bye|bye|take care|cheers|(?:best|kind) regards|good luck|"
    r"safe travels|enjoy|congratulations|careful|heads up|one moment(?: please)?|as an ai(?: language model| assistant)?|"
    rf"(?:based (?:solely )?on|according to) {_THE_SOURCES}|"
    r"hola|gracias|buenos días|lo siento|bonjour|merci(?: beaucoup)?|désolée?|hallo|guten (?:tag|morgen)|"
    r"danke|vielen dank|gerne?|ciao|grazie|olá|obrigad[oa]|здравствуйте|привет|спасибо|"
    r"你好|您好|谢谢|抱歉|こんにちは|ありがとうございます|안녕하세요|감사합니다|مرحبا|شكرا|नमस्ते|धन्यवाद)"
    r"\s*(?:[,.!:;，。！、،—–]+|- |$)\s*|(?:but|and|so(?: far)?|keep in mind that|i'm afraid(?: that)?|unfortunately|¡|it seems(?: that)?|"
    r"(?:please |it(?:'s| is) (?:important to|worth) )?not(?:e|ing) that)\s*\b)+"
)
_I = r"(?:i|we)"
_I_AM = r"(?:i'm|i am|we're|we are)"
_NO_CLAIM = re.compile(
    r"(?i)(?:"
    # Refusals, and saying that something is not known.
    rf"(?:{_I} (?:really |still |just )?(?:can ?not|can ?'t|could ?n[o']t|won't|will not)(?! believe| wait)|"
    rf"(?:{_I_AM} |{_I} was |{_I} were |it is |it's )?(?:unable|not able) to|"
    r"it(?:'s| is) (?:difficult|hard|not possible|impossible) to (?:\w+ly )?(?:say|tell|determine|answer|provide)|"
    rf"{_I} (?:wasn't|weren't) (?:able|allowed)|{_I_AM} not (?:sure|certain|allowed|permitted|authori[sz]ed)|"
    rf"{_I} (?:do|did) ?n[o']t (?:know|find|see|understand)|i (?:do ?n[o']t have|have no)|"
    r"(?:that|this)(?:'s| is) (?:not something|outside|beyond)|"
    r"there(?:'s| is) (?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)|"
    rf"(?:{_THE_SOURCES} do(?:es)? ?n[o']t|(?:none|neither) of {_THE_SOURCES}) (?:\w+ly )?"
    r"(?:say|mention|provide|contain|include|specify|state|give|offer|address|cover)s?)|"
    # Offers, requests and courtesies.
    r"(?:please |just )?(?:let (?:me|us) know|feel free|do(?:n't| not) hesitate|tell me|try again|hold on)|"
    r"(?:please |you (?:can|may|could)(?: want to| need to)? )(?:provide|share|clarify|confirm|contact|reach out|ask|consult)"
    r"(?![^@\d]*[@\d])|"
    r"if (?:you(?:'d| would)? (?:like|want|need|have (?:any|more|other|further))|there(?:'s| is) anything)|"
    rf"let me (?:check|look|see|help|find)|{_I}(?: can| could|'ll| will) (?:also |gladly |certainly )?"
    r"(?:help|assist|check|look|try|let you know|keep you|update you|notify you)|"
    rf"(?:{_I_AM} |{_I}(?:'d| would|'ll| will) be )?(?:always |more than )?(?:happy|glad|here) (?:to (?:help|"
    r"assist|answer|check|look)|i could|if you)|"
    rf"(?:{_I} )?hope (?:this|that|it|you)|(?:thanks|thank you) for|(?:{_I_AM} )?(?:\w+ )?sorry (?:for|about|to hear)|"
    rf"{_I} (?:apologi[sz]e|appreciate|understand (?:your|how|the))|have an? \w+ (?:day|trip|flight|stay|"
    r"evening|weekend|time|one)|enjoy (?:your|the)|see you (?:then|soon|there)|(?:nice|good|pleased) to (?:meet|hear|see)|"
    r"(?:that's|that is|what) an? (?:good|great) question|"
    r"no puedo|je ne (?:peux|sais) pas|ich kann (?:\w+ ){0,4}nicht|я не (?:могу|знаю)"
    r")\b|我(?:无法|不能|不知道)"
)
# Where a statement may follow words that claim nothing: "I can't cancel it because it has shipped."
_STATEMENT_FOLLOWS = re.compile(
    r"(?i)[;:—–] ?| - |,? (?:but|because|since|although|though|however,?) |, (?:as|which|and|so) |"
    r"(?:,| and| as) (?=(?:i|we|you|your|it|the|they|there|this|that)\b)"
)
_QUESTION = re.compile(r"""[?？؟][\s"'”’)*!]*$""")
_TELLING_QUESTION = re.compile(r"(?i)(?:did you know|are you aware)(?: that)? ")
_QUESTION_FOLLOWS = re.compile(
    r"(?i)(?:[,;:—–]| -) ?(?:so |and |but )?(?:would|do|does|did|can|could|shall|should|is|are|may|"
    r"want|anything|right|ok|okay|isn't|what|which|how)\b"
)
_ASKS = re.compile(
    r"(?i)(?:would|do|does|did|can|could|shall|should|is|are|was|were|will|may|have|has|what|which|who|"
    r"when|where|why|how|if|to|for|in|before)\b"
)
_LEAD_IN = re.compile(
    r"(?i)(?:here(?:'s| is| are)|below (?:is|are)|(?:the |my )?answer to)\b.*:$|"
    r"here(?:'s| is| are) (?:what|a (?:\w+ )?(?:summary|overview)|the details)\b[^:,\d]*$"
)
_WORD = re.compile(r"[^\W_]")


def split_sentences(text: str) -> list[str]:
    """The sentences of `text`, in order. A line break ends one too."""
    sentences: list[str] = []
    for line in text.splitlines():
        start = 0
        for end in _SENTENCE_END.finditer(line):
            if not _is_abbreviation(line, start, end.end()):
                sentences += _PIECE.findall(line[start : end.end()])
                start = end.end()
        sentences += _PIECE.findall(line[start:])
    return [sentence.strip() for sentence in sentences if _WORD.search(sentence)]


def split_claims(answer: str) -> list[str]:
    """The statements of `answer` that need support, in order, without markup or citations.

    Greetings, questions, refusals and offers of help are left out. A list item carries its heading,
    and a table row or a JSON record its field names, so that each claim can be read alone.
    """
    claims: list[str] = []
    for heading, line in _under_headings(_without_tables(_json_lines(answer) or answer.splitlines())):
        for sentence in split_sentences(line):
            if statement := _statement(sentence):
                claims.append(f"{heading}: {statement}" if heading else statement)
    return claims


def table_cells(line: str) -> list[str]:
    """The cells of one row of a Markdown table."""
    return [cell.strip() for cell in line.strip().strip("|").split("|")]


def is_table_rule(line: str) -> bool:
    """Whether `line` is the row of dashes under a Markdown table's header."""
    return "|" in line and _TABLE_RULE.fullmatch(line) is not None


def key_words(key: str) -> str:
    """A field name as words: `warrantyMonths` and `warranty_months` give `warranty months`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|_", " ", key).strip().lower()


def _is_abbreviation(line: str, start: int, end: int) -> bool:
    span = (line, max(start, end - 8), end)
    if _TITLE.search(*span):
        return line[end - 3 : end - 2] != "°"
    return bool(_ORDINAL.search(*span) or (_ABBREVIATION.search(*span) and _NEXT_STARTS_LOW.match(line, end)))


def _statement(sentence: str) -> str:
    """What `sentence` asserts, or nothing."""
    if _QUESTION.search(sentence):
        if telling := _TELLING_QUESTION.match(sentence):
            return sentence[telling.end() :]
        question = _QUESTION_FOLLOWS.search(sentence)
        if not question or _ASKS.match(sentence):
            return ""
        sentence = sentence[: question.start()]
    while True:
        if opener := _OPENER.match(sentence):
            sentence = sentence[opener.end() :]
        if not _NO_CLAIM.match(sentence):
            return sentence if _WORD.search(sentence) and not _LEAD_IN.match(sentence) else ""
        rest = _STATEMENT_FOLLOWS.search(sentence)
        sentence = sentence[rest.end() :] if rest else ""


def _under_headings(lines: list[str]) -> Iterator[tuple[str, str]]:
    """Each line without its markup, after the short heading that it is listed under, if any."""
    heading, heading_indent, used = "", -1, True
    for raw in lines:
        marker = _MARKER.match(raw)
        marked = _CITATION.sub("", raw[marker.end() if marker else 0 :]).replace("’", "'").strip()
        line = _NAMED_SOURCE.sub("the source", _EMPHASIS.sub("", marked))
        if not line:
            continue
        indent = len(raw) - len(raw.lstrip()) if marker and "#" not in marker[0] else -1
        is_bold = marked.startswith("**") and marked.find("**", 2) == len(marked) - 2
        is_heading = len(line) <= _LONGEST_LABEL and (line[-1] == ":" or is_bold or raw.startswith("#"))
        if is_heading and len(split_sentences(line)) == 1:
            if not used:
                yield "", heading
            heading, heading_indent = _statement(line).rstrip(": "), indent
            used = not heading
        elif indent > heading_indent or (not used and _statement(line)):
            yield heading, line
            used = used or any(map(_statement, split_sentences(line)))
        else:
            yield "", line
            heading = "" if used else heading
    if not used:
        yield "", heading


def _without_tables(lines: list[str]) -> list[str]:
    """The lines, with each table row written as `header: cell, ...`."""
    written: list[str] = []
    header: list[str] = []
    for line in lines:
        if written and is_table_rule(line):
            header = table_cells(written.pop())
            written += [name for name in header if len(name) > _LONGEST_LABEL]
        elif header and "|" in line:
            names = iter(header)
            written.append(", ".join(_labelled(next(names, ""), cell) for cell in table_cells(line)))
        else:
            header = []
            written.append(line)
    return written


def _json_lines(answer: str) -> list[str]:
    """One line for each record of a JSON answer, and one for each text in it. Nothing for other answers."""
    text = answer.strip("\ufeff \t\r\n").removeprefix("```json").strip("`\r\n ")
    if not text.startswith(("{", "[")):
        return []
    try:
        pending = [("", json.loads(text, parse_int=str, parse_float=str))]
    except (ValueError, RecursionError):
        return []
    lines = [""]
    for name, node in pending:
        fields = []
        entries = node.items() if isinstance(node, dict) else (("", item) for item in node)
        for key, value in entries:
            if len(key) > _LONGEST_LABEL:
                lines.append(key)
            if isinstance(value, dict | list):
                pending.append((key or name, value))
            elif isinstance(value, str) and (value.count(" ") > 5 or value.endswith((".", "!", "?"))):
                lines += value.splitlines()
            elif value not in (None, ""):
                fields.append(_labelled(key, {True: "yes", False: "no"}.get(value, str(value))))
        if fields:
            lines.append(_labelled(name, ", ".join(fields)))
    return lines


def _labelled(label: str, value: str) -> str:
    return f"{key_words(label)}: {value}" if 0 < len(label) <= _LONGEST_LABEL else value
