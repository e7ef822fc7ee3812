import pytest

from tests.support.idp import ScriptedIdP


@pytest.fixture
def idp():
    with ScriptedIdP() as provider:
        yield provider
