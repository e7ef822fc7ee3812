"""The key cache: rotation, outages, floods and slow issuers."""

import asyncio
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from parapet import AuthenticationFailed
from parapet.identity import IssuerUnavailable, issuer
from tests.support import eventually
from tests.support.idp import DISCOVERY, jwk


@pytest.fixture
def clock(monkeypatch):
    """`clock.skipped += seconds` moves the cache's time on."""
    clock = types.SimpleNamespace(skipped=0, monotonic=lambda: time.monotonic() + clock.skipped)
    monkeypatch.setattr(issuer, "time", clock)
    return clock


def outcome(oidc, token):
    try:
        return oidc.verify(token).id
    except AuthenticationFailed as error:
        return "unavailable" if isinstance(error, IssuerUnavailable) else "refused"


def test_a_cold_start_fetches_once(idp):
    oidc, token = idp.oidc(), idp.token()
    with ThreadPoolExecutor(20) as pool:
        assert {user.id for user in pool.map(oidc.verify, [token] * 100)} == {"alice"}
    assert idp.requests == [DISCOVERY, "/keys"]
    idp.oidc(jwks_url=idp.url + "/keys").verify(token)
    assert idp.requests[2:] == ["/keys"]


def test_a_new_key_works_at_once_and_a_withdrawn_one_stops(idp, clock):
    oidc = idp.oidc()
    oidc.verify(idp.token())
    idp.keys = [jwk("one"), jwk("two")]
    assert outcome(oidc, idp.token(key="two")) == "alice"
    idp.keys = [jwk("two")]
    assert outcome(oidc, idp.token()) == "alice"
    clock.skipped += 301
    eventually(lambda: outcome(oidc, idp.token()) == "refused")


def test_unknown_keys_do_not_flood_the_issuer(idp, clock):
    oidc = idp.oidc()
    oidc.verify(idp.token())
    for fetches in (2, 3):
        assert {outcome(oidc, idp.token(headers={"kid": str(number)})) for number in range(30)} == {"refused"}
        assert idp.requests.count("/keys") == fetches
        clock.skipped += issuer.MISS_PAUSE


def test_an_outage_is_ridden_out_for_a_bounded_time(idp, clock):
    oidc, token = idp.oidc(), idp.token()
    oidc.verify(token)
    idp.replies = dict.fromkeys([DISCOVERY, "/keys"], (503, b"", {}))
    clock.skipped += 3000
    assert outcome(oidc, token) == "alice"
    assert outcome(oidc, idp.token(key="two")) == "unavailable"
    clock.skipped += 601
    before = len(idp.requests)
    assert {outcome(oidc, token) for _ in range(200)} == {"unavailable"}
    assert len(idp.requests) - before <= 2
    idp.replies = {}
    clock.skipped += issuer.LAST_RETRY
    assert outcome(oidc, token) == "alice"


def test_a_stalled_issuer_holds_up_neither_the_loop_nor_a_cached_key(idp, clock):
    oidc = idp.oidc(timeout=30)
    oidc.verify(idp.token())
    idp.open.clear()
    idp.keys = [jwk("one"), jwk("two")]
    clock.skipped += 301

    async def run():
        token = idp.token("bob", key="two")
        waiting = [asyncio.create_task(oidc.verify_async(token)) for _ in range(100)]
        await asyncio.sleep(0.05)
        assert (await oidc.verify_async(idp.token())).id == oidc.verify(idp.token()).id == "alice"
        assert not any(task.done() for task in waiting)
        waiting.pop(0).cancel()  # One caller's leaving does not end the fetch.
        idp.open.set()
        return {user.id for user in await asyncio.gather(*waiting)}

    assert asyncio.run(run()) == {"bob"}
    assert idp.requests.count("/keys") == 2


def test_a_fetch_that_hangs_is_given_up(idp, clock):
    oidc = idp.oidc(timeout=0.5)
    idp.open.clear()
    assert outcome(oidc, idp.token()) == "unavailable"
    idp.open.set()
    clock.skipped += issuer.LAST_RETRY
    eventually(lambda: outcome(oidc, idp.token()) == "alice")


@pytest.mark.parametrize(
    ("path", "reply", "cause"),
    [
        ("/keys", (200, b"<html>", {}), "not a JSON object"),
        ("/keys", (200, b" " * (2 << 20) + b"{}", {}), "exceeds 1 MB"),
        ("/keys", (200, [], {}), "not a JSON object"),
        ("/keys", (200, {"keys": [None, {}, {"kty": "oct", "k": "c2VjcmV0"}]}, {}), "no usable key"),
        ("/keys", (302, b"", {"Location": "/elsewhere"}), "status 302"),
        (DISCOVERY, (200, {"issuer": "another"}, {}), "another issuer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_replies(idp, path, reply, cause):
    idp.replies[path] = reply
    with pytest.raises(IssuerUnavailable, match=cause):
        idp.oidc().verify(idp.token())
    assert "/elsewhere" not in idp.requests


def test_discovery_cannot_point_to_a_file(idp, tmp_path):
    for url in ((tmp_path / "keys").as_uri(), None):
        idp.replies[DISCOVERY] = (200, {"issuer": idp.url, "jwks_uri": url}, {})
        with pytest.raises(IssuerUnavailable, match="jwks_uri"):
            idp.oidc().verify(idp.token())


def test_odd_keys_beside_a_good_one_are_skipped(idp):
    idp.keys = ["x", {"kty": "RSA"}, jwk("two") | {"use": "enc"}, jwk("three") | {"alg": "PS256"}, jwk("one")]
    oidc = idp.oidc()
    assert [outcome(oidc, idp.token(key=key)) for key in ("one", "two", "three")] == [
        "alice",
        "refused",
        "refused",
    ]
