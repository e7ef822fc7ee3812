"""No rule stops applying, or never starts, without a word."""

import json
import shutil
import time

import cedarpy
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from parapet import Governor, PolicyError, Principal, governed_tool
from parapet.authoring.check import check
from parapet.control import bundle
from parapet.governor import watch
from parapet.policy.load.folder import read_folder
from tests.support import PERMIT, eventually

pytestmark = pytest.mark.usefixtures("nothing_declared")
LIMIT = '@id("limit") forbid (principal, action, resource is Tool) when { context.args.amount > 100 };'
STOP = "forbid (principal{}, action, resource{});".format
BLOCKED = "forbid (principal, action, resource is Tool) when {{ {} }};".format
ALICE = {"type": "User", "id": "alice"}


def runs(governor, tool="refund", who="alice", amount=5000, **options):
    return governor.authorize_tool(
        tool, {"amount": amount}, principal=who, raise_on_deny=False, **options
    ).allowed


def refund_has(**attrs):
    return json.dumps([{"uid": {"type": "Tool", "id": "refund"}, "attrs": attrs, "parents": []}])


@pytest.fixture
def watched(monkeypatch, request):
    monkeypatch.setattr(watch, "INTERVAL", 0.01)
    monkeypatch.setattr(watch, "DELETION_SECONDS", 0.1)

    def start(path):
        governor = Governor.from_policy_dir(path, watch=True)
        request.addfinalizer(governor.close)
        return governor

    return start


@pytest.mark.parametrize(
    ("permit", "last"),
    [
        (PERMIT, {"z.cedar": LIMIT}),
        (PERMIT, {"limits/z.cedar": LIMIT}),
        (
            PERMIT + STOP("", ' in Label::"money"'),
            {
                "entities.json": refund_has().replace(
                    '"parents": []', '"parents": [{"type": "Label", "id": "money"}]'
                )
            },
        ),
    ],
)
def test_a_forbid_survives_a_slow_copy(folder, watched, permit, last):
    path, [(name, text)] = folder(permit, last), last.items()
    governor = watched(path)
    shutil.rmtree(path)
    path.mkdir()
    (path / "main.cedar").write_text(permit)
    eventually(lambda: f"{name}: is missing" in (governor.status.last_error or ""))
    time.sleep(3 * watch.DELETION_SECONDS)
    assert not runs(governor)
    assert governor.status.generation == 1
    (path / name).parent.mkdir(exist_ok=True)
    (path / name).write_text(text)
    eventually(lambda: governor.status.generation == 2)
    assert not runs(governor)
    assert governor.status.last_error is None


def test_a_subfolder_may_be_copied_back_too_and_reload_lets_it_go(folder, watched):
    governor = watched(path := folder(PERMIT, {"limits/z.cedar": LIMIT}))
    shutil.rmtree(path / "limits")
    eventually(lambda: governor.status.last_error)
    assert not runs(governor)
    governor.reload()
    assert runs(governor)
    (path / "main.cedar").write_text(PERMIT + LIMIT)
    eventually(lambda: not runs(governor))


def test_a_deliberate_change_takes_effect(folder, watched, tmp_path):
    link, files = tmp_path / "current", {"z.cedar": LIMIT, "y.cedar": STOP("", ' == Tool::"pay"')}
    link.symlink_to(folder(PERMIT + STOP("", ' == Tool::"mail"'), files))
    governor = watched(link)
    (link / "main.cedar").write_text(PERMIT)
    eventually(lambda: runs(governor, "mail", amount=1))
    (link / "y.cedar").unlink()
    eventually(lambda: runs(governor, "pay", amount=1))
    (tmp_path / "next").symlink_to(folder(PERMIT))
    (tmp_path / "next").replace(link)
    eventually(lambda: runs(governor))
    generation = governor.status.generation
    (link / "main.cedar").rename(link / "renamed.cedar")
    eventually(lambda: governor.status.generation > generation)


def test_a_deleted_forbid_waits_and_a_deleted_permit_does_not(folder, watched, monkeypatch):
    monkeypatch.setattr(watch, "DELETION_SECONDS", 1000)
    grant = 'permit (principal == User::"{}", action, resource);'.format
    governor = watched(path := folder(grant("alice"), {"bob.cedar": grant("bob"), "z.cedar": LIMIT}))
    (path / "bob.cedar").unlink()
    eventually(lambda: not runs(governor, who="bob", amount=1))
    (path / "z.cedar").unlink()
    time.sleep(0.2)
    assert not runs(governor)


def stop_for(user):
    return '// Until further notice.\n@id("stop") ' + STOP(f' == User::"{user}"', "")


def test_a_new_stop_does_not_wait_for_a_deleted_one(folder, watched, monkeypatch):
    monkeypatch.setattr(watch, "DELETION_SECONDS", 1000)
    governor = watched(path := folder(PERMIT, {"old.cedar": stop_for("bob")}))
    (path / "old.cedar").unlink()
    eventually(lambda: "old.cedar: is missing" in (governor.status.last_error or ""))
    (path / "new.cedar").write_text(stop_for("alice"))
    eventually(lambda: not runs(governor) and "for 1000 seconds" in (governor.status.last_error or ""))
    assert [runs(governor, who="bob"), runs(governor, who="carol")] == [False, True]
    monkeypatch.setattr(watch, "DELETION_SECONDS", 0)
    eventually(lambda: runs(governor, who="bob") and governor.status.last_error is None)
    assert not runs(governor)


def test_while_a_file_is_missing_a_change_can_only_deny_more(folder, watched):
    main = 'permit (principal, action, resource == Tool::"refund");' + LIMIT
    governor = watched(path := folder(main, {"z.cedar": stop_for("bob")}))
    shutil.rmtree(path)
    path.mkdir()
    (path / "main.cedar").write_text(PERMIT + LIMIT.replace("100", "50"))
    (path / "stop.cedar").write_text(stop_for("carol"))
    eventually(lambda: not runs(governor, who="carol", amount=1) and not runs(governor, amount=60))
    (path / "stop.cedar").unlink()
    (path / "main.cedar").write_text(PERMIT)
    eventually(lambda: "stop.cedar: is missing" in (governor.status.last_error or ""))
    time.sleep(3 * watch.DELETION_SECONDS)
    assert [runs(governor, who=who, amount=1) for who in ("alice", "bob", "carol")] == [True, False, False]
    assert not runs(governor, amount=60) and not runs(governor, "lookup", amount=1)
    assert "call reload()" in governor.status.last_error
    governor.reload()
    assert runs(governor, "lookup", who="carol")


@pytest.mark.parametrize("name", ["refunds", "Refund", "refnud", "re_fund", "refun"])
def test_a_near_tool_name_is_shown_at_load_or_at_the_call(folder, capsys, name):
    path = folder(PERMIT, {"stop.cedar": "\n" + STOP("", f' == Tool::"{name}"')})
    expected = f'stop.cedar:2: Tool::"{name}" does not match Tool::"refund"'
    governor = Governor.from_policy_dir(path)
    assert runs(governor, "lookup")
    assert governor.status.warnings == ()
    assert runs(governor) and runs(governor, who="bob")
    assert governor.status.warnings[0].startswith(expected)
    assert capsys.readouterr().err.count("policy_warning") == 1
    assert governor.reload().warnings[0].startswith(expected)
    governed_tool(name="refund")(lambda: None)
    assert Governor.from_policy_dir(path).status.warnings[0].startswith(expected)


def test_a_name_that_is_real_draws_no_warning(folder):
    governor = Governor.from_policy_dir(
        folder(PERMIT + STOP("", ' == Tool::"get_users"') + STOP("", ' == Tool::"step1"'))
    )
    runs(governor, "step2"), runs(governor, "get_user")
    assert len(governor.status.warnings) == 1
    runs(governor, "get_users")
    assert governor.status.warnings == governor.reload().warnings == ()


@pytest.mark.parametrize(
    ("named", "caller", "warns"),
    [
        ("alice", Principal("alice", tenant="acme"), True),
        ("acme/alice", Principal("alice"), True),
        ("Alice@x.com", Principal("alice@x.com"), True),
        ("Acme/alice", Principal("alice", tenant="acme"), True),
        ("a/b", Principal("a/b"), True),
        ("acme:alice", Principal("alice", tenant="acme"), True),
        ("acme/alice ", Principal("alice", tenant="acme"), True),
        ("acme/alice_b", Principal("alice.b", tenant="acme"), True),
        ("acme:alice", Principal("alice", tenant="other"), False),
        ("acme/alica", Principal("alice", tenant="acme"), False),
        ("acme/alice", Principal("alice", tenant="other"), False),
        ("acme/alice", Principal("alice", tenant="acme"), False),
        ("alice", Principal("bob", tenant="acme"), False),
    ],
)
def test_a_near_user_is_shown_when_they_call(folder, named, caller, warns):
    listed = {"entities.json": refund_has(blocked=[{"type": "User", "id": named}])}
    for path in (
        folder(PERMIT + STOP(f' == User::"{named}"', "")),
        folder(PERMIT + BLOCKED("resource.blocked.contains(principal)"), listed),
    ):
        governor = Governor.from_policy_dir(path)
        runs(governor, who="carol"), runs(governor, who=caller)
        assert [f"does not match {caller.uid}" in each for each in governor.status.warnings] == [True] * warns


@pytest.mark.parametrize("kind", ["Role", "Group"])
@pytest.mark.parametrize(
    ("named", "real", "warns"),
    [
        *((named, "support", True) for named in ("Support", "suport", "supprot", "suppert", "support ")),
        ("contractor", "contractors", True),
        ("contractors", "/contractors", True),
        ("helpdesk", "help-desk", True),
        ("team-eu", "team-us", False),
        ("tier-a", "tier-b", False),
        ("tier1", "tier2", False),
        ("admin", "admin-x", False),
        ("reader", "leader", False),
    ],
)
def test_a_near_role_or_group_is_shown_until_someone_has_it(folder, kind, named, real, warns):
    def member(*names):
        return Principal("alice", **{f"{kind.lower()}s": names})

    governor = Governor.from_policy_dir(folder(PERMIT + STOP(f' in {kind}::"{named}"', "")))
    assert runs(governor, who=member(real))
    expected = f'{kind}::"{named}" does not match {kind}::"{real}"'
    assert [expected in each for each in governor.status.warnings] == [True] * warns
    assert not runs(governor, who=member(named))
    assert governor.status.warnings == ()
    governor.reload()
    assert runs(governor, who=member(real)) and governor.status.warnings == ()


def both_ways(path, tmp_path):
    key = Ed25519PrivateKey.generate()
    bundle.write(tmp_path / "b", bundle.sign(read_folder(path), [key]))
    return Governor.from_policy_dir(path), Governor.from_bundle(tmp_path / "b", public_keys=key.public_key())


AS_SET = cedarpy.policies_to_json_str(LIMIT)


@pytest.mark.parametrize("text", [AS_SET, json.dumps(json.loads(AS_SET)["staticPolicies"]["policy0"])])
def test_json_policies_are_enforced(folder, tmp_path, text):
    path = folder(PERMIT, {"a/deny.cedar.json": "\ufeff" + text})
    for governor in both_ways(path, tmp_path):
        assert [runs(governor), runs(governor, amount=1)] == [False, True]
        assert governor._policies.rules[1].ref.file == "a/deny.cedar.json"
    assert check(path).findings == []


def test_an_export_beside_its_source_adds_nothing(folder):
    governor = Governor.from_policy_dir(folder(PERMIT + LIMIT, {"main.cedar.json": AS_SET}))
    assert len(governor._policies.rules) == 2


@pytest.mark.parametrize("name", ["app.cedarentities.json", "cedarentities.json"])
def test_cedars_entities_files_are_loaded(folder, tmp_path, name):
    files = {name: refund_has(blocked=[ALICE])}
    for more in ({}, {"entities.json": files[name]}):
        path = folder(PERMIT + BLOCKED("resource.blocked.contains(principal)"), files | more)
        for governor in both_ways(path, tmp_path):
            assert [runs(governor), runs(governor, who="bob")] == [False, True]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"main.cedar.json": AS_SET}, "main.cedar.json: has a policy that main.cedar lacks"),
        ({"a.cedar.json": "\n{"}, "a.cedar.json:2: is not a policy"),
        ({"a.cedar.json": "[]"}, "a.cedar.json: is not a policy"),
        ({"a.cedar.json": "[" * 100_000}, "a.cedar.json(:1)?: is not a policy"),
        ({"a.cedar.json": AS_SET.replace('"args"', '"arsg"')}, "a.cedar.json:1: unknown key"),
        ({"a.cedar.json": cedarpy.policies_to_json_str(STOP(" == ?principal", ""))}, "a.cedar.json"),
        ({"sub/a.cedarentities.json": "[]"}, "would be ignored"),
        ({"a.avpentities.json": "[]"}, "would be ignored"),
        ({"a.cedar.json.txt": AS_SET}, "would be ignored"),
        ({"a.cedarentities.json": refund_has(a=1), "entities.json": refund_has(a=2)}, "also at a.cedarent"),
    ],
)
def test_what_cannot_be_loaded_is_refused(folder, files, message):
    with pytest.raises(PolicyError, match=message):
        Governor.from_policy_dir(path := folder(PERMIT, files))
    assert check(path).count_of("error")


@pytest.mark.parametrize("name", ["app.cedarschema", "cedarschema.json", "a/b.cedartemplatelinks.json"])
def test_a_schema_loads_with_a_warning(folder, capsys, name):
    path = folder(PERMIT, {name: "entity User;"})
    assert Governor.from_policy_dir(path).status.warnings[0].startswith(f"{name}: has no effect")
    assert "policy_warning" in capsys.readouterr().err
    assert (check(path).count_of("warning"), check(path).count_of("error")) == (1, 0)


@pytest.mark.parametrize(
    "test",
    [
        "resource.blocked.contains(principal)",
        "principal in resource.blocked",
        "resource.team.lead == principal && principal.id != context.args.id",
        "resource.team.lead.id == principal.id",
        'resource.blocked.contains({type: "User", id: principal.id})',
    ],
)
def test_a_bare_uid_is_what_the_policies_use_it_as(folder, test):
    files = {"entities.json": refund_has(blocked=[ALICE], team={"lead": ALICE})}
    governor = Governor.from_policy_dir(folder(PERMIT + BLOCKED(test), files))
    asked = [
        governor.authorize_tool("refund", {"id": ""}, principal=who, raise_on_deny=False)
        for who in ("alice", "bob")
    ]
    assert [(each.allowed, each.errors) for each in asked] == [(False, ()), (True, ())]


def test_a_bare_uid_cannot_be_both(folder):
    tests = BLOCKED("resource.owner == principal") + BLOCKED('resource.owner.id == "bob"')
    with pytest.raises(PolicyError, match="__entity"):
        Governor.from_policy_dir(folder(PERMIT + tests, {"entities.json": refund_has(owner=ALICE)}))
