"""Repeating a held call, and the errors for a wrong timeout or URL."""

import asyncio

import pytest

from parapet import governed_tool
from parapet.errors import StoreError
from parapet.store import location
from tests.store.review_suite import APPROVERS, MARIA, hold
from tests.store.tools import create
from tests.support import PERMIT

HOLD_ALL = (
    PERMIT + APPROVERS + '@action("review") forbid (principal, action == Action::"tool_call", resource);'
)


@governed_tool
def everything(a, b=2, /, c=3, *rest, d, **more):
    return a, b, c, rest, d, more


@governed_tool
def unnamed(*args, **kwargs):
    return args, kwargs


class Shop:
    @governed_tool
    def method(self, a, /, *rest):
        return a, rest


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "result"),
    [
        (everything, (1,), {"d": 4}, (1, 2, 3, (), 4, {})),
        (everything, (1, 5, 6, 7, 8), {"d": 4, "more": 9}, (1, 5, 6, (7, 8), 4, {"more": 9})),
        (unnamed, (1, 2), {"x": 3}, ((1, 2), {"x": 3})),
        (Shop().method, (1, 2), {}, (1, (2,))),
    ],
)
def test_a_held_call_is_repeated_whatever_its_signature(govern, alice, function, args, kwargs, result):
    govern(HOLD_ALL).reviews.approve(hold(lambda: function(*args, **kwargs)), by=MARIA)
    assert alice.held[0].repeat(function) == result


@pytest.mark.parametrize("timeout", ["1", True, [1]])
def test_a_timeout_must_be_a_number(govern, timeout):
    reviews = govern(HOLD_ALL).reviews
    for wait in (reviews.wait, lambda *given: asyncio.run(reviews.wait_async(*given))):
        with pytest.raises(TypeError, match="timeout must be a number"):
            wait("id", timeout)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert location.resolve("sqlite:///~/x.db") == f"sqlite:///{tmp_path}/home/x.db"
    with pytest.raises(ValueError, match="no such home folder"):
        location.resolve("sqlite:///~nobody-by-this-name/x.db")


@pytest.mark.parametrize(
    ("ending", "said"),
    [
        ("postgres?hidden=1", "unknown option"),
        ("postgres?sslmode=hidden", "wrong value"),
        ("postgres?connect_timeout=hidden", "wrong value"),
        ("hidden", "database that does not exist"),
    ],
)
def test_a_wrong_postgres_url_is_explained_but_not_quoted(postgres, ending, said):
    with pytest.raises(StoreError, match=said) as raised:
        create(f"{postgres.rpartition('/')[0]}/{ending}")
    assert "hidden" not in str(raised.value)
