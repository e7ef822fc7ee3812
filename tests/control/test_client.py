"""Polling, the kept bundle and the maximum age, against a server that misbehaves."""

import contextlib
import gc
import gzip
import os
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from parapet import Governor, PolicyError
from parapet.control import bundle as bundles
from tests.control.bad_bundles import BAD, SIGNER, sealed
from tests.control.stand_in import reply, stand_in
from tests.support import PERMIT, eventually
from tests.support.fleet import POLICY, new_key

STRICT = sealed(serial=5, files={"main.cedar": POLICY})


@pytest.fixture
def server():
    with stand_in() as running:
        running.on_get = reply(STRICT)
        yield running


@pytest.fixture
def start(server, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(url=None, **options):
            defaults = {"key": new_key(), "public_keys": SIGNER.public_key(), "cache": tmp_path / "cache"}
            governor = Governor.from_control_plane(url or server.url, **{**defaults, **options})
            return stack.enter_context(contextlib.closing(governor))

        yield start


def refund(governor, amount=5000):
    return governor.authorize_tool("refund", {"amount": amount}, principal="al", raise_on_deny=False)


def kept(tmp_path):
    return {path.name: path.read_bytes() for path in (tmp_path / "cache/default").iterdir()}


def trickle(start):
    def send(handler):
        handler.wfile.write(start)
        for _ in range(1200):
            handler.wfile.write(b"x")
            time.sleep(0.05)

    return send


def endless(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    while True:
        handler.wfile.write(b" " * (1 << 20))


FAULTS = {
    "500": (reply(b"canary", 500), "status 500"),
    "redirect": (reply(status=302, Location="/elsewhere"), "status 302"),
    "hang": (lambda handler: handler.rfile.read(1), "took longer"),
    "slow headers": (trickle(b"HTTP/1.1 200 OK\r\nX: "), "took longer"),
    "slow body": (trickle(b"HTTP/1.1 200 OK\r\n\r\n"), "took longer"),
    "hang-up": (lambda handler: None, "could not be reached"),
    "not http": (lambda handler: handler.wfile.write(b"canary\r\n\r\n"), "could not be reached"),
    "endless": (endless, "exceeds 16 MB"),
    "compressed": (reply(gzip.compress(sealed()), Content_Encoding="gzip"), "not a signed"),
}


@pytest.mark.parametrize("name", [*BAD, *FAULTS])
def test_a_bad_reply_changes_nothing_and_the_poller_lives_on(server, start, tmp_path, name):
    bad, why = FAULTS[name] if name in FAULTS else (reply(BAD[name][0]()), BAD[name][1])
    governor = start(poll_interval=0.02)
    if why == "took longer":  # Not from the start, which a busy machine could then fail.
        governor._supply._clients[0].http._client.timeout = 0.3
    server.on_get = bad
    eventually(lambda: why in (governor.status.last_error or ""))
    status = governor.status
    assert (refund(governor).effect, status.serial, status.generation, status.stale) == ("deny", 5, 1, True)
    assert "canary" not in status.last_error
    assert kept(tmp_path) == {"5.bundle": STRICT}
    server.on_get = reply(good := sealed(serial=6))
    eventually(lambda: refund(governor).allowed and governor.status.last_error is None)
    eventually(lambda: [path.name for path in (tmp_path / "cache/default").iterdir()] == ["6.bundle"])
    assert kept(tmp_path) == {"6.bundle": good}
    assert "/elsewhere" not in [path for _, path, *_ in server.seen]


def test_an_unchanged_bundle_is_asked_for_by_etag_and_not_loaded_again(server, start):
    governor = start()
    before, server.on_get = governor.status, reply(status=304)
    after = governor.reload()
    assert (after.generation, after.stale) == (1, False) and after.last_success > before.last_success
    tags = [headers["If-None-Match"] for method, _, headers, _ in server.seen if method == "GET"]
    assert tags == [None, bundles.etag_of(STRICT)]


def test_a_restart_during_an_outage_enforces_the_same_rules(server, start):
    governor = start()
    server.on_get = reply(sealed(serial=6, files={"other.cedar": POLICY, "checks.toml": "allow = ['x']"}))
    digest = governor.reload().digest
    server.on_get = reply(status=503)
    status = (again := start()).status
    assert (status.digest, status.serial, status.stale, refund(again).effect) == (digest, 6, True, "deny")
    assert "status 503" in status.last_error


@pytest.mark.parametrize("name", ["older", "same serial", "broken policy"])
def test_a_restart_is_no_way_around_a_refusal(server, start, name):
    start()
    server.on_get = reply(BAD[name][0]())
    assert refund(start()).effect == "deny"


@pytest.mark.parametrize("name", [None, "altered", "foreign key", "foreign audience", "expired", "no files"])
def test_with_no_good_bundle_anywhere_it_refuses_to_start(server, start, tmp_path, name):
    server.on_get = reply(status=500)
    if name:
        (tmp_path / "cache/default").mkdir(parents=True)
        (tmp_path / "cache/default/9.bundle").write_bytes(BAD[name][0]())
    with pytest.raises(PolicyError, match="status 500"):
        start()


def test_an_expired_kept_bundle_still_bars_older_ones(start, tmp_path):
    (tmp_path / "cache/default").mkdir(parents=True)
    (tmp_path / "cache/default/9.bundle").write_bytes(BAD["expired"][0]())
    with pytest.raises(PolicyError, match="not newer than 9"):
        start()


def test_a_new_agent_can_be_given_a_floor(start):
    with pytest.raises(PolicyError, match="below min_serial 6"):
        start(min_serial=6)


def test_a_process_that_lags_does_not_put_its_bundle_back_on_disk(server, start):
    lagging, ahead = start(), start()
    server.on_get = reply(sealed(serial=6))
    ahead.reload()
    server.on_get = reply(status=304)
    lagging.reload()
    server.on_get = reply(status=500)
    assert start().status.serial == 6


def test_git_ignores_bundles_kept_in_parapets_own_folder(start, tmp_path):
    start(), start(cache=tmp_path / ".parapet/bundles")
    assert list(tmp_path.rglob(".gitignore")) == [tmp_path / ".parapet/.gitignore"]


def test_a_disk_that_fails_does_not_hold_back_new_rules(start, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert start(cache=tmp_path / "file").status.serial == 5
    assert "bundle_not_kept" in capsys.readouterr().err


def test_past_the_maximum_age_every_call_is_denied_until_a_poll_succeeds(server, start):
    strict, lenient = start(poll_interval=0.05, max_age=0.5), start(poll_interval=0.05)
    server.on_get = reply(status=500)
    eventually(lambda: not refund(strict, 1).allowed)
    decision = refund(strict, 1)
    assert "too old" in decision.reason and decision.errors and strict.status.stale
    assert refund(lenient, 1).allowed
    server.on_get = reply(status=304)
    eventually(lambda: refund(strict, 1).allowed)


def test_the_maximum_age_runs_on_across_a_restart(server, start, tmp_path):
    start().close()
    server.on_get = reply(status=500)
    assert refund(start(max_age=3600), 1).allowed
    os.utime(tmp_path / "cache/default/5.bundle", (time.time() - 3601,) * 2)
    assert not refund(start(max_age=3600), 1).allowed


def test_a_server_cannot_keep_a_bundle_fresh_past_its_expiry(server, start, monkeypatch):
    expiry = datetime.now(UTC) + timedelta(minutes=10)
    server.on_get = reply(sealed(expires=expiry.isoformat()))
    strict, lenient = start(max_age=3600), start()
    server.on_get = reply(status=304)
    assert not strict.reload().stale and not lenient.reload().stale and refund(strict).allowed

    class Later(datetime):
        now = staticmethod(lambda _: expiry + timedelta(seconds=1))

    monkeypatch.setattr(bundles, "datetime", Later)
    monkeypatch.setattr(time, "time", Later.now(UTC).timestamp)
    assert not refund(strict).allowed
    assert refund(lenient).allowed and lenient.status.stale


def test_calls_meet_one_whole_bundle_while_bundles_are_swapped(server, start):
    governor, seen, done = start(), set(), threading.Event()

    def call():
        while not done.is_set():
            decision = refund(governor)
            seen.add((decision.policy_generation % 2, decision.effect))
            time.sleep(0.0005)

    (thread := threading.Thread(target=call)).start()
    for serial in range(6, 16):
        server.on_get = reply(sealed(serial=serial, files={"main.cedar": POLICY if serial % 2 else PERMIT}))
        governor.reload()
        eventually(lambda: len(seen) >= min(serial - 5, 2))  # noqa: B023 - called at once
    done.set()
    thread.join()
    assert seen == {(1, "deny"), (0, "allow")}


def test_the_threads_end_with_a_governor_that_nobody_holds(server, tmp_path):
    before = set(threading.enumerate())
    Governor.from_control_plane(server.url, key=new_key(), public_keys=SIGNER.public_key(), cache=tmp_path)
    ours = [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("parapet")]
    assert {"parapet-poller", "parapet-shipper"} <= {thread.name for thread in ours}
    eventually(lambda: gc.collect() >= 0 and not any(thread.is_alive() for thread in ours))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"poll_interval": 0}, "poll_interval"),
        ({"poll_interval": float("nan")}, "poll_interval"),
        ({"max_age": 30}, "twice poll_interval"),
        ({"timeout": float("inf")}, "timeout"),
        ({"queue_size": 0}, "queue_size"),
        ({"review_ttl": 1e9}, "for a year"),
        ({"key": SIGNER}, "belongs on no agent"),
        ({"remote_reviews": False, "share_review_args": True}, "needs remote_reviews"),
    ],
)
def test_bad_options_are_refused_before_any_request(server, start, options, why):
    with pytest.raises(ValueError, match=why):
        start(**options)
    assert server.seen == []
