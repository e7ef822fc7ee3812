"""The start-up tables of `calls.py`: importing, loading, and reloading while calls go on."""

import itertools
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from parapet import Governor

BETWEEN_CALLS_SECONDS = 0.001


def importing(statement):
    code = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    seconds = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(7)]
    return f"| `{statement}` | {statistics.median(seconds) * 1000:.0f} ms |"


def reloading(governor, path, call, between_calls):
    """The seconds that one reload takes beside a calling thread, and that thread's longest wait."""
    with (path / "rules.cedar").open("a") as rules:
        rules.write("// edited\n")
    with ThreadPoolExecutor(1) as pool:
        times = [time.perf_counter()]
        reload = pool.submit(governor.reload)
        while not reload.done():
            call(governor, len(times))
            if between_calls:
                time.sleep(between_calls)
            times.append(time.perf_counter())
        reload.result()
    return times[-1] - times[0], max(after - before for before, after in itertools.pairwise(times))


def loading(name, path, call):
    start = time.perf_counter()
    governor = Governor.from_policy_dir(path)
    load = time.perf_counter() - start
    (steady, wait), (busy, busy_wait) = (
        reloading(governor, path, call, between) for between in (BETWEEN_CALLS_SECONDS, 0)
    )
    governor.close()
    return f"| {name} | {load:.1f} s | {steady:.1f} s | {busy:.1f} s | {max(wait, busy_wait) * 1000:.0f} ms |"


def tables(folders, call):
    yield "| Import | |\n|---|--:|"
    yield from map(importing, ("import parapet", "from parapet import *"))
    yield "\n| 10,000 policies | Load | Reload, steady calls | Reload, calls without a break | Longest wait |"
    yield "|---|--:|--:|--:|--:|"
    for name, path in folders.items():
        yield loading(name, path, call)
