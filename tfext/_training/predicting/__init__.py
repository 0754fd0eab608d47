"""`predict`: a model's scores for a source, beside the ids of its rows.

`scorer.py` turns a model or a path into a `Scorer`, which says what to read and how to score it.
`source.py` runs that over a source, for `evaluate` too. `predict.py` makes a table of the outputs.
"""
