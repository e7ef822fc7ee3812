"""The options that type checkers are shown are those that a governor takes, and each has one default."""

import inspect

import pytest

from parapet import Governor
from parapet.gate.ledger import Ledger
from parapet.governor.supply import Options
from tests.support import PERMIT


def keywords(function):
    return [
        each.name
        for each in inspect.signature(function).parameters.values()
        if each.kind is each.KEYWORD_ONLY
    ]


def test_each_option_has_its_default_in_one_place():
    assert sorted(keywords(Governor) + keywords(Ledger)) == sorted(Options.__optional_keys__)


@pytest.mark.parametrize("name", ["review_tll", "storage"])
def test_an_unknown_option_is_named(govern, name):
    with pytest.raises(TypeError, match=f"no option '{name}'"):
        govern(PERMIT, **{name: 60})
