"""The examples for the web app and the model clients run."""

import subprocess
import sys
from pathlib import Path


def printed(example, folder):
    script = Path(__file__).parents[2] / "examples" / example
    done = subprocess.run([sys.executable, script], cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_web_app(tmp_path):
    lines = printed("web_app.py", tmp_path)
    assert [line.split()[0] for line in lines] == ["401", "403", "200", "409"]
    assert "review_id" in lines[-1]


def test_model_clients(tmp_path):
    assert printed("model_clients.py", tmp_path) == [
        "/v1/chat/completions received: Charge my card [REDACTED:credit_card].",
        "not sent: clean-prompts",
        "/v1/messages received: Charge my card [REDACTED:credit_card].",
        "not sent: clean-prompts",
    ]
