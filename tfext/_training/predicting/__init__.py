"""`predict`: a model's scores for a source, beside the ids of its rows."""
