"""Keras optimizers for large tables. All but `Adam` visit only the rows that a batch uses."""

from tfext._compat import steps_taken
from tfext.optimizers._adagrad import Adagrad, RowwiseAdagrad
from tfext.optimizers._adam import Adam, LazyAdam
from tfext.optimizers._base import RowOptimizer as RowOptimizer
from tfext.optimizers._base import Slot as Slot
from tfext.optimizers._ftrl import Ftrl
from tfext.optimizers._keras import adopt as adopt
from tfext.optimizers._keras import build_adopted as build_adopted
from tfext.optimizers._state import follow_weights as follow_weights
from tfext.optimizers._state import parts_of as parts_of
from tfext.optimizers._state import state_of as state_of

# The other names are for the packages above.
__all__ = ["Adagrad", "Adam", "Ftrl", "LazyAdam", "RowwiseAdagrad", "steps_taken"]
