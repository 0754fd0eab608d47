"""Training and scoring on several machines, under any synchronous `tf.distribute` strategy."""

from tfext._training import evaluate, fit, is_chief, load
from tfext._training import predict_on_workers as predict

__all__ = ["evaluate", "fit", "is_chief", "load", "predict"]
