"""A scripted model on loopback that speaks five providers' HTTP APIs, and reports its usage."""

import json
import struct
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import llm
from tests.support.shapes import CACHED, INPUT, OUTPUT, converse_reply, gemini_reply

GATEWAY = "203.0.113.9"
"""An address in each response's headers, which a scanner would report."""


class Provider(ThreadingHTTPServer):
    """Answers each request with the next of `replies`, and repeats the last. Keeps the `requests`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.replies, self.thought = [llm.Reply("Hello!")], ""
        self.requests, self.headers = [], []
        self.refused = []
        """The hosts that a subprocess asked this server, as its proxy, to reach."""
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def heard(self):
        """All that the model was last sent."""
        return json.dumps(self.requests[-1])


class _Handler(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        self.server.refused.append(self.path)
        self.send_error(403)

    def do_POST(self):
        script, path = self.server, self.path.partition("?")[0]
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        script.requests.append(request)
        script.headers.append(self.headers)
        reply = script.replies.pop(0) if len(script.replies) > 1 else script.replies[0]
        if "/converse" in path:
            whole, events = converse_reply(reply, script.thought)
        elif "/models/" in path:
            whole, events = gemini_reply(reply, script.thought)
        else:
            whole, events = _with_usage(path.rpartition("/")[2], reply, len(script.requests))
        if path.endswith("/converse-stream"):
            kind, body = "application/vnd.amazon.eventstream", b"".join(map(_aws_event, events))
        elif request.get("stream") or ":stream" in path:
            kind, body = "text/event-stream", "".join(map(llm._event, events)).encode()
        else:
            kind, body = "application/json", json.dumps(whole).encode()
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Forwarded-For", GATEWAY)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def _with_usage(api, reply, number):
    cached = {"cached_tokens": CACHED}
    if api == "completions":
        whole, events = llm._chat(reply)
        counts = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
        whole["usage"] = events[-1]["usage"] = counts | {"prompt_tokens_details": cached}
    elif api == "responses":
        whole, events = llm._responses(reply)
        counts = {"input_tokens": INPUT, "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}
        whole["usage"] = counts | {"input_tokens_details": cached}
    else:
        whole, events = llm._messages(reply)
        whole["usage"].update(
            input_tokens=INPUT - CACHED, cache_read_input_tokens=CACHED, output_tokens=OUTPUT
        )
        whole["stop_sequence"] = None
    # The frameworks tell calls and messages apart by their ids.
    text = json.dumps([whole, events])
    for prefix in ("call", "toolu", "msg"):
        text = text.replace(f'"{prefix}_1"', f'"{prefix}_{number}"')
    return json.loads(text)


def _aws_event(event):
    ((name, data),) = event.items()
    fields = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        struct.pack("!B", len(key)) + key.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for key, value in fields.items()
    )
    payload = json.dumps(data).encode()
    prelude = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack("!I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack("!I", zlib.crc32(message))
