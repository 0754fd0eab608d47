"""Keras optimizers for large tables. All but `Adam` visit only the rows that a batch uses.

A row that a batch uses several times gets one update, from the sum of its gradients. A row with a
gradient of zero counts as used. `clipnorm` clips each column alone, and a shared table as one.
Under a strategy, clipping follows the sum over replicas, so the result is that of one device. Under
XLA, an update to a row that does not exist is ignored. Weights saved with Keras's Adam, Adagrad or
Ftrl also restore the counterpart here.

## Keras's own optimizers

When one trains a feature layer, tfext changes that optimizer object, so that its numbers do not
depend on how the layer stores its tables:

- Repeated rows are summed, and `clipnorm` and `Lamb` treat each column alone.
- `Ftrl` starts each step from the weights as they are. `Adam` and `AdamW` update in place.
- A row that a dynamic vocabulary evicts loses its state.
- Moving averages start at the weights, and again when weights are loaded or set.

`Adafactor` and `Muon` treat a variable as one matrix, so they refuse a fused table. Give the layer
`fuse=False`, or give Muon `exclude_layers=["table_"]`.
"""

from tfext.optimizers._adagrad import Adagrad, RowwiseAdagrad
from tfext.optimizers._adam import Adam, LazyAdam
from tfext.optimizers._base import SPARSE_FINITE_CHECK as SPARSE_FINITE_CHECK
from tfext.optimizers._base import RowOptimizer as RowOptimizer
from tfext.optimizers._base import Slot as Slot
from tfext.optimizers._base import TableOptimizer as TableOptimizer
from tfext.optimizers._ftrl import Ftrl
from tfext.optimizers._keras import adopt as adopt
from tfext.optimizers._keras import build_adopted as build_adopted
from tfext.optimizers._keras import steps_taken
from tfext.optimizers._state import follow_weights as follow_weights
from tfext.optimizers._state import optimizer_tree as optimizer_tree
from tfext.optimizers._state import optimizers_in as optimizers_in
from tfext.optimizers._state import parts_of as parts_of
from tfext.optimizers._state import state_of as state_of

# The other names are for the packages above.
__all__ = ["Adagrad", "Adam", "Ftrl", "LazyAdam", "RowwiseAdagrad", "steps_taken"]
