"""For random policies, principals and arguments, the gate answers as bare Cedar does on the whole set.

Bare Cedar has no fractions. It is given every number multiplied by `SCALE`, which is exact.
Set PARAPET_FOLDERS to try more folders.
"""

import itertools
import json
import os
import random
import re
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from ipaddress import ip_address, ip_network

import cedarpy
import pytest

from parapet import Entity, Governor, Principal
from parapet.policy import classes, measures

SCALE = 10**6
FOLDERS = int(os.environ.get("PARAPET_FOLDERS", "120"))
REQUESTS = 100
USERS, ROLES, TOOLS, LABELS = ["ann", "bob", "o'neil"], ["r0", "r1", "r2"], ["t0", "t1", "t2"], ["l0", "l1"]
WORDS = ["a", "b", "ab", "aba", "", "ann"]
# All that the gate may refuse where Cedar answers: a wrong type, and arithmetic on a fraction.
REFUSED = re.compile("where the policy expects|differ in type|are not numbers|is a fraction")
ENTITIES = [
    {"uid": {"type": "Role", "id": "r0"}, "parents": [{"type": "Role", "id": "r1"}], "attrs": {}},
    {"uid": {"type": "User", "id": "bob"}, "parents": [{"type": "Role", "id": "r2"}], "attrs": {"team": "a"}},
    {"uid": {"type": "Label", "id": "l0"}, "parents": [{"type": "Label", "id": "l1"}], "attrs": {}},
    {
        "uid": {"type": "Tool", "id": "t0"},
        "parents": [{"type": "Label", "id": "l0"}],
        "attrs": {"owner": {"__entity": {"type": "User", "id": "ann"}}},
    },
    {"uid": {"type": "Org", "id": "o"}, "parents": [], "attrs": {}},
    {"uid": {"type": "Account", "id": "a"}, "parents": [{"type": "Org", "id": "o"}], "attrs": {"team": "a"}},
    {"uid": {"type": "Account", "id": "b"}, "parents": [], "attrs": {"team": "b"}},
]


def atom(rng):
    """A condition. «…» marks a number, and ‹…› a comparison with a decimal."""
    pick = rng.choice
    number = pick(["context.args.n", "context.args.m", "context.args.r.n", "principal.claims.level"])
    if rng.random() < 0.2:
        number = f"context.{pick(['sum', 'min', 'max'])}.args.items.n"
    text = pick(["context.args.s", "context.args.t", "context.args.r.s"] * 2 + ["context.facts.account.team"])
    word, whole = json.dumps(pick(WORDS)), f"«{rng.randint(-2, 3)}»"
    order, compare = pick(["<", "<=", ">", ">="]), pick(["<", "<=", ">", ">=", "==", "!="])
    one_set, other_set = rng.sample(["context.args.tags", "principal.scopes", f"[{text}, {word}]"], 2)
    return pick(
        [
            f"{number} {compare} {whole}",
            f"{whole} {compare} {number}",
            f"{number} {compare} context.args.m",
            f"‹{number} {pick([order, '=='])} {pick(['-0.5', '0.25', '1.0', '1.5001'])}›",
            f"[{whole}, «1»].contains({number})",
            f"{number} + context.args.m {compare} {whole}",
            f"(if context.args.b then {number} else {whole}) {compare} «1»",
            f"{text} {pick(['==', '!='])} {pick([word, 'principal.id', 'context.args.t'])}",
            f'{text} like "{pick(["a*", "*a", "a*a", "*b*", "*", "ab", "a*b*a"])}"',
            f'[{word}, "b"].contains({text})',
            f"[{text}, {word}] == [context.args.t]",
            f"context.args.tags.{pick([f'contains({word})', f'contains({text})', 'isEmpty()'])}",
            f'context.args.tags.{pick(["containsAll", "containsAny"])}([{word}, "a"])',
            f'context.args.tags == [{word}, "a"]',
            f"{one_set}.{pick(['containsAll', 'containsAny'])}({other_set})",
            f"{one_set} == {other_set}",
            f"principal.scopes.contains({text})",
            f"context.args.r == {{n: {whole}, s: {word}}}",
            f"context.args has {pick(['n', 's', 'r.n'])}",
            "context.args.b",
            f"context.count.args.items {compare} {rng.randint(0, 2)}",
            "context.max.args.items has n",
            f"context.each.args.items.s.{pick([f'contains({word})', f'contains({text})', 'isEmpty()'])}",
            f'[{word}, "a"].containsAll(context.each.args.items.s)',
            "context.facts.account "
            + pick(['in Org::"o"', '== Account::"a"', "== context.facts.other", "has team"]),
            f"context.facts.wait {compare} {pick(['context.facts.limit', 'duration(' + json.dumps('1s') + ')'])}",
            f"principal.scopes.contains({word})",
            f"(principal has team && principal.team == {pick([word, text])})",
            f'principal in Role::"{pick(ROLES)}"',
            f'principal == User::"{pick(USERS)}"',
            f'User::"ann" in Role::"{pick(ROLES)}"',
            f"(resource has owner && resource.owner {pick(['== principal', 'in Role::' + json.dumps(pick(ROLES))])})",
            f'[User::"{pick(USERS)}"].contains(principal)',
            f'principal is User in [Role::"{pick(ROLES)}", User::"{pick(USERS)}"]',
            f"[{text}, {word}].contains(context.args.t)",
            f'resource == Tool::"{pick(TOOLS)}"',
            f'resource is Tool in Label::"{pick(LABELS)}"',
        ]
    )


def condition(rng, depth=2):
    if depth == 0 or rng.random() < 0.45:
        return atom(rng)
    a, b, c = (condition(rng, depth - 1) for _ in range(3))
    return rng.choice([f"({a} && {b})", f"({a} || {b})", f"!({a})", f"(if {a} then {b} else {c})"])


def policy(rng):
    pick = rng.choice
    principal = pick(["", "", f' in Role::"{pick(ROLES)}"', f' == User::"{pick(USERS)}"', " is User"])
    resource = pick(["", "", f' == Tool::"{pick(TOOLS)}"', f' in Label::"{pick(LABELS)}"'])
    clauses = "".join(
        f" {pick(['when', 'unless'])} {{ {condition(rng)} }}" for _ in range(pick([0, 1, 1, 1, 2]))
    )
    effect = pick(["permit", "permit", "forbid", '@action("review") forbid']) if clauses else "permit"
    return f'{effect} (principal{principal}, action == Action::"tool_call", resource{resource}){clauses};'


def as_written(text):
    methods = {"<": "lessThan", "<=": "lessThanOrEqual", ">": "greaterThan", ">=": "greaterThanOrEqual"}

    def with_decimal(match):
        path, op, limit = match[1].split()
        return f'{path} == decimal("{limit}")' if op == "==" else f'{path}.{methods[op]}(decimal("{limit}"))'

    return re.sub("[«»]", "", re.sub("‹(.*?)›", with_decimal, text))


def as_scaled(text):
    return re.sub(
        "«(.*?)»",
        lambda match: str(scaled(Decimal(match[1]))),
        re.sub(r"‹(\S+ \S+) (.*?)›", r"\1 «\2»", text),
    )


def scaled(value):
    if isinstance(value, dict):
        return {name: scaled(field) for name, field in value.items() if field is not None}
    if isinstance(value, list | set):
        return list(map(scaled, value))
    return value if isinstance(value, str | bool) else int(Decimal(str(value)) * SCALE)


def request(rng):
    pick = rng.choice

    def number():
        return pick(
            [rng.randint(-3, 4)] * 4
            + [0.25, -0.5, 1.0, 1.5001, 0.999999, Decimal("1.500101"), Decimal("2.00")]
        )

    args = {"n": number(), "m": number(), "s": pick(WORDS), "t": pick(WORDS), "b": rng.random() < 0.5}
    args |= {"tags": set(rng.sample(WORDS, rng.randint(0, 2))), "r": {"n": number(), "s": pick(WORDS)}}
    while rng.random() < 0.15:
        args[pick(list(args))] = pick([None, None, "1", 1, True, {"a"}, {"n": 1}, {}, {"a": False, "b": {}}])
    args["items"] = [{"n": number(), "s": pick(WORDS)} for _ in range(pick([0, 1, 1, 2, 2, 3]))]
    facts = {name: Entity("Account", pick("aabbc")) for name in ("account", "other")}
    facts |= {name: timedelta(seconds=rng.randint(0, 2)) for name in ("wait", "limit")}
    roles = rng.sample(ROLES, rng.randint(0, 2))
    scopes = rng.sample(WORDS, rng.randint(0, 2))
    principal = Principal(pick([*USERS, "eve"]), roles=roles, scopes=scopes, claims={"level": number()})
    return principal, pick(TOOLS), rng.sample(LABELS, rng.randint(0, 1)), args, facts


def summaries(items):
    """Worked out by other means, and nested as the policies spell them."""
    numbers = [scaled(item["n"]) for item in items]
    found = {"count": len(items), "sum": {"n": sum(numbers)}, "each": {"s": [item["s"] for item in items]}}
    found |= {pick.__name__: {"n": pick(numbers)} if numbers else {} for pick in (min, max)}
    return {key: {"args": {"items": value}} for key, value in found.items()}


def fact(value):
    if isinstance(value, Entity):
        return {"__entity": {"type": value.type, "id": value.id}}
    return {"__extn": {"fn": "duration", "arg": f"{value.seconds}s"}}


def decided(governor, principal, tool, labels, args, facts):
    return governor.authorize_tool(
        tool, args, labels=labels, facts=lambda: facts, principal=principal, raise_on_deny=False
    )


def bare_cedar(policies, reviews, principal, tool, labels, args, facts):
    user, resource = {"type": "User", "id": principal.id}, {"type": "Tool", "id": tool}
    attrs = {"id": principal.id, "scopes": principal.scopes, "claims": scaled(dict(principal.claims))}
    entities = [entity for entity in ENTITIES if entity["uid"] not in (user, resource)]
    for uid, kind, parents, own in ((user, "Role", principal.roles, attrs), (resource, "Label", labels, {})):
        declared = next((entity for entity in ENTITIES if entity["uid"] == uid), {"parents": [], "attrs": {}})
        parents = declared["parents"] + [{"type": kind, "id": name} for name in parents]
        entities.append({"uid": uid, "parents": parents, "attrs": declared["attrs"] | own})
    asked = {
        "principal": user,
        "action": 'Action::"tool_call"',
        "resource": resource,
        "context": {"args": scaled(args), "facts": {name: fact(each) for name, each in facts.items()}}
        | summaries(args.get("items", [])),
    }
    whole, permits = (cedarpy.is_authorized(asked, each, entities) for each in policies)
    ids = tuple(sorted(whole.diagnostics.reasons, key=lambda id: int(id.removeprefix("policy"))))
    if whole.diagnostics.errors:
        return "error", ids
    held = ids and reviews.issuperset(ids) and permits.allowed
    return "allow" if whole.allowed else "review" if held else "deny", ids


def compare(folder, folders):
    """Counts of each outcome. Fails on the first disagreement."""
    seen = Counter()
    for seed in range(folders):
        rng = random.Random(seed)
        texts = [policy(rng) for _ in range(rng.randint(1, 6))]
        written = "\n".join(map(as_written, texts))
        governor = Governor.from_policy_dir(folder(written, {"entities.json": json.dumps(ENTITIES)}))
        groups = (texts, [text for text in texts if text.startswith("permit")])
        bare = [cedarpy.PolicySet.from_str(as_scaled("\n".join(group))) for group in groups]
        reviews = {f"policy{position}" for position, text in enumerate(texts) if text.startswith("@action")}
        for _ in range(REQUESTS):
            decision = decided(governor, *(asked := request(rng)))
            expected = bare_cedar(bare, reviews, *asked)
            if decision.errors:
                assert decision.effect == "deny"
                assert expected[0] == "error" or REFUSED.search(decision.reason), (written, asked)
            else:
                assert (decision.effect, decision.determining_policies) == expected, (written, asked)
            seen["error" if decision.errors else decision.effect] += 1
    return seen


def test_gate_agrees_with_bare_cedar(folder):
    seen = compare(folder, FOLDERS)
    share = {effect: count / seen.total() for effect, count in seen.items()}
    assert min(share["allow"], share["deny"]) > 0.2
    assert share["review"] > 0.02


def test_the_comparison_catches_a_wrong_class(folder, monkeypatch):
    monkeypatch.setattr(classes, "matches", lambda pattern, text: text.startswith(pattern[0]))
    with pytest.raises(AssertionError):
        compare(folder, 120)


@pytest.mark.parametrize(
    "test",
    [
        "context.args.tags.containsAll(principal.scopes)",
        "principal.scopes.containsAll(context.args.tags)",
        "context.args.tags.containsAny(principal.scopes)",
        "context.args.tags.contains(context.args.s)",
        '[context.args.s, "a"].containsAll(context.args.tags)',
        'context.args.tags == [context.args.s, "a"]',
        '[[context.args.s, "a"]].contains(context.args.tags)',
    ],
)
def test_every_small_set_agrees_with_bare_cedar(folder, test):
    text = f"permit (principal, action, resource is Tool) when {{ {test} }};"
    governor, bare = Governor.from_policy_dir(folder(text)), [cedarpy.PolicySet.from_str(text)] * 2
    sets = [list(each) for size in range(4) for each in itertools.combinations("abc", size)]
    for tags, scopes, word in itertools.product(sets, sets, "abc"):
        principal, args = Principal("eve", scopes=scopes), {"tags": set(tags), "s": word}
        decision = governor.authorize_tool("t1", args, principal=principal, raise_on_deny=False)
        assert decision.effect == bare_cedar(bare, set(), principal, "t1", [], args, {})[0], (args, scopes)


def test_a_shadow_reports_what_enforcing_it_would_do(folder):
    def load(texts):
        governor = Governor.from_policy_dir(folder("\n".join(texts), {"entities.json": json.dumps(ENTITIES)}))
        governor.add_sink(events.append)
        return governor

    events, seen = [], Counter()
    for seed in range(30):
        rng = random.Random(seed)
        enforced, tried = ([as_written(policy(rng)) for _ in range(3)] for _ in range(2))
        shadowed = load([*enforced, *(f'@id("s{n}") @mode("shadow") {text}' for n, text in enumerate(tried))])
        each_enforced = {f"s{n}": load([*enforced, text]) for n, text in enumerate(tried)}
        for _ in range(40):
            asked = request(rng)
            effects = {name: decided(governor, *asked).effect for name, governor in each_enforced.items()}
            effect = decided(shadowed, *asked).effect
            changes = {name: other for name, other in effects.items() if other != effect}
            assert events[-1]["context"].get("shadow", {}) == changes, (enforced, tried, asked)
            seen.update(changes.values())
    assert seen.keys() == {"allow", "deny", "review"}


# Computed operands. Scaling would move an overflow, so here bare Cedar gets the values as they are.

TOP, EPOCH = 2**63 - 1, datetime(1970, 1, 1, tzinfo=UTC)
LIMITS = [
    {
        "uid": {"type": "User", "id": "ann"},
        "parents": [],
        "attrs": {
            "limit": 1,
            "teams": ["a"],
            "cap": {"n": 2},
            "mixed": {"__entity": {"type": "User", "id": "bob"}, "limit": 1},
        },
    },
    {"uid": {"type": "User", "id": "bob"}, "parents": [], "attrs": {"limit": -2, "teams": ["b", "ab"]}},
    {
        "uid": {"type": "Tool", "id": "t"},
        "parents": [],
        "attrs": {
            "limit": 2,
            "owner": {"__entity": {"type": "User", "id": "bob"}},
            "until": {"__extn": {"fn": "datetime", "arg": "1970-01-01T00:00:00.002Z"}},
            "net": {"__extn": {"fn": "ip", "arg": "10.0.0.0/8"}},
        },
    },
]
ADDRESSES = ["9.255.255.255", "10.0.0.0", "10.0.0.1", "10.255.255.255", "11.0.0.0", "127.0.0.1", "128.0.0.0"]
ADDRESSES += ["224.0.0.0", "240.0.0.0", "0.0.0.1", "255.255.255.255", "::", "::1", "::2", "::a00:1"]
ADDRESSES += ["::ffff:7f00:1", "FF00::", "feff::1", "1:2:3:4:5:6:7::", "::2:3:4:5:6:7:8"]
ODD_ADDRESSES = [
    "010.0.0.1",
    "10.0.0.0/7",
    "10.0.0.1/32",
    "::ffff:10.0.0.1",
    "::1%lo",
    "::1/32",
    "10.0.0",
    "",
]
TIMES = ["1970-01-01", "1969-12-31", "1970-01-01T00:00:00.001Z", "1970-01-01T01:00:00+0100", "1970-01-02"]
ODD_TIMES = [
    "1970-01-01T00:00:00+00:00",
    "1970-01-01T24:00:00Z",
    "1970-02-30",
    "1970-01-01T00:00Z",
    "19700101",
]


def operand(rng, kind, depth=2):
    pick = rng.choice
    if depth and rng.random() < 0.6:
        forms = {
            "n": [
                "(N + N)",
                "(N - N)",
                "(N * N)",
                "(-(N))",
                f"D.to{pick(['Milliseconds', 'Seconds', 'Days'])}()",
            ],
            "t": ["T.offset(D)", "T.toDate()"],
            "d": ["T.durationSince(T)", "T.toTime()"],
        }[kind] + [f"(if context.args.b then {kind.upper()} else {kind.upper()})"]
        return re.sub(r"\b[NTD]\b", lambda hole: operand(rng, hole[0].lower(), depth - 1), pick(forms))
    written = {
        "n": [str(rng.randint(-2, 2)), pick(["principal.limit", "resource.owner.limit", "principal.cap.n"])],
        "t": [f'datetime("{pick(TIMES)}")', pick(["resource.until", "datetime(context.args.day)"])],
        "d": [f'duration("{pick(["1ms", "-1s", "1d", "0ms"])}")'],
    }[kind]
    return pick([f"context.args.{kind}{pick('12')}", pick(written)])


def computed(rng):
    pick, kind = rng.choice, rng.choice("nntd")
    compare = pick(["<", "<=", ">", ">=", "==", "!="])
    address = pick(["context.args.ip", "ip(context.args.host)"])
    test = pick(["isLoopback()", "isMulticast()", "isIpv4()", "isIpv6()", "isInRange(resource.net)"])
    return pick(
        [f"{operand(rng, kind)} {compare} {operand(rng, kind, 1)}"] * 8
        + [
            f"{address}.{test}",
            f'{address}.isInRange(ip("{pick(["10.0.0.1/8", "::/127", "0.0.0.0/0", "10.0.0.1"])}"))',
            f'{address} == ip("{pick(ADDRESSES)}")',
            f"[1, {operand(rng, 'n', 1)}].contains({operand(rng, 'n', 1)})",
            "principal.teams.contains(context.args.s)",
            "context.args.n1 > principal.limit",
        ]
    )


def computed_args(rng, is_exact):
    """Unless `is_exact`, some are values that bare Cedar cannot be given."""
    pick = rng.choice
    numbers = [*range(-2, 3)] * 3 + [TOP, -TOP - 1, 2**32] + ([] if is_exact else [0.5, -1.5, 2.0])
    lengths = [timedelta(milliseconds=each) for each in (0, 1, 2, -1, 999, -999, 1000, -1000, 86_400_000)]
    lengths += [] if is_exact else [timedelta(microseconds=each) for each in (500, 1500, -500, -999_500)]
    args = {"b": rng.random() < 0.5, "s": pick(WORDS), "day": pick(TIMES * 2 + ODD_TIMES)}
    args |= {"host": pick(ADDRESSES + ODD_ADDRESSES), "ip": ip_address(pick(ADDRESSES[:15]))}
    args |= {"ip": ip_network("10.0.0.0/7")} if rng.random() < 0.1 else {}
    for n in "12":
        args |= {f"n{n}": pick(numbers), f"t{n}": EPOCH + pick(lengths), f"d{n}": pick(lengths)}
    return {name: value for name, value in args.items() if rng.random() < 0.95}


def extension(value):
    if isinstance(value, datetime):
        function, text = "datetime", value.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    elif isinstance(value, timedelta):
        function, text = "duration", f"{value // timedelta(milliseconds=1)}ms"
    elif isinstance(value, int | str):
        return value
    else:
        function, text = "ip", str(value)
    return {"__extn": {"fn": function, "arg": text}}


def compare_computed(folder, tests):
    """The share of requests that a remembered answer served. Fails on the first disagreement."""
    asked = remembered = 0
    for seed, test in enumerate(tests):
        rng = random.Random(seed)
        text = f'permit (principal, action == Action::"tool_call", resource) when {{ {test} }};'
        path, bare = folder(text, {"entities.json": json.dumps(LIMITS)}), cedarpy.PolicySet.from_str(text)
        warm, cold = Governor.from_policy_dir(path), Governor.from_policy_dir(path)
        for number in range(REQUESTS):
            user, args = rng.choice(["ann", "bob", "eve"]), computed_args(rng, is_exact := number % 2)
            cold._policies.planner._verdicts.clear()
            known = len(warm._policies.planner._verdicts)
            found, fresh = (
                each.authorize_tool("t", args, principal=user, raise_on_deny=False) for each in (warm, cold)
            )
            assert (found.effect, found.errors) == (fresh.effect, fresh.errors), (test, user, args)
            asked += 1
            remembered += len(cold._policies.planner._verdicts) and known == len(
                warm._policies.planner._verdicts
            )
            if is_exact:
                context = {"args": {name: extension(value) for name, value in args.items()}}
                uids = {
                    "principal": f'User::"{user}"',
                    "action": 'Action::"tool_call"',
                    "resource": 'Tool::"t"',
                }
                answer = cedarpy.is_authorized(uids | {"context": context}, bare, LIMITS)
                expected = (answer.allowed, bool(answer.diagnostics.errors))
                assert (found.allowed, bool(found.errors)) == expected, (test, user, args)
    return remembered / asked


def test_computed_operands_are_classed_and_agree_with_bare_cedar(folder):
    rng = random.Random(0)
    forms = ["{0}", "{0}", "{0} && {1}", "{0} || {1}"]
    tests = [rng.choice(forms).format(computed(rng), computed(rng)) for _ in range(FOLDERS // 2)]
    assert compare_computed(folder, tests) > 0.5


def test_an_entity_beside_other_keys_is_a_record(folder):
    assert compare_computed(folder, ["context.args.n1 > principal.mixed.limit"] * 2) > 0.2  # Only Ann has it.


@pytest.mark.parametrize(
    ("test", "owner", "name", "wrong"),
    [
        ("context.args.n1 * context.args.n2 > 1", measures, "LONG", 2**200),
        ('context.args.d1 < duration("1ms")', measures, "_exactly", measures._whole),
        ("context.args.d1.toSeconds() < 0", measures, "_FUNCTIONS", {"to_seconds": lambda ms: ms // 1000}),
        ("datetime(context.args.day) < resource.until", measures, "_DATETIME", re.compile(".*")),
        ("context.args.ip.isLoopback()", measures, "_IPV6", 0),
        ("context.args.n1 > principal.limit", classes.RequestClasses, "_written", lambda self, expr: 0),
    ],
    ids=["overflow", "milliseconds", "rounding", "formats", "addresses", "attributes"],
)
def test_the_comparison_catches_a_wrong_measure(folder, monkeypatch, test, owner, name, wrong):
    assert compare_computed(folder, [test] * 2) > 0.5
    monkeypatch.setattr(owner, name, wrong)
    with pytest.raises(AssertionError):
        compare_computed(folder, [test] * 2)
