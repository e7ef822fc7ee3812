import compileall
import gc
import importlib.util
import itertools
import logging
import os
from collections import Counter

import hypothesis
import pytest

import parapet
from parapet.gate.block import process
from tests.support.llm import ScriptedLLM
from tests.support.postgres import postgres, store_url  # noqa: F401 - fixtures

pytest.register_assert_rewrite("tests.store.review_suite")  # Here, since several folders import it.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")
# Tests read the audit log on stderr, so it is kept from the handlers that pytest gives to `logging`.
logging.getLogger("parapet").addFilter(lambda record: False)
os.environ.pop("PARAPET_STORE", None)
os.environ["NO_PROXY"] = "127.0.0.1,localhost"
if "PYTEST_XDIST_WORKER" in os.environ:  # Each worker has one core, but PyTorch and NumPy would take all.
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """The frameworks are millions of objects, which each full collection would otherwise go through."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _no_default_governor(monkeypatch):
    monkeypatch.setattr(process, "governor", None)


@pytest.fixture
def nothing_declared(monkeypatch):
    """Forget the decorators of other tests, for verify()."""
    monkeypatch.setattr(process, "resources", set())


@pytest.fixture
def folder(tmp_path):
    """Write a policy folder: folder(cedar, {"checks.toml": …}) returns its path."""
    numbers = itertools.count()

    def write(cedar, files=None):
        path = tmp_path / f"policies{next(numbers)}"
        for name, text in ({"main.cedar": cedar} if cedar is not None else {}).items() | (
            files or {}
        ).items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        path.mkdir(exist_ok=True)
        return path

    return write


@pytest.fixture
def decisions():
    """Each (decision, principal, snapshot, resource, context) of the governors that `govern` made."""
    return []


@pytest.fixture
def govern(folder, decisions, tmp_path):
    """Configure policies: govern(cedar, files, **options) returns the governor."""

    def configure(cedar, files=None, **options):
        options.setdefault("store", f"sqlite:///{tmp_path / 'store.db'}")
        options.setdefault("on_decision", lambda *arguments: decisions.append(arguments))
        return parapet.configure(folder(cedar, files), **options)

    return configure


@pytest.fixture
def alice():
    """Run the test in a block for alice."""
    with parapet.governance(parapet.Principal("alice", roles=["support"])) as session:
        yield session


@pytest.fixture
def llm():
    with ScriptedLLM() as server:
        yield server


def pytest_runtest_setup(item):
    if item.get_closest_marker("models") and not importlib.util.find_spec("sentence_transformers"):
        pytest.skip('needs pip install ".[models]"')


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="Fail the run if any test is skipped.")


def pytest_xdist_auto_num_workers(config):
    """The whole suite runs in parallel. Tests that are named run in this process, unless -n says otherwise."""
    return 0 if config.args_source is config.ArgsSource.ARGS else None


def pytest_xdist_setupnodes():
    # Where PYTHONDONTWRITEBYTECODE is set, each of the tests' many processes would compile the package again.
    compileall.compile_dir(parapet.__path__[0], quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # Imports make hardly any garbage.
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Files that run models are the slowest. They go first, so that no worker is left alone with one."""
    slow = {item.path for item in items if item.get_closest_marker("models")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_terminal_summary(terminalreporter):
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count:5} {reason}", yellow=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--fail-on-skip") and reporter and reporter.stats.get("skipped"):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED
