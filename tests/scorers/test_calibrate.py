import json

import pytest

from parapet.cli import main
from parapet.scorers.calibration import Example, Scored, rates, recommend, sample

ORDER = {"order": "A-17", "status": "shipped", "carrier": "DHL", "total": 40}
GOOD = {"answer": "Order A-17 has shipped with DHL.", "sources": [json.dumps(ORDER)], "grounded": True}
BAD = {"answer": "The total is 95.", "sources": [json.dumps(ORDER)], "grounded": False}


def write(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def report(capsys, *words):
    assert main(["calibrate", "--json", *words]) == 0
    return json.loads(capsys.readouterr().out)


def test_it_shows_progress_a_table_and_a_recommendation(tmp_path, capsys):
    assert main(["calibrate", write(tmp_path / "a.jsonl", GOOD, BAD)]) == 0
    printed = capsys.readouterr()
    assert "scored 2 of 2" in printed.err
    assert "caught  falsely blocked" in printed.out
    assert "groundedness=Lexical(threshold=0." in printed.out
    assert "A-17" not in printed.out + printed.err


def test_files_weigh_equally(tmp_path, capsys):
    large = write(tmp_path / "large.jsonl", *[GOOD, BAD] * 10)
    small = write(tmp_path / "small.jsonl", GOOD, BAD | {"grounded": True}, BAD)
    result = report(capsys, large, small)
    assert [file["falsely_blocked"] for file in result["files"]] == [0, 50]
    assert result["default"]["falsely_blocked"] == 25
    assert result["recommended"] is None
    assert report(capsys, large, small, "--max-blocked", "25")["recommended"]["balanced_accuracy"] == 87.5


def test_a_bom_crlf_blank_lines_and_structured_sources_read_like_clean_ones(tmp_path, capsys):
    rows = [json.dumps(row | {"sources": [ORDER]}) for row in (GOOD, BAD)]
    (tmp_path / "a.jsonl").write_bytes(("\r\n\r\n".join(rows) + "\r\n \r\n").encode("utf-8-sig"))
    clean = report(capsys, write(tmp_path / "b.jsonl", GOOD, BAD))
    assert report(capsys, str(tmp_path / "a.jsonl"))["thresholds"] == clean["thresholds"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"{private", "a.jsonl:2: expected one JSON object"),
        (b"[]", "a.jsonl:2: expected one JSON object"),
        (b'{"sources": [], "grounded": true}', 'a.jsonl:2: "answer" must be'),
        (b'{"answer": "private", "sources": "x", "grounded": true}', 'a.jsonl:2: "sources" must be'),
        (b'{"answer": "private", "sources": [], "grounded": "false"}', 'a.jsonl:2: "grounded" must be'),
        (b"\xff\xfe", "not UTF-8"),
        (b"", 'rows with "grounded": false'),
    ],
)
def test_a_bad_file_is_reported_with_its_place(tmp_path, capsys, line, message):
    (tmp_path / "a.jsonl").write_bytes(json.dumps(GOOD).encode() + b"\n" + line)
    assert main(["calibrate", str(tmp_path / "a.jsonl")]) == 1
    error = capsys.readouterr().err
    assert message in error
    assert "private" not in error


def test_a_missing_file_is_reported(tmp_path, capsys):
    assert main(["calibrate", str(tmp_path / "absent.jsonl")]) == 1
    assert "absent.jsonl" in capsys.readouterr().err


def test_a_score_equal_to_the_threshold_passes_as_it_does_at_the_gate():
    measured = rates([Scored(good=[0.5, 0.4], bad=[0.5, 0.1, 0.1, 0.1])], 0.5)
    assert (measured.caught, measured.falsely_blocked, measured.balanced_accuracy) == (75, 50, 62.5)


def test_the_recommendation_lies_midway_in_a_gap():
    assert recommend([Scored(good=[0.8], bad=[0.2])], max_blocked=20).threshold == pytest.approx(
        0.5, abs=0.01
    )


def test_a_sample_is_balanced_and_repeatable():
    examples = [Example(line, "", [], line % 10 == 0) for line in range(100)]
    assert sum(example.grounded for example in sample(examples, 10)) == 5
    assert set(map(str, sample(examples, 10))) < set(map(str, sample(examples, 20)))
