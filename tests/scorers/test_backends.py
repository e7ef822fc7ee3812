import subprocess
import sys
from types import SimpleNamespace

import pytest

from parapet.errors import Refusal
from parapet.scorers import HHEM, NLI, Grounding, Lexical, NLIJudge, Scorers, SLMJudge

RULES = {"legal": "This text gives legal advice.", "rude": "This text is rude."}


def scorer_returning(verdict):
    return Scorers(groundedness=SimpleNamespace(score=lambda answer, sources: verdict))


def judge_returning(verdicts):
    return Scorers(judge=SimpleNamespace(judge=lambda answer, violations: verdicts))


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("choice", [{"groundedness": "slm"}, {"judge": "lexical"}, {"judge": ""}])
def test_an_unknown_name_lists_the_known_ones(choice):
    with pytest.raises(ValueError, match=r"unknown .* choose .*nli"):
        Scorers(**choice)


class AsyncJudge:
    async def judge(self, answer, violations): ...


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"groundedness": object()}, r"method score\(\)"),
        ({"groundedness": None}, r"method score\(\)"),
        ({"judge": Lexical()}, r"method judge\(\)"),
        ({"groundedness": Lexical}, "an instance"),
        ({"judge": AsyncJudge()}, "synchronous"),
    ],
)
def test_an_object_must_follow_the_protocol(choice, message):
    with pytest.raises(TypeError, match=message):
        Scorers(**choice)


@pytest.mark.parametrize("backend", [Lexical, NLI, HHEM, NLIJudge, SLMJudge])
@pytest.mark.parametrize("threshold", [0, -1, 1.5, float("nan"), True])
def test_a_threshold_that_would_switch_the_check_off_is_refused(backend, threshold):
    with pytest.raises(ValueError, match="threshold"):
        backend(threshold=threshold)


@pytest.mark.parametrize(
    "verdict",
    [
        None,
        True,
        0.9,
        SimpleNamespace(failed=False),
        Grounding(float("nan"), 0.5),
        Grounding(float("inf"), 0.5),
        Grounding(87, 0.5),
        Grounding(0.1, -1),
        Grounding("0.9", "0.5"),
        Grounding(True, 0.5),
    ],
)
def test_an_unclear_grounding_is_refused(verdict):
    with pytest.raises(Refusal):
        scorer_returning(verdict).ground("answer", ["source"])


def test_a_clear_grounding_is_passed_on():
    assert scorer_returning(Grounding(0.2, 0.5)).ground("answer", []).failed
    assert not scorer_returning(Grounding(1, 0.5)).ground("answer", []).failed


@pytest.mark.parametrize(
    "verdicts",
    [
        None,
        False,
        [],
        {},
        {"legal", "rude"},
        {"legal": False},
        {"legal": False, "rude": None},
        {"legal": False, "rude": "no"},
        {"legal": False, "rude": 0},
        {"legal": False, "rude": False, "my private answer": True},
    ],
)
def test_an_unclear_judgement_is_refused_without_quoting_it(verdicts):
    with pytest.raises(Refusal) as refused:
        judge_returning(verdicts).violations("my private answer", RULES)
    assert "private" not in str(refused.value)


def test_a_clear_judgement_gives_the_names():
    assert judge_returning({"legal": True, "rude": False}).violations("answer", RULES) == {"legal"}


def test_a_judge_cannot_remove_a_rule():
    rules = dict(RULES)
    forgetful = SimpleNamespace(judge=lambda answer, violations: violations.clear() or {})
    with pytest.raises(Refusal):
        Scorers(judge=forgetful).violations("answer", rules)
    assert rules == RULES


def test_only_the_lexical_scorer_is_quick():
    assert not Scorers().is_slow({"groundedness"})
    assert not Scorers(groundedness=Lexical(threshold=0.3)).is_slow({"groundedness"})
    assert not Scorers(groundedness="nli").is_slow(set())
    assert Scorers().is_slow({"groundedness", "judge"})
    assert Scorers(groundedness="nli").is_slow({"groundedness"})
    assert scorer_returning(None).is_slow({"groundedness"})


def test_only_the_backends_that_policies_read_are_warmed():
    warmed = []
    scorers = Scorers(
        groundedness=SimpleNamespace(score=print, warm=lambda: warmed.append("groundedness")),
        judge=SimpleNamespace(judge=print, warm=lambda: warmed.append("judge")),
    )
    scorers.warm({"judge"})
    assert warmed == ["judge"]


@pytest.mark.parametrize("name", ["lexical", "nli", "hhem"])
def test_without_sources_only_an_answer_that_claims_nothing_passes(name):
    scorers = Scorers(groundedness=name)
    assert scorers.ground("Your order has shipped.", []).failed
    assert scorers.ground("Your order has shipped.", ["", " "]).failed
    assert not scorers.ground("Hello! How can I help?", []).failed


def test_choosing_backends_imports_nothing_heavy():
    loaded = python(
        "import sys; from parapet.scorers import Scorers; Scorers(groundedness='nli', judge='slm');"
        "print(*sys.modules)"
    ).split()
    assert "parapet.scorers.backends" in loaded
    assert not {"torch", "http.client", "parapet.scorers.lexical"} & set(loaded)


@pytest.mark.parametrize(
    ("key", "name"), [("groundedness", "nli"), ("groundedness", "hhem"), ("judge", "nli"), ("judge", "slm")]
)
def test_a_missing_extra_names_its_install_command(key, name):
    printed = python(
        "import sys; sys.modules['torch'] = None\n"
        "from parapet.errors import MissingExtra; from parapet.scorers import Scorers\n"
        f"try: Scorers({key}={name!r}).require({{{key!r}}})\n"
        "except MissingExtra as error: print(error)"
    )
    assert 'pip install ".[models]"' in printed
