"""No label is lost between nested blocks, between governors, or while a session is in use."""

import pytest

from parapet import Governor, governance, governed_tool
from parapet.store import schema
from tests.store.review_suite import plain_denial
from tests.store.test_history import AFTER_READ, TAINT, read, send
from tests.store.tools import age, connected
from tests.support import PERMIT, denial, forbid_tool

look = governed_tool(lambda: "seen", name="look")


@pytest.mark.parametrize("opener", ["k", "other", True, None])
def test_a_nested_block_sees_its_own_principals_history(govern, store_url, opener):
    govern(TAINT, store=store_url)
    with governance("c", session="k"):
        read()
    with governance("svc", session=opener), governance("c", session="k"):
        assert not plain_denial(send).errors


@pytest.mark.parametrize("opener", ["k", "other", True])
def test_a_nested_block_sees_its_openers_history(govern, store_url, opener):
    govern(TAINT, store=store_url)
    with governance("a", session=opener):
        read()
        with governance("b", session="k"):
            assert not plain_denial(send).errors


@pytest.mark.parametrize("opener", ["k", "other", True])
@pytest.mark.parametrize(("cedar", "sends"), [(TAINT, False), (AFTER_READ, True)])
def test_a_nested_call_is_recorded_in_both(govern, store_url, opener, cedar, sends):
    governor = govern(cedar, store=store_url)
    with governance("a", session=opener):
        with governance("b", session="k"):
            read()
        assert governor.authorize_tool("send", raise_on_deny=False).allowed is sends
    with governance("b", session="k"):
        assert governor.authorize_tool("send", raise_on_deny=False).allowed is sends


def test_a_call_in_two_histories_counts_once(govern):
    govern(forbid_tool("context.session.tool_calls >= 2", "send"))
    with governance("a", session="k"), governance("b", session="k"):
        assert (send(), send()) == ("sent", "sent")
        assert not plain_denial(send).errors


@pytest.mark.parametrize(("cedar", "sends"), [(TAINT, False), (AFTER_READ, True)])
@pytest.mark.parametrize("by_block", [True, False])
def test_a_nested_governor_records_for_the_enclosing_one(govern, folder, store_url, cedar, sends, by_block):
    outer = govern(cedar, store=store_url)
    inner = Governor.from_policy_dir(folder(PERMIT), store=store_url, session_ttl=1)
    with governance("a", session="k"):
        if by_block:
            with governance("a", governor=inner):
                read()
        else:
            inner.authorize_tool("read", labels="untrusted")
    age(store_url, 60)
    with governance("a", session="k"):
        assert outer.authorize_tool("send", raise_on_deny=False).allowed is sends


@pytest.mark.parametrize(("cedar", "call"), [(PERMIT, read), (TAINT, send)])
def test_a_nested_governor_with_another_store_denies(govern, folder, tmp_path, cedar, call):
    govern(TAINT)
    inner = Governor.from_policy_dir(folder(cedar), store=f"sqlite:///{tmp_path}/other.db")
    with governance("a", session="k"), governance("a", governor=inner):
        assert "another governor's store" in str(denial(call))
        assert look() == "seen"


def test_the_store_is_untouched_until_a_governor_reads_the_session(govern, folder, tmp_path):
    url = f"sqlite:///{tmp_path}/store.db"
    govern(PERMIT, session_ttl=60)
    with governance("a", session="k"):
        with governance("a", governor=Governor.from_policy_dir(folder(PERMIT), store=url)):
            read()
        assert not list(tmp_path.glob("store.db*"))
        with governance("a", governor=Governor.from_policy_dir(folder(TAINT), store=url)):
            assert not plain_denial(send).errors


@pytest.mark.parametrize("activity", [lambda: plain_denial(send), read, look])
def test_a_session_expires_only_when_idle(govern, store_url, activity):
    govern(TAINT, store=store_url, session_ttl=3600)
    with governance("a", session="k"):
        read()
        for _ in range(3):
            age(store_url, 3000)
            activity()
        plain_denial(send)
        age(store_url, 3640)
        assert send() == "sent"


def test_keeping_a_session_alive_seldom_writes(govern, store_url):
    govern(TAINT, store=store_url, session_ttl=36000)
    ends = set()
    with governance("a", session="k"):
        read()
        for _ in range(5):
            plain_denial(send)
            with connected(store_url) as connection:
                ends.add(connection.execute(schema.sessions.select()).one().expires)
    assert len(ends) == 1
