"""`adapt` and `profile`: statistics from one pass over the data."""
