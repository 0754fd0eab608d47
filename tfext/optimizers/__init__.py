"""Keras optimizers for large tables. All but `Adam` visit only the rows that a batch uses."""

from tfext.optimizers._adagrad import Adagrad, RowwiseAdagrad
from tfext.optimizers._adam import Adam, LazyAdam
from tfext.optimizers._adam import speed_up_adam as speed_up_adam  # For the layers.
from tfext.optimizers._ftrl import Ftrl

__all__ = ["Adagrad", "Adam", "Ftrl", "LazyAdam", "RowwiseAdagrad"]
