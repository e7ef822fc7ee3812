"""An adapter refuses a release that it does not work with, or one that lacks a hook."""

import importlib
import importlib.metadata
import runpy
import tomllib
from pathlib import Path

import pytest

from parapet.errors import MissingExtra
from parapet.integrations import CannotGovern, _versions
from parapet.integrations._versions import SUPPORTED

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def import_anew(extra):
    runpy.run_path(str(ROOT / f"parapet/integrations/{extra.replace('-', '_')}.py"))


@pytest.mark.parametrize("extra", SUPPORTED)
def test_the_range_in_messages_is_that_of_the_extra(extra):
    assert str(SUPPORTED[extra]) in EXTRAS[extra]


@pytest.mark.parametrize("extra", SUPPORTED)
def test_a_release_outside_the_range_is_refused(monkeypatch, extra):
    import_anew(extra)
    supported = SUPPORTED[extra]
    for version in ("0.1.9", supported.below, f"{supported.below}.0.0rc1"):
        monkeypatch.setattr(importlib.metadata, "version", lambda _, version=version: version)
        with pytest.raises(CannotGovern, match=f"{supported.package} {version} .*{supported}"):
            import_anew(extra)


@pytest.mark.parametrize("extra", SUPPORTED)
def test_a_release_that_lacks_any_hook_is_refused(monkeypatch, extra):
    has, hooks = _versions._has, []
    monkeypatch.setattr(_versions, "_has", lambda *hook: hooks.append(hook) or has(*hook))
    import_anew(extra)
    assert hooks
    for owner, name in hooks:
        assert not has(owner, f"{name}_renamed")
        monkeypatch.setattr(_versions, "_has", lambda *hook, gone=(owner, name): hook != gone)
        with pytest.raises(CannotGovern, match=f"has no .*{name}.*{SUPPORTED[extra]}"):
            import_anew(extra)


def test_a_failed_import_names_the_release_or_the_missing_extra():
    version = importlib.metadata.version("openai")
    with (
        pytest.raises(CannotGovern, match=f"openai {version} .*_gone.*{SUPPORTED['openai']}"),
        _versions.importing("openai", "openai", needed_by="it"),
    ):
        importlib.import_module("openai._gone")
    with pytest.raises(MissingExtra), _versions.importing("openai", "not_installed", needed_by="it"):
        importlib.import_module("not_installed")
