"""A scripted model on loopback, speaking the OpenAI and Anthropic HTTP APIs."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Reply:
    text: str = ""
    tool: str = ""
    arguments: dict = field(default_factory=dict)


def pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


class ScriptedLLM:
    """Answers each request with the next of `replies`, and repeats the last. Keeps the `requests`."""

    def __init__(self):
        self.replies = [Reply("Hello!")]
        self.requests = []
        script = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                script.requests.append(request)
                reply = script.replies.pop(0) if len(script.replies) > 1 else script.replies[0]
                whole, events = _APIS[self.path.split("?")[0].removeprefix("/v1/")](reply)
                body = "".join(map(_event, events)) if request.get("stream") else json.dumps(whole)
                self.send_response(200)
                self.send_header(
                    "Content-Type", "text/event-stream" if request.get("stream") else "application/json"
                )
                self.send_header("Content-Length", str(len(body.encode())))
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def _event(data):
    return (f"event: {data['type']}\n" if "type" in data else "") + f"data: {json.dumps(data)}\n\n"


def _chat(reply):
    head = {"id": "chatcmpl-1", "created": 1800000000, "model": "scripted"}
    arguments = json.dumps(reply.arguments)
    call = {"id": "call_1", "type": "function", "function": {"name": reply.tool, "arguments": arguments}}
    message = {"role": "assistant", "content": reply.text or None} | (
        {"tool_calls": [call]} if reply.tool else {}
    )
    finish = "tool_calls" if reply.tool else "stop"
    tokens = [
        {"token": piece, "logprob": -0.5, "bytes": None, "top_logprobs": []} for piece in pieces(reply.text)
    ]
    choice = {"index": 0, "message": message, "finish_reason": finish, "logprobs": {"content": tokens}}
    deltas = [{"role": "assistant", "content": ""}, *({"content": piece} for piece in pieces(reply.text))]
    if reply.tool:
        deltas.append(
            {"tool_calls": [call | {"index": 0, "function": {"name": reply.tool, "arguments": ""}}]}
        )
        deltas += [
            {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in pieces(arguments)
        ]
    choices = [[], *([{"index": 0, "delta": delta}] for delta in deltas)]
    choices += [[{"index": 0, "delta": {}, "finish_reason": finish}], []]
    chunks = [head | {"object": "chat.completion.chunk", "choices": each} for each in choices]
    return head | {"object": "chat.completion", "choices": [choice]}, chunks


def _responses(reply):
    part = {"type": "output_text", "text": reply.text, "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part]}
    whole = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1800000000,
        "model": "scripted",
        "output": [item],
    }
    whole |= {"instructions": "Be brief.", "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    at = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    events = [
        {"type": "response.created", "response": whole | {"output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | {"content": []}},
        {"type": "response.content_part.added", **at, "part": part | {"text": ""}},
        *(
            {"type": "response.output_text.delta", **at, "delta": piece, "logprobs": []}
            for piece in pieces(reply.text)
        ),
        {"type": "response.output_text.done", **at, "text": reply.text, "logprobs": []},
        {"type": "response.content_part.done", **at, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return whole, [event | {"sequence_number": number} for number, event in enumerate(events)]


def _messages(reply):
    blocks, events = [], []
    if reply.text:
        deltas = [{"type": "text_delta", "text": piece} for piece in pieces(reply.text)]
        blocks.append(({"type": "text", "text": reply.text}, {"text": ""}, deltas))
    if reply.tool:
        deltas = [
            {"type": "input_json_delta", "partial_json": piece}
            for piece in pieces(json.dumps(reply.arguments))
        ]
        use = {"type": "tool_use", "id": "toolu_1", "name": reply.tool, "input": reply.arguments}
        blocks.append((use, {"input": {}}, deltas))
    for index, (block, empty, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block | empty})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": "tool_use" if reply.tool else "end_turn"}
    usage = {"input_tokens": 1, "output_tokens": 1}
    whole = {"id": "msg_1", "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    events = [
        {"type": "message_start", "message": whole | {"content": []}},
        *events,
        {"type": "message_delta", "delta": stop, "usage": usage},
        {"type": "message_stop"},
    ]
    return whole | stop | {"content": [block for block, *_ in blocks]}, events


_APIS = {"chat/completions": _chat, "responses": _responses, "messages": _messages}
