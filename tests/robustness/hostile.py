"""Oversized, deep and cyclic inputs, under a memory cap. Prints the CPU time that refusing each one took.

python -m tests.robustness.hostile
"""

import contextlib
import functools
import itertools
import json
import resource
import tempfile
import time
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from parapet import GovernanceDenied, Governor, PolicyError, governance, governed_answer, governed_tool
from parapet.control import bundle, dsse

MEMORY_BYTES = 1 << 30
PERMIT = "permit (principal, action, resource);"
KEY = Ed25519PrivateKey.generate()
READERS = {
    "compared": "forbid (principal, action, resource is Tool) when { context.args.a == context.args.a };",
    "scanned": 'forbid (principal, action, resource is Tool) when { context.pii.contains("iban") };',
    "redacted": '@stage("post") @action("alter") @alter_with("redact") permit (principal, action, resource);',
}


def nested(levels, wrap):
    return functools.reduce(lambda value, _: wrap(value), range(levels), True)


def cycle():
    value = {"a": []}
    value["a"] += [value, value]
    return value


def roles(parents):
    def role(name):
        return {"type": "Role", "id": str(name)}

    return json.dumps([{"uid": role(name), "parents": list(map(role, above))} for name, above in parents])


VALUES = {
    "deep value": lambda: nested(100_000, lambda value: [value]),
    "cyclic value": cycle,
    "value shared 10^9 times": lambda: nested(3, lambda value: [value] * 1000),
    "long list": lambda: [0] * 5_000_000,
    "range of 10^12": lambda: range(10**12),
    "endless stream": lambda: itertools.repeat("x" * 1000),
}
FOLDERS = {
    "40 MB folder": lambda: {"b.cedar": " " * (40 << 20)},
    "deep policy": lambda: {"b.cedar": "permit (principal, action, resource) when {" + "(" * 10**6},
    "deep entities.json": lambda: {"entities.json": "[" * 10**6},
    "cyclic roles": lambda: {"entities.json": roles((n, [(n + 1) % 10_000]) for n in range(10_000))},
    "wide hierarchy": lambda: {
        "entities.json": roles([("hub", range(10_000)), *((f"under{n}", ["hub"]) for n in range(10_000))])
    },
    "deep checks.toml": lambda: {"checks.toml": "allow = " + "[" * 10**6},
    "deep key in checks.toml": lambda: {"checks.toml": "a . 'b'.\"c\"." * 50_000 + "a = 1"},
    "huge pattern": lambda: {"checks.toml": "[patterns]\na = '((a{999}){999}){999}'"},
}
BUNDLES = {
    "40 MB bundle": lambda: b" " * (40 << 20),
    "deep envelope": lambda: b"[" * 10**6,
    "deep signed payload": lambda: dsse.seal(b'{"files":' * 10**5, bundle.PAYLOAD_TYPE, [KEY]),
}


def load(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in {"a.cedar": PERMIT, **files}.items():
            Path(folder, name).write_text(text)
        return Governor.from_policy_dir(folder)


@contextlib.contextmanager
def refused(name):
    """Running out of memory or stack also ends in a denial, and does not count."""
    started = time.process_time()
    try:
        yield
    except (PolicyError, GovernanceDenied) as refusal:
        assert isinstance(refusal, PolicyError) or refusal.decision.errors, name
        assert "MemoryError" not in str(refusal) and "RecursionError" not in str(refusal), name
    else:
        raise AssertionError(f"{name}: accepted")
    print(f"{time.process_time() - started:6.2f} s  {name}", flush=True)


def main():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    for name, make in BUNDLES.items():
        with refused(name):
            bundle.verify(make(), [KEY.public_key()], name)
    for name, make in FOLDERS.items():
        with refused(name):
            load(make())
    for how, policy in READERS.items():
        function = (governed_answer if how == "redacted" else governed_tool)(lambda a: a)
        with governance("alice", governor=load({"b.cedar": policy})):
            for name, make in VALUES.items():
                with refused(f"{name}, {how}"):
                    function(make())
    print(f"All refused, within {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")


if __name__ == "__main__":
    main()
