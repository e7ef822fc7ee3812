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
    source = document["source"]
    data = source.get("bytes")
    body = source.get("text") or source.get("content") or (data if is_text(data) else None)
    if not body:
        return _file(document)
    heading = {"title": document.get("name"), "context": document.get("context")}
    return {"type": "document", **heading, "source": {"type": "text", "content": body}}


def _search_result(result: Fields) -> Fields:
    return {**result, "type": "search_result"}


def _inline(blob: Fields) -> Fields:
    return {"type": "document", "source": blob}


def _file(_: Fields) -> Fields:
    return {"type": "file", "file_id": None}


def _nothing(_: Fields) -> Fields:
    return {"type": "text", "text": ""}


_KINDS: dict[str, tuple[Mapping[str, type], Callable[[Fields], Fields]]] = {
    tag: (required, retype)
    for tags, required, retype in (
        ("function_call", {"name": str}, _call),
        ("function_response", {"name": str}, _function_response),
        ("executable_code", {"code": str}, _code),
        ("code_execution_result", {"outcome": str}, _code_result),
        ("inline_data", {"data": object}, _inline),
        ("toolUse", {"toolUseId": str}, _call),
        ("toolResult", {"toolUseId": str}, _tool_result),
        ("guardContent", {}, _guarded),
        ("citationsContent", {"content": list}, _cited),
        ("document", {"name": str, "source": dict}, _document),
        ("searchResult", {"source": str, "title": str, "content": list}, _search_result),
        ("image video audio", {"format": str, "source": dict}, _file),
        ("file_data", {}, _file),
        ("cachePoint reasoningContent", {}, _nothing),
    )
    for tag in spellings(tags)
}
"""By the field that holds a block: the fields that it must have in turn, and how to give it a type."""
TAGS = frozenset(_KINDS)
_BESIDE_A_BLOCK = spellings("thought_signature video_metadata media_resolution part_metadata")


def typed(block: Fields) -> Fields:
    """A block of a message, with a `type`. One that says nothing to a reader becomes an empty text."""
    for name, field in block.items():
        if _holds_block(name, field):
            return _KINDS[name][1](field)
    return {"type": "text", "text": "" if block.get("thought") else block.get("text") or ""}


def _holds_block(name: Any, field: Any) -> bool:
    if name not in _KINDS or not isinstance(field, dict):
        return False
    return all(isinstance(field.get(inner), kind) for inner, kind in _KINDS[name][0].items())


def is_block(fields: Any) -> bool:
    """Whether a record that stands outside any message is surely a block, and not the application's data."""
    if not isinstance(fields, dict):
        return False
    said = [
        isinstance(field, str) if name == "text" else _holds_block(name, field)
        for name, field in fields.items()
        if not (field is None or name in _BESIDE_A_BLOCK or (name == "thought" and type(field) is bool))
    ]
    return said == [True]


def is_content(fields: Fields) -> bool:
    """Whether this is a message of Gemini's that leaves its role out."""
    parts = fields.get("parts")
    return len(fields) == 1 and isinstance(parts, list) and bool(parts) and all(map(is_block, parts))


def is_text(data: object) -> bool:
    """Whether a file of Converse's is text. Its bytes say so more surely than its optional `format`."""
    return isinstance(data, str) or (
        isinstance(data, bytes | bytearray) and b"\0" not in data and not data.startswith(b"%PDF")
    )
