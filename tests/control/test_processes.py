"""A server process and agent processes, set up with the commands that a user types."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from parapet.cli import main
from parapet.control.client import PlaneClient
from parapet.control.keys import key_id, load_public
from tests.control.stand_in import relay
from tests.support import eventually
from tests.support.fleet import ENVIRONMENT, POLICY, server_process

CANARY = b"canary-7c1f"
RULES = (
    POLICY
    + """
@action("review") forbid (principal, action, resource is Model) when { context.pii.contains("email") };
forbid (principal, action, resource is Answer) when { context.groundedness.failed };
forbid (principal, action, resource) when { principal.claims.email == context.facts.owner && context.chars > 999 };
"""
)


class Deployment(contextlib.ExitStack):
    """Agents reach the server through `line`, which records their traffic."""

    def __init__(self, store, capsys, monkeypatch):
        super().__init__()
        self.store = store
        monkeypatch.setenv("PARAPET_SERVER_STORE", store)
        self.run("keygen policy")
        capsys.readouterr()
        self.run("token issue maria --role manager --publish")
        self.token = capsys.readouterr().out.strip()
        monkeypatch.setenv("PARAPET_TOKEN", self.token)

    def __enter__(self):
        self.serve(0)
        self.line = self.enter_context(relay(self.url))
        return self

    def run(self, command):
        assert main(command.split()) == 0

    def serve(self, port):
        arguments = ("--public-key", "policy.pub", "--store", self.store, "--port", port)
        self.server, self.url = self.enter_context(server_process(".", *arguments))

    def publish(self, serial, cedar):
        Path("rules").mkdir(exist_ok=True)
        Path("rules/main.cedar").write_text(cedar)
        self.run(f"bundle build rules --key policy.key --out b --serial {serial}")
        self.run(f"bundle publish b --url {self.url}")

    def agent(self, name):
        if not Path(f"{name}.key").exists():
            self.run(f"keygen {name}")
            self.run(f"agent enrol {name} --public-key {name}.pub")
        command = [sys.executable, "-m", "tests.control.agent_process", self.line.url, name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        log = self.enter_context(Path(f"{name}.log").open("a"))  # noqa: SIM115 - the stack closes it
        process = self.enter_context(subprocess.Popen(command, env=ENVIRONMENT, stderr=log, **pipes))
        self.callback(process.kill)
        return process

    def operate(self, path, method="GET"):
        with contextlib.closing(PlaneClient(self.url, timeout=30)) as http:
            reply = http.request(method, f"/v1/operator/{path}", {"Authorization": f"Bearer {self.token}"})
        assert reply.status == 200
        return json.loads(reply.body)

    def stored(self):
        pages = (self.operate(f"decisions?limit=1000&action={name}") for name in ("tool_call", "tool_result"))
        return sorted(each["event"]["event_id"] for page in pages for each in page["decisions"])

    def logged(self, stages=("pre", "result")):
        lines = [line for log in Path().glob("*.log") for line in log.read_text().splitlines()]
        events = [json.loads(line) for line in lines if line.startswith("{")]
        calls = [event for event in events if event.get("action") == "tool_call"]
        return sorted(event["event_id"] for event in calls if event["context"]["stage"] in stages)


def ask(agent, *command):
    print(json.dumps(command), file=agent.stdin, flush=True)
    return json.loads(agent.stdout.readline())


def leave(agent):
    agent.stdin.close()
    assert agent.wait(60) == 0


@pytest.fixture
def deploy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda store=f"sqlite:///{tmp_path}/plane.db": Deployment(store, capsys, monkeypatch)


def test_publish_outage_and_recovery(deploy, store_url):
    with deploy(store_url) as site:
        site.publish(1, RULES)
        agents = [site.agent(name) for name in ("a", "b", "c")]
        assert [ask(agent, "call", 50) for agent in agents] == [["allow"]] * 3

        # An agent polls once at a time, so two more requests mean that the first of them has been acted on.
        def polls(name):
            key = f'keyid="{key_ids[name]}'.encode()
            sent = [
                request
                for stream in site.line.captured
                for request in bytes(stream).split(b"GET /v1/bundle ")[1:]
            ]
            return sum(key in request for request in sent)

        key_ids = {name: key_id(load_public(f"{name}.pub")) for name in "abc"}
        site.publish(2, RULES.replace("> 1000", "> 10"))
        published = {name: polls(name) for name in "abc"}
        for name, agent in zip("abc", agents, strict=True):
            eventually(lambda: polls(name) >= published[name] + 2)  # noqa: B023 - called at once
            assert ask(agent, "call", 50) == ["deny"]
        eventually(
            lambda: [[i["serial"] for i in m["instances"]] for m in site.operate("fleet")] == [[2]] * 3
        )

        site.server.kill()
        site.server.wait()
        for agent in agents:
            assert (ask(agent, "call", 5, 100), ask(agent, "call", 50, 100)) == (["allow"], ["deny"])
        eventually(lambda: all(ask(agent, "status")["stale"] for agent in agents))
        assert all(ask(agent, "status")["queued"] >= 200 for agent in agents)
        agents.append(site.agent("a"))  # Started during the outage, from what the first kept on disk.
        assert ask(agents[-1], "call", 50) == ["deny"]

        site.serve(urlsplit(site.url).port)
        settled = {"serial": 2, "stale": False, "queued": 0, "dropped": 0}
        eventually(lambda: all(ask(agent, "status") == settled for agent in agents), 60)
        for agent in agents:
            ask(agent, "call", 1)  # Left for the flush at exit.
            leave(agent)
        assert len(site.logged(["pre"])) == 3 * 202 + 1 + 4
        assert site.stored() == site.logged()


def test_no_content_crosses_the_wire_or_reaches_the_store(deploy, tmp_path):
    with deploy() as site:
        site.publish(1, RULES)
        agent = site.agent("a")
        assert [ask(agent, "call", amount) for amount in (5, 500, 5000)] == [["allow"], ["review"], ["deny"]]
        held, _, unreadable = ask(agent, "talk")
        assert (held, unreadable) == ("review", "deny")
        for each in site.operate("reviews"):
            site.operate(f"reviews/{each['review']['id']}/approve", "POST")
        assert (ask(agent, "call", 500), ask(agent, "call", 500)) == (["allow"], ["review"])
        leave(agent)
        traffic = b"\n".join(site.line.captured)
        for expected in (
            b"/v1/decisions",
            b"/v1/reviews",
            b"/v1/heartbeat",
            b'"pii":["email"]',
            b"approved_by",
        ):
            assert expected in traffic
        assert CANARY not in traffic
        assert CANARY not in b"".join(path.read_bytes() for path in tmp_path.glob("plane.db*"))


def test_forked_children_poll_and_ship_their_own_decisions(deploy):
    with deploy() as site:
        site.publish(1, RULES)
        agent = site.agent("a")
        assert ask(agent, "fork", 2) == "forked"
        site.publish(2, RULES)
        assert json.loads(agent.stdout.readline()) == [0, 0]
        leave(agent)
        assert len(site.logged(["pre"])) == 4 + 3 + 3
        assert site.stored() == site.logged()
