"""A model as one function of its features, and the Classify and Regress calls that it allows."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import keras
import tensorflow as tf

from tfext._columns import JointVocabulary
from tfext._core import Batch, Repeats, fill_defaults, mark_for_serving
from tfext._tables import QUANTIZED, QuantizedCopies
from tfext._training import activation_of, class_names, named_outputs, score, table_outputs
from tfext.export._interface import ServedFeature
from tfext.layers import feature_layers

_METHODS = {
    "classification": tf.saved_model.CLASSIFY_METHOD_NAME,
    "regression": tf.saved_model.REGRESS_METHOD_NAME,
}
Outputs = dict[str, tf.Tensor]


def method_of(signature: str) -> str:
    """A server answers a call only through a signature that is marked with its method."""
    return _METHODS.get(signature.rpartition("/")[2], tf.saved_model.PREDICT_METHOD_NAME)


class Method(NamedTuple):
    """A Classify or Regress call, answered from one of a model's outputs."""

    kind: str  # "classification" or "regression".
    output: str
    classes: Sequence[object] = ()  # Without names, the classes are their numbers.

    def answer(self, outputs: Mapping[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        output = outputs[self.output]
        output = tf.cast(output[:, None] if output.shape.rank == 1 else output, tf.float32)
        if self.kind == "regression":
            return {tf.saved_model.REGRESS_OUTPUTS: output}
        scores = tf.concat([1 - output, output], 1) if output.shape[1] == 1 else output
        count = scores.shape[1]
        names = [
            str(each) for each in (self.classes if len(self.classes) == count else range(count))
        ]
        return {
            tf.saved_model.CLASSIFY_OUTPUT_CLASSES: tf.tile([names], [tf.shape(scores)[0], 1]),
            tf.saved_model.CLASSIFY_OUTPUT_SCORES: scores,
        }


def methods_for(
    outputs: Mapping[str, tf.Tensor], classes: Mapping[str, Sequence[object]]
) -> dict[str, Method]:
    """The calls that a model's traced outputs allow, by the names of their signatures."""
    found = {}
    for name, output in outputs.items():
        if not (tf.is_symbolic_tensor(output) and output.dtype.is_floating):
            continue
        width = {1: 1, 2: output.shape[1:].num_elements()}.get(output.shape.rank)
        prefix = f"{name}/" if len(outputs) > 1 else ""
        if width == 1:
            found[f"{prefix}regression"] = Method("regression", name)
        if width and activation_of(output):
            found[f"{prefix}classification"] = Method("classification", name, classes.get(name, ()))
    return found


class TracedModel:
    """Traces the model once for each form in which it gets its features.

    Args:
        model: The model.
        offered: The features that it may read.
        optional: Those that it may as well ignore. `features` lacks the ones that it does.
        tables: The dtype of the tables to read the rows from.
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
        self.lookup_tables = [joint.table for _, joint in self._layers if joint]  # Its own.
        # Once the model has been called:
        self.methods: dict[str, Method] = {}  # By signature.
        self.output_names: list[str] = []
        self.activations: dict[str, str | None] = {}  # Of those, as `tfext.predict` names them.
        unread = set(optional) - self._read_keys() if optional else ()
        self.features = {key: each for key, each in offered.items() if key not in unread}
        self._traced = tf.function(self._branch, autograph=False)

    def __call__(
        self,
        values: Mapping[str, Batch],
        context: Collection[str] = (),
        rows: tf.Tensor | None = None,
    ) -> Outputs:
        """The outputs by name. The features in `context` have one row, which stands for `rows`."""
        return self._traced([values[key] for key in self.features], tuple(context), rows)

    def _branch(
        self, listed: list[Batch], context: tuple[str, ...], rows: tf.Tensor | None
    ) -> Outputs:
        """Gives the model a second graph for single values, which need no pooling."""
        values = self._with_shared_defaults(dict(zip(self.features, listed, strict=True)))
        dense = {key: value for key, value in values.items() if isinstance(value, tf.Tensor)}
        singles = {key: value for key, value in dense.items() if self.features[key].was_single}

        def predict(given: dict[str, Batch]) -> Outputs:
            repeats = Repeats()
            repeated = {key: repeats.repeat(given[key], rows) for key in context if key in given}
            return self._predict(given | repeated, repeats)

        def predict_singles() -> Outputs:
            narrow = dict(zip(singles, tf.identity_n(list(singles.values())), strict=True))
            for value in narrow.values():
                value.set_shape([None, 1])
            return predict(values | narrow)

        if not singles:
            return predict(values)
        are_single = tf.reduce_all(tf.equal(tf.stack(shapes_of(singles))[:, 1], 1))
        return tf.cond(are_single, predict_singles, lambda: predict(values))

    def _with_shared_defaults(self, values: dict[str, Batch]) -> dict[str, Batch]:
        """A numeric column's default also serves the other columns of its key, as in `read`."""
        dense = [each.field for each in self.features.values() if each.layout == "dense"]
        shared = [
            field for field in dense if field.shape and (field.crossed or field.keeps_padding)
        ]
        filled = fill_defaults(shared, [values[field.key] for field in shared])
        return values | {field.key: value for field, value in zip(shared, filled, strict=True)}

    def _predict(self, values: dict[str, Batch], repeats: Repeats | None = None) -> Outputs:
        model = self._model
        # The model may take a feature out of the dict, and then make no use of it.
        values = {k: values[k] if k in values else _empty(x) for k, x in self._offered.items()}
        with contextlib.ExitStack() as stack:
            for layer, vocabulary in self._layers:
                stack.enter_context(layer.calls.serving(self._copies, repeats, vocabulary))
            try:
                scores = score(model, values)
            except KeyError as error:
                raise ValueError(
                    f"Model {model.name!r} may read a feature that no column reads: it was given "
                    f"{list(self._offered)} and failed. Give `like`, a dataset or a batch of its "
                    "features."
                ) from error
        outputs = named_outputs(scores)
        self.methods, self.output_names = methods_for(outputs, class_names(model)), list(outputs)
        self.activations = {name: activation_of(x) for name, x in table_outputs(scores).items()}
        return outputs

    def _read_keys(self) -> set[str]:
        """The features from which a path leads to an output."""
        offered = self._offered

        def predict(tensors: list[tf.Tensor]) -> Outputs:
            mark_for_serving()
            pairs = zip(offered.items(), tensors, strict=True)
            return self._predict({key: each.from_padded(tensor) for (key, each), tensor in pairs})

        specs = [tf.TensorSpec([None, *each.row], each.dtype) for each in offered.values()]
        traced = tf.function(predict, autograph=False).get_concrete_function(specs)
        pending, reached = [output.op for output in traced.outputs], set()
        while pending:
            if (op := pending.pop()) not in reached:
                reached.add(op)
                pending += [*(each.op for each in op.inputs), *op.control_inputs]
        inputs = zip(offered, traced.inputs, strict=False)
        return {key for key, tensor in inputs if tensor.op in reached}


def shapes_of(tensors: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
    """In one op for each dtype, since an op for each feature costs as much as its lookup."""
    found: dict[str, tf.Tensor] = {}
    for dtype in dict.fromkeys(tensor.dtype for tensor in tensors.values()):
        alike = {key: tensor for key, tensor in tensors.items() if tensor.dtype == dtype}
        found |= zip(alike, tf.shape_n(list(alike.values())), strict=True)
    return [found[key] for key in tensors]


def _empty(feature: ServedFeature) -> Batch:
    return feature.from_padded(tf.zeros([0, *(size or 1 for size in feature.row)], feature.dtype))
