"""An adapter refuses a release that it does not work with, or one that lacks a hook."""

import ast
import importlib
import importlib.metadata
import re
import runpy
import sys
import tomllib
from pathlib import Path

import pytest

from parapet.errors import MissingExtra
from parapet.integrations import CannotGovern, _versions
from parapet.integrations._versions import SUPPORTED, requirements

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
OWN_MODULES = tuple(f"parapet.integrations.{extra.replace('-', '_')}." for extra in SUPPORTED)


def import_anew(extra):
    """The adapter's code runs again, and that of its package's modules too. Nothing of it is kept."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in sys.modules if name.startswith(OWN_MODULES)]:
            patch.delitem(sys.modules, name)
            patch.delattr(name)
        runpy.run_path(sys.modules[f"parapet.integrations.{extra.replace('-', '_')}"].__file__)


@pytest.fixture(params=SUPPORTED)
def extra(request):
    importlib.import_module(f"parapet.integrations.{request.param.replace('-', '_')}")
    return request.param


def test_the_range_in_messages_is_that_of_the_extra(extra):
    assert requirements(extra) == EXTRAS[extra]


def test_a_release_outside_the_range_is_refused(monkeypatch, extra):
    installed = importlib.metadata.version
    for package, (_, cap) in SUPPORTED[extra].items():
        for version in ("0.1.9", cap, f"{cap}.0.0rc1"):
            found = {package: version}
            monkeypatch.setattr(
                importlib.metadata, "version", lambda name, found=found: found.get(name) or installed(name)
            )
            with pytest.raises(CannotGovern, match=f"{package} {version}.*{requirements(extra)[0]}"):
                import_anew(extra)


def test_a_release_that_lacks_any_hook_is_refused(monkeypatch, extra):
    has, hooks = _versions._has, []
    monkeypatch.setattr(_versions, "_has", lambda *hook: hooks.append(hook) or has(*hook))
    import_anew(extra)
    assert hooks
    for owner, name in hooks:
        assert not has(owner, f"{name}_renamed")
        monkeypatch.setattr(_versions, "_has", lambda *hook, gone=(owner, name): hook != gone)
        with pytest.raises(CannotGovern, match=f"{name} is missing. It works with .*>="):
            import_anew(extra)


def test_a_failed_import_names_the_release_or_the_missing_extra():
    version = importlib.metadata.version("openai")
    with (
        pytest.raises(CannotGovern, match=f"openai {version}.*_gone.*openai>="),
        _versions.importing("openai", "openai", needed_by="it"),
    ):
        importlib.import_module("openai._gone")
    with pytest.raises(MissingExtra), _versions.importing("openai", "not_installed", needed_by="it"):
        importlib.import_module("not_installed")


def test_each_private_name_that_an_adapter_uses_is_checked():
    """One that it imports is checked by the import."""
    trees = [ast.parse(path.read_text()) for path in (ROOT / "parapet/integrations").rglob("*.py")]
    used, known = set(), {"_replace", "_getframe"}
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case ast.Call(func=ast.Name(id="needs")):
                known |= {each.value for each in node.args[1:]}
            case ast.Attribute(ctx=ast.Store(), value=ast.Name(id="self")):
                known.add(node.attr)
            case ast.Attribute(value=ast.Name(id="self")):
                pass
            case ast.Attribute():
                used.add(node.attr)
    for node in (
        node for tree in trees for node in tree.body if not isinstance(node, ast.FunctionDef | ast.ClassDef)
    ):
        known |= {each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute)}  # Read on import.
    assert "_invocation_context" in used
    assert {name for name in used - known if re.match("_(?!_|parapet_|self_)", name)} == set()


def test_the_docs_name_the_same_ranges():
    pages = "".join((ROOT / f"docs/{name}.md").read_text() for name in ("clients", "frameworks"))
    rows = re.findall(r"(?m)^\| `([\w-]+)` \| `([\w-]+)` \| `(>=.*)` \|$", pages)
    assert {extra: package + span for extra, package, span in rows} == {
        extra: requirements(extra)[0] for extra in SUPPORTED
    }
