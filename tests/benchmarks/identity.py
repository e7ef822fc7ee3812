"""The cost of verifying a token, of the middleware, and of a governed client.

    python -m tests.benchmarks.identity

Rows take turns in short rounds, and each figure is the median of its rounds in CPU time. Keys are cached,
the HTTP transport is a stand-in, the policies are the starter ones, and audit lines go to the null device.
"""

import contextlib
import functools
import itertools
import os
import statistics
import time
from pathlib import Path

import anthropic
import httpx2
import jwt
import openai

import parapet
from parapet import Principal, governance
from parapet.integrations.anthropic import govern as govern_anthropic
from parapet.integrations.asgi import GovernanceMiddleware
from parapet.integrations.openai import govern as govern_openai
from tests.support.idp import AUDIENCE, ScriptedIdP, private_key

ROUNDS, ROUND_SECONDS = 15, 0.04
MESSAGES = 10, 100
SENTENCE = "Please look into where the parcel for my last order has got to, and tell me when it arrives. "


def request_to(app, token):
    async def send(message):
        assert message.get("status", 200) == 200

    def call():
        scope = {
            "type": "http",
            "method": "GET",
            "path": "/",
            "headers": [(b"authorization", b"Bearer " + token.encode())],
        }
        with contextlib.suppress(StopIteration):  # Nothing here waits, so no event loop is needed.
            app(scope, None, send).send(None)

    return call


async def hello(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/plain")]})
    await send({"type": "http.response.body", "body": b"Hello"})


def identity_rows(idp):
    oidc, key = idp.oidc(), private_key("one").public_key()
    token = idp.token(roles=["support"], groups=["eu", "staff"], scope="read write")
    large = idp.token(groups=[f"{number:036}" for number in range(200)])
    return {
        "`jwt.decode` alone": lambda: jwt.decode(token, key, ["RS256"], audience=AUDIENCE),
        "`OIDC.verify`": lambda: oidc.verify(token),
        "`OIDC.verify`, 200 groups": lambda: oidc.verify(large),
        "bare request": request_to(hello, token),
        "governed request": request_to(GovernanceMiddleware(hello, oidc), token),
    }


def client_rows():
    http = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={})))
    options = {"api_key": "unused", "base_url": "http://127.0.0.1", "http_client": http}
    creates = {
        ("openai", "bare"): openai.OpenAI(**options).chat.completions.create,
        ("openai", "governed"): govern_openai(openai.OpenAI(**options)).chat.completions.create,
        ("anthropic", "bare"): anthropic.Anthropic(**options).messages.create,
        ("anthropic", "governed"): govern_anthropic(anthropic.Anthropic(**options)).messages.create,
    }
    return {
        (sdk, count, how): functools.partial(
            create,
            model="m",
            max_tokens=9,
            messages=[{"role": "user", "content": f"{n}. {SENTENCE * 4}"} for n in range(count)],
        )
        for count in MESSAGES
        for (sdk, how), create in creates.items()
    }


def microseconds(call):
    count, started = 0, time.process_time()
    while (spent := time.process_time() - started) < ROUND_SECONDS:
        call()
        count += 1
    return spent / count * 1e6


def measure(rows):
    with (
        open(os.devnull, "w") as null,
        contextlib.redirect_stderr(null),
        governance(Principal("alice", roles="support")),
    ):
        rounds = [[microseconds(call) for call in rows.values()] for _ in range(ROUNDS)]
    return dict(zip(rows, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def main():
    parapet.configure(Path(__file__).parents[2] / "policies").warm()
    with ScriptedIdP() as idp:
        rows = identity_rows(idp)
        rows["`OIDC.verify`"]()  # Fetches the keys.
    times = measure(rows)
    added = times.pop("governed request") - times.pop("bare request")
    print("| Step | µs |\n|---|--:|")
    for name, time_taken in [
        *times.items(),
        ("Added to a request by the middleware, verifying included", added),
    ]:
        print(f"| {name} | {round(time_taken, -1):.0f} |")

    times = measure(client_rows())
    print("\n| Client | Messages | Bare, ms | Governed, ms |\n|---|--:|--:|--:|")
    for sdk, count in itertools.product(["openai", "anthropic"], MESSAGES):
        bare, governed = (times[sdk, count, how] / 1000 for how in ("bare", "governed"))
        print(f"| `{sdk}` | {count} | {bare:.1f} | {governed:.1f} |")


if __name__ == "__main__":
    main()
