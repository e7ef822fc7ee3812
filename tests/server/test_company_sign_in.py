"""Signing in through a scripted OpenID Connect provider."""

import base64
import contextlib
import hashlib
import json
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest

from parapet.cli import main
from parapet.server.app import create_app
from parapet.server.console.company_sign_in import CompanySignIn
from parapet.server.plane import ControlPlane
from tests.server.test_console import INBOX, words
from tests.server.test_console_browser import browser  # noqa: F401 - a fixture
from tests.support import fleet as fleets
from tests.support import free_port
from tests.support.console import Visit, hold
from tests.support.idp import DISCOVERY, ScriptedIdP
from tests.support.web import served

START, RETURN, SECRET = "/console/sign-in/company", "/console/sign-in/return", "s3 cr:et"


class Provider(ScriptedIdP):
    """Signs in whoever `claims` says. It redeems a code once, for the right client and verifier."""

    def __init__(self):
        super().__init__()
        self.claims, asked, provider = {}, {}, self
        addresses = {"jwks_uri": "/keys", "authorization_endpoint": "/authorize", "token_endpoint": "/token"}
        self.replies[DISCOVERY] = (200, {"issuer": self.url, **{name: self.url + path for name, path in addresses.items()}}, {})  # fmt: skip

        class Handler(self._server.RequestHandlerClass):
            def do_GET(self):
                if self.path.startswith("/authorize"):
                    asked["code"] = query = dict(parse_qsl(urlsplit(self.path).query))
                    back = f"{query['redirect_uri']}?{urlencode({'code': 'code', 'state': query['state']})}"
                    provider.replies[self.path] = (302, b"", {"Location": back})
                super().do_GET()

            def do_POST(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                query = asked.pop(form["code"], {})
                challenge = base64.urlsafe_b64encode(
                    hashlib.sha256(form["code_verifier"].encode()).digest()
                ).rstrip(b"=")
                login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic "))
                expected = (query.get("code_challenge"), query.get("code_challenge_method"), query.get("redirect_uri"), b"console:s3+cr%3Aet")  # fmt: skip
                provider.replies[self.path] = (400, {"error": "invalid_grant"}, {})
                if (challenge.decode(), "S256", form["redirect_uri"], login) == expected:
                    claims = {"sub": "maria", "aud": "console", "nonce": query["nonce"], "iat": int(time.time()), "roles": ["manager"]}  # fmt: skip
                    provider.replies[self.path] = (
                        200,
                        {"id_token": provider.token(**claims | provider.claims)},
                        {},
                    )
                super().do_GET()

        self._server.RequestHandlerClass = Handler


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def visit(fleet, provider):
    company = CompanySignIn(
        provider.url, "console", SECRET, console="https://parapet.example", admits=["manager"]
    )
    with served(
        create_app(ControlPlane(fleet.store, public_keys=[fleet.signer.public_key()]), company)
    ) as url:
        yield Visit(url)


def way_back(visit, provider, **query):
    address = visit.get(START, **query).headers["Location"]
    return Visit(provider.url).get(address.removeprefix(provider.url)).headers["Location"].removeprefix("https://parapet.example")  # fmt: skip


def test_a_manager_follows_a_link_signs_in_and_approves(browser, fleet, provider, monkeypatch):  # noqa: F811
    fleet.publish()
    review, port = hold(fleet, tenant="acme"), free_port()
    provider.claims = {"org": "acme", "roles": None, "app": {"roles": ["manager"]}}
    monkeypatch.setitem(fleets.ENVIRONMENT, "PARAPET_OIDC_CLIENT_SECRET", SECRET)
    options = f"--port {port} --url http://127.0.0.1:{port} --oidc-issuer {provider.url} --oidc-client-id console --oidc-admit manager --oidc-tenant-claim org --oidc-roles-claim app.roles"  # fmt: skip
    _, url = fleet.process(*options.split())
    with contextlib.closing(browser.new_context()) as context:
        page = context.new_page()
        page.goto(f"{url}{INBOX}/{review}")
        page.get_by_role("link", name="company account").click()
        page.get_by_role("button", name="Approve").click()
        page.get_by_text("Answered by acme/maria").wait_for()


@pytest.mark.parametrize(
    "claims",
    [{"aud": "other"}, {"aud": ["console", "other"], "azp": "other"}, {"nonce": "old"}, {"nonce": None}, {"iss": "https://other.example"}, {"exp": 1}, {"key": "two", "headers": {"kid": "one"}}, {"roles": ["intern"]}, {"roles": None}],
    ids=json.dumps,
)  # fmt: skip
def test_a_token_that_is_not_for_this_sign_in_or_has_no_role_is_refused(visit, provider, claims):
    provider.claims = claims
    assert visit.get(way_back(visit, provider)).status == 403
    assert visit.get(INBOX).asks_for_sign_in


def test_a_return_works_once_and_only_in_the_browser_that_set_out(visit, provider, fleet):
    back, other = way_back(visit, provider, next="//elsewhere.example"), Visit(visit.url)
    assert other.get(back).status == 403
    other.get(START)
    assert other.get(back).status == 403
    copy = Visit(visit.url, visit.cookies)
    assert visit.get(back).headers["Location"] == INBOX
    assert "Your roles: manager" in words(visit.get(INBOX))
    assert copy.get(back).status == 403
    (maria,) = fleet.plane.operators.all()
    assert (maria.all_tenants, maria.publishes, maria.principal.groups_known) == (False, False, False)
    fleet.plane.operators.revoke(maria.token_id)
    assert visit.get(INBOX).asks_for_sign_in


def test_tokens_work_while_the_provider_is_down(visit, provider, fleet):
    provider.replies[DISCOVERY] = (503, b"", {})
    assert "status 503" in words(visit.get(START))
    assert visit.sign_in(fleet.token()).status == 303
    assert Visit(fleet.url).get(START).status == Visit(fleet.url).get(RETURN).status == 404


def test_nobody_is_admitted_by_default(provider, capsys):
    assert main(["serve", "--openapi", "--oidc-issuer", provider.url, "--oidc-client-id", "console"]) == 1
    assert "--oidc-admit" in capsys.readouterr().err
