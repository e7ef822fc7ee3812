"""Who gets in: agents by signature, operators by token, and nobody else."""

import contextlib
import http.client
import re
from datetime import UTC, datetime, timedelta

import pytest
from http_message_signatures import HTTPMessageSigner, MappingKeyResolver
from http_message_signatures.algorithms import ED25519

from parapet.control import signing
from parapet.control.client import PlaneClient
from parapet.control.keys import key_id
from parapet.server.app import create_app
from parapet.server.errors import Conflict
from parapet.server.tables import tokens
from tests.store.tools import connected
from tests.support.console import Visit
from tests.support.fleet import Fleet, event, new_key

NOTHING = b'{"events": []}'


def routes(fleet):
    for path, methods in create_app(fleet.plane).openapi()["paths"].items():
        for method, operation in methods.items():
            if path.startswith("/v1/"):
                ((scheme,),) = operation["security"]
                yield method.upper(), re.sub(r"\{\w+\}", "0" * 32, path), scheme


def test_every_route_needs_its_own_kind_of_credential(fleet):
    token, found = fleet.token(publishes=True, all_tenants=True), list(routes(fleet))
    assert len(found) == 15
    for method, path, scheme in [*found, ("GET", "/openapi.json", "operator")]:
        wrong = {"token": token} if scheme == "agent" else {"agent": "support"}
        assert fleet.request(method, path)[0] == fleet.request(method, path, **wrong)[0] == 401, path
    assert fleet.request("GET", "/health") == (200, {"ok": True})
    assert {fleet.request("GET", path)[0] for path in ("/docs", "/redoc")} == {404}


def test_the_openapi_description_is_whole(fleet):
    status, description = fleet.request("GET", "/openapi.json", token=fleet.token())
    assert status == 200
    assert set(re.findall(r"'\$ref': '#/components/schemas/([^']+)'|'\$ref'", str(description))) <= set(
        description["components"]["schemas"]
    )
    batch = description["paths"]["/v1/decisions"]["post"]["requestBody"]["content"]["application/json"][
        "schema"
    ]
    assert set(batch["properties"]["events"]["items"]["required"]) == set(event())


def test_a_request_counts_once_on_any_replica(tmp_path, store_url):
    with Fleet(tmp_path, store_url) as fleet:
        _, second = fleet.replica()
        headers = fleet.signed("support", "POST", "/v1/decisions", NOTHING, "http://plane")

        def send(url):
            connection = http.client.HTTPConnection(url.removeprefix("http://"))
            with contextlib.closing(connection):
                connection.request("POST", "/v1/decisions", NOTHING, {**headers, "Host": "plane"})
                return connection.getresponse().status

        assert [send(second), send(second), send(fleet.url)] == [200, 401, 401]


@pytest.mark.parametrize(
    "signed_for",
    [
        ("PUT", "/v1/decisions", NOTHING),
        ("POST", "/v1/heartbeat", NOTHING),
        ("POST", "/v1/decisions?x", NOTHING),
        ("POST", "/v1/decisions", NOTHING + b" "),
        ("POST", "/v1/decisions", b""),
        ("POST", "/v1/decisions", NOTHING, "http://elsewhere"),
    ],
    ids=["method", "path", "query", "body", "no body", "host"],
)
def test_a_signature_fits_one_request(fleet, signed_for):
    assert fleet.request("POST", "/v1/decisions", NOTHING, headers=fleet.signed("a", *signed_for))[0] == 401


def test_a_url_with_the_default_port_works_behind_a_tls_proxy(fleet):
    fleet.publish()
    url = PlaneClient("https://plane.invalid:443", timeout=1).url  # Making one connects to nothing.
    as_forwarded = {**fleet.signed("a", "GET", "/v1/bundle", url=url), "Host": url.removeprefix("https://")}
    assert Visit(fleet.url, **as_forwarded).get("/v1/bundle").status == 200


def minutes(number):
    return datetime.now(UTC) + timedelta(minutes=number)


@pytest.mark.parametrize(
    ("change", "status"),
    [
        (dict, 200),
        (lambda: {"created": minutes(-4)}, 200),
        (lambda: {"created": minutes(-6)}, 401),
        (lambda: {"created": minutes(6)}, 401),
        (lambda: {"nonce": None}, 401),
        (lambda: {"nonce": "n" * 65}, 401),
        (lambda: {"tag": "other"}, 401),
        (lambda: {"body": None, "covered_component_ids": signing.COVERED[:-1]}, 401),
        (lambda: {"covered_component_ids": ["@method"]}, 401),
        (lambda: {"key": new_key()}, 401),
    ],
)
def test_what_a_signature_must_have(fleet, change, status):
    key, message = fleet.enrol(), signing.HttpMessage("POST", f"{fleet.url}/v1/decisions", {})
    options = {
        "nonce": "n",
        "tag": "parapet",
        "covered_component_ids": signing.COVERED,
        "body": NOTHING,
        **change(),
    }
    name = key_id(key.public_key())
    resolver = MappingKeyResolver(public_keys={}, private_keys={name: options.pop("key", key)})
    HTTPMessageSigner(signature_algorithm=ED25519, key_resolver=resolver).sign(
        message, key_id=name, **options
    )
    assert fleet.request("POST", "/v1/decisions", NOTHING, headers=message.headers)[0] == status


@pytest.mark.parametrize("text", ["x", "(", "parapet=()", "parapet=:AA==:", "a=1, b=2"])
def test_malformed_signature_headers(fleet, text):
    for name in ("Signature", "Signature-Input"):
        assert fleet.request("GET", "/v1/bundle", agent="a", headers={name: text})[0] == 401


def test_rotating_and_revoking_an_agents_keys(fleet):
    fleet.publish()
    old, new, agents = fleet.enrol(), new_key(), fleet.plane.agents

    def status(key):
        fleet.keys["support"] = key
        return fleet.request("GET", "/v1/bundle", agent="support")[0]

    assert (status(old), status(new)) == (200, 401)
    agents.enrol("support", new.public_key())
    agents.revoke("support", old.public_key())
    assert (status(old), status(new)) == (401, 200)
    agents.revoke("support")
    assert status(new) == 401
    with pytest.raises(Conflict, match="was revoked"):
        agents.enrol("again", old.public_key())
    with pytest.raises(Conflict, match="another audience"):
        agents.enrol("support", new_key().public_key(), audience="other")


def test_tokens_expire_are_revoked_and_are_not_stored(fleet):
    def status(token):
        return fleet.request("GET", "/v1/operator/fleet", token=token)[0]

    token = fleet.token()
    altered = token[:-1] + ("1" if token.endswith("0") else "0")
    assert [status(each) for each in (token, altered, "x", fleet.token(lifetime=timedelta(0)))] == [
        200,
        401,
        401,
        401,
    ]
    with connected(fleet.store) as connection:
        assert token[-64:] not in str(connection.execute(tokens.select()).all())
    fleet.plane.operators.revoke(fleet.plane.operators.authenticate(token).token_id)
    assert status(token) == 401


def test_a_store_that_fails_is_no_verdict_on_the_sender(fleet):
    token = fleet.token()
    fleet.enrol()
    with connected(fleet.store) as connection:
        connection.exec_driver_sql("UPDATE parapet_store SET version = 99")
    assert fleet.request("GET", "/v1/bundle", agent="support")[0] == 503
    assert fleet.request("GET", "/v1/operator/fleet", token=token)[0] == 503
