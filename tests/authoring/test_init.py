import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*words, cwd, **env):
    env = os.environ | {"PYTHONPATH": str(ROOT), **env}
    return subprocess.run([sys.executable, *words], cwd=cwd, env=env, capture_output=True, check=False)


def test_starter_passes_check_and_test_and_leaves_nothing_behind(cli, tmp_path):
    written = cli("init", "new/règles", "--json").json["files"]
    assert cli("check", "new/règles") == (0, "13 policies, 0 errors, 0 warnings\n", "")
    ran = cli("test", "new/règles", "--json")
    assert (ran.code, ran.err, ran.json["failed"], ran.json["unexercised"]) == (0, "", 0, [])
    assert sorted(path.name for path in tmp_path.rglob("*")) == sorted(["new", "règles", *written])


def test_starter_fits_the_demo_application(tmp_path):
    done = python("-m", "parapet", "check", ROOT / "policies", "--app", "parapet.cli.demo", cwd=tmp_path)
    assert (done.returncode, done.stdout.strip()) == (0, b"13 policies, 0 errors, 0 warnings")


@pytest.mark.parametrize("name", ["20-tools.cedar", "entities.json", "mine.cedar"])
def test_init_writes_nothing_beside_what_is_there(cli, folder, name):
    path = folder(None, {name: "mine"})
    ran = cli("init", path)
    assert ran.code == 1
    assert name in ran.err
    assert [(each.name, each.read_text()) for each in path.iterdir()] == [(name, "mine")]


def test_init_does_not_write_through_a_dangling_link(cli, folder, tmp_path):
    (path := folder(None)).joinpath("entities.json").symlink_to(tmp_path / "elsewhere")
    assert cli("init", path, "--json").json["ok"] is False
    assert not (tmp_path / "elsewhere").exists()


def test_init_keeps_other_files_and_refuses_a_file(cli, folder):
    path = folder(None, {"README.md": "mine"})
    assert cli("init", path).code == 0
    assert (path / "README.md").read_text() == "mine"
    assert "is not a folder" in cli("init", path / "README.md").err


@pytest.mark.parametrize("command", ["init", "check", "test", "explain", "report"])
def test_misuse_exits_with_2(cli, command):
    assert cli(command, "x", "--nonsense").code == 2
    assert cli(command, "--help").code == 0


@pytest.mark.parametrize("words", [["check"], ["test"], ["explain", "--tool", "t"], ["report"]])
def test_a_missing_path_is_an_error_in_json_too(cli, words):
    plain, as_json = cli(*words, "nowhere"), cli(*words, "nowhere", "--json")
    assert (plain.code, as_json.code, as_json.json["ok"]) == (1, 1, False)
    assert "nowhere" in plain.out + plain.err


def test_help_imports_no_command(tmp_path):
    done = python("-X", "importtime", "-m", "parapet", "--help", cwd=tmp_path)
    assert b"explain" in done.stdout
    assert not any(name in done.stderr for name in (b"pydantic", b"yaml", b"parapet.authoring"))


def test_names_survive_a_terminal_that_lacks_their_letters(folder, tmp_path):
    path = folder(None, {"规则.cedar": "permit (principal, action, resource) when { 值 };"})
    done = python("-m", "parapet", "check", path, cwd=tmp_path, PYTHONIOENCODING="cp1252")
    assert (done.returncode, done.stderr) == (1, b"")
    assert rb"\u89c4\u5219.cedar:1: error" in done.stdout


def test_an_application_is_imported_from_the_current_folder(folder, tmp_path):
    source = "import parapet\n@parapet.governed_tool\ndef t(n: str): ..."
    (tmp_path / "shop.py").write_text(source)
    path = folder('permit (principal, action, resource == Tool::"t") when { context.args.n > 1 };')
    done = python("-P", "-m", "parapet", "check", path, "--app", "shop", cwd=tmp_path)
    assert (done.returncode, b"context.args.n is a string" in done.stdout) == (1, True)


def test_the_command_tells_its_version(cli):
    ran = cli("--version")
    assert (ran.code, ran.out) == (0, f"parapet {version('parapet-governance')}\n")
