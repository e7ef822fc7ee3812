"""A model's thinking that its provider has signed. It goes on whole or not at all.

Reworded, it would be refused, and its signature still holds the old words, encrypted.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from parapet.errors import Refusal
from parapet.values import messages
from parapet.values.streams import DROPPED
from parapet.values.tree import edited, mapped

_NO_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini takes for a function call that it did not sign."""
_PLACES = ("index", "output_index", "contentBlockIndex")
_CAN_LOSE_ITS_ID = (None, "message", "function_call", "custom_tool_call")


def mend(before: Sequence[Any], after: list[Any]) -> list[Any]:
    """`after`, an altered copy of a list of blocks, items or messages, without thinking that is now false."""
    changed = [at for at, item in enumerate(after) if item is not before[at]]
    records = {at: _fields(before[at]) for at in changed}
    # OpenAI's items are a whole history in one list. Other providers' blocks are one message.
    if items := {at for at in changed if _is_item(records[at])}:
        return _without(after, items)
    if emptied := {at for at in changed if _says(records[at]) and _says(_fields(after[at])) == []}:
        return [item for at, item in enumerate(after) if at not in emptied]
    if "role" in records[changed[0]]:
        return after
    # Anthropic binds a block to all that stands before it, so a message's thinking goes together.
    if any(_is_signed(_fields(block)) for block in before[changed[0] :] if not isinstance(block, str)):
        doomed = {at for at, block in enumerate(before) if _is_block(_fields(block))}
        if not any(_gemini_signature(_fields(block)) for block in before):
            return _without(after, doomed)
        is_reworded = not doomed.isdisjoint(changed)
        after = [_unsigned(part) if is_reworded or at in records else part for at, part in enumerate(after)]
        return _without(after, doomed) if is_reworded else after
    return after


def check(before: Any, after: Any) -> None:
    """Refuse an altered payload whose thinking can be neither kept nor dropped."""
    if messages.is_thinking(fields := _fields(before)) and _is_signed(fields):
        raise Refusal("signed thinking cannot be altered: pass the whole message, so that it can be dropped")
    # Adaptive thinking lets a turn begin without any.
    settings = _fields(fields.get("additionalModelRequestFields")) or fields  # Converse passes these on.
    if _fields(settings.get("thinking")).get("type") == "enabled" and (
        _loop_began_thinking(fields) and not _loop_began_thinking(_fields(after))
    ):
        raise Refusal("signed thinking cannot be altered, and this tool loop needs it: begin the turn again")


def _loop_began_thinking(request: Mapping[Any, Any]) -> bool:
    """Whether Anthropic's unfinished turn, which tool results go on with, starts with thinking."""
    history, began = request.get("messages"), False
    for message in map(_fields, reversed(history) if isinstance(history, list) else ()):
        content = message.get("thinking_blocks") or message.get("content")  # LiteLLM keeps them apart.
        blocks = list(map(_fields, content)) if isinstance(content, list) else []
        if message.get("role") == "assistant":
            began = bool(blocks) and messages.is_thinking(blocks[0])
        elif message.get("role") == "user" and not any(map(_is_result, blocks)):
            break
    return began


def _is_result(block: Mapping[Any, Any]) -> bool:
    return block.get("type") == "tool_result" or "toolResult" in block


def mend_stream(before: list[Any], after: list[Any]) -> list[Any]:
    """`after`, an altered stream. If signed thinking changed, each event of thinking is now `DROPPED`."""
    old, new = _thinking_in(before), _thinking_in(after)
    if not any(map(_is_signed, old)) or list(map(id, old)) == list(map(id, new)):
        return after
    events, gone = [], set[int]()
    for item in after:
        # Converse wraps each event in a record that names it.
        wrapper = next((name for name in _fields(item) if str(name).startswith("contentBlock")), None)
        fields = _fields(event := item[wrapper] if wrapper else item)
        name = next((name for name in _PLACES if isinstance(fields.get(name), int)), None)
        place = fields[name] if name else None
        opened = _fields(
            fields.get("content_block") or fields.get("item") or (wrapper and fields.get("delta"))
        )
        if place is not None and messages.is_thinking(opened):
            gone.add(place)
        if place in gone or messages.is_thinking(fields):
            events.append(DROPPED)
            continue
        if name and gone:  # The SDKs put a reply together by these numbers.
            changes = {name: fields[name] - sum(other < fields[name] for other in gone)}
            if "item" in fields:
                changes["item"] = _unpaired(fields["item"])
            event = _with(event, changes)
        events.append(mapped(_with(item, {wrapper: event}) if wrapper else event, _without_thinking))
    return events


def _thinking_in(node: Any) -> list[Any]:
    """The records that are thinking, or carry its signature."""
    if isinstance(node, dict) and (_is_signed(node) or messages.is_thinking(node)):
        return [node]
    members = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return [found for member in members for found in _thinking_in(member)]


def _without_thinking(node: Any) -> Any:
    if not isinstance(node, list):
        return node
    doomed = {at for at, block in enumerate(node) if messages.is_thinking(_fields(block))}
    kept = _without([_unsigned(block) for block in node], doomed)
    return node if list(map(id, kept)) == list(map(id, node)) else edited(node, kept)


def _fields(node: Any) -> Mapping[Any, Any]:
    return node if isinstance(node, dict) else {}


def _says(message: Mapping[Any, Any]) -> Any:
    """The blocks of a message that has nothing else to say."""
    if "role" not in message or message.get("tool_calls"):
        return None
    return message.get("content", message.get("parts"))


def _is_item(fields: Mapping[Any, Any]) -> bool:
    """OpenAI's reasoning, which is kept under its id if it is not carried along encrypted."""
    is_kept = fields.get("encrypted_content") or fields.get("id")
    return fields.get("type") == "reasoning" and "summary" in fields and bool(is_kept)


def _is_block(fields: Mapping[Any, Any]) -> bool:
    return messages.is_thinking(fields) and not _is_item(fields)


def _is_signed(fields: Mapping[Any, Any]) -> bool:
    if not messages.is_thinking(fields):
        return _gemini_signature(fields) is not None
    # LangChain and Bedrock keep the signature further down.
    inner = _fields(fields.get("extras") or fields.get("reasoningContent")) or fields
    holders = (fields, inner, _fields(inner.get("reasoningText")))
    is_sealed = any(each.get(name) for each in holders for name in (*messages.SIGNATURES, "redactedContent"))
    return is_sealed or fields.get("type") == "redacted_thinking" or _is_item(fields)


def _gemini_signature(part: Mapping[Any, Any]) -> str | None:
    return next((name for name in messages.THOUGHT_SIGNATURES if part.get(name)), None)


def _without(blocks: list[Any], doomed: set[int]) -> list[Any]:
    kept, is_orphaned = [], False
    for at, block in enumerate(blocks):
        fields = _fields(block)
        if at in doomed or _is_item(fields):
            is_orphaned = at in doomed and _is_item(fields)
        elif fields.get("role", "assistant") != "assistant" or str(fields.get("type")).endswith("_output"):
            is_orphaned = False
        if at not in doomed:
            kept.append(_unpaired(block) if is_orphaned else block)
    return kept


def _unpaired(item: Any) -> Any:
    """OpenAI refuses an item whose id it has paired with reasoning that is now missing."""
    if not (fields := _fields(item)).get("id"):
        return item
    if fields.get("type") not in _CAN_LOSE_ITS_ID:
        raise Refusal("signed reasoning cannot be altered, and a provider's own tool call depends on it")
    return _lacking(item, "id")


def _unsigned(part: Any) -> Any:
    if (name := _gemini_signature(fields := _fields(part))) is None:
        return part
    if not (fields.get("function_call") or fields.get("functionCall")):
        return _lacking(part, name)
    return _with(part, {name: _NO_SIGNATURE if isinstance(fields[name], str) else _NO_SIGNATURE.encode()})


def _with(record: Any, changes: Mapping[str, Any]) -> Any:
    return edited(record, {**record, **changes})


def _lacking(record: Any, name: str) -> Any:
    return edited(record, {key: field for key, field in record.items() if key != name})
