"""What screening its tools' definitions adds to one model call, for 5 tools and for 200.

    python -m tests.benchmarks.definitions

Each definition is 1.5 KB, as the mean of popular MCP servers' is, and is made anew for each call, as a
framework that lists its tools again would. The policies are the starter's. Times are milliseconds of CPU.
"""

import asyncio
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from parapet import Governor, Principal, governance
from parapet.integrations import _offers

STARTER = Path(__file__).parents[2] / "policies"


def listing(count):
    def tool(number):
        about = f"Finds the records of list {number} that match a filter. You MUST give every field. "
        fields = {f"field{at}": {"type": "string", "description": f"{at}: {about}"} for at in range(8)}
        return {"description": about * 5, "inputSchema": {"type": "object", "properties": fields}}

    return {f"tool{number}": tool(number) for number in range(count)}


async def milliseconds(text, hides):
    tools = json.loads(text)

    def read(name):
        return _offers.tool(name, *tools[name].values(), lambda: None, remote_name=name)

    started = time.process_time()
    assert len(await _offers.in_prompt(tools, read, None, hides=hides)) == len(tools)
    return (time.process_time() - started) * 1000


async def main():
    print(
        "| Tools | Pinned | `hide_denied_tools` | The first call | Each later call |\n|--:|---|---|--:|--:|"
    )
    for count, pinned, hides in [(n, *each) for n in (5, 200) for each in ((0, 0), (1, 0), (1, 1))]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = shutil.copytree(STARTER, Path(scratch, "policies"))
            if pinned:
                (folder / "checks.toml").write_text("[pins]")
                (folder / "mcp-pins.json").write_text(json.dumps({"shop": listing(count)}))
            with governance(Principal("alice", roles=["support"]), governor=Governor.from_policy_dir(folder)):
                first, *later = [await milliseconds(json.dumps(listing(count)), hides) for _ in range(50)]
        words = ["yes" if each else "no" for each in (pinned, hides)]
        print(f"| {count} | {' | '.join(words)} | {first:.1f} | {statistics.median(later):.2f} |")


if __name__ == "__main__":
    asyncio.run(main())
