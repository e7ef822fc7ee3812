"""Long lists of reviews are read a page at a time, in the store and on the control plane."""

import pytest

import parapet
from parapet.server.tables import review_owners
from parapet.store import sql_reviews as sql
from parapet.store.database import Database
from parapet.store.review import FirstReviews
from tests.store.review_suite import MARIA, POLICY, hold, refund
from tests.store.tools import connected, copy_review
from tests.support.fleet import Fleet

pytestmark = pytest.mark.usefixtures("alice")

MANY = 3 * sql.PAGE_REVIEWS


def ids_of(reviews):
    return [review.id for review in reviews]


def test_each_review_is_met_once_and_no_more_are_read_than_asked_for(govern, store_url, monkeypatch):
    reviews, read, sizes = govern(POLICY, store=store_url).reviews, sql.SqlReviews.pending, []
    hold(refund, "A1", 250)
    ids = copy_review(store_url, MANY - 1)

    def counted(*arguments):
        sizes.append(len(page := read(*arguments)))
        return page

    monkeypatch.setattr(sql.SqlReviews, "pending", counted)
    assert ids_of(reviews.pending(by=MARIA, limit=20, after=ids[150])) == ids[151:171]
    assert sizes == [sql.PAGE_REVIEWS]
    assert ids_of(reviews.pending(by=MARIA)) == ids
    assert max(sizes) == sql.PAGE_REVIEWS


def test_large_arguments_make_shorter_pages(govern, store_url, monkeypatch):
    monkeypatch.setattr(sql, "PAGE_CHARS", 1500)
    reviews = govern(POLICY, store=store_url).reviews
    ids = [hold(refund, f"A{number}", 250, "word " * 200) for number in range(5)]
    page = sql.SqlReviews(Database(store_url)).pending("")
    assert (type(page), ids_of(page)) == (FirstReviews, ids[:2])
    assert ids_of(reviews.pending(by=MARIA)) == ids


def test_a_review_store_that_lists_everything_at_once_still_works(govern, store_url):
    class Whole(sql.SqlReviews):
        def pending(self, tenant):
            return super().pending(tenant)

    reviews = govern(POLICY, review_store=Whole(Database(store_url))).reviews
    ids = [hold(refund, f"A{number}", 250) for number in range(3)]
    assert (ids_of(reviews.pending(by=MARIA)), ids_of(reviews.pending(by=MARIA, limit=2))) == (ids, ids[:2])


def test_the_control_plane_pages_for_agents_and_operators(store_url, tmp_path):
    with Fleet(tmp_path, store_url) as fleet:
        fleet.publish(POLICY)
        reviews = parapet.configure(fleet.govern()).reviews
        hold(refund, "A1", 250)
        ids = copy_review(store_url, MANY)
        with connected(store_url) as connection:
            owner = connection.execute(review_owners.delete().returning(review_owners)).one()._asdict()
            owners = [
                owner | {"review": id, "agent": "other" if n % 2 else "support"} for n, id in enumerate(ids)
            ]
            connection.execute(review_owners.insert(), owners)
        own = ids[::2]
        assert ids_of(reviews.pending(by=MARIA)) == own
        assert ids_of(reviews.pending(by=MARIA, limit=3, after=own[120])) == own[121:124]

        def ask(query):
            return fleet.request("POST", f"/v1/reviews/pending{query}", {"tenant": ""}, agent="support")

        for query, count, more in (("", len(own), False), ("?paged=true", sql.PAGE_REVIEWS, True)):
            _, answer = ask(query)
            assert (len(answer["reviews"]), answer["more"]) == (count, more)
        assert ask(f"?after={ids[1]}")[0] == 404
        token = fleet.token(roles="manager")
        for query, expected in (("", ids), (f"?limit=150&after={ids[9]}", ids[10:160])):
            _, found = fleet.request("GET", f"/v1/operator/reviews{query}", token=token)
            assert [held["review"]["id"] for held in found] == expected
