"""Written by tests/benchmarks/lexical_fit.py. A weighted sum above 0 scores below 0.5."""

PROSE = {
    "bias": -1.63,
    "missing_share": 0.89,
    "missing_run": 1.08,
    "missing_name": 0.75,
    "nothing_found": 0.42,
    "missing_from_brief_source": 0.94,
    "reordered_from_brief_source": 0.89,
    "added_negation": 0.86,
    "flipped_negation": 0.47,
    "added_contrast": 0.71,
    "displaced_value": 0.73,
    "displaced_name": 0.35,
    "personal": 1.68,
}

RECORDS = {
    "bias": -2.94,
    "missing_share": 0.41,
    "missing_run": 0.81,
    "missing_name": 0.69,
    "missing_things": 0.77,
    "missing_words": 0.86,
    "unfounded_phrase": 0.8,
    "missing_complement": 0.84,
    "no_value": 0.82,
    "ends_without_value": 1.4,
    "ends_in_new_word": 1.21,
    "missing_polar_word": 0.6,
    "missing_deed": 0.67,
}
