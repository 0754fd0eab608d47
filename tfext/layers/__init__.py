"""Keras 3 layers over a dict of features, and layers that let the features' vectors interact.

All features of a batch must have the same number of rows. Ids of rank 3 or more are pooled along
their last axis, so `DenseFeatures` refuses a row of several lists. Calling a model, unlike a layer,
refuses lists of strings and text Series with nulls. A plain `keras.Input` takes sparse ids if only
feature layers read it, and otherwise needs `sparse=True`.

Under mixed precision, a Keras layer that serves as a `normalizer_fn` needs `dtype="float32"`. Do
not set the model's `dtype_policy` to "float32", or `compile` leaves out the loss scaling.

## On a GPU

In a model with `SequenceFeatures`, a masked `LSTM` or `GRU` runs without cuDNN, which refuses an
empty sequence. If none of yours is empty, pass `use_cudnn=True`.

After `enable_op_determinism()`, TensorFlow's source refuses these ops on a GPU. So use `split()`
with XLA there, or `fuse=False` with a Keras optimizer. On a CPU, all ops are deterministic.

| Lookup | Always refused | Refused by builds without deterministic segment sums |
|---|---|---|
| Lists, fused | `SparseTensorDenseMatMul`, `DenseBincount` | |
| `fuse=False` | | `UnsortedSegmentSum` |
| `split()`'s second stage | | `UnsortedSegmentSum` |
| Weighted lists, in addition | | `UnsortedSegmentSum` |
| tfext's optimizers, without XLA | `SparseTensorDenseMatMul` | |
"""

from tfext.layers._base import FeatureLayer as FeatureLayer
from tfext.layers._base import feature_layers as feature_layers
from tfext.layers._base import plan_of as plan_of
from tfext.layers._base import tables_from as tables_from
from tfext.layers._dense import DenseFeatures
from tfext.layers._functions import input_layer as input_layer
from tfext.layers._functions import linear_model as linear_model
from tfext.layers._inputs import InputSpec as InputSpec
from tfext.layers._inputs import with_blank_rows as with_blank_rows
from tfext.layers._interactions import COUNTERS as COUNTERS
from tfext.layers._interactions import CandidateAttention, CrossNetwork, InBatchNegatives
from tfext.layers._linear import LinearFeatures
from tfext.layers._loading import all_or_nothing as all_or_nothing
from tfext.layers._loading import check_fingerprints as check_fingerprints
from tfext.layers._loading import fingerprints as fingerprints
from tfext.layers._loading import finish_load as finish_load
from tfext.layers._sequence import SequenceFeatures

# The other names are for the packages above.
__all__ = [
    "CandidateAttention",
    "CrossNetwork",
    "DenseFeatures",
    "InBatchNegatives",
    "LinearFeatures",
    "SequenceFeatures",
]
