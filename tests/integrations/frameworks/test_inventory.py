"""What `--app` learns of a tool is what its adapter shows to policies."""

import sys
import types

import pytest

from parapet.authoring.app import import_app
from tests.integrations.frameworks import AGENTS, SERVERS
from tests.integrations.frameworks.script import Script


@pytest.mark.parametrize("framework", [*AGENTS, *SERVERS])
@pytest.mark.usefixtures("nothing_declared")
def test_a_parameter_that_the_framework_fills_in_is_no_argument(agent, monkeypatch):
    monkeypatch.setitem(sys.modules, "shop", shop := types.ModuleType("shop"))
    shop.driver = agent(Script(), [agent.driver.injected_tool()])
    assert [each.parameters for each in import_app([shop]).resources if each.name == "lookup"] == [("order",)]
