"""Reviews on the control plane: the suite that every review store passes, and what is theirs alone."""

import secrets

import pytest

import parapet
from parapet import ReviewError, StoreError
from tests.control.stand_in import relay
from tests.store import review_suite
from tests.store.review_suite import MARIA, POLICY, ReviewSuite, hold, plain_denial, refund
from tests.support.fleet import Fleet


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A process of its own, so that its audit log is not the agent's."""
    with Fleet(tmp_path_factory.mktemp("server")) as fleet:
        _, fleet.url = fleet.process()
        yield fleet


class TestOnTheControlPlane(ReviewSuite):
    @pytest.fixture
    def backend(self, server):
        return {"store": server.store}

    @pytest.fixture
    def start(self, server, decisions, monkeypatch):
        name, governors = secrets.token_hex(8), []
        server.enrol(name, audience=name, answers=True)

        def start(cedar=POLICY, **options):
            server.publish(cedar, audience=name)
            options["on_decision"] = lambda *arguments: decisions.append(arguments)
            governors.append(server.govern(name, audience=name, share_review_args=True, **options))
            return parapet.configure(governors[-1])

        def rewrite(governor, cedar):
            server.publish(cedar, audience=name)
            governor.reload()

        monkeypatch.setattr(review_suite, "rewrite", rewrite)
        yield start
        for governor in governors:
            governor.close()
        assert not (server.folder / f"{name}.db").exists()


@pytest.fixture
def maria(fleet, alice):
    fleet.publish(POLICY)
    return fleet.operator("maria", roles="manager")


@pytest.mark.parametrize(
    ("share", "shown"),
    [
        (False, None),
        (["amount"], {"amount": "250", "(not shared)": "2 more"}),
        (True, {"order": "'A1'", "amount": "250", "note": "None"}),
    ],
)
def test_arguments_are_shared_only_as_the_application_says(fleet, maria, share, shown):
    parapet.configure(fleet.govern(share_review_args=share))
    hold(refund, "A1", 250)
    assert [held.review.arguments for held in fleet.plane.reviews.pending(maria)] == [shown]


def test_an_operators_approval_serves_any_process_of_that_agent_and_no_other_agent(fleet, maria):
    shared = {"review_key": "k" * 32}
    parapet.configure(fleet.govern(**shared))
    fleet.plane.reviews.answer(maria, id := hold(refund, "A1", 250), "approved")
    other = parapet.configure(fleet.govern("other", **shared))
    assert hold(refund, "A1", 250) != id
    with pytest.raises(ReviewError, match="no review"):
        other.reviews.wait(id, 0)
    parapet.configure(fleet.govern(**shared))
    assert refund("A1", 250) == "refunded"


def test_digests_depend_on_a_key_that_the_server_lacks(fleet, maria):
    with relay(fleet.url) as line:
        for name in ("one", "two"):
            parapet.configure(fleet.govern(name, url=line.url))
            hold(refund, "A1", 250)
    digests = [stream.split(b'"exact":"')[1][:64] for stream in line.captured if b'"exact"' in stream]
    assert len(digests) == 2 and digests[0] != digests[1]


def test_an_agent_answers_nothing_unless_it_was_enrolled_to(fleet, maria):
    reviews = parapet.configure(fleet.govern()).reviews
    with pytest.raises(StoreError, match="--answers"):
        reviews.approve(id := hold(refund, "A1", 250), by=MARIA)
    assert reviews.wait(id, 0) == "pending"


def test_the_server_asks_the_published_bundle_whatever_the_agent_holds(fleet, maria):
    fleet.enrol(answers=True)
    reviews = parapet.configure(fleet.govern()).reviews
    fleet.publish(POLICY.replace("manager", "director"))
    with pytest.raises(StoreError, match="refused"):
        reviews.approve(hold(refund, "A1", 250), by=MARIA)


def test_during_an_outage_a_held_call_is_denied_and_others_run(fleet, maria):
    with relay(fleet.url) as line:
        parapet.configure(fleet.govern(url=line.url))
        line.loses = lambda _: True
        decision = plain_denial(refund, "A1", 250)
        assert "control plane could not be reached" in decision.reason and decision.errors
        assert refund("A1", 5) == "refunded"


def test_reviews_can_stay_in_the_agents_own_store(fleet, maria):
    reviews = parapet.configure(fleet.govern(remote_reviews=False)).reviews
    reviews.approve(hold(refund, "A1", 250), by=MARIA)
    hold(refund, "A2", 250)
    assert refund("A1", 250) == "refunded"
    assert fleet.plane.reviews.pending(maria) == []
