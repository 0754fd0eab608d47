"""Several tasks that train together."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext.estimator._base import chosen_predictions
from tfext.estimator._heads.base import (
    DEFAULT_SIGNATURE,
    BuiltInHead,
    Head,
    Logits,
    Metrics,
    Penalties,
    penalized,
)
from tfext.estimator._input import Features, Labels, ModeKeys
from tfext.estimator.export import ExportOutput, PredictOutput


class MultiHead(BuiltInHead):
    """Heads whose losses add up. `Head` has its methods.

    Labels are a dict by the heads' names. Logits are such a dict too, or lie side by side. The key
    of a prediction is a pair, such as `("sold", "probabilities")`.

    Args:
        heads: Each with a name of its own. The first gives an export's default signature.
        head_weights: A factor for each head's loss; by default 1.

    >>> sold = tfext.estimator.BinaryClassHead(name="sold")
    >>> head = tfext.estimator.MultiHead([sold, tfext.estimator.RegressionHead(name="price")])
    >>> head.predictions([[0.0, 5.0]])["price", "predictions"].numpy().item()
    5.0
    """

    def __init__(self, heads: Sequence[Head], head_weights: Sequence[float] | None = None) -> None:
        # Typed loosely: the methods for many batches are called only if every head is built in.
        self._heads: dict[str, Any] = {head.name: head for head in heads if head.name}
        if not heads or len(self._heads) != len(heads):
            names = [head.name for head in heads]
            raise ValueError(f"Give one or more heads, each with a name of its own. Got: {names}")
        if head_weights and len(head_weights) != len(heads):
            raise ValueError(f"There are {len(heads)} heads, but head_weights={head_weights}.")
        self._head_weights = list(head_weights or [1.0] * len(heads))

    @property
    def name(self) -> str:
        return "_".join(self._heads)

    @property
    def logits_dimension(self) -> int:
        return sum(head.logits_dimension for head in self._heads.values())

    @property
    def loss_reduction(self) -> str:
        first, *others = dict.fromkeys(head.loss_reduction for head in self._heads.values())
        if others:
            raise ValueError(f"The heads have different loss reductions: {[first, *others]}.")
        return first

    def loss(
        self,
        labels: Labels,
        logits: Logits,
        features: Features | None = None,
        mode: str | None = None,
        regularization_losses: Penalties = None,
    ) -> tf.Tensor:
        losses = [
            head.loss(labels=own_labels, logits=own_logits, features=features, mode=mode)
            for _, head, own_labels, own_logits in self._each(labels, logits)
        ]
        return penalized(self._total(losses), regularization_losses)

    def predictions(
        self, logits: Logits, keys: Sequence[Any] | None = None
    ) -> dict[tuple[str, str], tf.Tensor]:
        found = {
            (name, key): value
            for name, own in self._split(logits).items()
            for key, value in self._heads[name].predictions(own).items()
        }
        return chosen_predictions(found, keys or ())

    def metrics(self, regularization_losses: Penalties = None) -> Metrics:
        keys = [f"loss/{name}" for name in self._heads]
        if regularization_losses:
            keys.append(self._summary_key("regularization_loss"))
        found = {key: keras.metrics.Mean(dtype="float32") for key in keys}
        for head in self._heads.values():
            found |= head.metrics()
        return found

    def update_metrics(
        self,
        eval_metrics: Metrics,
        features: Features,
        logits: Logits,
        labels: Labels,
        regularization_losses: Penalties = None,
    ) -> Metrics:
        for name, head, own_labels, own_logits in self._each(labels, logits):
            loss = head.loss(labels=own_labels, logits=own_logits, features=features)
            eval_metrics[f"loss/{name}"].update_state(loss)
            head.update_metrics(eval_metrics, features, own_logits, own_labels)
        if regularization_losses:
            penalty = tf.add_n(regularization_losses)
            eval_metrics[self._summary_key("regularization_loss")].update_state(penalty)
        return eval_metrics

    def _export_outputs(
        self, features: Features, logits: Logits, predictions: Mapping[Any, tf.Tensor]
    ) -> dict[str, ExportOutput]:
        found: dict[str, ExportOutput] = {}
        for name, own in self._split(logits).items():
            spec = self._heads[name].create_estimator_spec(features, ModeKeys.PREDICT, own)
            found.setdefault(DEFAULT_SIGNATURE, spec.export_outputs[DEFAULT_SIGNATURE])
            for key, output in spec.export_outputs.items():
                found[name if key == DEFAULT_SIGNATURE else f"{name}/{key}"] = output
        together = {f"{name}/{key}": value for (name, key), value in predictions.items()}
        return found | {"predict": PredictOutput(together)}

    def _compare(self, features: Features, labels: Labels, logits: Logits) -> dict[str, Any]:
        found = {}
        for name, head, own_labels, own_logits in self._each(labels, logits):
            compared = head._compare(features, own_labels, own_logits)
            found[name] = head._reduce(compared)[None], compared
        return found

    def _reduce(self, compared: Mapping[str, Any]) -> tf.Tensor:
        return self._total([compared[name][0][0] for name in self._heads])

    def _measure(self, metrics: Metrics, compared: Mapping[str, Any]) -> None:
        for name, (losses, own) in compared.items():
            metrics[f"loss/{name}"].update_state(losses)
            self._heads[name]._measure(metrics, own)

    def _training_scope(self, own_scope: str) -> str:
        return f"training_{len(self._heads)}"  # In TensorFlow, each head took a name before it.

    def _is_unchanged(self) -> bool:
        heads = self._heads.values()
        are_built_in = all(isinstance(h, BuiltInHead) and h._is_unchanged() for h in heads)
        return are_built_in and super()._is_unchanged()

    def _total(self, losses: Sequence[tf.Tensor]) -> tf.Tensor:
        pairs = zip(self._head_weights, losses, strict=True)
        return tf.add_n([weight * loss for weight, loss in pairs])

    def _split(self, logits: Logits) -> dict[str, tf.Tensor]:
        if isinstance(logits, Mapping):
            return self._by_task("logits", logits)
        widths = [head.logits_dimension for head in self._heads.values()]
        return dict(zip(self._heads, tf.split(logits, widths, axis=-1), strict=True))

    def _by_task(self, subject: str, given: Labels | Logits) -> dict[str, tf.Tensor]:
        if not isinstance(given, Mapping) or self._heads.keys() - given.keys():
            found = f"the keys {list(given)}" if isinstance(given, Mapping) else "no dict"
            raise ValueError(f"The {subject} must be a dict with {list(self._heads)}. Got {found}.")
        return {name: given[name] for name in self._heads}

    def _each(self, labels: Labels, logits: Logits) -> Iterator[tuple[str, Any, Labels, Logits]]:
        """Each task's name, head, labels and logits."""
        own_labels, own_logits = self._by_task("labels", labels), self._split(logits)
        for name, head in self._heads.items():
            yield name, head, own_labels[name], own_logits[name]
