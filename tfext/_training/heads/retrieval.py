"""The head of a model that learns which item answers a query."""

import keras
import tensorflow as tf

from tfext._core import guard_values
from tfext._training.heads.base import CompileOptions, TaskHead, as_floats, as_rows


class RetrievalHead(TaskHead):
    """Outputs the score of a query and an item. Its loss is a softmax over several such scores.

    The first is that of the right answer. A label is the row's reward, which weighs its loss.
    """

    kind, needs_labels = "retrieval", False

    def __init__(self) -> None:
        super().__init__(1)

    def output(self, logits: tf.Tensor) -> tf.Tensor:
        return logits

    def predictions(self, logits: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"logits": logits}

    def metrics(self) -> dict[str, keras.Metric]:
        return {}

    def compile_options(self, options: CompileOptions) -> CompileOptions:
        for name in "loss", "loss_weights", "metrics", "weighted_metrics":
            if options.get(name):
                raise ValueError(
                    f"A retrieval model has a loss of its own and no metrics. Leave `{name}` out, "
                    "and judge the model with tfext.evaluate(model.index(...), rows, label=...)."
                )
        return options

    def _labels(self, labels: tf.Tensor | None, logits: tf.Tensor) -> tf.Tensor:
        if labels is None:
            return tf.ones_like(logits[:, :1])
        rewards = as_floats("The labels", as_rows("The labels", labels, logits, 1))
        is_wrong = ~(tf.math.is_finite(rewards) & (rewards >= 0))
        rule = "A retrieval model's label is a reward of at least 0 that weighs its row. Got: "
        return guard_values(rewards, is_wrong, rewards, rule)

    def losses(self, labels: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
        first = tf.zeros(tf.shape(logits)[:1], tf.int32)
        return labels * tf.nn.sparse_softmax_cross_entropy_with_logits(first, logits)[:, None]
