"""A PostgreSQL server for tests: the one that PARAPET_TEST_POSTGRES names, else a private one."""

import contextlib
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
import urllib.parse
from pathlib import Path

import pytest

from tests.support import eventually, free_port

VARIABLE = "PARAPET_TEST_POSTGRES"


class NoPostgres(Exception):
    pass


def _programs():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    initdb = debian[-1] if debian else shutil.which("initdb")
    if not initdb:
        raise NoPostgres(f"PostgreSQL is not installed: install it, or set {VARIABLE} to a server's URL")
    return Path(initdb).resolve().parent


@contextlib.contextmanager
def server(fsync="on"):
    """Yields a URL. A private server listens on loopback, takes a random password, and is removed after."""
    if url := os.environ.get(VARIABLE):
        yield url
        return
    programs, port, password = _programs(), free_port(), secrets.token_hex(16)
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="parapet-postgres-") as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(password)
        for path in (folder, Path(folder, "password")) if user else ():
            shutil.chown(path, user)
        run("initdb", "-U", "parapet", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync")  # fmt: skip
        options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c fsync={fsync}"
        run("pg_ctl", "start", "--wait", "-l", "log", "-o", options)
        try:
            yield f"postgresql://parapet:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextlib.contextmanager
def empty_schema(url):
    """Yields the URL of a new schema on the server, and drops it after."""
    import psycopg

    name = f"parapet_{secrets.token_hex(8)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
        try:
            options = urllib.parse.quote(f"-csearch_path={name}")
            yield f"{url}{'&' if '?' in url else '?'}application_name={name}&options={options}"
        finally:
            ours = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
            connection.execute(ours, [name])
            connection.execute(f"DROP SCHEMA {name} CASCADE")


@contextlib.contextmanager
def pooled(url, connections):
    """Yields the URL of a new schema, by way of a private PgBouncer in transaction mode."""
    import psycopg

    if not (program := shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")):
        pytest.skip("PgBouncer is not installed")
    port, password, user = free_port(), secrets.token_hex(16), "nobody" if os.geteuid() == 0 else None
    with empty_schema(url) as direct, tempfile.TemporaryDirectory(prefix="parapet-pgbouncer-") as folder:
        given = psycopg.conninfo.conninfo_to_dict(direct)
        target = " ".join(
            f"{key}='{given[key]}'" for key in ("host", "port", "dbname", "user", "password") if key in given
        )
        Path(folder, "users").write_text(f'"parapet" "{password}"\n')
        Path(folder, "ini").write_text(
            f"[databases]\npooled = {target} connect_query='SET search_path = {given['application_name']}'\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = md5\nauth_file = users\npool_mode = transaction\ndefault_pool_size = {connections}\n"
        )
        if user:
            shutil.chown(folder, user)

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        with subprocess.Popen([program, "-q", "ini"], cwd=folder, user=user) as process:
            try:
                eventually(is_listening)
                yield f"postgresql://parapet:{password}@127.0.0.1:{port}/pooled"
            finally:
                process.kill()


@pytest.fixture(scope="session")
def postgres():
    try:
        with server(fsync="off") as url:
            yield url
    except NoPostgres as missing:
        pytest.skip(str(missing))


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """An empty store, of each kind in turn."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path / 'store.db'}"
    else:
        with empty_schema(request.getfixturevalue("postgres")) as url:
            yield url
