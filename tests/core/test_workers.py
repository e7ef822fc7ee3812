"""Computations leave the event loop one at a time."""

import threading
from concurrent.futures import wait

import pytest

from parapet.gate import workers


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(workers, "_TURN_SECONDS", 600)
    return workers._InTurn("test", most=4)


def test_jobs_wait_in_order_for_the_one_that_runs(pool):
    for _ in range(2):  # The second time, nothing is running any more.
        release, order = threading.Event(), []
        pool.submit(release.wait)
        waiting = [pool.submit(lambda n=n, order=order: order.append(n)) for n in range(5)]
        assert not wait(waiting, 0.05).done
        release.set()
        assert not wait(waiting, 30).not_done
        assert order == [*range(5)]


def test_a_job_that_steps_aside_lets_the_next_start(pool):
    release = threading.Event()
    pool.submit(lambda: workers.step_aside() or release.wait())
    pool.submit(release.set).result(30)


def test_jobs_that_hang_hold_the_next_up_only_for_their_turns(pool, monkeypatch):
    monkeypatch.setattr(workers, "_TURN_SECONDS", 0.01)
    release = threading.Event()
    hung = [pool.submit(release.wait) for _ in range(2)]
    pool.submit(release.set).result(30)
    assert not wait(hung, 30).not_done
