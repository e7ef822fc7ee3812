"""Written by tests/benchmarks/lexical_fit.py. A claim whose weighted sum is above 0 scores below 0.5."""

PROSE = {
    "bias": -1.71,
    "missing_share": 0.89,
    "missing_run": 1.08,
    "missing_name": 0.73,
    "nothing_found": 0.43,
    "missing_from_brief_source": 0.96,
    "reordered_from_brief_source": 0.96,
    "missing_adverse_word": 0.77,
    "added_negation": 0.89,
    "flipped_negation": 0.35,
    "added_contrast": 0.73,
    "opposite_word": 0.24,
    "displaced_value": 0.38,
    "displaced_name": 0.4,
    "personal": 1.68,
}

RECORDS = {
    "bias": -2.12,
    "missing_share": 0.92,
    "missing_run": 2.12,
    "missing_name": 1.55,
    "nothing_found": 0.0,
    "missing_words": 2.02,
    "missing_first_word": 0.0,
    "missing_phrase": 0.37,
    "missing_last_word": 1.09,
    "unfounded_promise": 0.0,
    "added_to_list": 0.0,
    "in_place_of_value": 0.96,
    "rival_word": 2.77,
    "missing_reason": 0.51,
    "missing_status": 0.0,
}
