"""Groups that are not known are not taken to be empty."""

import dataclasses
import itertools
import json
import pickle
import random

import pytest

from parapet import Principal, governance, governed_tool
from tests.support import PERMIT, denial, outcome

UNSURE = Principal("alice", roles=["support"], groups=["staff"], groups_known=False)
TEMPS = 'Group::"temps"'


def entity(kind, name, *parents, **attrs):
    return {
        "uid": {"type": kind, "id": name},
        "parents": [{"type": kind, "id": name} for kind, name in parents],
        "attrs": attrs,
    }


ENTITIES = {
    "entities.json": json.dumps(
        [
            entity("Group", "temps", ("Role", "outsider")),
            entity("Group", "staff", ("Role", "insider")),
            entity("Role", "outsider", ("Role", "watched")),
            *(entity("Role", name) for name in ("watched", "insider", "support", "admin")),
            entity("Tool", "tool", barred={"__entity": {"type": "Group", "id": "temps"}}),
        ]
    )
}


def forbid(scope="", conditions="", resource=""):
    return f"forbid (principal {scope}, action, resource {resource}) {conditions};"


def decide(governor, user):
    return governor.authorize_tool("tool", principal=user, raise_on_deny=False)


@pytest.mark.parametrize(
    "policy",
    [
        forbid(f"in {TEMPS}"),
        forbid(f"is User in {TEMPS}"),
        forbid('in Role::"watched"'),
        forbid("", f"when {{ principal in {TEMPS} }}"),
        forbid("", 'when { principal in [Role::"admin", Role::"outsider"] }'),
        forbid("", f"when {{ principal is User in {TEMPS} }}"),
        forbid("", f"when {{ {{is_temp: principal in {TEMPS}}}.is_temp }}"),
        forbid("", f"when {{ {{who: principal}}.who in {TEMPS} }}"),
        forbid("", "when { principal in resource.barred }", '== Tool::"tool"'),
        '@action("review")' + forbid(f"in {TEMPS}"),
        f"permit (principal, action, resource) unless {{ principal in {TEMPS} }};",
    ],
)
def test_a_policy_that_depends_on_them_denies(govern, policy):
    governor = govern(policy + ("" if policy.startswith("permit") else PERMIT), ENTITIES)
    sure = dataclasses.replace(UNSURE, groups_known=True)
    for user in (UNSURE, pickle.loads(pickle.dumps(UNSURE)), dataclasses.replace(UNSURE, id="bob")):
        assert decide(governor, sure).allowed  # A remembered answer for one must not serve the other.
        decision = decide(governor, user)
        assert (decision.effect, decision.errors) == (
            "deny",
            ("policy0: a policy depends on groups, and the user's groups are not known",),
        )


@pytest.mark.parametrize(
    "policy",
    [
        forbid('in Role::"admin"'),
        forbid('in Role::"admin"', f"when {{ principal in {TEMPS} }}"),
        forbid('== User::"bob"', f"when {{ principal in {TEMPS} }}"),
        forbid(f"in {TEMPS}", "", '== Tool::"other"'),
        forbid(f"in {TEMPS}", 'when { resource == Tool::"other" }'),
        forbid("", 'unless { principal in Group::"staff" && principal in Role::"insider" }'),
        f"permit (principal in {TEMPS}, action, resource);",
    ],
)
def test_other_policies_decide_as_usual(govern, policy):
    assert decide(govern(PERMIT + policy, ENTITIES), UNSURE).allowed


def test_shadows_alters_and_results(govern, decisions):
    assert decide(govern(PERMIT + '@id("trial") @mode("shadow")' + forbid(f"in {TEMPS}")), UNSURE).allowed
    assert decisions[-1][-1]["shadow"] == {"trial": "deny"}
    redact = f'@stage("result") @action("alter") @alter_with("redact") permit (principal in {TEMPS}, action, resource);'
    for policy in (redact, '@stage("result")' + forbid(f"in {TEMPS}")):
        govern(PERMIT + policy)
        with governance(UNSURE):
            assert "groups are not known (the tool has run)" in str(
                denial(governed_tool(lambda: "text", name="tool"))
            )


def test_an_approval_that_depends_on_the_requesters_groups(govern):
    approve = '(principal, action == Action::"approve", resource)'
    hold = '@id("all") @action("review") forbid (principal, action == Action::"tool_call", resource);'
    governor = govern(
        f"{PERMIT} {hold} permit {approve}; forbid {approve} when {{ context.requester in {TEMPS} }};"
    )
    sure, unsure = (
        denial(governor.authorize_tool, "tool", principal=user).review_id for user in ("bob", UNSURE)
    )
    assert governor.reviews.approve(sure, by=Principal("boss")).status == "approved"
    assert "groups are not known" in str(denial(governor.reviews.approve, unsure, by=Principal("boss")))


def test_an_allow_holds_whatever_the_groups_turn_out_to_be(govern):
    chance = random.Random(6)
    containers = [
        TEMPS,
        'Group::"eu"',
        'Group::"staff"',
        *(f'Role::"{name}"' for name in ("watched", "support", "admin")),
    ]
    files = {"entities.json": json.dumps([*json.loads(ENTITIES["entities.json"]), entity("Group", "eu")])}

    def policy():
        scope = chance.choice(["", "", *(f"in {each}" for each in containers)])
        condition = f"{chance.choice(['when', 'unless'])} {{ principal in {chance.choice(containers)} }}"
        return f"{chance.choice(['permit', 'permit', 'forbid'])} (principal {scope}, action, resource) {chance.choice(['', condition])};"

    seen = set()
    for _ in range(150):
        governor = govern("\n".join(policy() for _ in range(3)), files)
        found = outcome(decide(governor, UNSURE))
        seen.add(found)
        for more in itertools.product(["temps", "staff"], ["eu", "staff"]):
            user = dataclasses.replace(UNSURE, groups=["staff", *more], groups_known=True)
            assert found in ("error", outcome(decide(governor, user)))
    assert seen == {"allow", "deny", "error"}
