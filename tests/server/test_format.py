"""A control plane's store of any released format must open whole."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path

import pytest

from parapet.control.keys import load_public
from parapet.server import tables
from parapet.server.decisions import Filter
from parapet.server.plane import ControlPlane
from parapet.server.review_search import ReviewSearch
from parapet.store import clock, schema
from tests.store.test_format import layout, restore
from tests.store.tools import connected, rows

KEY = load_public(Path(__file__).parents[1] / "control/data/version-1.pub")
TOKEN = f"parapet_{'0' * 16}_{'0' * 64}"
RELEASED = range(1, schema.VERSION + 1)


def restore_plane(url, version):
    restore(url, version)
    kind = "sqlite" if url.startswith("sqlite") else "postgres"
    text = (Path(__file__).parent / f"data/version{version}.{kind}.sql").read_text()
    with connected(url) as connection:
        for statement in text.split(";\n")[:-1]:
            connection.exec_driver_sql(statement)


@pytest.fixture(autouse=True)
def _soon_after_the_dumps(monkeypatch):
    monkeypatch.setattr(clock, "now", lambda: clock.ticks(datetime(2027, 1, 1, 7, tzinfo=UTC)))


@pytest.mark.parametrize("version", RELEASED)
def test_a_released_store_opens_whole(store_url, version):
    restore_plane(store_url, version)
    with contextlib.closing(ControlPlane(store_url, public_keys=[KEY])) as plane:
        maria = plane.operators.authenticate(TOKEN)
        (member,) = plane.fleet.members(maria)
        assert (member.name, member.bundle.serial, member.instances[0].dropped) == ("support", 1, 2)
        wanted = Filter(principal='User::"alice"', policy="refund-cap")
        (found,) = plane.decisions.search(maria, wanted).decisions
        assert sum(bucket.deny for bucket in plane.decisions.chart(maria, wanted).buckets) == 1
        assert plane.ingest.add([found.event], agent="support").repeated == 1
        (held,) = plane.reviews.pending(maria)
        assert held.review.waiting_for == ("large",)
        assert plane.reviews.answer(maria, held.review.id, "approved").review.status == "approved"
        plane.bundles.keep_editions()
        assert "refund-cap" in [rule.name for rule in plane.editions.rules(member.bundle.digest).values()]


def test_what_version_2_added_is_read(store_url):
    restore_plane(store_url, 2)
    with contextlib.closing(ControlPlane(store_url, public_keys=[KEY])) as plane:
        maria = plane.operators.authenticate(TOKEN)
        (member,) = plane.fleet.members(maria)
        ended = member.instances[1]
        assert (ended.host, ended.pid, ended.error, ended.ended) == (
            "web-1",
            42,
            "the control plane timed out",
            "exited",
        )
        assert member.seen == ended.seen
        assert plane.decisions.chart(maria, Filter()).gaps.dropped == 5
        assert "refund-cap" in [rule.name for rule in plane.editions.rules(member.bundle.digest).values()]
        (answered,) = plane.reviews.page(maria, ReviewSearch(), size=5, answered=True).reviews
        assert answered.review.status == "rejected"
    assert rows(store_url, tables.outbox) == 1


@pytest.mark.parametrize("version", RELEASED)
def test_migrations_lead_to_the_layout_of_a_new_store(store_url, version):
    def opened():
        with contextlib.closing(ControlPlane(store_url)) as plane:
            plane.stores.open()
        return layout(store_url)

    restore_plane(store_url, version)
    migrated = opened()
    with connected(store_url) as connection:
        for table in migrated:
            connection.exec_driver_sql(f"DROP TABLE {table}")
    assert opened() == migrated
