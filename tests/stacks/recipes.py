"""Running the recipes of docs/stacks.md as they are written."""

import ast
import asyncio
import inspect
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_PAGE = (ROOT / "docs/stacks.md").read_text(encoding="utf-8")
_SECTIONS = re.split(r"^#+ (.*)\n", _PAGE, flags=re.MULTILINE)
(POLICY,) = re.findall(r"^```cedar\n(.*?)^```", _PAGE, re.MULTILINE | re.DOTALL)
RECIPES = {
    heading: found
    for heading, text in zip(_SECTIONS[1::2], _SECTIONS[2::2], strict=True)
    if (found := re.findall(r"^```python[^\n]*\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
}
"""The blocks of code under each heading."""


def run(*blocks, **names):
    """The names that the blocks define."""
    for block in blocks:
        result = eval(compile(block, "docs/stacks.md", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
        if inspect.iscoroutine(result):
            asyncio.run(result)
    return names
