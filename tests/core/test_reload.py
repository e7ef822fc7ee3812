import gc
import os
import threading

import pytest

from parapet import Governor, PolicyError
from tests.support import PERMIT, denial, eventually

pytestmark = pytest.mark.usefixtures("alice")
FORBID = "forbid (principal, action, resource);"


def allows(governor):
    return governor.check_input("hi", raise_on_deny=False).allowed


def test_reload_replaces_all_or_nothing(folder, monkeypatch):
    path = folder(PERMIT)
    monkeypatch.chdir(path.parent)
    governor = Governor.from_policy_dir(path.name)
    monkeypatch.chdir(path)
    first = governor.status
    (path / "a.cedar").write_text(FORBID)
    (path / "b.cedar").write_text("")
    with pytest.raises(PolicyError):
        governor.reload()
    assert allows(governor)
    assert (governor.status.generation, governor.status.digest) == (1, first.digest)
    assert "b.cedar" in governor.status.last_error
    (path / "b.cedar").unlink()
    governor.reload()
    assert denial(governor.check_input, "hi").decision.policy_generation == 2
    assert governor.status.last_error is None
    assert governor.status.digest != first.digest


def test_watch_follows_edits_and_swapped_links_and_outlives_mistakes(folder, tmp_path):
    link = tmp_path / "current"
    link.symlink_to(folder(PERMIT))
    governor = Governor.from_policy_dir(link, watch=True)
    (link / "main.cedar").write_text("")
    eventually(lambda: governor.status.last_error)
    assert allows(governor)
    (link / "main.cedar").write_text(FORBID)
    eventually(lambda: not allows(governor))
    (tmp_path / "next").symlink_to(folder(PERMIT))
    (tmp_path / "next").replace(link)
    eventually(lambda: allows(governor))
    governor = None
    gc.collect()
    eventually(lambda: "parapet-watch" not in {thread.name for thread in threading.enumerate()})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_watching_goes_on_after_fork(folder):
    path = folder(PERMIT)
    governor = Governor.from_policy_dir(path, watch=True)
    if (child := os.fork()) == 0:
        try:
            (path / "main.cedar").write_text(FORBID)
            eventually(lambda: not allows(governor))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    governor.close()


def test_each_call_meets_one_generation(folder):
    path = folder(PERMIT)
    governor = Governor.from_policy_dir(path)

    def flip():
        for generation in range(2, 40):
            (path / "main.cedar").write_text(PERMIT if generation % 2 else FORBID)
            governor.reload()

    (flipper := threading.Thread(target=flip)).start()
    while flipper.is_alive():
        decision = governor.check_input("hi", principal="u", raise_on_deny=False)
        assert decision.allowed is (decision.policy_generation % 2 == 1)
    assert governor.status.generation == 39
