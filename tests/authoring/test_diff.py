"""`parapet diff`. Its proofs are held against the real gate."""

import json
import random
import subprocess
import sys

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from parapet.authoring.prove import expressions, outcomes, search
from parapet.authoring.prove.diff import compare
from parapet.authoring.prove.unknowns import UnknownCall, V, Wish
from parapet.control import bundle
from parapet.policy.load.folder import read_folder
from tests.authoring.random_folders import gate_of, random_call, trial
from tests.authoring.test_cookbook import RECIPES
from tests.test_docs import ROOT

ALL = "permit (principal, action, resource);\n"
PAY = 'forbid (principal, action, resource == Tool::"pay") when {{ {} }};\n'.format
HOLD = '@action("review") '


@pytest.fixture
def diff(cli, tmp_path):
    def run(old, new, *options):
        for name, files in (("old", old), ("new", new)):
            (tmp_path / name).mkdir(exist_ok=True)
            for file, text in ({"p.cedar": files} if isinstance(files, str) else files).items():
                (tmp_path / name / file).write_text(text, encoding="utf-8")
        return cli("diff", "old", "new", *options)

    return run


def effects(ran):
    return {(change["old"], change["new"]) for change in ran.json["changes"]}


def test_a_new_grant_is_named_with_its_policy_and_line(diff):
    starter = read_folder(ROOT / "policies")
    wider = {
        **starter,
        "z.cedar": '\n@id("oops") permit (principal, action, resource == Tool::"delete_user");',
    }
    ran = diff(starter, wider)
    assert ran.code == 1
    assert "Now allowed, was denied: tool call" in ran.out and "a user with no role" in ran.out
    assert 'allowed by @id("oops") at z.cedar:2' in ran.out and "1 change, 0 unknown" in ran.out
    assert diff(starter, wider, "--markdown").out.startswith(
        "**Now allowed, was denied: tool call**\n\n    of:"
    )


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("context.args.n > 10", "!(context.args.n <= 10)", set()),
        ("context.args.n > 10", "context.args.n >= 11", {("deny", "allow")}),  # 10.5
        ("context.args has n && context.args.n > 10", "context.args.n > 10", {("allow", "deny")}),
        (
            "1 > 2",
            '1 > 2 && context.args.s == "a"',
            {("allow", "deny")},
        ),  # A wrong type denies, though skipped.
        ('context.args.s like "*@example.com"', 'context.args.s like "*example.com"', {("allow", "deny")}),
        ('context.args.s like "*@example.com"', 'context.args.s like "*@example.*"', {("allow", "deny")}),
        ('context.args.s like "*a.io"', 'context.args.s like "*@a.io"', {("deny", "allow")}),
        ('context.args.s like "a*"', 'context.args.s like "a*b"', {("deny", "allow")}),
        (
            'context.args.s == "\\\\u{41}é\\""',
            'context.args.s == "A"',
            {("deny", "allow"), ("allow", "deny")},
        ),
        ('context.args.l.contains("a")', 'context.args.l.containsAny(["a"])', set()),
        ("context.sum.args.l.price > 5", "context.sum.args.l.price > 7", {("deny", "allow")}),
        (
            'context.args.t < datetime("2030-01-01")',
            'context.args.t.toDate() < datetime("2030-01-01")',
            set(),
        ),
        ("context.now.hour > 17", "context.now.hour > 18", {("deny", "allow")}),
        (
            'context.args.t < datetime("2030-01-01")',
            'context.args.t <= datetime("2030-01-01")',
            {("allow", "deny")},
        ),
    ],
)
def test_edges_are_found_and_each_example_passes_as_a_case(diff, cli, tmp_path, old, new, expected):
    ran = diff(ALL + PAY(old), ALL + PAY(new), "--json")
    assert (effects(ran), ran.json["unknown"], ran.code) == (expected, [], int(bool(expected)))
    for change in ran.json["changes"]:
        (tmp_path / "new" / "a.test.yaml").write_text(f"cases:\n  - {change['yaml']}")
        assert cli("test", "new").code == 0


def test_a_model_that_is_not_named_by_a_string_is_a_call_too(diff):
    permit = 'permit (principal, action, resource is Model) when { context.model == "small" };'
    ran = diff(ALL, ALL + permit, "--json")
    assert (effects(ran), ran.json["unknown"]) == ({("allow", "deny")}, [])


def test_grants_counts_only_looser_outcomes(diff):
    held, stopped = ALL + HOLD + PAY("context.args.n > 10"), ALL + PAY("context.args.n > 10")
    assert diff(held, stopped, "--grants").code == 0
    assert effects(diff(stopped, held, "--grants", "--json")) == {("deny", "review")}


@pytest.mark.parametrize(
    ("added", "gates"),
    [
        ('permit (principal, action == Action::"approve", resource);', {"approve"}),
        ('@self_approve permit (principal, action == Action::"approve", resource);', {"approve", "self-approve"}),
        ('permit (principal, action == Action::"reveal", resource) when { context.kind == "email" };', {"reveal"}),
        ('@stage("post") forbid (principal, action, resource) when { context.groundedness.failed };', {"answer"}),
        ('forbid (principal, action == Action::"tool_call", resource) when { context.injection };', {"tool call", "tool result"}),
        ('@mode("shadow") forbid (principal, action, resource);', set()),
    ],
)  # fmt: skip
def test_every_gate_is_compared(diff, added, gates):
    found = diff(ALL, ALL + added, "--json").json
    assert {place["gate"] for change in found["changes"] for place in change["where"]} == gates
    assert found["unknown"] == []


def test_a_change_to_the_hierarchy_is_a_change(diff):
    def folder(parents):
        roles = [{"uid": {"type": "Role", "id": "intern"}, "parents": parents}]
        return {
            "p.cedar": 'permit (principal in Role::"admin", action, resource);',
            "entities.json": json.dumps(roles),
        }

    changes = diff(folder([]), folder([{"type": "Role", "id": "admin"}]), "--json").json["changes"]
    assert [change["case"]["principal"]["roles"] for change in changes] == [["intern"]] * 3
    assert "cause:   the change to entities.json" in diff({}, {}).out
    edited = diff({}, {"z.cedar": PAY("true")}, "--json").json["changes"]
    assert {change["new"]: change["by_entities"] for change in edited} == {"allow": True, "deny": False}


def test_a_review_is_not_blamed_for_a_denial(diff):
    held = HOLD + PAY("true")
    assert "was:     no permit matches\n    now:     held" in diff(held, held + ALL).out
    assert "now:     denied by policy2 at p.cedar:3\n" in diff(ALL + held, ALL + held + PAY("true")).out


@pytest.mark.parametrize(
    "reader",
    [
        PAY("context.args has bcc && context.args.n > 1"),
        PAY('resource in Label::"mail" && context.args has bcc && context.args.n > 1'),
    ],
)
def test_an_argument_that_one_folder_reads_may_be_one_that_the_tool_lacks(diff, app, reader):
    plain = ALL + PAY("context.args.n > 1")
    for ran in (diff(plain, plain + reader), diff(plain + reader, plain, "--grants")):
        assert ran.code == 3 and "reads context.args.bcc" in ran.out and "pass --app" in ran.out
    assert diff(plain, plain + reader, "--grants").code == 0
    options = app("@governed_tool(labels='mail')\ndef pay(n: int): ...")
    assert effects(diff(plain + reader, plain, "--json", *options)) == {("deny", "allow")}


def test_a_lost_review_is_never_the_same(diff):
    one = ALL + HOLD + PAY("context.args.n > 100")
    two = one + HOLD + PAY("context.args.n > 500")
    for ran in (diff(two, one), diff(two, one, "--grants")):
        assert ran.code == 3 and "fewer reviews" in ran.out
    assert diff(one, two).code == 0
    assert diff(two, one + HOLD + PAY("!(context.args.n <= 500)")).code == 0


ALTER = '@stage("pre") @action("alter") @alter_with("redact") permit (principal, action, resource is Model);'
IN_RANGE = 'ip(context.args.host).isInRange(ip("{}"))'.format


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (ALL + PAY(IN_RANGE("10.0.0.0/8")), ALL + PAY(IN_RANGE("10.0.0.0/9")), "not confirmed"),
        (ALL, {"p.cedar": ALL, "checks.toml": 'allow = ["a@example.com"]'}, "checks.toml: allow was added"),
        (ALL + ALTER, ALL, "the alter policy1 at p.cedar:2 was removed"),
        (ALL, "permit (", "syntax error"),
        (ALL, "permit (", "the new folder, new, did not load"),
        ("permit (", ALL, "the old folder, old, did not load"),
    ],
)
def test_what_is_not_modelled_is_unknown_and_never_the_same(diff, old, new, reason):
    ran = diff(old, new)
    assert ran.code == 3 and reason in ran.out


def test_a_hard_case_stops_at_the_time_limit(diff):
    cubes = " + ".join(f"context.args.{x} * context.args.{x} * context.args.{x}" for x in "xyz")
    ran = diff(ALL + PAY(f"{cubes} == 114"), ALL + PAY(f"{cubes} == 114 && false"), "--time-limit", "0.5")
    assert ran.code == 3 and "the time limit of 0.5 s was reached" in ran.out


def test_an_app_settles_the_tools_and_their_arguments(diff, app):
    options = app(
        "@governed_tool(labels='money')\ndef pay(to: str, n: int = 50): ...\n@governed_tool\ndef read(): ..."
    )
    new = ALL + 'forbid (principal, action, resource in Label::"money") when { context.args.n > 10 };'
    (change,) = diff(ALL, new, "--json", *options).json["changes"]
    assert change["where"] == [{"gate": "tool call", "resource": 'Tool::"pay"'}]
    assert change["case"]["args"].keys() == {"to", "n"}
    undeclared = ALL + 'forbid (principal, action, resource == Tool::"remote");'
    assert diff(undeclared, ALL, *options).code == 3


def test_a_bundle_is_compared_as_its_folder(diff, cli, tmp_path):
    diff(ALL, ALL + PAY("true"))
    bundle.write(tmp_path / "old.bundle", bundle.sign({"p.cedar": ALL}, [Ed25519PrivateKey.generate()]))
    assert (cli("diff", "old.bundle", "old").code, cli("diff", "old.bundle", "new").code) == (0, 1)


SHIPPED = {
    "starter": read_folder(ROOT / "policies"),
    "airline": read_folder(ROOT / "examples/airline/policies"),
}
AWAY = {"z.cedar": 'forbid (principal in Role::"away", action, resource);'}


@pytest.mark.parametrize("name", [*SHIPPED, *RECIPES])
def test_nothing_is_unknown_in_what_is_shipped(name):
    files = (SHIPPED | RECIPES)[name]
    found = compare(gate_of(files), gate_of({**files, **AWAY}))
    assert found.changes and not found.unknown


@pytest.mark.parametrize(
    ("test", "odd"),
    [
        ("context.count.args.a == context.count.args.b", V.is_duration),
        ("context.sum.args.a == context.sum.args.b", V.is_string),
        ("context.each.args.a == context.each.args.b", V.is_number),
    ],
)
def test_a_summary_has_its_own_type(test, odd):
    assert found_with(test, odd) is None


@pytest.mark.parametrize("is_time", [V.is_datetime, V.is_duration])
def test_a_time_can_be_written_although_the_solver_would_like_a_vast_one(is_time):
    def vast(call, value):
        for amount in (V.since_1970(value), V.length(value)):
            call.wish(Wish.ORDINARY, amount == 10**17 - 1)

    assert found_with("context.args.a == context.args.b", is_time, vast).case()["args"]["a"] is not None


def found_with(test, is_kind, wish=lambda call, value: None):
    """An example in which the first value that `test` reads is of that kind."""
    book, limit = search.Rulebook(gate_of({"p.cedar": ALL + PAY(test)}).policies), search.TimeLimit(30)
    site = next(each for each in search.sites([book], None) if each.uid == ("Tool", "pay"))
    (rule,) = (rule for rule in book.rules_at(site) if rule.forbids)
    call = UnknownCall(site)
    value = call.value(min(use.path for use in rule.uses.values if len(use.path) == 3))
    call.wishes = [each for each in call.wishes if each[0] is Wish.WRITABLE]
    wish(call, value)
    return search.Solver(call, [book], limit).find(is_kind(value))


def test_a_change_is_found_without_time_for_a_good_example(monkeypatch):
    monkeypatch.setattr("parapet.authoring.prove.search._SECONDS_A_WISH", 0)
    files = read_folder(ROOT / "examples/airline/policies")
    assert compare(gate_of(files), gate_of(files | AWAY)).changes


SEEDS = range(30)
CALLS = [random_call(pick) for pick in [random.Random(0)] for _ in range(250)]


def test_no_call_differs_unless_it_was_reported():
    same = 0
    for seed in SEEDS:
        found, missed = trial(seed, CALLS)
        assert not missed
        same += not (found.changes or found.unknown)
    assert 8 <= same <= 25  # So thousands of calls were compared, and other pairs did differ.


@pytest.mark.parametrize("fault", ["<= is taken for <", "wrong types pass"])
def test_that_property_catches_a_fault_planted_in_the_encoding(monkeypatch, fault):
    if fault == "<= is taken for <":
        monkeypatch.setitem(expressions._ORDER, "less_eq", expressions._ORDER["less"])
    else:
        monkeypatch.setattr(outcomes.Encoding, "_unfit", lambda *_: False)
    assert any(trial(seed, CALLS)[1] for seed in SEEDS)


def test_deciding_a_call_imports_no_solver():
    code = "import sys, parapet; parapet.configure('policies'); assert 'z3' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)
