"""No policy file or argument takes the interpreter down, on a small thread stack either."""

import subprocess
import sys

import pytest

SCRIPT = r"""
import json, pathlib, sys, threading
import parapet

folder = pathlib.Path(sys.argv[1])

KEPT = []

def load(condition, entities="[]", checks="allow = []", clauses=1):
    when = f" when {{ {condition} }}" * clauses
    (folder / "a.cedar").write_text(f"permit (principal, action, resource is Tool){when};")
    (folder / "entities.json").write_text(entities)
    (folder / "checks.toml").write_text(checks)
    return parapet.Governor.from_policy_dir(folder)

def refused(*args, **kwargs):
    try:
        load(*args, **kwargs)
    except parapet.PolicyError:
        return True
    return False

def ask(governor, value):
    return governor.authorize_tool("t", {"a": value}, principal="u", raise_on_deny=False)

def nested(levels, wrap):
    value = 1
    for _ in range(levels):
        value = wrap(value)
    KEPT.append(value)  # Python 3.13 itself overflows a small stack when it frees a deep list.
    return value

def role(number):
    return {"type": "Role", "id": str(number)}

def main():
    for n in (120, 280, 20000):
        for condition in (
            "(" * n + "true" + ")" * n,
            "[" * n + "]" * n + ".isEmpty()",
            "{a:" * n + "1" + "}" * n + " has a",
            " || ".join(["context.args.a"] * n),
            " + ".join(["1"] * n) + " > 0",
            "context" + ".a" * n,
            "context" + '["a"]' * n,
            "context.args has a" + ".a" * n,
            "if true then true else " * n + "true",
            "!(" * n + "true" + ")" * n,
            "(" * n,
            '"' + '\\"' * n,
        ):
            assert refused(condition), condition[:40]
        assert refused("true", clauses=n)
        assert refused("true", entities="[" * n)
        assert refused("true", entities=json.dumps([{"uid": role(i), "parents": [role(i + 1)]} for i in range(n)]))
        assert refused("true", checks="allow = " + "[" * n + "]" * n)
    assert refused("(" * 40 + "context" + " has a.b.c)" * 40)

    assert ask(load("(" * 90 + "true" + ")" * 90), 1).allowed
    assert ask(load(" || ".join(f"context.args.a > {90 - i}" for i in range(90))), 1.5).allowed
    assert ask(load("{a:" * 80 + "1" + "}" * 80 + " == " + "{a:" * 80 + "1" + "}" * 80), 1).allowed
    whole, scanned = load("context.args.a == context.args.a"), load("!context.injection")
    for wrap in (lambda x: [x], lambda x: {"a": x}):
        assert ask(whole, nested(8, wrap)).allowed
        assert ask(scanned, nested(90, wrap)).allowed
        assert ask(whole, nested(30, wrap)).errors
        assert ask(scanned, nested(5000, wrap)).errors
    assert ask(whole, nested(8, lambda x: [x] * 50)).errors
    assert ask(whole, 10**5000).errors and ask(scanned, 10**5000).errors
    print("survived")

ask(load("!context.injection"), "Importing needs more stack than deciding does.")
threading.stack_size(int(sys.argv[2]))
threading.Thread(target=main).start()
"""


@pytest.mark.parametrize("stack", [128 * 1024, 512 * 1024])
def test_hostile_policies_and_arguments(tmp_path, stack):
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path, str(stack)], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stdout) == (0, "survived\n"), done.stderr[-2000:]
