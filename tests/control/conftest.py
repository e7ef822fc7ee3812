from tests.support.fleet import fleet  # noqa: F401 - a fixture
