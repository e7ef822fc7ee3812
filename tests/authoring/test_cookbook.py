"""The recipes are read from the page itself, and their cases from examples/cookbook."""

import re

import pytest

from parapet.authoring.check import check
from tests.test_docs import ROOT, blocks

PAGE = ROOT / "docs" / "cookbook.md"
RECIPES = {}
for _, _, title, code, _ in blocks(PAGE):
    if title:
        recipe, name = title.split("/")
        RECIPES.setdefault(recipe, {})[name] = code
for cases in (ROOT / "examples" / "cookbook").glob("*.test.yaml"):
    RECIPES[cases.name.removesuffix(".test.yaml")][cases.name] = cases.read_text(encoding="utf-8")


def test_each_section_is_a_recipe():
    assert len(RECIPES) == len(re.findall("^## ", PAGE.read_text(encoding="utf-8"), re.MULTILINE)) == 16


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_passes_its_cases_and_leaves_no_policy_untried(recipe, cli, folder):
    ran = cli("test", folder(None, RECIPES[recipe]), "--json")
    assert ran.code == 0, ran.out
    assert ran.json["passed"] >= 2
    assert ran.json["unexercised"] == []


@pytest.mark.parametrize("recipe", RECIPES)
def test_recipe_draws_no_warning(recipe, cli, folder, app):
    app(
        f"from parapet.testing import ScriptedJudge\nconfigure({str(path := folder(None, RECIPES[recipe]))!r}, judge=ScriptedJudge())"
    )
    modules = ["shop"] if "context.judge" in RECIPES[recipe]["policy.cedar"] else []
    assert check(path, modules).findings == []
