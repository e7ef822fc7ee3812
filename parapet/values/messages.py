"""How chat messages, responses and stream events are laid out by the model SDKs."""

from __future__ import annotations

import base64
import re
from collections.abc import Mapping, Sequence
from typing import Any

from parapet.values import blocks
from parapet.values.objects import BYTES, is_from_sdk, is_sentinel
from parapet.values.tree import Record


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


class Reply(dict[str, Any]):
    """A model's response as an adapter lays it out. `text` is its prose, and all else is only scanned."""


CREDENTIALS = _words(
    "extra_headers extra_query api_key timeout aws_access_key_id aws_secret_access_key aws_session_token "
    "aws_web_identity_token vertex_credentials azure_ad_token shared_session"
)
"""Arguments of a model call that steer the transport and never reach the model."""
SETTINGS = _words(
    "model tools tool_choice functions function_call response_format output_config reasoning "
    "reasoning_effort thinking service_tier stop stop_sequences include modalities truncation verbosity "
    "previous_response_id api_version custom_llm_provider aws_region_name vertex_project vertex_location "
    "modelId inferenceConfig toolConfig guardrailConfig performanceConfig serviceTier outputConfig "
    "additionalModelResponseFieldPaths"
)
"""Arguments of a model call that the API interprets, so a transform must not reword them."""
STRUCTURE = _words(
    "role type object id call_id item_id tool_call_id tool_use_id file_id name model status finish_reason "
    "stop_reason service_tier system_fingerprint detail format media_type mime_type url ttl phase "
    "toolUseId stopReason bucketOwner uri mimeType file_uri fileUri model_version response_id modality"
)
"""The same, within a message."""
PROSE = frozenset({"content", "text", "refusal", "delta", "transcript"})
"""Fields of a message that hold what a person reads."""
RUNNING = PROSE | {
    "arguments",
    "partial_json",
    "thinking",
    "reasoning",
    "reasoning_content",
    "token",
    "chunk",
}
"""Fields whose text runs on from one item of a stream to the next."""
ASIDE = re.compile(
    r"arguments|reasoning|thinking|summary|tool|instructions|logprobs|citation(?!sContent)|parsed|_call"
)
"""Fields and event types whose text is not the reply."""
OWN_DATA = _words("input parsed parsed_output parsed_arguments args metadata json")
"""Fields of a message that can hold the application's own records."""
_POSITION = ("type", "index", "output_index", "content_index", "summary_index")
"""What tells one running text in a stream from another."""

THOUGHT_SIGNATURES = ("thought_signature", "thoughtSignature")
SIGNATURES = ("signature", "encrypted_content", *THOUGHT_SIGNATURES)
SEALED = blocks.spellings("thought_signature continuation_token redactedContent")
"""Fields whose bytes only the provider can read."""
OPAQUE = SEALED | {*SIGNATURES, "obfuscation"}
MIN_OPAQUE = 128
"""A provider's signatures are longer than this, and the tokens that a scanner must see are shorter."""
KNOWN = STRUCTURE | RUNNING | OPAQUE
SIMPLE = KNOWN - OPAQUE
"""Fields of a message whose string is read as it stands, with no label, unless it holds a data URI."""
MEDIA_BYTES = frozenset({"data", "file_data", "b64_json", "base64", "blob", "result", "partial_image_b64"})
FILE_BYTES = MEDIA_BYTES | {"bytes"}
"""With Converse's name, which is too common to give a file away."""
BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]++={0,2}[\r\n]*")
DATA_URI = re.compile(r"(data:[\w.+-]{1,80}/[\w.+=;-]{1,200};base64,[A-Za-z0-9+/]+=*)")

_MESSAGE_TYPE = re.compile(
    r"(input_|output_)?text|tool_(use|result)|function_call(_output)?|message(_start|_delta|_stop)?"
    r"|content_block_\w+|(invalid_)?tool_call|reasoning|(redacted_)?thinking|signature"
    r"|input_json|(chat\.completion|response)(?s:.*)"
)
_THINKING_TYPE = re.compile(
    r"(redacted_)?thinking(_delta)?|signature(_delta)?|(response\.)?reasoning([._][\w.]+)?"
)
_API_EVENT = re.compile(r"response\.[\w.]+|content_block_\w+|message_(start|delta|stop)")
_IN_A_REPLY = KNOWN | _words(
    "tool_calls function_call annotations audio citations usage stop_sequence index input snapshot "
    "reasoning_details thinking_blocks provider_specific_fields parts"
)
_GEMINI_MARKS = blocks.spellings("usage_metadata model_version response_id")
_IN_GEMINIS = _GEMINI_MARKS | blocks.spellings(
    "candidates sdk_http_response create_time prompt_feedback model_status parsed "
    "automatic_function_calling_history"
)
_IN_CONVERSES = _words(
    "output stopReason usage metrics additionalModelResponseFields trace performanceConfig serviceTier "
    "ResponseMetadata"
)
_CONVERSE_EVENTS = {
    **dict.fromkeys(_words("contentBlockStart contentBlockDelta contentBlockStop"), "contentBlockIndex"),
    "messageStart": "role",
    "messageStop": "stopReason",
    "metadata": "metrics",
}
"""Each is a record of one field, which holds this one."""
_UNTYPED_SIGNS = blocks.TAGS | {"parts", "candidates", "stopReason", *THOUGHT_SIGNATURES, *_CONVERSE_EVENTS}
_GEMINI_CALLS = blocks.spellings("function_call")
_GEMINI_RESULTS = blocks.spellings("function_response")
_REPEATED = _GEMINI_RESULTS | blocks.spellings(
    "automatic_function_calling_history grounding_metadata logprobs_result"
)
_IN_A_CONFIG = SETTINGS | blocks.spellings(
    "response_mime_type response_schema response_json_schema response_modalities safety_settings tool_config "
    "thinking_config speech_config image_config cached_content stopSequences"
)
_MEDIA_TYPES = _words(
    "image image_url input_image audio input_audio video video_url file input_file document "
    "image_generation_call computer_screenshot image_file container_upload"
)
_ELSEWHERE = _MEDIA_TYPES | {"url", "file_id", "file_url"}
MEDIA_CARRIERS = MEDIA_BYTES | _ELSEWHERE | {"source"}
_MEDIA_SIGNS = MEDIA_BYTES | {"file_uri", "fileUri"}
_MEDIA_SIGNS_OR_TYPE = _MEDIA_SIGNS | {"type", "source", "uri"}
_DESCRIPTIONS = ("mime_type", "mimeType", "media_type", "filename")
_TEXT_TYPE = re.compile(
    r"(?i)^(data:)?text/|[/+](x-)?((nd)?json|jsonl|xml|yaml|toml|sql|sh|javascript)(;|$)"
    r"|\.(txt|csv|md|jsonl?|xml|ya?ml|html?|log|env)$"
)


def is_message(fields: Mapping[Any, Any]) -> bool:
    if "role" in fields:
        return (
            "content" in fields
            or "tool_calls" in fields
            or "parts" in fields
            or "reasoning_content" in fields
        )
    kind = fields.get("type") or fields.get("object")
    if isinstance(kind, str) and _MESSAGE_TYPE.fullmatch(kind):
        return True
    return _is_library_object(fields) or _is_untyped(fields)


def is_response(fields: Mapping[Any, Any]) -> bool:
    """Whether this is a response of Gemini's or Converse's, or an event of one. They have no `type`."""
    if "candidates" in fields:
        return not _GEMINI_MARKS.isdisjoint(fields) and _IN_GEMINIS.issuperset(fields)
    if "stopReason" in fields:
        return isinstance(fields.get("output"), dict) and _IN_CONVERSES.issuperset(fields)
    return len(fields) == 1 and any(
        name in _CONVERSE_EVENTS and isinstance(event, dict) and _CONVERSE_EVENTS[name] in event
        for name, event in fields.items()
    )


def _is_untyped(fields: Mapping[Any, Any]) -> bool:
    return not _UNTYPED_SIGNS.isdisjoint(fields) and (
        is_response(fields) or blocks.is_block(fields) or blocks.is_content(fields)
    )


def is_reply(fields: Mapping[Any, Any]) -> bool:
    """Whether this is surely a model's reply, or part of one, so that its words are in the `PROSE` fields.

    The application's own record may look like a message, and say things in any field.
    """
    if not is_message(fields):
        return False
    kind, dumped = fields.get("type"), fields.get("object")
    return (
        _is_library_object(fields)
        or _is_untyped(fields)
        or (isinstance(dumped, str) and dumped.startswith("chat.completion") and "choices" in fields)
        or (isinstance(dumped, str) and dumped == "response" and isinstance(fields.get("output"), list))
        or (isinstance(kind, str) and _API_EVENT.fullmatch(kind) is not None)
        or (kind == "message" and "stop_reason" in fields and "usage" in fields)
        or (kind == "reasoning" and isinstance(fields.get("summary"), list))
        or (kind == "redacted_thinking" and "data" in fields)
        or all(name in _IN_A_REPLY or field is None for name, field in fields.items())
    )


def is_thinking(fields: Mapping[Any, Any]) -> bool:
    """Whether this block, item or event is a model's thinking, or a piece of it."""
    if isinstance(kind := fields.get("type") or fields.get("part_kind"), str):
        return _THINKING_TYPE.fullmatch(kind) is not None
    return fields.get("thought") is True or "reasoningContent" in fields or "reasoningText" in fields


def _is_library_object(fields: Mapping[Any, Any]) -> bool:
    if not isinstance(fields, Record) or type(fields.origin) is dict:
        return False
    is_langchain = "additional_kwargs" in fields and "content" in fields
    return is_langchain or isinstance(fields.origin, Reply) or is_from_sdk(fields.origin)


def is_media(fields: Mapping[Any, Any]) -> bool:
    """Whether this record carries a file, or names one. One whose data is text as it stands does not."""
    if _MEDIA_SIGNS_OR_TYPE.isdisjoint(fields):
        return False
    kind = fields.get("type")
    is_typed = isinstance(kind, str) and kind in _MEDIA_TYPES
    if not is_typed and _MEDIA_SIGNS.isdisjoint(fields):
        return _is_untyped_file(fields)
    if not all(is_encoded(field) for name, field in fields.items() if name in MEDIA_BYTES and field):
        return False
    is_described = "transcript" in fields or any(name in fields for name in _DESCRIPTIONS)
    if not is_typed:
        is_named = any(fields.get(name) for name in ("b64_json", "partial_image_b64", "file_uri", "fileUri"))
        is_resource = "blob" in fields and "uri" in fields
        return is_named or is_resource or (kind != "text" and "data" in fields and is_described)
    if isinstance(source := fields.get("source"), dict):
        return source.get("type") not in ("text", "content")
    has_data = not MEDIA_BYTES.isdisjoint(fields) and (is_described or kind not in ("document", "file"))
    return has_data or not _ELSEWHERE.isdisjoint(fields)


def _is_untyped_file(fields: Mapping[Any, Any]) -> bool:
    """Converse's block for a file, or what Google's SDK returns for an upload."""
    if isinstance(source := fields.get("source"), dict) and len(source) == 1:
        return isinstance(source.get("bytes"), BYTES) or "s3Location" in source
    return "uri" in fields and "mime_type" in fields and _is_library_object(fields)


def is_encoded(data: object) -> bool:
    return isinstance(data, BYTES) or (isinstance(data, str) and is_base64(data))


def is_base64(text: str) -> bool:
    return BASE64.fullmatch(text) is not None


def is_text_file(fields: Mapping[Any, Any]) -> bool:
    if len(fields) == 1 and "bytes" in fields:
        return blocks.is_text(fields["bytes"])
    return any(isinstance(said := fields.get(name), str) and is_text_type(said) for name in _DESCRIPTIONS)


def is_text_type(description: str) -> bool:
    return _TEXT_TYPE.search(description) is not None


def decoded(data: str) -> bytes | None:
    """The bytes that base64 of either alphabet spells."""
    try:
        return base64.urlsafe_b64decode(data + "==")
    except ValueError:
        return None


def model_of(request: Mapping[str, Any]) -> Any:
    """The model that a request names, if any. `extra_body` overrides the other arguments."""
    extra = request.get("extra_body")
    named = extra if isinstance(extra, Mapping) and "model" in extra else request
    model = named.get("modelId", named.get("model"))
    return None if is_sentinel(model) else model


def gemini_parts(node: Any) -> list[Any]:
    """The parts of the first candidate of a response or a chunk, which its `text` joins."""
    match node:
        case {"candidates": [{"content": {"parts": list(parts)}}, *_]}:
            return [part for part in parts if isinstance(part, dict)]
    return []


# What a place in a message means. `steps` are the keys and positions that lead to it.


def is_own_data(fields: Mapping[Any, Any], steps: Sequence[Any]) -> bool:
    """Whether a record within a message is the application's, such as a tool's arguments or its result."""
    if (name := steps[-1]) in OWN_DATA:
        return name != "metadata" or len(steps) > 1 or "metrics" not in fields  # Or Converse's last event.
    if name == "response":
        return len(steps) > 1 and steps[-2] in _GEMINI_RESULTS
    return type(name) is int and len(steps) > 1 and steps[-2] in ("partial_args", "partialArgs")


def is_setting(steps: Sequence[Any]) -> bool:
    """Whether the API interprets this text of a request."""
    is_configured = len(steps) > 1 and steps[0] == "config" and steps[1] in _IN_A_CONFIG
    return is_configured or (bool(steps) and steps[0] in SETTINGS) or "qualifiers" in steps[-2:-1]


def stands_alone(steps: Sequence[Any]) -> bool:
    """Whether a text comes whole, whatever its name. Gemini sends a call's arguments in one chunk."""
    return not _REPEATED.isdisjoint(steps) or ("args" in steps and not _GEMINI_CALLS.isdisjoint(steps))


def channel_of(fields: Mapping[Any, Any], steps: tuple[Any, ...]) -> tuple[Any, ...]:
    """`steps`, changed so that the shares of one running text have the same in every item of a stream."""
    if steps and isinstance(steps[-1], int):
        if isinstance(index := fields.get("index"), int):
            return (*steps[:-1], index)  # A tool call has its type only in its first chunk.
        if "text" in fields and steps[-2:-1] == ("parts",):
            steps = (*steps[:-1], 0)
    if fields.get("thought") is True:
        return (*steps, "thinking")
    if isinstance(index := fields.get("contentBlockIndex"), int):
        return (*steps, index)
    kind, *numbers = [fields.get(name) for name in _POSITION]
    if not isinstance(kind, str) or kind == "function":
        return steps
    # LiteLLM's types are members of an enum.
    return (*steps, str.__str__(kind), *[step for step in numbers if isinstance(step, str | int)])
