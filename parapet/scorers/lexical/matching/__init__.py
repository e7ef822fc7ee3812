"""Step 2: a claim is laid beside the sources, as a `Comparison`.

`matcher` finds each term, and asks `arithmetic` about a number that is not stated. `mentions` tells
which rows of a table the claim names, and `wording` compares it with the closest sentences.
"""
