"""Written by tests/benchmarks/lexical_fit.py. A claim whose weighted sum is above 0 scores below 0.5."""

PROSE = {
    "bias": -1.68,
    "missing_share": 0.9,
    "missing_run": 1.08,
    "missing_name": 0.75,
    "nothing_found": 0.45,
    "missing_from_brief_source": 0.95,
    "reordered_from_brief_source": 0.94,
    "missing_adverse_word": 0.76,
    "added_negation": 0.87,
    "flipped_negation": 0.38,
    "added_contrast": 0.67,
    "opposite_word": 0.22,
    "displaced_value": 0.56,
    "displaced_name": 0.36,
    "personal": 1.68,
}

RECORDS = {
    "bias": -3.53,
    "missing_share": 0.78,
    "missing_run": 1.49,
    "missing_name": 1.92,
    "missing_things": 0.94,
    "missing_words": 1.47,
    "missing_compound": 0.3,
    "unfounded_phrase": 1.4,
    "added_to_list": 0.16,
    "in_place_of_value": 0.95,
    "missing_reason": 0.89,
}
