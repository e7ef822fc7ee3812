"""What tests of several areas share."""

import json
import socket
import sqlite3
import time

import pytest

from parapet import GovernanceDenied

PERMIT = "permit (principal, action, resource);\n"
CARD = " ".join(["4111"] + ["1111"] * 3)


def forbid_tool(condition, tool="tool"):
    return PERMIT + f'forbid (principal, action, resource == Tool::"{tool}") when {{ {condition} }};\n'


def denial(function, /, *args, **kwargs):
    """The exception of a call that must not be allowed."""
    with pytest.raises(GovernanceDenied) as caught:
        function(*args, **kwargs)
    return caught.value


def outcome(decision):
    return "error" if decision.errors else decision.effect


def audit_events(capsys):
    captured = capsys.readouterr()
    assert captured.out == ""
    return [json.loads(line) for line in captured.err.splitlines()]


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def free_port():
    """For a server that must be told its own address.

    The port is left in TIME_WAIT: a server can bind it, but no test running beside this one is handed it.
    """
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def rows(query, *parameters):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    try:
        return database.execute(query, parameters).fetchall()
    finally:
        database.close()
