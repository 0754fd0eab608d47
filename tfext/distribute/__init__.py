"""Training and scoring on several machines, under any synchronous `tf.distribute` strategy.

All workers get the same logs: exact ones for an epoch, and the replicas' mean for a batch. A worker
whose data has ended takes part with empty batches, so feed a recurrent layer dense or sparse
features: an empty ragged batch has no steps.

## Checkpoints

A checkpoint holds the model, its random state, the optimizer and the place in the input; the last
two checkpoints are kept. `fit` finds its place by reading up to it, which with `steps_per_epoch` is
the whole stream so far. Callbacks start afresh, and the interrupted epoch's metrics cover only its
remaining steps. A checkpoint that is damaged or does not fit the model is an error.

## Sharded tables

- A fused table of 1 MiB or more is sharded; `describe()` shows which are. Give `shard_tables` to
  every layer that reads a shared table. A table that a custom column may read stays whole.
- `model.weights` and `get_weights` give this worker's shard.
- A column of over 2 million weights is initialized in pieces, to other values than in one process.
  That needs a normal, uniform, variance-scaling or constant initializer. For any other, call
  `set_table` or `warm_start` on every worker. A warm start takes 24 bytes a row meanwhile.
- Each worker saves its shard, and a checkpoint counts once all parts are there. If a part is lost,
  the checkpoint before it is used. Any number of workers can restore it.
- Calls wait five minutes for the other workers, or the strategy's `timeout_seconds`. They raise at
  once if another worker has made a different call.
"""

from tfext._training import evaluate, fit, is_chief, load
from tfext._training import predict_on_workers as predict

__all__ = ["evaluate", "fit", "is_chief", "load", "predict"]
