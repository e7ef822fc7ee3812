import json
import runpy
import sys
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "examples" / "frameworks"
NAMES = ["langchain", "openai_agents", "pydantic_ai", "agent_framework", "adk", "mcp", "fastmcp"]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.since("openai-agents", "0.21", "its scripted model", case="openai_agents")
@pytest.mark.since("mcp", "2", "its Client", case="[mcp]")
def test_an_example_is_denied_then_held_then_runs_once(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(FOLDER)
    try:
        runpy.run_path(str(FOLDER / f"with_{name}.py"), run_name="__main__")
    finally:
        sys.modules.pop("shop")._scratch.cleanup()
    printed, audited = capsys.readouterr()
    assert printed.splitlines()[-3:] == [
        "approved large-refund",
        "refunding 249.99",
        "Refunded 249.99 on order A1.",
    ]
    events = [json.loads(line) for line in audited.splitlines() if line.startswith("{")]
    refunds = [each for each in events if each["event"] == "decision" and each["action"] == "tool_call"]
    assert [each["decision"] for each in refunds if each["context"]["stage"] == "pre"] == [
        "deny",
        "review",
        "allow",
    ]
