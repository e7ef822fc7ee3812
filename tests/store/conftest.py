import pytest


@pytest.fixture(autouse=True)
def _in_a_temporary_folder(tmp_path, monkeypatch):
    """The default store is made under the current folder."""
    monkeypatch.chdir(tmp_path)
