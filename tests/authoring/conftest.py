import gc
import json
import sys
from typing import NamedTuple

import pytest

from parapet.cli import main


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(gc, "freeze", lambda: None)  # `check` expects its process to end.

    def run(*words):
        capsys.readouterr()
        try:
            code = main(list(map(str, words)))
        except SystemExit as stop:
            code = stop.code
        return Ran(code, *capsys.readouterr())

    return run


@pytest.fixture
def app(tmp_path, monkeypatch, nothing_declared):
    """Write the module `shop`, for --app."""
    monkeypatch.syspath_prepend(tmp_path)

    def write(source):
        (tmp_path / "shop.py").write_text(
            "import parapet\nfrom parapet import *\n" + source, encoding="utf-8"
        )
        return ("--app", "shop")

    yield write
    sys.modules.pop("shop", None)
