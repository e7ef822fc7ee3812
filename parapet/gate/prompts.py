"""Reading prompts, results and documents into `Part`s, in whichever shape an SDK or framework gives them."""

from __future__ import annotations

import ast
import functools
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Self

from parapet.errors import Refusal, ignoring_faults
from parapet.parts import Author, Outcome, Part, Unattributed, unread_file
from parapet.policy.vocabulary import RESULT
from parapet.values import blocks, messages
from parapet.values.blocks import Fields
from parapet.values.objects import BYTES, Kept
from parapet.values.streams import Held, is_stream
from parapet.values.text import as_json, dump_json, source_text
from parapet.values.tree import SCALARS, Items, Record, Tree, Use


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_AUTHORS = {
    **dict.fromkeys(_words("system developer SystemMessageChunk system-prompt"), Author.INSTRUCTIONS),
    **dict.fromkeys(_words("user human HumanMessageChunk user-prompt"), Author.USER),
    **dict.fromkeys(_words("assistant model ai AIMessageChunk"), Author.MODEL),
    **dict.fromkeys(_words("tool function ToolMessageChunk FunctionMessageChunk"), Author.TOOL),
}
_LISTS = (list, Items)
_SPEAKERS = (Author.USER, Author.MODEL)
_part, _PLAIN = functools.partial(tuple.__new__, Part), Part(Author.USER, "")[2:]
_INSTRUCTIONS = (
    *("system", "instructions", "system_prompt", "system_instruction", "systemInstruction"),
    "system_message",
)
_HISTORIES = _words("messages input contents")
_SETTINGS = (messages.SETTINGS | messages.CREDENTIALS).union(
    _INSTRUCTIONS,
    _words("extra_body temperature top_p top_k max_tokens max_output_tokens max_completion_tokens seed"),
    _words("stream stream_options model_name model_settings generation_config config base_url"),
)
_SETTINGS_OF_A_REQUEST = _SETTINGS | _words(
    "access_programs audio background_options betas billing_policy cache_control compaction container "
    "context_management conversation diagnostics fallback_credit_token fallbacks inference_geo logit_bias "
    "mcp_servers metadata moderation options parse_as prediction prompt_cache_key prompt_cache_options "
    "prompt_cache_retention resumption safety_identifier speed storage_routing text text_format thread user "
    "user_profile_id web_search_options workspace_id api_base headers litellm_metadata generationConfig "
    "requestMetadata projectIdentifier additionalModelRequestFields"
)
"""Beside the messages these are the API's. In a function without any, `text` or `user` may be the prompt."""
_CALL = re.compile(r"\w*tool_use|\w+_call|(builtin-)?tool-call")
_RESULT = re.compile(r"\w*(tool|function)_result|\w+_call_output|(builtin-)?tool-return|retry-prompt")
_UNSAID = re.compile(r"\w*(thinking|reasoning|compaction)\w*|item_reference|mcp_\w+|\w*tools?(_\w+)?")


class Prompt(Kept):
    """Messages in a shape that only an adapter knows. It overrides `parts`, and keeps no other state."""

    def parts(self) -> Iterable[Part]:
        """Oldest first."""
        return read_prompt(list(self))


class Unwrapped(Part):
    """A result out of the `{"result": …}` that an API wants around it. The tool may have returned either."""

    wrapper: str
    is_text: bool

    def whole(self) -> str:
        return f'{{"{self.wrapper}": {dump_json(self.text) if self.is_text else self.text}}}'

    def _replace(self, **changes: Any) -> Self:
        vars(copy := super()._replace(**changes)).update(vars(self))
        return copy


def read_prompt(prompt: Any) -> list[Part]:
    """The parts of a string, of messages, or of a call's arguments by name, or of their `Tree`."""
    prompt = (prompt if isinstance(prompt, Tree) else Tree(prompt, only_data=True)).root
    reader = _PromptReader()
    if isinstance(prompt, dict) and not _is_message(prompt):
        reader.request(prompt)
    else:
        reader.read(prompt, Author.USER)
    return reader.parts


def _is_message(fields: Fields) -> bool:
    return "role" in fields and any(name in fields for name in ("content", "parts", "contents", "tool_calls"))


def _fields(node: Any) -> Fields:
    return node if isinstance(node, dict) else {}


def _first(fields: Fields, *names: str) -> Any:
    for name in names:
        if (value := fields.get(name)) is not None:
            return value
    return None


class _PromptReader:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self._calls: list[tuple[Any, str, Any]] = []
        """The id, tool and arguments of each call that has no result yet."""
        self._is_new_round = False
        self._is_from_user = False
        """Whether the message that is being read has the user's role."""

    def request(self, fields: Fields) -> None:
        if config := _fields(fields.get("config")):  # Google's SDK keeps these among its settings.
            http = _fields(_first(config, "http_options", "httpOptions"))
            fields = {
                "system_instruction": _first(config, "system_instruction", "systemInstruction"),
                "extra_body": _first(http, "extra_body", "extraBody"),
                **fields,
            }
        if isinstance(extra := fields.get("extra_body"), Mapping):
            fields = {**fields, **extra}
        for name in _INSTRUCTIONS:
            if (given := fields.get(name)) is not None:  # Gemini ignores the role of these.
                self.read(_fields(given).get("parts") or given, Author.INSTRUCTIONS)
        settings = _SETTINGS if _HISTORIES.isdisjoint(fields) else _SETTINGS_OF_A_REQUEST
        for name, value in fields.items():
            if name not in settings:
                self.read(value, Author.USER)

    def read(self, value: Any, author: Author, in_chat: bool = False) -> bool:
        """Returns whether `value` was a message. Among those, a record of an unknown type says nothing."""
        if isinstance(value, str):
            self._say(author, value)
        elif isinstance(value, dict):
            return self._record(value, author, in_chat)
        elif isinstance(value, list):
            origin = value.origin if isinstance(value, Items) else None
            if isinstance(origin, Prompt):
                self.parts += origin.parts()
            elif isinstance(origin, tuple) and len(value) == 2 and (role := self.role(value[0])):
                return self._message({"content": value[1]}, role)
            else:
                self._items(value, author, in_chat)
        return False

    def _items(self, items: Any, author: Author, in_chat: bool) -> None:
        for item in items:
            # A short cut for the plain messages that a long conversation is made of.
            is_plain = type(item) is dict or (type(item) is Record and "parts" in item)
            if is_plain and type(role := item.get("role")) is str and role in _AUTHORS:
                in_chat, said_by, text = True, _AUTHORS[role], item.get("content") or item.get("parts")
                if type(text) in _LISTS and len(text) == 1 and len(block := _fields(text[0])) == 1:
                    text = block.get("text")
                if (
                    len(item) == 2
                    and type(text) is str
                    and text
                    and said_by in _SPEAKERS
                    and ";base64," not in text
                ):
                    self.parts.append(_part((said_by, text, *_PLAIN)))
                    self._is_new_round |= said_by is _SPEAKERS[0]
                else:
                    self._message(item, said_by)
            elif type(item) is dict:
                in_chat |= self._record(item, author, in_chat)
            else:
                in_chat |= self.read(item, author, in_chat)

    @staticmethod
    def role(name: object) -> Author | None:
        return _AUTHORS.get(name) if isinstance(name, str) else None

    def _say(self, author: Author, text: str) -> None:
        if text:
            kind = Unattributed if author is Author.USER and not self._is_from_user else Part
            self.parts.append(kind(author, messages.DATA_URI.sub("", text) if ";base64," in text else text))

    def _attach(self, author: Author) -> None:
        if author is not Author.MODEL:
            self.parts.append(unread_file())

    def _record(self, fields: Fields, author: Author, in_chat: bool) -> bool:
        if len(fields) == 2 and fields.get("type") == "text" and type(text := fields.get("text")) is str:
            self._say(author, text)  # A short cut for the commonest block.
            return True
        if in_chat and len(fields) == 1 and not blocks.TAGS.isdisjoint(fields):
            fields = blocks.typed(fields)
        kind = _first(fields, "type", "part_kind")
        kind = kind if isinstance(kind, str) else ""
        if _is_message(fields) or blocks.is_content(fields):
            return self._message(fields, self.role(fields.get("role")))
        if kind in _AUTHORS and "content" in (message := _fields(fields.get("data")) or fields):
            return self._message(message, _AUTHORS[kind])  # LangChain's, and their dumps.
        if fields.get("kind") in ("request", "response") and "parts" in fields:  # Pydantic AI's.
            self.read(fields.get("instructions"), Author.INSTRUCTIONS)
            return self._message(fields, Author.USER if fields["kind"] == "request" else Author.MODEL)
        if "tool_use_id" in fields or _RESULT.fullmatch(kind):
            self._result(fields, _first(fields, "content", "output", "result"))
        elif _CALL.fullmatch(kind) and (in_chat or _id_of(fields)):
            self._call(fields, kind)
            if (result := _first(fields, "output", "results", "outputs", "error")) is not None:
                self._result(fields, result)  # The provider ran it.
        elif kind in ("document", "search_result") and ("source" in fields or in_chat):
            self._say(Author.DOCUMENT, text := shown_text(fields))
            if not text and kind == "document":
                self._attach(author)
        elif kind in ("text", "input_text", "output_text", "refusal"):
            said_by = Author.MODEL if kind in ("output_text", "refusal") and not in_chat else author
            self.read(_first(fields, "text", "content", "refusal"), said_by)
        elif messages.is_media(fields):
            self._attach(author)
        elif not kind and (in_chat or blocks.is_block(fields)):
            self._record(blocks.typed(fields), author, True)
            return in_chat
        elif not (in_chat or _UNSAID.fullmatch(kind)):
            self._other(fields, author)
            return False
        return True

    def _other(self, fields: Fields, author: Author) -> None:
        """A record that is no message: a request, a response, a tool's schema or the application's data."""
        if "choices" in fields or fields.get("object") == "response" or messages.is_response(fields):
            return
        if (
            "input_schema" in fields
            or ("parameters" in fields and "name" in fields)
            or fields.get("type") == "function"
        ):
            return
        if not _HISTORIES.isdisjoint(fields) or any(map(_holds_messages, fields.values())):
            self.request(fields)
            return
        try:
            self._say(author, shown_text(fields) if fields else "")
        except Refusal:  # Such as a client or a connection, which no model is shown.
            return

    def _message(self, fields: Fields, role: Author | None) -> bool:
        author, outer = role or Author.USER, self._is_from_user
        self._is_from_user = role is Author.USER
        if (content := fields.get("content")) is None:
            content = _first(fields, "parts", "contents", "refusal")
        if author is Author.TOOL and ("content" in fields or content is None):
            self._result(fields, content)
        elif type(content) is str:
            self._say(author, content)
        elif isinstance(content, list):
            self._items(content, Author.USER if author is Author.TOOL else author, True)
        elif content is not None:
            self.read(content, Author.USER if author is Author.TOOL else author)
        self._is_from_user = outer
        if author is Author.USER:
            self._is_new_round = True
        elif author is Author.MODEL:
            for call in fields.get("tool_calls") or filter(None, [fields.get("function_call")]):
                self._call(_fields(call))
        return True

    def _call(self, fields: Fields, kind: str = "") -> None:
        key = _id_of(fields)
        if self._calls and self._is_new_round:  # One that got no result must not take this one's.
            self._calls = [call for call in self._calls if call[0] and call[0] != key]
        self._is_new_round = False
        if (inner := fields.get("function") or fields.get("custom")) is not None:
            fields = _fields(inner)
        name = fields.get("name") or fields.get("tool_name") or kind.removesuffix("_call")
        self._calls.append((key, str(name), _first(fields, "arguments", "input", "args", "action")))

    def _result(self, fields: Fields, result: Any) -> None:
        key, name = _id_of(fields), fields.get("name") or fields.get("tool_name") or ""
        name, arguments = self._take_call(key, str(name))
        is_error = (
            fields.get("is_error")
            or fields.get("error")
            or fields.get("status") in ("error", "failed")
            or fields.get("outcome") in ("failed", "denied")
            or fields.get("part_kind") == "retry-prompt"
        )
        self._is_new_round = True
        if type(result) is not str and holds_file(fields.get("parts") or result):
            self.parts.append(unread_file(name))
        if fields.get("type") == blocks.RESULT:
            self.parts.append(_from_blocks(name, arguments, result, is_error=bool(is_error)))
            return
        part = result_part(name, arguments, result, is_error=bool(is_error))
        is_about_the_answer = not name and part.outcome is Outcome.FAILED and "part_kind" in fields
        self.parts.append(Part(Author.MODEL, part.text) if is_about_the_answer else part)

    def _take_call(self, key: Any, name: str) -> tuple[str, Any]:
        """The call with this id, else the first that can be meant."""
        calls = self._calls
        for position, call in enumerate(calls):
            if key and call[0] == key:
                return calls.pop(position)[1:]
        for position, call in enumerate(calls):
            if name in ("", call[1]) and not (key and call[0] and not name):
                return calls.pop(position)[1:]
        return name, None


def _id_of(fields: Fields) -> Any:
    return (
        fields.get("tool_call_id") or fields.get("call_id") or fields.get("tool_use_id") or fields.get("id")
    )


def _holds_messages(value: Any) -> bool:
    first = _fields(value[0]) if isinstance(value, list) and value else {}
    return bool(first) and (_is_message(first) or _PromptReader.role(first.get("type")) is not None)


# Results, documents and arguments.


_TEXT_BLOCKS = ("text", "input_text", "output_text")
_IN_A_TEXT_BLOCK = frozenset({"type", "text", "id", "index", "cache_control", "citations", "annotations"})

_PREFIX_CHARS = 300
_FORBIDDEN = "denied: no permit matched or forbid applied"
_REASON = re.compile(
    # A framework may put its own words first. Only one form is unmistakable after just any words.
    rf"(?:(?!\[?\s*\{{)[^\n]{{0,200}}?(?P<forbidden>{_FORBIDDEN})"
    r"|(?:[^\n{\[]{0,100}?(?i:error|exception|failed|Governance\w+)[^\n{\[]{0,100}?(?::\s+|\(['\"]))??"
    r"(?:review required: (?P<held>.+?)(?=\. |\.?$|['\"]\)|\n| \(the tool)|denied: ))"
)
_WRAPPERS = frozenset({"error", "result", "message"})
_LONGEST_PRINTED = 100_000


def each_source(sources: Any) -> list[Any]:
    """A list, tuple, set or iterator holds several sources; anything else is one."""
    return (
        list(sources)
        if isinstance(sources, list | tuple | set | frozenset) or is_stream(sources)
        else [sources]
    )


def read_source(source: Any) -> Tree:
    """Its `value` is `source`, with any iterator that this used up replaced."""
    if isinstance(source, Held) and source.refusal:
        raise source.refusal
    return Tree(source, Use.ALL)


def arguments_text(arguments: object) -> str:
    """A call's arguments as a JSON object, without those that cannot be read. JSON text stays as it is."""
    if isinstance(arguments, str):
        is_object = not arguments or arguments.lstrip()[:1] == "{"
        return arguments if is_object else dump_json({"input": arguments})
    fields = arguments if isinstance(arguments, Mapping) else Tree(arguments, only_data=True).root
    if not isinstance(fields, Mapping):
        return ""
    readable = {}
    for name, value in fields.items():
        with ignoring_faults():  # The call is known by its other arguments.
            readable[name] = value if type(value) in SCALARS else _readable(value)
    return as_json(readable)


def _readable(value: Any) -> Any:
    if type(root := Tree(value, only_data=True).root) not in (dict, list):
        as_json(root)  # Raises for a part that was not read.
    return root


def result_part(tool: str, arguments: object, result: object, *, is_error: bool = False) -> Part:
    """A tool's result as a prompt shows it: a string, content blocks or any record.

    Parapet's own text for a denial or a hold is read back as that outcome. Raises if it cannot be read.
    """
    text = result if type(result) is str and ";base64," not in result else shown_text(result)
    outcome = Outcome.FAILED if is_error else Outcome.RETURNED
    if "denied: " in (head := text[:_PREFIX_CHARS]) or "review required: " in head:
        text, outcome = _stopped(text) or (text, outcome)
    return Part(Author.TOOL, text, tool, arguments_text(arguments), outcome)


def _from_blocks(tool: str, arguments: object, content: object, *, is_error: bool) -> Part:
    """The same for a result in blocks with no `type`, where JSON has to be an object."""
    match content:
        case [{"json": {"result": inner} | {"output": inner} as whole}] if len(whole) == 1:
            part = Unwrapped(*result_part(tool, arguments, inner, is_error=is_error))
            (part.wrapper,), part.is_text = whole, isinstance(inner, str)
            return part
        case [{"json": value}] | [{"text": value}]:
            return result_part(tool, arguments, value, is_error=is_error)
    return result_part(tool, arguments, _untyped_text(content), is_error=is_error)


def _untyped_text(content: object) -> str:
    if not (isinstance(content, list) and all(isinstance(block, dict) for block in content)):
        return shown_text(content)
    said = (block["json"] if "json" in block else _typed(block) for block in content)
    return "\n".join(filter(None, map(shown_text, said)))


def _typed(block: Fields) -> Fields:
    return block if "type" in block else blocks.typed(block)


def holds_file(content: Any) -> bool:
    """Whether a result's or a document's tree is a file with no text to read, or has one as a block."""
    if isinstance(content, dict) and isinstance(content.get("content"), list):  # An MCP server's result.
        content = content["content"]
    return any(map(_is_unread, content if isinstance(content, list) else [content]))


def _is_unread(block: Any) -> bool:
    if not isinstance(block, dict):
        return isinstance(block, BYTES) and not blocks.is_text(bytes(block[:_PREFIX_CHARS]))
    block = block if blocks.TAGS.isdisjoint(block) else _typed(block)
    return messages.is_media(block) and not _block_text(block)


def shown_text(content: object) -> str:
    """The words of content blocks, and anything else as JSON."""
    tree = Tree(content)
    if isinstance(content := tree.root, list):
        texts = [_block_text(block) for block in content]
        if texts and None not in texts:
            return "\n".join(filter(None, texts))
    elif (text := _block_text(content)) is not None:
        return text
    return source_text(tree)


def _block_text(fields: Any) -> str | None:
    """None for what is not a content block."""
    if not isinstance(fields, dict) or not isinstance(kind := fields.get("type"), str):
        return None
    if kind in _TEXT_BLOCKS and isinstance(text := fields.get("text"), str):
        is_block = all(name in _IN_A_TEXT_BLOCK or not field for name, field in fields.items())
        return text if is_block else None
    if messages.is_media(fields):
        file = next((each for each in (fields.get("source"), fields) if isinstance(each, dict)), fields)
        return as_json(file) if messages.is_text_file(file) else ""
    if kind in ("document", "search_result", "web_search_result", "web_fetch_result"):
        source = source if isinstance(source := fields.get("source"), dict) else {}
        if (body := source.get("data") or source.get("content") or fields.get("content")) or (
            "url" in fields and "data" not in fields
        ):
            heading = (fields.get(name) for name in ("title", "source", "url", "context"))
            lines = [*(line for line in heading if isinstance(line, str)), _body_text(body)]
            return "\n".join(filter(None, lines))
    return None


def _body_text(body: object) -> str:
    return (
        _untyped_text(body)
        if isinstance(body, list) and all(map(blocks.is_block, body))
        else shown_text(body)
    )


def _stopped(text: str) -> tuple[str, Outcome] | None:
    text = _unwrapped(text)
    if not (reason := _REASON.match(text)):
        return None
    rest, outcome = text[reason.end() :], Outcome.HELD if reason["held"] else Outcome.DENIED
    if RESULT.suffix in rest:
        rest, outcome = rest.replace(RESULT.suffix, "", 1), Outcome.WITHHELD
    if "('" in reason[0] or '("' in reason[0]:  # An exception's repr.
        rest = rest.removesuffix("')").removesuffix('")')
    return rest.removeprefix(".").strip(), outcome


def _unwrapped(text: str) -> str:
    """Some frameworks send a tool's error as `{"error": "…"}`."""
    if text[:1] == "{" and isinstance(fields := parsed(text), Mapping) and len(fields) == 1:
        ((name, inner),) = fields.items()
        return inner if name in _WRAPPERS and isinstance(inner, str) else text
    return text


def parsed(text: str) -> Any:
    """The value that `text` spells as JSON or as Python prints it, else `text`."""
    is_printed = text[:1] in ("{", "[") and len(text) < _LONGEST_PRINTED
    for parse in (json.loads, ast.literal_eval) if is_printed else (json.loads,):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


def cause_of(error: Exception) -> str:
    """Why something could not be read, without its content."""
    return str(error) if isinstance(error, Refusal) else f"reading it raised {type(error).__name__}"
