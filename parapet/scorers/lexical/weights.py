"""Written by tests/benchmarks/lexical_fit.py. A weighted sum above 0 scores below 0.5."""

PROSE = {
    "bias": -1.68,
    "missing_share": 0.88,
    "missing_run": 1.07,
    "missing_name": 0.75,
    "nothing_found": 0.46,
    "missing_from_brief_source": 0.95,
    "reordered_from_brief_source": 0.9,
    "missing_adverse_word": 0.61,
    "added_negation": 0.8,
    "flipped_negation": 0.49,
    "added_contrast": 0.71,
    "opposite_word": 0.36,
    "displaced_value": 0.7,
    "displaced_name": 0.35,
    "personal": 1.69,
}

RECORDS = {
    "bias": -3.45,
    "missing_share": 0.65,
    "missing_run": 1.35,
    "missing_name": 1.95,
    "missing_things": 1.05,
    "missing_words": 1.44,
    "unfounded_phrase": 1.4,
    "added_to_list": 0.32,
    "in_place_of_value": 0.84,
    "missing_reason": 0.8,
}
