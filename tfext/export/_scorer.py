"""A model as one function of its features, which all signatures call."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._core import Repeats
from tfext._tables import QUANTIZED, QuantizedCopies
from tfext.export._feeds import Feed, input_names, second_stages
from tfext.export._methods import methods_for
from tfext.export._padding import from_padded
from tfext.export._requests import with_shared_defaults
from tfext.export._shapes import shapes_of
from tfext.layers import feature_layers


class Scorer:
    """Traces the model once for each form in which it gets its features.

    Args:
        model: The model.
        offered: The features that it may read.
        doubtful: Those that it may as well ignore. `feeds` lacks the ones that it does.
        tables: The kind of table to read the rows from.
    """

    def __init__(
        self, model: keras.Model, offered: dict[str, Feed], doubtful: Collection[str], tables: str
    ):
        self._model, self._offered = model, offered
        self._copies = QuantizedCopies(tables) if tables in QUANTIZED else None
        self.methods: dict[str, str] = {}  # Known once it has been called.
        unread = set(doubtful) - self._read_keys() if doubtful else ()
        self.feeds = {key: feed for key, feed in offered.items() if key not in unread}
        self._traced = tf.function(self._branch)

    def __call__(
        self, features: Mapping[str, Any], context: Collection[str] = (), rows: Any = None
    ) -> dict[str, tf.Tensor]:
        """The outputs by name. The features in `context` have one row, which stands for `rows`."""
        return self._traced([features[key] for key in self.feeds], tuple(context), rows)

    def _branch(self, values: list[Any], context: tuple[str, ...], rows: Any) -> dict[str, Any]:
        """Gives the model a second graph for single values, which need no pooling."""
        features = with_shared_defaults(self.feeds, dict(zip(self.feeds, values, strict=True)))
        dense = {key: value for key, value in features.items() if isinstance(value, tf.Tensor)}
        singles = {key: value for key, value in dense.items() if self.feeds[key].was_single}

        def predict(given: dict[str, Any]) -> dict[str, tf.Tensor]:
            repeats = Repeats()
            given = given | {k: repeats.repeat(given[k], rows) for k in context if k in given}
            return self._predict(given, repeats)

        def predict_singles() -> dict[str, tf.Tensor]:
            narrow = dict(zip(singles, tf.identity_n(list(singles.values())), strict=True))
            for value in narrow.values():
                value.set_shape([None, 1])
            return predict(features | narrow)

        if not singles:
            return predict(features)
        widths = tf.stack(shapes_of(singles))[:, 1]
        return tf.cond(
            tf.reduce_all(tf.equal(widths, 1)), predict_singles, lambda: predict(features)
        )

    def _predict(
        self, features: dict[str, Any], repeats: Repeats | None = None
    ) -> dict[str, tf.Tensor]:
        model = self._model
        # The model may take a feature out of the dict, and then make no use of it.
        features = {
            k: features[k] if k in features else _empty(f) for k, f in self._offered.items()
        }
        for layer in second_stages(model):
            features = features | layer.split()[0](features, training=False)
        if isinstance(model, keras.Function):
            features = keras.tree.map_structure(features.get, input_names(model))
        try:
            with contextlib.ExitStack() as stack:
                for layer in feature_layers(model):
                    stack.enter_context(layer.calls.serving(self._copies, repeats))
                outputs = _named(model(features, training=False))
        except KeyError as error:
            raise ValueError(
                f"Model {model.name!r} may read a feature that no column reads: it was given "
                f"{list(self._offered)} and failed. Give `like`, a dataset or a batch of its "
                "features."
            ) from error
        self.methods = methods_for(outputs)
        return outputs

    def _read_keys(self) -> set[str]:
        """The features from which a path leads to an output."""
        feeds = self._offered

        def probe(tensors: list[tf.Tensor]) -> dict[str, tf.Tensor]:
            pairs = zip(feeds.items(), tensors, strict=True)
            return self._predict({key: from_padded(feed, tensor) for (key, feed), tensor in pairs})

        specs = [tf.TensorSpec([None, *feed.row], feed.dtype) for feed in feeds.values()]
        traced = tf.function(probe).get_concrete_function(specs)
        pending, reached = [output.op for output in traced.outputs], set()
        while pending:
            if (op := pending.pop()) not in reached:
                reached.add(op)
                pending += [*(each.op for each in op.inputs), *op.control_inputs]
        return {
            key for key, given in zip(feeds, traced.inputs, strict=False) if given.op in reached
        }


def _empty(feed: Feed) -> Any:
    return from_padded(feed, tf.zeros([0, *(size or 1 for size in feed.row)], feed.dtype))


def _named(outputs: Any) -> dict[str, tf.Tensor]:
    named = {}
    for number, (path, value) in enumerate(keras.tree.flatten_with_path(outputs)):
        name = "/".join(map(str, path)) if isinstance(outputs, Mapping) else f"output_{number}"
        is_half = value.dtype in (tf.float16, tf.bfloat16)  # A server's JSON has no such type.
        named[name] = tf.cast(value, tf.float32) if is_half else value
    return named
