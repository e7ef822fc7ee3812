"""Which addresses the client accepts, and TLS against a real server."""

import ipaddress
import socket
import ssl
import threading
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from parapet.control import keys
from parapet.control.client import PlaneClient, Unavailable
from parapet.http import HttpClient, HttpFailure
from tests.support.fleet import server_process
from tests.support.idp import ScriptedIdP


@pytest.mark.parametrize(
    "url",
    [
        "http://plane.invalid",
        "http://localhost.invalid",
        "http://127.0.0.1.invalid",
        "http://127.0.0.1@plane.invalid",
        "https://user:secret@plane.invalid",
        "https://plane.invalid/?a=b",
        "https://plane.invalid:port",
        "ftp://127.0.0.1",
        "127.0.0.1:8700",
        "",
        "https://user:secret/",
        "https://plane.invalid/a b",
        "https://plane.invalid\\.example",
    ],
)
def test_an_address_is_https_or_loopback(url):
    with pytest.raises(ValueError) as caught:
        PlaneClient(url, timeout=1)  # Making one connects to nothing.
    assert "secret" not in str(caught.value)


def test_a_server_that_reads_nothing_cannot_hold_up_a_request():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = PlaneClient(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.2)
        with pytest.raises(Unavailable, match="took longer"):
            http.request("POST", "/", {}, bytes(32 << 20))


def test_tls_checks_cannot_be_turned_off():
    lax = ssl.create_default_context()
    lax.check_hostname = False
    with pytest.raises(ValueError, match="must check"):
        PlaneClient("https://127.0.0.1", timeout=1, tls=lax)


def test_https_needs_a_certificate_that_is_trusted_for_the_name(tmp_path):
    key = keys.load_private(keys.write_pair(str(tmp_path / "tls"))[0])
    name, now = x509.Name.from_rfc4514_string("CN=test"), datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
        )
        .sign(key, None)
    )
    (tmp_path / "tls.pem").write_bytes(certificate.public_bytes(Encoding.PEM))
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.load_verify_locations(tmp_path / "tls.pem")
    with server_process(tmp_path, "--tls-cert", "tls.pem", "--tls-key", "tls.key") as (_, url):
        assert PlaneClient(url, timeout=30, tls=trusting).request("GET", "/health", {})[:2] == (
            200,
            b'{"ok":true}',
        )
        for http in (
            PlaneClient(url, timeout=30),
            PlaneClient(url.replace("127.0.0.1", "localhost"), timeout=30, tls=trusting),
        ):
            with pytest.raises(Unavailable, match="not trusted"):
                http.request("GET", "/health", {})


def test_a_proxy_is_asked_for_a_tunnel_and_never_for_loopback(monkeypatch):
    asked = []
    with socket.create_server(("127.0.0.1", 0)) as proxy, ScriptedIdP() as idp:

        def refuse():
            with proxy.accept()[0] as connection:
                asked.append(connection.recv(4096))
                connection.sendall(b"HTTP/1.1 403 secret\r\nContent-Length: 0\r\n\r\n")

        threading.Thread(target=refuse, daemon=True).start()
        for name in ("https_proxy", "http_proxy"):
            monkeypatch.setenv(name, f"me:p%40ss@127.0.0.1:{proxy.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "")
        assert idp.oidc().verify(idp.token()).id == "alice"
        assert asked == []
        with pytest.raises(HttpFailure, match=r"^could not be reached \(ProxyError\)$"):
            HttpClient("https://id.invalid/keys", timeout=30, use_proxy=True).request("GET", "", {})
    assert asked[0].startswith(b"CONNECT id.invalid:443 ")
    assert b"Proxy-Authorization: Basic bWU6cEBzcw==" in asked[0]
