"""`parapet serve`, `parapet agent` and `parapet token`."""

import contextlib
import json

import pytest

from parapet import Principal
from parapet.cli import main
from parapet.control.client import PlaneClient
from parapet.server.plane import ControlPlane
from tests.support.fleet import server_process


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()[1 if status else 0]

    return run


def test_one_command_serves_on_loopback_and_a_token_opens_it(run, tmp_path):
    with server_process(tmp_path) as (process, url), contextlib.closing(PlaneClient(url, timeout=30)) as http:
        assert url.startswith("http://127.0.0.1:")
        headers = {"Authorization": f"Bearer {run('token issue bob --publish').strip()}"}
        assert http.request("GET", "/v1/operator/fleet", headers)[:2] == (200, b"[]")
        assert b"start it with --public-key" in http.request("POST", "/v1/operator/bundles", headers).body
        process.terminate()
        process.wait(30)


def test_agents_are_enrolled_listed_and_revoked(run):
    run("keygen a")
    run("agent enrol support --public-key a.pub --audience eu --tenant acme")
    assert "already enrolled" in run("agent enrol other --public-key a.pub", 1)
    assert "use the .pub file" in run("agent enrol other --public-key a.key", 1)
    assert 'no agent "nobody"' in run("agent revoke nobody", 1)
    run("agent revoke support")
    name, audience, tenant, _, note = run("agent list").splitlines()[1].split()
    assert (name, audience, tenant, note) == ("support", "eu", "acme", "revoked")


def test_tokens_are_issued_listed_and_revoked(run):
    token = run("token issue maria --role manager --role lead --group eu --tenant acme").strip()
    with contextlib.closing(ControlPlane()) as plane:
        operator = plane.operators.authenticate(token)
    assert operator.principal == Principal("maria", tenant="acme", roles=["manager", "lead"], groups="eu")
    assert not operator.publishes and not operator.all_tenants
    listed = run("token list")
    assert operator.token_id in listed and token[-64:] not in listed
    run(f"token revoke {operator.token_id}")
    assert operator.token_id not in run("token list")
    assert "no token" in run(f"token revoke {operator.token_id}", 1)


@pytest.mark.parametrize("command", ["agent list", "agent revoke support", "token list", "token revoke 0"])
def test_the_wrong_folder_is_not_taken_for_an_empty_store(run, tmp_path, command):
    assert "there is no store at" in run(command, 1)
    assert list(tmp_path.iterdir()) == []


def test_making_a_new_store_is_logged(tmp_path, capsys):
    for is_new in (True, False):
        assert main(["token", "issue", "bob", "--store", f"sqlite:///{tmp_path}/new.db"]) == 0
        assert ("store_created" in capsys.readouterr().err) is is_new


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ("--host plane.invalid", "in the clear"),
        ("--port 70000", "--port"),
        ("--rate 0", "--rate"),
        ("--tls-key x", "--tls-cert"),
        ("--tls-cert missing.pem", "missing.pem"),
        ("--public-key missing.pub", "missing.pub: cannot be read"),
        ("--store mysql://me:secret@db/x", "the store is"),
        ("--store sqlite:///.", "cannot be opened"),
    ],
)
def test_serve_refuses_bad_arguments(run, arguments, why):
    error = run(f"serve {arguments}", 1)
    assert why in error and "secret" not in error


def test_the_openapi_description_needs_no_server(run, tmp_path):
    assert "/v1/bundle" in json.loads(run("serve --openapi"))["paths"]
    assert list(tmp_path.iterdir()) == []
