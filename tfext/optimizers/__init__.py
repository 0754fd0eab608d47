"""Keras optimizers whose cost follows the rows that a batch touches, not the size of the table."""

from tfext.optimizers._adagrad import Adagrad, RowwiseAdagrad
from tfext.optimizers._adam import LazyAdam
from tfext.optimizers._ftrl import Ftrl

__all__ = ["Adagrad", "Ftrl", "LazyAdam", "RowwiseAdagrad"]
