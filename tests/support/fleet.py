"""A real control plane on loopback, with keys, agents and operators made on demand."""

import contextlib
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from parapet import Governor, Principal
from parapet.control import bundle as bundles
from parapet.control import signing
from parapet.control.client import PlaneClient
from parapet.server.app import create_app
from parapet.server.plane import ControlPlane
from tests.support.web import served

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(ROOT)}
POLICY = """
permit (principal, action, resource);
permit (principal in Role::"manager", action == Action::"approve", resource);
@id("refund-cap") forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 1000 };
@id("large-refund") @action("review") @review_reason("Refund above 100")
forbid (principal, action, resource == Tool::"refund") when { context.args.amount > 100 };
"""

new_key = Ed25519PrivateKey.generate


def event(at=None, **fields):
    """An audit event, as an agent ships it."""
    return {
        "principal": 'User::"alice"',
        "action": "tool_call",
        "resource": 'Tool::"refund"',
        "context": {"stage": "pre", "parameters": ["order_id", "amount"]},
        "decision": "allow",
        "reason": "permitted",
        "determining_policies": ["policy0"],
        "policy_generation": 1,
        "evaluation_ms": 0.012,
        "event_id": os.urandom(16).hex(),
        "timestamp": (at or datetime.now(UTC)).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "policy_digest": "0" * 64,
        "policy_ids": [],
        **fields,
    }


class Fleet(contextlib.ExitStack):
    """`plane` is the server's inside, and `url` its address."""

    def __init__(self, folder, store=None, **options):
        super().__init__()
        self.folder, self.signer, self.keys = folder, new_key(), {}
        self.store = store or f"sqlite:///{folder / 'control-plane.db'}"
        self.plane, self.url = self.replica(**options)

    def replica(self, **options):
        plane = ControlPlane(self.store, **{"public_keys": [self.signer.public_key()], **options})
        return plane, self.enter_context(served(create_app(plane)))

    def process(self, *options):
        """Another replica, run by `parapet serve`. Returns the process and its address."""
        public = self.folder / "signer.pub"
        public.write_bytes(
            self.signer.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        )
        return self.enter_context(
            server_process(self.folder, "--store", self.store, "--public-key", public, *options)
        )

    def token(self, name="bob", *, roles=(), tenant="", **powers):
        return self.plane.operators.issue(Principal(name, roles=roles, tenant=tenant), **powers)

    def operator(self, name="bob", **options):
        return self.plane.operators.authenticate(self.token(name, **options))

    def sign(self, cedar=POLICY, files=None, **options):
        return bundles.sign({"main.cedar": cedar, **(files or {})}, [self.signer], **options)

    def publish(self, cedar=POLICY, files=None, **options):
        bundle = self.sign(cedar, files, **options)
        self.plane.bundles.publish(bundle.envelope, self.operator("ci", publishes=True))
        return bundle

    def enrol(self, name="support", **options):
        """The agent's key. It is enrolled on first use."""
        if name not in self.keys:
            self.keys[name] = new_key()
            self.plane.agents.enrol(name, self.keys[name].public_key(), **options)
        return self.keys[name]

    def govern(self, name="support", *, url=None, **options):
        options.setdefault("cache", self.folder / f"cache-{name}")
        options.setdefault("store", f"sqlite:///{self.folder / f'{name}.db'}")
        governor = Governor.from_control_plane(
            url or self.url, key=self.enrol(name), public_keys=[self.signer.public_key()], **options
        )
        self.callback(governor.close)
        return governor

    def signed(self, name, method, path, body=b"", url=None):
        """The headers of an agent's request."""
        message = signing.HttpMessage(method, (url or self.url) + path, {})
        signing.sign(message, body, self.enrol(name))
        return message.headers

    def request(self, method, path, body=b"", *, agent=None, token=None, headers=None, url=None):
        """The status and the JSON of a reply."""
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {**(self.signed(agent, method, path, body, url) if agent else {}), **(headers or {})}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        with contextlib.closing(PlaneClient(url or self.url, timeout=30)) as http:
            status, reply, _ = http.request(method, path, headers, body, limit=1 << 26)
        return status, json.loads(reply) if reply[:1] in (b"{", b"[") else reply


@pytest.fixture
def fleet(tmp_path):
    with Fleet(tmp_path) as running:
        yield running


@contextlib.contextmanager
def server_process(folder, *arguments):
    """`parapet serve`, run in `folder`. Yields the process and its address."""
    command = [sys.executable, "-m", "parapet", "serve", "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("Serving on "), "the server did not start"
            yield process, line.split()[-1]
        finally:
            process.kill()
