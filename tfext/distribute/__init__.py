"""Training and evaluation on several machines, under any synchronous `tf.distribute` strategy."""

from tfext import layers as _layers
from tfext._compat.training import build_from_one_replica as _build_from_one_replica
from tfext.distribute._fit import evaluate, fit
from tfext.distribute._workers import is_chief

__all__ = ["evaluate", "fit", "is_chief"]

_build_from_one_replica((_layers.DenseFeatures, _layers.LinearFeatures, _layers.SequenceFeatures))
