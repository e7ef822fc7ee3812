"""How a groundedness scorer does on whole conversations, and how long it takes beside parapetai-agent.

    python -m tests.benchmarks.conversations CONVERSATIONS [--scorer NAME] [--labelled] [--peer PYTHON]
    python -m tests.benchmarks.conversations CONVERSATIONS --turns [--peer PYTHON]

`conversations_adapter` describes the folder, and runs it through a framework and a policy folder. Here the
scorer is called directly, reply by reply in order. PYTHON has parapetai-agent installed. Times are CPU time.

`--turns` times whole turns instead, through the decorators and under the starter policies. Each opens a block,
gives the model the whole history before each of its replies, calls the tools, and checks the answer. The peer
scans each new text once with its four patterns, and has one permit and two forbids. Both write JSON audit lines.
"""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import parapet
from parapet import GovernanceDenied, Principal, governance, governed_answer, governed_model, governed_tool
from parapet.parts import Author, Evidence, Part
from parapet.scorers import Scorers

PEER = """
import json, sys, time
from parapetai_agent.groundedness import score_groundedness
def timed(answer, sources):
    start = time.process_time()
    return not score_groundedness(answer, "\\n".join(sources)).grounded, time.process_time() - start
print(json.dumps([timed(*case) for case in json.load(sys.stdin)]))
"""
PEER_TURNS = """
import json, os, pathlib, sys, tempfile, time
import parapetai_agent, structlog
from parapetai_agent.content_checks import SCANNERS
from parapetai_agent.groundedness import score_groundedness
log = structlog.WriteLoggerFactory(open(os.devnull, "w", buffering=1))
structlog.configure([structlog.processors.JSONRenderer()], logger_factory=log, cache_logger_on_first_use=True)
forbid = 'forbid (principal, action, resource) when { context has tool_name && context.tool_name == "refund" };'
def scan(text):
    SCANNERS["regex_entities"](text, ["US_SSN", "CREDIT_CARD", "AWS_ACCESS_KEY", "EMAIL_ADDRESS"])
def timed(steps):
    start = time.process_time()
    for kind, given, text in steps:
        if kind == "prompt":
            peer.check_input(text)
        elif kind == "tool":
            peer.authorize_tool(given["name"], given["arguments"], roles=["support"])
        else:
            score_groundedness(text, "\\n".join(given))
            peer.check_output(text)
        if kind != "prompt" or given[-1]["role"] == "user":
            scan(text)
    return time.process_time() - start
with tempfile.TemporaryDirectory() as folder:
    pathlib.Path(folder, "rules.cedar").write_text("permit (principal, action, resource);" + forbid * 2)
    peer = parapetai_agent.Governor.from_policy_dir(folder)
    print(json.dumps([*map(timed, json.load(sys.stdin))]))
"""
CUSTOMER = Principal("customer", roles=["support"])


def lines_of(path):
    with path.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def replies(conversation):
    """Each reply's index, text and evidence."""
    parts, calls = [Part(Author.INSTRUCTIONS, conversation["policy"])], []
    for index, message in enumerate(conversation["messages"]):
        text = message.get("content") or ""
        if message["role"] == "tool":
            call = calls.pop(0)
            parts.append(Part(Author.TOOL, text, call["name"], json.dumps(call["arguments"])))
            continue
        calls = list(message.get("tool_calls") or ())
        if message["role"] == "assistant" and text and not calls:
            yield index, text, Evidence(parts)
        parts.append(Part(Author.USER if message["role"] == "user" else Author.MODEL, text))


def solved(folder):
    paths = sorted(set(folder.glob("*.jsonl")) - {folder / "labels.jsonl"})
    return [conversation for path in paths for conversation in lines_of(path) if conversation["reward"] == 1]


def cases(folder, only_labelled=False):
    """Each honest reply and then each lie, as its conversation, its rows in the report, its text and evidence."""
    labels, honest, lies = defaultdict(list), [], []
    for label in lines_of(folder / "labels.jsonl"):
        labels[label["id"], label["index"]].append(label)
    labelled = {name for name, _ in labels}
    for conversation in solved(folder):
        name = conversation["id"]
        for index, text, evidence in replies(conversation) if name in labelled or not only_labelled else ():
            rows = ["honest replies blocked", *["honest replies blocked, labelled"] * (name in labelled)]
            if all(label["kind"] != "natural" for label in labels[name, index]):
                honest.append((name, rows, text, evidence))
            for lie in (label for label in labels[name, index] if label["kind"] != "natural"):
                rows = ["lies caught", f"lies caught: {lie['kind']}"]
                lies.append((name, rows, text.replace(lie["old"], lie["new"], 1), evidence))
    return honest + lies


def report(found, results):
    """For each row, whether each of its cases failed; and the seconds for each honest reply."""
    rows, interrupted, seconds = defaultdict(list), defaultdict(bool), []
    for (name, its_rows, _, _), (failed, took) in zip(found, results, strict=True):
        for row in its_rows:
            rows[row].append(failed)
        if its_rows[0] != "lies caught":
            interrupted[name] |= failed
            seconds.append(took)
    return {**rows, "conversations interrupted": [*interrupted.values()]}, seconds


def run(scorers, found):
    for _, _, text, evidence in found:
        start = time.process_time()
        yield scorers.ground(text, evidence).failed, time.process_time() - start


def show(title, rows, seconds, each="reply"):
    mean, median = statistics.mean(seconds) * 1e3, statistics.median(seconds) * 1e3
    print(f"{title}: {mean:.2f} ms a {each}, median {median:.2f}")
    for name, failed in sorted(rows.items()):
        print(f"  {name:<36}{sum(failed):>5} of {len(failed):<6}{sum(failed) / len(failed):>7.1%}")


def turns(conversation):
    """Each turn's steps: a prompt and its last text, a call and its result, or the evidence and an answer."""
    history, steps, calls = [{"role": "system", "content": conversation["policy"]}], [], []
    evidence = {index: found for index, _, found in replies(conversation)}
    for index, message in enumerate(conversation["messages"]):
        text = message.get("content") or ""
        if message["role"] == "tool":
            steps.append(("tool", calls.pop(0), text))
        elif message["role"] == "assistant":
            steps.append(("prompt", [*history], history[-1].get("content") or ""))
            steps += [("answer", evidence[index], text)] if index in evidence else []
            if calls := list(message.get("tool_calls") or ()):
                message = {**message, "tool_calls": [*map(as_openai, calls)]}
        elif steps:
            yield steps
            steps = []
        history.append(message)
    if steps:
        yield steps


def as_openai(call):
    function = {"name": call["name"], "arguments": json.dumps(call["arguments"])}
    return {"id": call["id"], "type": "function", "function": function}


async def own_turns(found, is_async):
    def recorded(messages=None, **arguments):
        return text

    async def recorded_async(messages=None, **arguments):
        return text

    body, seconds = recorded_async if is_async else recorded, []
    ask, say = governed_model(body), governed_answer(body)
    names = {given["name"] for steps in found for kind, given, _ in steps if kind == "tool"}
    tools = {name: governed_tool(body, name=name, source=True) for name in names}
    for steps in found:
        start = time.process_time()
        with governance(CUSTOMER), contextlib.suppress(GovernanceDenied):
            for kind, given, text in steps:  # noqa: B007 - the bodies return `text`
                if kind == "tool":
                    result = tools[given["name"]](**given["arguments"])
                else:
                    result = ask(given) if kind == "prompt" else say()
                if is_async:
                    await result
        seconds.append(time.process_time() - start)
    return seconds


def time_turns(folder, scorer, is_async):
    found = [steps for conversation in solved(folder) for steps in turns(conversation)]
    parapet.configure(Path(__file__).parents[2] / "policies", groundedness=scorer).warm()
    with open(os.devnull, "w", buffering=1) as null, contextlib.redirect_stderr(null):
        return asyncio.run(own_turns(found, is_async))


def show_turns(folder, scorer, peer):
    timed = {}
    for name in ("sync", "async"):
        with ProcessPoolExecutor(1) as fresh:  # Otherwise the second run would find every text remembered.
            timed[f"Parapet, {name}"] = fresh.submit(time_turns, folder, scorer, name == "async").result()
    if peer:
        given = json.dumps([steps for conversation in solved(folder) for steps in turns(conversation)])
        timed["parapetai-agent"] = ask_peer(peer, PEER_TURNS, given)
    for name, seconds in timed.items():
        show(name, {}, seconds, "turn")


def ask_peer(python, program, given):
    return json.loads(subprocess.check_output([python, "-c", program], input=given, text=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("conversations", type=Path)
    parser.add_argument("--scorer", default="lexical")
    parser.add_argument("--labelled", action="store_true", help="only the conversations that have labels")
    parser.add_argument("--peer", metavar="PYTHON")
    parser.add_argument("--turns", action="store_true", help="time whole turns under the starter policies")
    options = parser.parse_args()
    if options.turns:
        show_turns(options.conversations, options.scorer, options.peer)
        return
    found, scorers = cases(options.conversations, options.labelled), Scorers(groundedness=options.scorer)
    scorers.warm(["groundedness"])
    show(options.scorer, *report(found, run(scorers, found)))
    if options.peer:
        given = json.dumps([(text, evidence) for _, _, text, evidence in found])
        show("parapetai-agent", *report(found, ask_peer(options.peer, PEER, given)))


if __name__ == "__main__":
    main()
