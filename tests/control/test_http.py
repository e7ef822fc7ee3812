"""Which addresses the client accepts, and TLS against a real server."""

import ipaddress
import socket
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from parapet.control import keys
from parapet.control.http import Http, Unavailable
from tests.support.fleet import server_process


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
    ],
)
def test_an_address_is_https_or_loopback(url):
    with pytest.raises(ValueError) as caught:
        Http(url, timeout=1)  # Making one connects to nothing.
    assert "secret" not in str(caught.value)


def test_a_server_that_reads_nothing_cannot_hold_up_a_request():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = Http(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=0.2)
        with pytest.raises(Unavailable, match="took longer"):
            http.request("POST", "/", {}, bytes(32 << 20))


def test_tls_checks_cannot_be_turned_off():
    lax = ssl.create_default_context()
    lax.check_hostname = False
    with pytest.raises(ValueError, match="must check"):
        Http("https://127.0.0.1", timeout=1, tls=lax)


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
        assert Http(url, timeout=30, tls=trusting).request("GET", "/health", {}) == (200, b'{"ok":true}')
        for http in (
            Http(url, timeout=30),
            Http(url.replace("127.0.0.1", "localhost"), timeout=30, tls=trusting),
        ):
            with pytest.raises(Unavailable, match="not trusted"):
                http.request("GET", "/health", {})
