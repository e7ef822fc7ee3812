import subprocess
import sys
from pathlib import Path


def test_oversized_deep_and_cyclic_inputs_are_refused_under_a_memory_cap():
    command, root = [sys.executable, "-m", "tests.robustness.hostile"], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True, check=False, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    assert "All refused" in done.stdout
