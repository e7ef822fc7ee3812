"""The content blocks of Gemini and Bedrock's Converse, which have no `type`: a field's name tells the kind.

One table gives each as the typed block that other APIs would send, so that readers need to know only those.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

Fields = Mapping[Any, Any]

RESULT = "untyped_tool_result"
"""The type of a result whose own blocks have none. One may be `{"json": …}`."""


def spellings(names: str) -> frozenset[str]:
    """Each name in snake case and in camel case, since Google's SDK takes both."""
    camel = re.sub(r"_(\w)", lambda letter: letter[1].upper(), names)
    return frozenset(f"{names} {camel}".split())


def _call(call: Fields) -> Fields:
    return {**call, "type": "tool_use", "id": call.get("toolUseId") or call.get("id")}


def _function_response(result: Fields) -> Fields:
    response = result.get("response")
    is_error = isinstance(response, dict) and bool(response.get("error"))
    return {**result, "type": RESULT, "content": [{"json": response}], "is_error": is_error}


def _tool_result(result: Fields) -> Fields:
    return {**result, "type": RESULT, "id": result["toolUseId"]}


def _code_result(result: Fields) -> Fields:
    is_error = result["outcome"] != "OUTCOME_OK"
    return {**result, "type": "tool_result", "name": "code_execution", "is_error": is_error}


def _code(code: Fields) -> Fields:
    return {"type": "tool_use", "id": code.get("id"), "name": "code_execution", "input": code["code"]}


def _guarded(content: Fields) -> Fields:
    text = content.get("text")
    return {"type": "text", "text": text.get("text") if isinstance(text, dict) else text}


def _cited(cited: Fields) -> Fields:
    return {"type": "text", "text": cited["content"]}


def _document(document: Fields) -> Fields:
    source = document["source"] if isinstance(document["source"], dict) else {}
    data = source.get("bytes")
    body = source.get("text") or source.get("content") or (data if is_text(data) else None)
    if not body:
        return _nothing(document)
    heading = {"title": document.get("name"), "context": document.get("context")}
    return {"type": "document", **heading, "source": {"type": "text", "content": body}}


def _search_result(result: Fields) -> Fields:
    return {**result, "type": "search_result"}


def _inline(blob: Fields) -> Fields:
    return {"type": "document", "source": blob}


def _nothing(_: Fields) -> Fields:
    return {"type": "text", "text": ""}


_KINDS: dict[str, tuple[str | None, Callable[[Fields], Fields]]] = {
    tag: (required, retype)
    for tags, required, retype in (
        ("function_call", "name", _call),
        ("function_response", "name", _function_response),
        ("executable_code", "code", _code),
        ("code_execution_result", "outcome", _code_result),
        ("inline_data", "data", _inline),
        ("toolUse", "toolUseId", _call),
        ("toolResult", "toolUseId", _tool_result),
        ("guardContent", None, _guarded),
        ("citationsContent", "content", _cited),
        ("document", "source", _document),
        ("searchResult", "content", _search_result),
        ("image video audio", "source", _nothing),
        ("file_data cachePoint reasoningContent", None, _nothing),
    )
    for tag in spellings(tags)
}
"""By the field that holds a block: a field that it must have in turn, and how to give it a type."""
TAGS = frozenset(_KINDS)
_IN_A_BLOCK = TAGS | spellings("text thought thought_signature video_metadata media_resolution part_metadata")


def typed(block: Fields) -> Fields:
    """A block of a message, with a `type`. One that says nothing to a reader becomes an empty text."""
    for tag, inner in block.items():
        if tag in _KINDS and isinstance(inner, dict):
            required, retype = _KINDS[tag]
            if required is None or inner.get(required) is not None:
                return retype(inner)
    return {"type": "text", "text": "" if block.get("thought") else block.get("text") or ""}


def is_block(fields: Any) -> bool:
    """Whether a record that stands outside any message is surely a block, and not the application's data."""
    if not isinstance(fields, dict) or not _IN_A_BLOCK.issuperset(
        name for name, field in fields.items() if field is not None
    ):
        return False
    return isinstance(fields.get("text"), str) or any(
        isinstance(inner := fields[tag], dict) and _KINDS[tag][0] in (None, *inner)
        for tag in TAGS.intersection(fields)
    )


def is_content(fields: Fields) -> bool:
    """Whether this is a message of Gemini's that leaves its role out."""
    parts = fields.get("parts")
    return len(fields) == 1 and isinstance(parts, list) and bool(parts) and all(map(is_block, parts))


def is_text(data: object) -> bool:
    """Whether a file of Converse's is text. Its bytes say so more surely than its optional `format`."""
    return isinstance(data, str) or (
        isinstance(data, bytes | bytearray) and b"\0" not in data and not data.startswith(b"%PDF")
    )
