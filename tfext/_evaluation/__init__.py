"""Judges trained models: `evaluate` and `importance`."""

from tfext._evaluation.judging import evaluate
from tfext._evaluation.shuffling import importance
