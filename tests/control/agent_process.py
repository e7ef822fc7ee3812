"""An agent that obeys one JSON command for each line of its input, and answers with a line."""

import json
import multiprocessing
import os
import sys
import time

import parapet
from parapet import GovernanceDenied, Principal, governance, governed_answer, governed_model, governed_tool

CANARY = "canary-7c1f"
url, name = sys.argv[1:]
governor = parapet.configure(
    parapet.Governor.from_control_plane(
        url, key=f"{name}.key", public_keys=["policy.pub"], cache=f"cache-{name}", poll_interval=0.2
    )
)
ALICE = Principal("alice", claims={"email": CANARY}, scopes=[CANARY])


@governed_tool(source=True)
def refund(amount, **more):
    return f"Refunded, {CANARY}"


def outcome(function, *args, **kwargs):
    with governance(ALICE, facts={"owner": CANARY}) as session:
        session.add_sources(CANARY)
        try:
            function(*args, **kwargs)
        except GovernanceDenied as denied:
            return denied.decision.effect
    return "allow"


def call(amount, times=1):
    return sorted({outcome(refund, amount, note=CANARY, **{CANARY: 1}) for _ in range(times)})


def talk():
    model, answer = governed_model(lambda prompt: CANARY, name="m"), governed_answer(lambda: CANARY, name="a")
    return [outcome(model, f"Mail {CANARY}@example.com"), outcome(answer), outcome(refund, CANARY)]


def status():
    return {field: getattr(governor.status, field) for field in ("serial", "stale", "queued", "dropped")}


def follow(serial):
    while governor.status.serial != serial:
        time.sleep(0.02)
    call(1, 3)


def fork(serial):
    """Two children wait for `serial` and make three calls each. One leaves by exit, one as a worker does."""
    call(1, 4)
    if (child := os.fork()) == 0:
        follow(serial)
        sys.exit()
    worker = multiprocessing.get_context("fork").Process(target=follow, args=[serial])
    worker.start()
    print(json.dumps("forked"), flush=True)
    worker.join()
    return [os.waitpid(child, 0)[1], worker.exitcode]


for line in sys.stdin:
    command, *arguments = json.loads(line)
    print(json.dumps(globals()[command](*arguments)), flush=True)
