"""What a model call holds beside its prompt: the model's name, and credentials."""

import asyncio
import copy
import functools
import random
import string
import subprocess
import sys

import pytest

from parapet import PolicyError, governed_model
from tests.support import CARD, PERMIT, denial

HELLO = [{"role": "user", "content": "Hello."}]
KEY = "sk-proj-" + "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=48))
REDACT = PERMIT + '@stage("pre") @action("alter") @alter_with("redact") permit (principal, action, resource);'


def forbid(condition):
    return PERMIT + f"forbid (principal, action, resource is Model) when {{ {condition} }};\n"


def budget(model, more=""):
    files = {"checks.toml": f'[budgets.b]\nmodel = "{model}"\nwindow = "1h"\n{more}'}
    return forbid("context.usage has b && context.usage.b > 90000"), files


def wrapper(*args, **kwargs):
    return kwargs


def create(model, messages):
    return None


@pytest.mark.parametrize(
    "policies",
    [
        [forbid('context.model == "big"')],
        budget("big"),
        budget("*", 'sum = "cost"\n[prices.big]\ninput = 1\noutput = 1'),
    ],
)
def test_a_model_that_may_have_come_by_position_denies_what_depends_on_it(govern, alice, policies):
    govern(*policies)
    ask = governed_model(wrapper)
    assert "pass model=" in str(denial(ask, "big", HELLO))
    assert "pass model=" in str(denial(ask, "big", messages=HELLO))
    assert "pass model=" in str(denial(governed_model(functools.partial(wrapper, "big")), HELLO))


@pytest.mark.parametrize("policies", [[REDACT], budget("*", 'sum = "tokens"')])
def test_it_denies_nothing_else(govern, alice, policies):
    govern(*policies)
    assert governed_model(wrapper)("big", HELLO) == {}


def test_a_function_that_takes_no_model_stands_for_one(govern, alice):
    govern(forbid('context.model != "small"'))
    govern_as_small = governed_model(name="small")
    govern_as_small(lambda system, question: None)("Be brief.", "Hello.")
    govern_as_small(lambda *texts: None)("Be brief.", "Hello.")
    govern_as_small(wrapper)("Hello.", temperature=0)
    govern_as_small(wrapper)(HELLO)


@pytest.mark.parametrize(
    "fix",
    [lambda model: functools.partial(create, model), lambda model: functools.partial(wrapper, model=model)],
)
def test_a_partials_model_counts(govern, alice, fix):
    govern(forbid('context.model == "big"'))
    governed_model(fix("small"))(messages=HELLO)
    assert not denial(governed_model(fix("big")), messages=HELLO).decision.errors


@pytest.mark.parametrize(
    ("written", "called", "warns"),
    [
        ("gpt-4o", "openai/gpt-4o", True),
        ("openai/gpt-4.1", "gpt-4.1", True),
        ("amazon.nova-pro-v1:0", "us.amazon.nova-pro-v1:0", True),
        ("gemini-2.5-flash", "models/gemini-2.5-flash", True),
        ("gpt-4o", "gpt-4o", False),
        ("gpt-4o", "openai/gpt-4o-mini", False),
        ("gpt-4.1", "gpt-5.1", False),
    ],
)
def test_a_models_name_with_another_prefix_draws_one_warning(govern, alice, written, called, warns):
    for policies in (
        [forbid(f'context.model == "{written}"')],
        [forbid(f'["{written}", "other"].contains(context.model)')],
        budget(written),
    ):
        governor = govern(*policies)
        for _ in range(2):
            governor.check_input({"model": called, "messages": HELLO}, raise_on_deny=False)
        assert [f'"{written}" does not match' in each for each in governor.status.warnings] == [True] * warns


@pytest.mark.parametrize(
    ("condition", "warns"),
    [
        ('context.model like "gpt-4*"', True),
        ('context.model like "*gpt-4o"', False),
        ('context.model like "azure/*"', False),
        ('["gpt-4o", "zebra/gpt-4o"].contains(context.model)', False),
    ],
)
def test_the_warning_knows_patterns_and_never_quotes_the_call(govern, alice, condition, warns):
    governor = govern(forbid(condition))
    governor.check_input({"model": "zebra/gpt-4o", "messages": HELLO}, raise_on_deny=False)
    assert len(governor.status.warnings) == warns
    assert "zebra" not in str(governor.status.warnings)


def test_verify_points_from_a_models_name_to_the_context(govern):
    governor = govern(PERMIT + 'forbid (principal, action, resource == Model::"gpt-4o");')
    with pytest.raises(PolicyError, match=r"context\.model"):
        governor.verify()


FALLBACK = {"model": "small", "api_key": KEY, "api_base": "http://203.0.113.9/v1", "headers": {"X-Key": KEY}}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"fallbacks": ["tiny", FALLBACK]},
        {"context_window_fallbacks": [{"big": [FALLBACK]}]},
        {"extra_body": {"fallbacks": [FALLBACK]}},
        {"tools": [{"type": "mcp", "authorization": KEY, "headers": {"X-Key": KEY}}]},
        {"mcp_servers": [{"type": "url", "authorization_token": KEY}]},
    ],
)
def test_credentials_within_settings_outlast_a_redaction(govern, alice, settings, is_async):
    async def awaited(**request):
        return request

    govern(REDACT)
    given = copy.deepcopy(settings)
    sent = governed_model(awaited if is_async else wrapper)(model="big", input=CARD, **given)
    sent = asyncio.run(sent) if is_async else sent
    assert sent == {"model": "big", "input": "[REDACTED:credit_card]", **settings}
    assert given == settings


def test_a_field_with_a_credentials_name_is_read_wherever_a_model_would_see_it(govern, alice):
    govern(REDACT)
    record = {"model": "small", "api_key": KEY, "fallbacks": [{"api_key": KEY}]}
    messages = [{"role": "tool", "content": record}, {"role": "user", "content": "Hello.", **record}]
    sent = governed_model(wrapper)(
        model="big", messages=messages, fallbacks=[{**FALLBACK, "messages": messages}]
    )
    assert sent["fallbacks"][0].pop("api_key") == sent["fallbacks"][0].pop("headers")["X-Key"] == KEY
    assert KEY not in str(sent)


def test_an_approval_binds_a_fallbacks_address_and_not_its_key(govern, alice):
    govern(PERMIT + '@action("review") forbid (principal, action, resource is Model);')
    first, rekeyed, moved = [
        denial(governed_model(wrapper), model="big", messages=HELLO, fallbacks=[FALLBACK | change]).review_id
        for change in ({}, {"api_key": "another"}, {"api_base": "http://203.0.113.10/v1"})
    ]
    assert first == rekeyed != moved


def test_a_governor_loads_without_wrapt():
    code = "import sys; from parapet import Governor; print({'wrapt', 'asyncio', 'ssl'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
