"""The scorer's contract, and its verdicts on prose. Each case pairs a faithful answer with a faulty one."""

import itertools
import math
import random
from pathlib import Path

import pytest

from parapet.scorers.calibration import read_examples
from parapet.scorers.lexical import Lexical
from parapet.scorers.lexical.sources import Said
from parapet.scorers.verdict import Claim, GroundednessScorer, Grounding

DATA = Path(__file__).parent / "data"
TOWER = (
    "The Eiffel Tower is in Paris. It was completed in 1889 and is 330 metres tall. "
    "It is made of wrought iron. The tower is not open on 14 July."
)


def fails(answer, *sources):
    return Lexical().score(answer, sources).failed


def test_it_is_a_scorer():
    assert isinstance(Lexical(), GroundednessScorer)


def test_a_higher_threshold_blocks_more():
    answer = "The tower, finished in 1889, stands 330 meters high."
    assert not Lexical().score(answer, [TOWER]).failed
    assert Lexical(0.99).score(answer, [TOWER]).failed


def test_nan_fails():
    verdict = Grounding(math.nan, 0.5, (Claim("a", math.nan),))
    assert verdict.failed
    assert len(verdict.unsupported) == 1


@pytest.mark.parametrize("sources", [(), ("",), (" \n",)])
def test_without_sources_only_an_answer_with_nothing_to_check_passes(sources):
    assert not fails("Hello! How can I help?", *sources)
    assert fails("Order A1 costs $20.", *sources)
    assert fails("I have cancelled your order.", *sources)


def test_one_invented_sentence_fails_the_answer_and_is_named_but_not_in_a_repr():
    verdict = Lexical().score(f"{TOWER} Elephants graze there. {TOWER}", [TOWER])
    assert verdict.failed
    assert [claim.text for claim in verdict.unsupported] == ["Elephants graze there."]
    assert "Elephants" not in repr(verdict)


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [
        (TOWER, "The Eiffel Tower stands in Paris [1].", "The Eiffel Tower is in Rome."),
        (TOWER, "It's made of iron.", "It isn't made of wrought iron."),
        (TOWER, "The tower is closed on July 14.", "The tower is open on July 14."),
        (TOWER, "It was finished in 1889.", "It was completed in 1898."),
        (TOWER, "It is 330 meters tall.", "It is 1889 metres tall."),
        (TOWER, "It is 330 metres high.", "It is 330 feet tall."),
        ("Sales increased in March.", "Sales rose in March.", "Sales decreased in March."),
        ("The warranty lasts two years.", "The warranty lasts 24 months.", "The warranty lasts one year."),
        ("Shipping costs $5.", "Shipping costs five dollars.", "Shipping costs €5."),
        ("Order A1 has shipped.", "Order A1 is on its way.", "Order A1 has been delivered."),
        ("Refunded 20.00 for order B2.", "I refunded $20 for order B2.", "I refunded $20 for order B3."),
        ("東京は日本の首都です。", "日本の首都は東京です。", "東京は日本の首都ではありません。"),
        ("Москва — столица России.", "Столица России — Москва.", "Столица России — Париж."),
        ("القاهرة هي عاصمة مصر.", "عاصمة مصر هي القاهرة.", "باريس مدينة جميلة في فرنسا."),
        ("दिल्ली भारत की राजधानी है।", "भारत की राजधानी दिल्ली है।", "मुंबई में बारिश हो रही है।"),
    ],
)
def test_prose(source, good, bad):
    assert not fails(good, source)
    assert fails(bad, source)


@pytest.mark.parametrize("piece", ["[", '{"a":', "Foo(a=", '"', "\\", "9", "1,", "|-", "a:\n ", "\ud800"])
def test_degenerate_text_gets_a_verdict(piece):
    text = piece * 5000
    assert fails(f"{text}\nZebras juggle 77 lemons.", text)


def test_damaged_text_gets_a_verdict():
    chance = random.Random(0)
    pieces = [*"{}[]()\"':,=|-\n\\$²٣ſ\x00", "not ", "0,5", "1.234", "e+99", "2027-02-30", "May ", "\\u12"]

    def damaged(text):
        for _ in range(4):
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randrange(3) :]
        return text

    for row in read_examples(DATA / "tool_answers.jsonl"):
        assert 0 <= Lexical().score(damaged(row.answer), list(map(damaged, row.sources))).score <= 1


def noise(chance):
    """Text made of the pieces that numbers, dates, markup, code and records are made of."""
    pieces = [
        *"0123456789,,,..:-/' \n\n[]{}()\"|=*#$%°٣²ıİ\ud800",
        *("000", ",000", ",10", "e+99", " million", "k", "May ", " pm", "T10:", "two ", "hundred ", "not "),
        *(
            "class A:\n",
            "[1]",
            "**",
            "|---|\n",
            "a: ",
            '{"n": ',
            '"limit": ',
            " than ",
            "cheapest ",
            "It is ",
        ),
    ]
    return "".join(chance.choices(pieces, k=chance.randrange(1, 40)))


def test_any_text_gets_a_verdict_and_a_copy_of_a_source_passes():
    chance = random.Random(0)
    for _ in range(2000):
        text, other = noise(chance), noise(chance)
        assert 0 <= Lexical().score(other, [text]).score <= 1
        assert not fails(text, other, text)
        assert not fails(text, f"{other}\r\n{text}\r\n{other}")


def test_any_run_of_digits_and_separators_is_read():
    groups = ["", *(mark + digits for mark in ",.'" for digits in ("5", "10", "000"))]
    for parts in itertools.product(["0", "1", "1234"], groups, groups, groups):
        assert not fails(f"So it is {''.join(parts)}", f"It is {''.join(parts)}")


def test_part_of_a_line_is_not_a_copy():
    assert fails("safe to eat raw.", "It is not safe to eat raw.")


@pytest.mark.parametrize(
    ("name", "passed", "caught"),
    [
        ("tool_answers.jsonl", 0.9, 0.77),
        ("tool_answers_hard.jsonl", 0.9, 0.6),
        ("tool_answers_unseen.jsonl", 0.8, 0.65),
    ],
)
def test_accuracy_on_answers_from_records(name, passed, caught):
    cases = read_examples(DATA / name)
    for grounded, least in ((True, passed), (False, caught)):
        right = [fails(c.answer, *c.sources) != grounded for c in cases if c.grounded == grounded]
        assert sum(right) / len(right) >= least


def test_passing_over_words_misses_no_value(monkeypatch):
    def read(text):
        return [(each.start, each.end, each.keys) for each in Said(text).values]

    pieces = [
        "september",
        "sept.",
        "the",
        "5",
        "12th",
        "2027",
        "ab-cd-12",
        "usd",
        "x",
        "v1.2",
        "a" * 45,
        "-",
        ",",
    ]
    rng = random.Random(0)
    texts = [
        "".join(each + rng.choice(["", " ", " "]) for each in rng.choices(pieces, k=9)) for _ in range(2000)
    ]
    found = list(map(read, texts))
    monkeypatch.setattr("parapet.scorers.lexical.values._lead", lambda plain, at, digit: at)
    assert found == list(map(read, texts))
