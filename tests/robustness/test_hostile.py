"""Inputs that are made to exhaust or confuse a parser."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from parapet import PolicyError
from tests.support import PERMIT


def test_oversized_deep_and_cyclic_inputs_are_refused_under_a_memory_cap():
    command, root = [sys.executable, "-m", "tests.robustness.hostile"], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert "All refused" in done.stdout


def test_a_parent_whose_id_is_not_unicode_is_refused_at_load(govern):
    user = {"uid": {"type": "User", "id": "ann"}, "parents": [{"type": "Role", "id": "\ud800"}]}
    with pytest.raises(PolicyError, match="not valid Unicode"):
        govern(PERMIT, {"entities.json": json.dumps([user])})
