"""One conversation and one reply, as Gemini and Bedrock's Converse lay them out.

A history is a list of OpenAI's chat messages, and a reply is the scripted model's.
"""

import base64
import json
import random

from tests.support.llm import pieces

SEAL = base64.b64encode(random.Random(0).randbytes(600)).decode()
"""A provider's signature on a model's thinking."""
INPUT, CACHED, OUTPUT, THOUGHTS = 100, 40, 20, 7
"""The tokens of every reply. The cached ones are among the input, and the thoughts among the output."""


def called(name, arguments, id="call_1"):
    call = {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def returned(result, id="call_1"):
    text = result if isinstance(result, str) else json.dumps(result)
    return {"role": "tool", "tool_call_id": id, "content": text}


def _turns(history, text, call, result):
    """Each message but the instructions as (is the model's, blocks)."""
    names = {}
    for message in history:
        if message["role"] == "tool":
            yield False, [result(id := message["tool_call_id"], names[id], message["content"])]
        elif message["role"] != "system":
            blocks = [text(message["content"])] if message["content"] else []
            for each in message.get("tool_calls", ()):
                names[each["id"]] = name = each["function"]["name"]
                blocks.append(call(each["id"], name, json.loads(each["function"]["arguments"])))
            yield message["role"] == "assistant", blocks


def _instructions(history):
    return [message["content"] for message in history if message["role"] == "system"]


def _value(text):
    return json.loads(text) if text[:1] in ("{", "[") else text


def as_openai(history):
    return {"model": "gpt-4o", "messages": history}


def as_responses(history):
    items = []
    for is_models, blocks in _turns(
        history,
        str,
        lambda id, name, args: {
            "type": "function_call",
            "call_id": id,
            "name": name,
            "arguments": json.dumps(args),
        },
        lambda id, _, text: {"type": "function_call_output", "call_id": id, "output": text},
    ):
        role = "assistant" if is_models else "user"
        items += [{"role": role, "content": each} if isinstance(each, str) else each for each in blocks]
    return {"model": "gpt-4o", "instructions": " ".join(_instructions(history)) or None, "input": items}


def as_gemini(history, camel=False):
    call, response, instruction = (
        ("functionCall", "functionResponse", "systemInstruction")
        if camel
        else ("function_call", "function_response", "system_instruction")
    )
    turns = _turns(
        history,
        lambda text: {"text": text},
        lambda _, name, args: {call: {"name": name, "args": args}},
        lambda _, name, text: {response: {"name": name, "response": {"result": _value(text)}}},
    )
    contents = [{"role": "model" if is_models else "user", "parts": parts} for is_models, parts in turns]
    config = {instruction: " ".join(_instructions(history)) or None}
    return {"model": "gemini-2.5-flash", "contents": contents, "config": config}


def as_gemini_objects(history):
    from google.genai import types

    request = as_gemini(history)
    contents = [types.Content(**content) for content in request["contents"]]
    return request | {"contents": contents, "config": types.GenerateContentConfig(**request["config"])}


def as_converse(history):
    def result(id, _, text):
        block = {"json": _value(text)} if text[:1] == "{" else {"text": text}
        return {"toolResult": {"toolUseId": id, "content": [block]}}

    turns = _turns(
        history,
        lambda text: {"text": text},
        lambda id, name, args: {"toolUse": {"toolUseId": id, "name": name, "input": args}},
        result,
    )
    return {
        "modelId": "us.amazon.nova-pro-v1:0",
        "system": [{"text": text} for text in _instructions(history)],
        "messages": [
            {"role": "assistant" if is_models else "user", "content": each} for is_models, each in turns
        ],
    }


def gemini_reply(reply, thought=""):
    """The response and its chunks, as they are on the wire."""

    def response(parts, is_last=True):
        usage = {"promptTokenCount": INPUT}
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0}
        if is_last:
            candidate["finishReason"] = "STOP"
            usage["cachedContentTokenCount"] = CACHED
            usage |= {"candidatesTokenCount": OUTPUT - THOUGHTS, "thoughtsTokenCount": THOUGHTS}
        return {
            "candidates": [candidate],
            "usageMetadata": usage,
            "modelVersion": "scripted",
            "responseId": "r1",
        }

    def parts(split):
        said = [{"text": piece, "thought": True} for piece in split(thought)]
        said += [{"text": piece} for piece in split(reply.text)]
        said += [{"functionCall": {"name": reply.tool, "args": reply.arguments}}] * bool(reply.tool)
        return [*said[:-1], said[-1] | {"thoughtSignature": SEAL}] if thought else said

    *early, last = parts(pieces)
    chunks = [*(response([part], is_last=False) for part in early), response([last])]
    return response(parts(lambda text: [text] * bool(text))), chunks


def converse_reply(reply, thought=""):
    """The response and its events, as they are on the wire."""
    blocks = []
    if thought:
        deltas = [*({"text": piece} for piece in pieces(thought)), {"signature": SEAL}]
        whole = {"reasoningContent": {"reasoningText": {"text": thought, "signature": SEAL}}}
        blocks.append((whole, None, [{"reasoningContent": delta} for delta in deltas]))
    if reply.text:
        blocks.append(({"text": reply.text}, None, [{"text": piece} for piece in pieces(reply.text)]))
    if reply.tool:
        use = {"toolUseId": "tooluse_1", "name": reply.tool}
        deltas = [{"toolUse": {"input": piece}} for piece in pieces(json.dumps(reply.arguments))]
        blocks.append(({"toolUse": use | {"input": reply.arguments}}, {"toolUse": use}, deltas))
    events = [{"messageStart": {"role": "assistant"}}]
    for index, (_, start, deltas) in enumerate(blocks):
        at = {"contentBlockIndex": index}
        events += [{"contentBlockStart": {"start": start, **at}}] * bool(start)
        events += [
            *({"contentBlockDelta": {"delta": delta, **at}} for delta in deltas),
            {"contentBlockStop": at},
        ]
    stop = {"stopReason": "tool_use" if reply.tool else "end_turn"}
    usage = {"inputTokens": INPUT - CACHED, "cacheReadInputTokens": CACHED, "outputTokens": OUTPUT}
    counts = {
        "usage": usage | {"totalTokens": INPUT + OUTPUT},
        "metrics": {"latencyMs": 412},
        "performanceConfig": {"latency": "standard"},
    }
    message = {"role": "assistant", "content": [block for block, *_ in blocks]}
    return {"output": {"message": message}, **stop, **counts}, [
        *events,
        {"messageStop": stop},
        {"metadata": counts},
    ]
