"""`TracedModel`: a model as one function of its features, which all signatures share."""

import contextlib
from collections.abc import Collection, Mapping
from typing import TypeAlias

import keras
import tensorflow as tf

from tfext._columns import JointVocabulary
from tfext._core import AnyFeature, Repeats, fill_defaults, mark_for_serving
from tfext._tables import QUANTIZED, QuantizedCopies
from tfext._training import named_outputs, score
from tfext.export._features import ServedFeature, shapes_of
from tfext.layers import feature_layers

NamedOutputs: TypeAlias = dict[str, tf.Tensor]


class TracedModel:
    """Traces the model once for each form in which it gets its features.

    Args:
        model: A built Keras model.
        offered: The features that it may read.
        optional: The keys of those that are left out of the export if the model ignores them.
        tables: The dtype of the tables to read the rows from.

    Attributes:
        features: The offered features, without the optional ones that the model ignores.
        lookup_tables: The vocabularies' tables that were made for the export.
        outputs: What `score` gave in the latest trace, which tells widths and activations.
    """

    def __init__(
        self,
        model: keras.Model,
        offered: dict[str, ServedFeature],
        optional: Collection[str],
        tables: str,
    ) -> None:
        self._model, self._offered = model, offered
        self._copies = QuantizedCopies(tables) if tables in QUANTIZED else None
        self._layers = [(x, JointVocabulary.of(x.plan.lineage)) for x in feature_layers(model)]
        self.lookup_tables = [joint.table for _, joint in self._layers if joint]
        self.outputs: object = None
        unread = set(optional) - self._read_keys() if optional else ()
        self.features = {key: each for key, each in offered.items() if key not in unread}
        self._function = tf.function(self._score_by_width, autograph=False)

    def __call__(
        self,
        values: Mapping[str, AnyFeature],
        context: Collection[str] = (),
        rows: tf.Tensor | None = None,
    ) -> NamedOutputs:
        """The outputs by name. The features in `context` have one row, which stands for `rows`."""
        listed = [values[key] for key in self.features]
        return self._function(listed, tuple(context), rows if context else None)

    def _score_by_width(
        self, listed: list[AnyFeature], context: tuple[str, ...], rows: tf.Tensor | None
    ) -> NamedOutputs:
        """Scores in one of two graphs. That for one value in each row needs no pooling."""
        values = self._with_shared_defaults(dict(zip(self.features, listed, strict=True)))
        singles = {
            key: value
            for key, value in values.items()
            if self.features[key].was_single and isinstance(value, tf.Tensor)
        }

        def for_any() -> NamedOutputs:
            return self._score(values, context, rows)

        def for_singles() -> NamedOutputs:
            narrow = dict(zip(singles, tf.identity_n(list(singles.values())), strict=True))
            for value in narrow.values():
                value.set_shape([None, 1])
            return self._score(values | narrow, context, rows)

        if not singles:
            return for_any()
        widths = tf.stack(list(shapes_of(singles).values()))[:, 1]
        return tf.cond(tf.reduce_all(tf.equal(widths, 1)), for_singles, for_any)

    def _with_shared_defaults(self, values: dict[str, AnyFeature]) -> dict[str, AnyFeature]:
        """Fills in a numeric column's default for the other columns of its key, as `read` does."""
        dense = [each.field for each in self.features.values() if each.layout == "dense"]
        shared = [each for each in dense if each.shape and (each.crossed or each.keeps_padding)]
        filled = fill_defaults(shared, [values[field.key] for field in shared])
        return values | {field.key: value for field, value in zip(shared, filled, strict=True)}

    def _score(
        self,
        values: dict[str, AnyFeature],
        context: Collection[str] = (),
        rows: tf.Tensor | None = None,
    ) -> NamedOutputs:
        repeats, features = Repeats(), {}
        for key, feature in self._offered.items():
            if key not in values:  # The model may take it out of the dict, and make no use of it.
                no_rows = tf.zeros([0, *(size or 1 for size in feature.row)], feature.dtype)
                features[key] = feature.from_padded(no_rows)
            else:
                features[key] = repeats.repeat(values[key], rows) if key in context else values[key]
        with contextlib.ExitStack() as stack:
            for layer, vocabulary in self._layers:
                stack.enter_context(layer.calls.serving(self._copies, repeats, vocabulary))
            try:
                self.outputs = score(self._model, features)
            except KeyError as error:
                raise ValueError(
                    f"Model {self._model.name!r} may read a feature that no column reads: it was "
                    f"given {list(self._offered)} and failed. Give `like`, a dataset or a batch of "
                    "its features."
                ) from error
        return named_outputs(self.outputs)

    def _read_keys(self) -> set[str]:
        """The keys of the features from which a path in the graph leads to an output."""
        offered = self._offered

        def trial(tensors: list[tf.Tensor]) -> NamedOutputs:
            mark_for_serving()
            pairs = zip(offered.items(), tensors, strict=True)
            return self._score({key: each.from_padded(tensor) for (key, each), tensor in pairs})

        specs = [tf.TensorSpec([None, *each.row], each.dtype) for each in offered.values()]
        traced = tf.function(trial, autograph=False).get_concrete_function(specs)
        pending, reached = [output.op for output in traced.outputs], set()
        while pending:
            op = pending.pop()
            if op not in reached:
                reached.add(op)
                pending += [*(each.op for each in op.inputs), *op.control_inputs]
        inputs = zip(offered, traced.inputs, strict=False)  # Those that follow were captured.
        return {key for key, tensor in inputs if tensor.op in reached}
