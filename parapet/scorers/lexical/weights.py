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
    "bias": -3.54,
    "missing_share": 0.71,
    "missing_run": 1.53,
    "missing_name": 1.9,
    "missing_things": 1.0,
    "missing_words": 1.43,
    "unfounded_phrase": 1.28,
    "added_to_list": 0.22,
    "in_place_of_value": 0.96,
    "missing_reason": 0.87,
}
