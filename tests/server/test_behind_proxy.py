"""As it is deployed: two server processes on PostgreSQL, behind nginx, which speaks HTTPS and alternates."""

import contextlib
import ipaddress
import os
import shutil
import socket
import ssl
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

import parapet
from tests.server.test_console_browser import browser  # noqa: F401 - a fixture
from tests.store.review_suite import hold, refund
from tests.support import eventually, free_port
from tests.support.fleet import Fleet
from tests.support.postgres import empty_schema

CONFIGURATION = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  {temporary}
  log_format upstream $upstream_addr; access_log upstreams.log upstream;
  upstream parapet {{ {servers} }}
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate tls.pem; ssl_certificate_key tls.pem;
    client_max_body_size 16m;
    location / {{
      proxy_pass http://parapet;
      proxy_set_header Host $http_host;
      proxy_set_header X-Forwarded-Proto $scheme;
    }}
  }}
}}
"""


def write_certificate(file):
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=test"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = builder.add_extension(names, False).sign(key, SHA256()).public_bytes(Encoding.PEM)
    file.write_bytes(certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def proxy(folder, urls):
    if not (nginx := shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")):
        pytest.skip("nginx is not installed")
    write_certificate(folder / "tls.pem")
    port, servers = free_port(), "".join(f"server {url.removeprefix('http://')};" for url in urls)
    temporary = "".join(
        f"{each}_temp_path {each};" for each in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, servers=servers, temporary=temporary))
    with subprocess.Popen([nginx, "-p", folder, "-c", folder / "nginx.conf", "-e", "error.log"]) as process:
        try:
            eventually(lambda: is_listening(port))
            yield f"https://127.0.0.1:{port}"
        finally:
            process.kill()


def test_a_call_is_held_approved_and_run_though_a_replica_dies(browser, postgres, tmp_path, alice):  # noqa: F811
    with empty_schema(postgres) as store, Fleet(tmp_path, store) as fleet:
        fleet.publish()
        (first, one), (_, two) = fleet.process(), fleet.process()
        url = fleet.enter_context(proxy(tmp_path, [one, two]))
        governor = parapet.configure(
            fleet.govern(url=url, tls=ssl.create_default_context(cafile=tmp_path / "tls.pem"))
        )
        review = hold(refund, "A1", 250)
        context = fleet.enter_context(contextlib.closing(browser.new_context(ignore_https_errors=True)))
        page = context.new_page()
        page.goto(f"{url}/console/reviews/{review}")
        page.get_by_label("Operator's token").fill(fleet.token("maria", roles="manager"))
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Approve").click()
        page.get_by_text("Answered by maria").wait_for()
        assert all(each["secure"] and each["name"].startswith("__Host-") for each in context.cookies())
        assert len(set((tmp_path / "upstreams.log").read_text().split())) == 2
        first.kill(), first.wait()
        assert refund("A1", 250) == "refunded"
        governor.close()
        lines = context.request.get(f"{url}/console/decisions.csv").text().splitlines()
        assert [line.split(",")[1:3] for line in lines[1:]] == [['"allow"', '"tool_call"'], ['"allow"', '"approve"'], ['"review"', '"tool_call"']]  # fmt: skip
