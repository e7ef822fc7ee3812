import json
import subprocess
import sys

import pytest

from parapet.cli import main
from parapet.scanners import MAX_CHARS

TEXT = "Hello,\né bob@example.org wrote \x1b[2J\nEMP-123456\n"


@pytest.fixture
def note(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "note.txt"
    path.write_bytes(TEXT.encode())
    return path


@pytest.mark.parametrize("saved", [TEXT, "\ufeff" + TEXT.replace("\n", "\r\n")], ids=["plain", "windows"])
def test_highlights_findings_and_disarms_the_text(note, capsys, saved):
    note.write_bytes(saved.encode())
    assert main(["scan", "note.txt"]) == 1
    assert capsys.readouterr().out == (
        "note.txt:2:3: pii email\n    é >>bob@example.org<< wrote \\x1b[2J\nFound 1 email.\n"
    )


def test_json_has_places_and_no_text(note, capsys):
    assert main(["scan", "note.txt", "--json"]) == 1
    assert json.loads(capsys.readouterr().out) == {
        "findings": [{"category": "pii", "kind": "email", "start": 9, "end": 24, "line": 2, "column": 3}]
    }


@pytest.mark.parametrize(
    ("options", "given", "printed"),
    [([], b"Hello", b"Nothing found.\n"), (["--redact"], b"bob@example.org\r\n", b"[REDACTED:email]\r\n")],
)
def test_reads_stdin(options, given, printed):
    assert (
        subprocess.check_output([sys.executable, "-m", "parapet", "scan", *options], input=given) == printed
    )


def test_applies_a_folders_checks(note, capsys):
    (note.parent / "checks.toml").write_text("allow = ['bob@example.org']\n[patterns]\nstaff = 'EMP-\\d+'")
    assert main(["scan", "note.txt", "--policies", "."]) == 1
    assert capsys.readouterr().out == "note.txt:3:1: pattern staff\n    >>EMP-123456<<\nFound 1 staff.\n"


def test_names_a_bad_pattern(note, capsys):
    (note.parent / "checks.toml").write_text("[patterns]\nstaff = '('")
    assert main(["scan", "note.txt", "--policies", "."]) == 1
    assert "checks.toml: pattern 'staff' is not valid" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: TEXT.encode("utf-16"), "note.txt is not UTF-8"),
        (lambda: b"a" * (MAX_CHARS + 1), "longer than the limit"),
    ],
)
def test_says_why_it_cannot_scan(note, capsys, content, cause):
    note.write_bytes(content())
    assert main(["scan", "note.txt"]) == 1
    printed = capsys.readouterr()
    assert cause in printed.err
    assert printed.out == ""
