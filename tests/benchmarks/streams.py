"""How long a streamed answer waits, and what it costs.

    python -m tests.benchmarks.streams

A model on loopback sends a word every 25 ms to the `openai` client. The wait runs from the moment that the
client hands over a chunk to the moment that the caller gets its first text. For a sentence, that chunk is
the one that shows its end: the first with the space after it.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
import statistics
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import openai

from parapet import Governor, Principal, governance, governed_answer, governed_tool
from parapet.starter import STARTER
from tests.support import PERMIT

PACE, RUNS = 0.025, 21
ALICE = Principal("alice", roles=["support"])
ORDER = {"order": "A1042", "status": "shipped", "carrier": "DHL", "total_usd": 249.99}
PARAGRAPH = (
    "Your order A1042 has shipped with DHL. The total was $249.99, and there is nothing more to pay. "
    "Please let me know if you would like help with anything else today.\n\n"
)
WORDS = re.findall(r"\s*\S+", PARAGRAPH)
look_up = governed_tool(lambda: ORDER, name="look_up", source=True)


def chunk(word):
    choice = {"index": 0, "delta": {"content": word}}
    return {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}


class PacedModel(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with contextlib.suppress(OSError):  # The reader leaves once it has its first text.
            for word in WORDS:
                time.sleep(PACE)
                self.wfile.write(f"data: {json.dumps(chunk(word))}\n\n".encode())

    def log_message(self, *_):
        pass


def wait(client):
    handed = []

    @governed_answer
    def answer():
        with client.chat.completions.create(model="m", messages=[], stream=True) as stream:
            for item in stream:
                handed.append(time.perf_counter())
                yield item

    with contextlib.closing(answer()) as items:
        next(items)
        return time.perf_counter() - handed[-1], len(handed)


async def wait_async(client):
    handed = []

    @governed_answer
    async def answer():
        async with await client.chat.completions.create(model="m", messages=[], stream=True) as stream:
            async for item in stream:
                handed.append(time.perf_counter())
                yield item

    async with contextlib.aclosing(answer()) as items:
        await anext(items)
        return time.perf_counter() - handed[-1], len(handed)


def cpu(items):
    began = time.process_time()
    for _ in governed_answer(lambda: iter(items), name="answer")():
        pass
    return time.process_time() - began


def in_a_turn(governor, work, *args):
    with governance(ALICE, governor=governor):
        look_up()
        return work(*args)


def main(folder, url):
    (folder / "unread").mkdir()
    (folder / "unread" / "all.cedar").write_text(PERMIT)
    shutil.copytree(STARTER, folder / "sentence")
    (folder / "sentence" / "checks.toml").write_text('[answers]\nrelease = "sentence"\n')
    folders = {"Nothing reads it": folder / "unread", "Starter, `sentence`": folder / "sentence"}
    governors = {name: Governor.from_policy_dir(path) for name, path in folders.items()}

    def run_async():
        async def run():
            async with openai.AsyncOpenAI(base_url=url, api_key="-") as client:
                return await wait_async(client)

        return asyncio.run(run())

    client = openai.OpenAI(base_url=url, api_key="-")
    print("| Wait for the first text, ms | Chunks read | Median | Worst |\n|---|--:|--:|--:|")
    for name, governor in governors.items():
        for kind, work in (("sync", lambda: wait(client)), ("async", run_async)):
            waits, read = zip(*[in_a_turn(governor, work) for _ in range(RUNS)][1:], strict=True)
            print(
                f"| {name}, {kind} | {max(read)} | {statistics.median(waits) * 1e3:.2f} | {max(waits) * 1e3:.2f} |"
            )

    governors["Starter, `whole`"] = Governor.from_policy_dir(STARTER)
    print("\n| CPU, µs a token | 2,000 tokens | 20,000 tokens |\n|---|--:|--:|")
    parse = openai.types.chat.ChatCompletionChunk.model_validate
    for kind, make in (("strings", str), ("`openai` chunks", lambda word: parse(chunk(word)))):
        for name, governor in governors.items():
            cells = []
            for tokens in (2_000, 20_000):
                words = re.findall(r"\s*\S+", PARAGRAPH * tokens)[:tokens]
                items = [*map(make, words)]
                seconds = min(in_a_turn(governor, cpu, items) for _ in range(3 if tokens == 2_000 else 1))
                cells.append(f"{seconds / tokens * 1e6:.1f}")
            print(f"| {name}, {kind} | {' | '.join(cells)} |")


if __name__ == "__main__":
    os.environ["NO_PROXY"] = "127.0.0.1"
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), PacedModel) as server,
        tempfile.TemporaryDirectory() as temporary,
        open(os.devnull, "w") as null,
        contextlib.redirect_stderr(null),
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        main(Path(temporary), f"http://127.0.0.1:{server.server_port}/v1")
        server.shutdown()
