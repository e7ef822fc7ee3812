"""How long the commands for policy authors take: `python -m tests.benchmarks.cli [--policies N]`."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

APP = "from __future__ import annotations\nfrom parapet import governed_tool\n"
TOOL = """
@governed_tool(labels="label{label}")
def tool{n}(amount: float, region: str, own{n}: int, note: str | None = None): ...
"""
SHAPES = [
    'permit (principal in Role::"role{n}", action, resource == Tool::"tool{t}");',
    'forbid (principal, action, resource == Tool::"tool{t}") when {{ context.args.amount > {n} }};',
    'forbid (principal in Group::"g{n}", action == Action::"tool_call", resource) when {{ context.args.region == "r{n}" }};',
    'forbid (principal, action, resource) when {{ resource == Tool::"tool{t}" && context.args.region like "x{n}*" }};',
    'permit (principal in Role::"role{n}", action, resource in Label::"label{label}") unless {{ context.injection }};',
]


def policies(count):
    for n in range(count):
        shape = SHAPES[n % len(SHAPES)]
        yield f'@id("p{n}")\n' + shape.format(n=n, t=n, label=n // len(SHAPES) % 50)


def event(n):
    return {
        "event": "decision",
        "principal": f'User::"user{n % 500}"',
        "action": "tool_call",
        "resource": f'Tool::"tool{n % 50}"',
        "context": {"stage": "pre", **({"shadow": {"trial": "deny"}} if n % 10 == 0 else {})},
        "decision": "allow",
        "reason": "permitted",
        "determining_policies": [f"policy{n % 20}"],
        "policy_ids": [f"p{n % 20}"],
        "policy_digest": "0" * 64,
        "timestamp": "2030-01-01T00:00:00.000000Z",
    }


def measure(folder, *words, expect=0, runs=1):
    found = []
    for _ in range(runs):
        started = time.perf_counter()
        command = [sys.executable, "-m", "parapet", *words]
        child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        assert os.waitstatus_to_exitcode(status) == expect, words
        found.append((usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024))
    cpu, wall, memory = sorted(found)[runs // 2]
    print(f"{cpu:6.2f} s CPU {wall:6.2f} s wall {memory:5.0f} MB  parapet {' '.join(words)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--policies", type=int, default=10_000)
    parser.add_argument("--events", type=int, default=200_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        text = "\n".join(policies(args.policies))
        for folder, cedar in (("sound", text), ("broken", text.replace("action", "action,"))):
            (root / folder).mkdir()
            (root / folder / "all.cedar").write_text(cedar)
        tools = (TOOL.format(n=n, label=n % 50) for n in range(args.policies))
        (root / "app.py").write_text(APP + "".join(tools))
        case = "  - {{name: c{0}, tool: refund, args: {{amount: {0}}}, expect: deny}}\n"
        measure(root, "--help", runs=9)
        measure(root, "init", "starter")
        measure(root, "check", "sound")
        measure(root, "check", "sound", "--app", "app")
        measure(root, "check", "broken", expect=1)
        cases = "".join(case.format(n) for n in range(2000, 12_000))
        (root / "starter" / "many.test.yaml").write_text(f"principal: alice\ncases:\n{cases}")
        measure(root, "test", "starter")
        for count in (args.events // 10, args.events):
            with (root / f"{count}.log").open("w") as log:
                log.writelines(f"{json.dumps(event(n))}\nINFO another line\n" for n in range(count))
            measure(root, "report", f"{count}.log")


if __name__ == "__main__":
    main()
