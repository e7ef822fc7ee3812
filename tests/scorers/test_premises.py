from parapet.scorers.lexical import Evidence
from parapet.scorers.premises import premise_for

FILLER = [f"The depot in district {number} opens early." for number in range(500)]


def test_facts_far_apart_are_brought_together_in_their_order():
    repeats = [f"The courier Marta collected parcel {number} at the depot." for number in range(20)]
    evidence = Evidence([" ".join(["Snow closed the bridge.", *FILLER, *repeats])])
    premise = premise_for(
        "The courier Marta collected the parcel at the depot before snow fell.", evidence, 130
    )
    assert premise.startswith("Snow closed the bridge. The courier Marta")
    assert len(premise) <= 130


def test_the_best_passage_is_kept_whole_whatever_its_length():
    sentence = "The parcel " + "very " * 100 + "slowly reached Lyon."
    assert premise_for("The parcel reached Lyon.", Evidence([*FILLER, sentence]), 100) == sentence


def test_short_sources_are_read_whole_even_without_a_shared_word():
    evidence = Evidence(["It is raining.", "Take a coat."])
    assert premise_for("Wet weather today.", evidence, 100) == "It is raining. Take a coat."
