"""Judges trained models: `evaluate` (judging.py) and `importance` (shuffling.py).

A `Candidate` gives the labels, weights and scores of each task. A `Partition` sorts the rows into
slices and groups, and the `Predictions` of the task give an `Estimate` for each metric.
"""

from tfext._evaluation.judging import evaluate
from tfext._evaluation.shuffling import importance
