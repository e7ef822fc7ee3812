"""Step 1: text becomes terms, and the sources become an `Index`.

`records` finds the structure of a source. `terms` reads a sentence or a value, with the help of
`values` for numbers and dates, and `vocabulary` for words. `outcomes` sums up the sources' statuses.
"""
