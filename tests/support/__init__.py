"""What tests of several areas share."""

import json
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
        time.sleep(0.02)


def rows(query, *parameters):
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    try:
        return database.execute(query, parameters).fetchall()
    finally:
        database.close()
