"""Decisions and heartbeats reach a real server."""

import json

import pytest

from parapet import GovernanceDenied, Principal
from parapet.control import shipper
from parapet.server.decisions import Filter
from tests.control.stand_in import relay
from tests.support import CARD, PERMIT, audit_events, eventually


@pytest.fixture(autouse=True)
def _quickly(monkeypatch):
    monkeypatch.setattr(shipper, "INTERVAL", 0.02)
    monkeypatch.setattr(shipper, "MAX_BACKOFF", 0.1)


def stored(fleet):
    page = fleet.plane.decisions.search(fleet.operator(all_tenants=True), Filter(), limit=1000)
    return [each.event for each in reversed(page.decisions)]


def call(governor, times=1, name="lookup"):
    for _ in range(times):
        governor.authorize_tool(name, principal="alice")


def test_the_server_stores_exactly_what_is_logged(fleet, capsys):
    fleet.publish(
        PERMIT
        + """@id("cards") @risk("high") @action("review") forbid (principal, action, resource is Model) when { context.pii.contains("credit_card") || context.injection };
        @id("trial") @mode("shadow") forbid (principal, action, resource is Tool);
        forbid (principal, action, resource is Answer) when { context.groundedness.failed };"""
    )
    governor, odd = fleet.govern(), Principal('o"\0é', tenant="t\0\n")
    governor.authorize_tool("tool\0", principal=odd)
    governor.check_output("It costs 12 euros.", principal="bob", raise_on_deny=False)
    governor.check_input("no principal", raise_on_deny=False)
    with pytest.raises(GovernanceDenied):
        governor.check_input(f"Charge {CARD}", principal="bob")
    governor.close()
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    logged = [line for line in lines if (line.pop("event"), line.pop("level")) == ("decision", "info")]
    assert [event["decision"] for event in logged] == ["allow", "deny", "deny", "review"]
    assert stored(fleet) == logged


def test_a_batch_whose_receipt_is_lost_is_sent_again_and_stored_once(fleet):
    fleet.publish()
    with relay(fleet.url) as line:
        lost = []
        line.loses = lambda chunk: b'"stored"' in chunk and len(lost) < 2 and not lost.append(chunk)
        governor = fleet.govern(url=line.url)
        call(governor, 30)
        eventually(lambda: governor.status.queued == 0)
    assert b'"repeated":0' in lost[0] and b'"stored":0' in lost[1]
    assert (len(stored(fleet)), governor.status.dropped) == (30, 0)


def test_a_full_queue_drops_counts_and_reports(fleet, capsys):
    fleet.publish()
    with relay(fleet.url) as line:
        governor = fleet.govern(url=line.url, queue_size=10, poll_interval=0.1)
        line.loses = lambda _: True
        call(governor, 100)
        assert 80 <= governor.status.dropped <= 90
        line.loses = lambda _: False
        eventually(lambda: governor.status.queued == 0)
        dropped, operator = governor.status.dropped, fleet.operator()
        eventually(lambda: [i.dropped for i in fleet.plane.fleet.members(operator)[0].instances] == [dropped])
    assert len(stored(fleet)) == 100 - dropped
    assert "decisions_dropped" in capsys.readouterr().err


def test_large_events_are_split_over_batches_and_an_oversized_one_blocks_nothing(fleet):
    fleet.publish()
    governor = fleet.govern()
    call(governor, name="x" * 70_000)
    call(governor, 50, name="x" * 60_000)
    governor.close()
    assert (len(stored(fleet)), governor.status.dropped) == (50, 1)


def test_after_closing_decisions_go_on_and_count_as_dropped(fleet):
    fleet.publish()
    (governor := fleet.govern()).close()
    call(governor)
    assert (governor.status.queued, governor.status.dropped) == (0, 1)


def test_heartbeats_mark_an_agent_on_an_old_bundle(fleet):
    first, operator = fleet.publish(), fleet.operator()
    fleet.govern("lagging", poll_interval=3600)
    fleet.govern("prompt", poll_interval=0.05)

    def reported():
        members = fleet.plane.fleet.members(operator)
        return {m.name: (m.outdated, [each.digest for each in m.instances]) for m in members}

    eventually(lambda: reported() == dict.fromkeys(["lagging", "prompt"], (False, [first.digest])))
    second = fleet.publish(PERMIT)
    eventually(lambda: reported() == {"lagging": (True, [first.digest]), "prompt": (False, [second.digest])})


def test_a_revoked_agent_keeps_its_rules_and_is_told_why(fleet):
    fleet.publish()
    governor = fleet.govern(poll_interval=0.05)
    fleet.plane.agents.revoke("support")
    eventually(lambda: "is this key enrolled" in (governor.status.last_error or ""))
    call(governor)
    governor.close()
    assert stored(fleet) == []


def test_a_sink_gets_the_logged_event_and_its_failure_changes_nothing(govern, capsys):
    governor, events = govern(PERMIT), []
    governor.add_sink(lambda event: 1 / 0)
    governor.add_sink(events.append)
    call(governor)
    logged, failure = audit_events(capsys)
    assert [{"event": "decision", "level": "info", **event} for event in events] == [logged]
    assert (failure["event"], failure["error"]) == ("sink_failed", "ZeroDivisionError")
