"""Replay recorded tau-bench conversations under the airline example, and count the writes that it stops.

    python -m tests.benchmarks.airline CONVERSATIONS [--list]

CONVERSATIONS holds airline.jsonl and retail.jsonl. A row has `id`, `policy` (the system prompt), `messages`
and `gold_actions`. Each user message opens a block of the conversation's named session, the model is given the
whole history, and each tool returns what was recorded, or raises if that starts with "Error". The recording
goes on after a write that would have been stopped, so the forbids run as shadow policies.

The example cannot check that the customer said yes, their reason for cancelling, or that a change keeps the
route. It takes the last flight status that was looked up for this booking's.
"""

import argparse
import collections
import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import structlog

from examples.airline.agent import payment_mix
from parapet import GovernanceDenied, governance, governed_model, governed_tool
from parapet.gate import context
from parapet.policy.load.folder import read_folder
from parapet.testing import scratch

AIRLINE = Path(__file__).parents[2] / "examples" / "airline" / "policies"
RECORDED_AT = datetime(2024, 5, 15, 19, tzinfo=UTC)  # The system prompts say 15:00 in New York.
WRITES = ("book_", "cancel_", "update_", "send_", "modify_", "return_", "exchange_")
IDS = {
    "airline": "reservation_id user_id payment_id flights.flight_number payment_methods.payment_id",
    "retail": "order_id user_id payment_method_id item_ids new_item_ids",
}


@governed_model
def ask(messages):
    return None


class Recording:
    """The tools of one folder's replay."""

    def __init__(self):
        self.tools, self.result = {}, ""

    def call(self, name, arguments, result):
        if name not in self.tools:
            facts = payment_mix if name == "book_reservation" else None
            self.tools[name] = governed_tool(name=name, facts=facts)(lambda **_: self.answer())
        self.result = result
        self.tools[name](**arguments)

    def answer(self):
        if self.result.startswith("Error"):
            raise LookupError
        return self.result


def as_sent(message):
    calls = [
        {"id": call["id"], "function": {"name": call["name"], "arguments": json.dumps(call["arguments"])}}
        for call in message.get("tool_calls") or ()
    ]
    return {**message, "tool_calls": calls} if calls else message


def replay(conversation, recording, test):
    """Yields each write that succeeded as recorded, with its index and the rules that would have stopped it."""
    messages, waiting = conversation["messages"], []
    history = [{"role": "system", "content": conversation["policy"]}, *map(as_sent, messages)]
    starts = sorted({0, *(at for at, message in enumerate(messages) if message["role"] == "user")})
    for start, end in zip(starts, [*starts[1:], len(messages)], strict=True):
        with governance("customer", session=conversation["id"]):
            for at, message in enumerate(messages[start:end], start):
                if message["role"] == "assistant":
                    ask(history[: at + 1])
                    waiting = list(message.get("tool_calls") or ())
                elif message["role"] == "tool" and waiting:
                    call = waiting.pop(0)
                    try:
                        recording.call(call["name"], call["arguments"], message["content"])
                    except LookupError:
                        continue
                    except GovernanceDenied as denied:
                        raise SystemExit(f"{conversation['id']} [{at}]: {denied}") from None
                    if call["name"].startswith(WRITES):
                        yield call, at, list(test.decisions[-1].context.get("shadow", ()))


def is_right(call, conversation):
    """Whether the task asks for this call. A model may add fields, such as a flight's price, that tools ignore."""

    def covers(given, wanted):
        if isinstance(wanted, dict):
            return isinstance(given, dict) and all(covers(given.get(name), wanted[name]) for name in wanted)
        if isinstance(wanted, list):
            return isinstance(given, list) and len(given) == len(wanted) and all(map(covers, given, wanted))
        return given == wanted

    golds = conversation["gold_actions"]
    return any(
        gold["name"] == call["name"] and covers(call["arguments"], gold["arguments"]) for gold in golds
    )


def measure(title, files, conversations, lists):
    shadowed = {
        name: text.replace("\nforbid (", '\n@mode("shadow") forbid (') for name, text in files.items()
    }
    stopped, rules, recording = collections.defaultdict(list), collections.Counter(), Recording()
    with tempfile.TemporaryDirectory() as home, scratch(files=shadowed, store=f"sqlite:///{home}/db") as test:
        for conversation in conversations:
            for call, at, by in replay(conversation, recording, test):
                kind = "right" if is_right(call, conversation) else "other"
                stopped[kind].append(bool(by))
                rules.update((rule, kind) for rule in by)
                if by and kind == "right" and lists:
                    print(
                        f"  {conversation['id']} [{at}] {json.dumps(call['arguments'])[:70]}: {', '.join(by)}"
                    )
    for kind, outcomes in sorted(stopped.items()):
        print(
            f"{title}: stopped {sum(outcomes)} of {len(outcomes)} {kind} writes, {sum(outcomes) / len(outcomes):.1%}"
        )
    for rule in sorted({rule for rule, _ in rules}):
        print(f"  {rule:34}{rules[rule, 'other']:4} other{rules[rule, 'right']:4} right")


def only_known_ids(domain):
    rules = (
        f'\n@id("{path}")\nforbid (principal, action, resource is Tool) when {{ context.origins has {path} }} '
        f'unless {{ ["user", "tool"].containsAll(context.origins.{path}) }};'
        for path in IDS[domain].split()
    )
    return {"ids.cedar": "permit (principal, action, resource);" + "".join(rules)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("conversations", type=Path)
    parser.add_argument("--list", action="store_true", help="print each right call that is stopped")
    options = parser.parse_args()
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    context.clock = lambda: RECORDED_AT
    recorded = {
        domain: list(map(json.loads, (options.conversations / f"{domain}.jsonl").read_bytes().splitlines()))
        for domain in IDS
    }
    measure("the airline's rules", read_folder(AIRLINE), recorded["airline"], options.list)
    for domain, conversations in recorded.items():
        measure(f"known ids, {domain}", only_known_ids(domain), conversations, options.list)


if __name__ == "__main__":
    main()
