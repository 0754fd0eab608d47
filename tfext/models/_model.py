"""`FeatureModel`: feature layers, any body, and the head that `task` names."""

from collections.abc import Mapping
from typing import Any, Self, TypeAlias

import keras
import tensorflow as tf
from keras import ops

from tfext import layers
from tfext._columns import FeatureColumn, make_inputs
from tfext._compat import without_copy
from tfext._core import escape, one_of, upgraded, versioned, whole_number
from tfext._training import TASK_KINDS, Batch, by_task, head_for
from tfext.models._ready import ReadyModel, columns_in

Tasks: TypeAlias = str | Mapping[str, str]
Sizes: TypeAlias = int | Mapping[str, int]


@keras.saving.register_keras_serializable("tfext")
class FeatureModel(ReadyModel):
    """A built and compiled model over a dict of features, whose other keys it ignores.

    It adds up the logits of the parts that it is given, and returns float32
    `[batch, num_outputs]`: probabilities, or for regression the predicted values. With
    several tasks it returns a dict of those.

    Args:
        wide: A `LinearFeatures` with `num_outputs` units, summed over all tasks.
        deep: A `DenseFeatures`, which feeds `hidden`.
        fields: A `DenseFeatures` of equally wide columns. They feed `hidden` too, and the products
            of all pairs of them are summed and projected to logits.
        body: Any layer from the dict of features to `[batch, width]`, with feature layers of its
            own inside. It feeds `hidden` too.
        hidden: Any layer from `[batch, width]` to `[batch, units]`. A dense layer follows it.
        task: "binary" for labels 0 and 1, "multiclass" for class ids, or "regression"; or a dict
            of those by name. A row whose label is NaN is then left out of that task alone.
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.
            With several tasks, a dict for those that have more than one.
        **kwargs: The arguments of `keras.Model`, such as `name`.

    >>> deep = tfext.layers.DenseFeatures([fc.numeric_column("age")])
    >>> model = tfext.models.FeatureModel(deep=deep, hidden=keras.layers.Dense(8, "gelu"))
    >>> model.compile(tfext.optimizers.LazyAdam(0.01), metrics=["precision"])
    >>> model.logits({"age": tf.constant([[30.0]])}).shape
    TensorShape([1, 1])
    """

    def __init__(
        self,
        *,
        wide: layers.LinearFeatures | None = None,
        deep: layers.DenseFeatures | None = None,
        fields: layers.DenseFeatures | None = None,
        body: keras.Layer | None = None,
        hidden: keras.Layer | None = None,
        task: Tasks = "binary",
        num_outputs: Sizes = 1,
        **kwargs: Any,
    ) -> None:
        sizes = sizes_of(task, num_outputs)
        width = sum(keras.tree.flatten(sizes))
        if not (deep or fields or body) and (hidden or not wide):
            raise ValueError("Give `deep`, `fields` or `body`, or else `wide` without `hidden`.")
        if wide and wide.units != width:
            raise ValueError(f"`wide` has units={wide.units}, but num_outputs={num_outputs}.")
        # A mixed policy would otherwise round raw features before the columns see them.
        super().__init__(autocast=False, **kwargs)
        self.task, self.num_outputs = task, sizes
        # Saved files find the weights by these names, and by the order in which they are set.
        self.wide, self.deep, self.fields, self.hidden = wide, deep, fields, hidden
        self.body = body
        self._build_parts(width)
        self._set_head_and_compile(head_for(task, sizes))

    def _build_parts(self, width: int) -> None:
        """Builds the given layers, and adds those that give `width` logits."""
        for layer in filter(None, [self.wide, self.deep, self.fields]):
            if not layer.built:
                layer.build(None)
        if "deep" in self.sides:
            widths = [sum(_widths(layer)) for layer in (self.deep, self.fields) if layer]
            if self.body:
                widths.append(self.body(make_inputs(columns_in(self.body))).shape[-1])
            vector = keras.Input((sum(widths),))
            self.deep_logits = keras.layers.Dense(width, name="deep_logits")
            self.deep_logits(self.hidden(vector) if self.hidden else vector)
        if self.fields:
            # Zeros, because the products of many random vectors would start as loud noise.
            self.pair_logits = keras.layers.Dense(
                width, use_bias=False, kernel_initializer="zeros", name="pair_logits"
            )
            self.pair_logits(keras.Input((_widths(self.fields)[0],)))

    @property
    def sides(self) -> list[str]:
        """Which of "wide" and "deep" it has. Each may have an optimizer of its own."""
        parts = {"wide": self.wide, "deep": self.deep or self.fields or self.body}
        return [side for side, part in parts.items() if part]

    def _wide_weights(self) -> list[keras.Variable]:
        return self.wide.weights if self.wide else []

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns of all parts, each once, to pass to `tfext.data.read`."""
        return columns_in(self.wide, self.deep, self.fields, self)

    @property
    def is_untrained(self) -> bool:
        """Whether its logits mean nothing yet: it has neither trained nor been given weights."""
        at_zero = [self.deep_logits.bias.value] if "deep" in self.sides else []
        if self.wide:  # Not the tables of its embedding columns, which start at random.
            plan = self.wide.plan
            tables = {plan.tables_of(column)["weights"].table for column in plan.columns}
            at_zero += [self.wide.bias.value, *(table.variable() for table in tables)]
        return not any(tf.math.count_nonzero(without_copy(each)) for each in at_zero)

    def logits(self, features: Batch, training: bool | None = None) -> tf.Tensor:
        """The sum of the parts' logits, as float32 `[batch, num_outputs]` for all tasks.

        Args:
            features: A dict of features, as for calling the model.
            training: Whether to apply dropout, as in Keras.
        """
        logits, vectors = [], []
        if self.wide:
            logits.append(self.wide(features, training=training))
        if self.deep:
            vectors.append(self.deep(features, training=training))
        if self.fields:
            stack = self.fields(features, training=training, output_mode="stack")
            # The sum of the products of all pairs, in time linear in the number of fields.
            pairs = (ops.square(ops.sum(stack, 1)) - ops.sum(ops.square(stack), 1)) / 2
            logits.append(self.pair_logits(pairs))
            vectors.append(ops.reshape(stack, (-1, stack.shape[1] * stack.shape[2])))
        if self.body:
            vectors.append(ops.cast(self.body(features, training=training), self.compute_dtype))
        if vectors:
            vector = ops.concatenate(vectors, axis=1)
            if self.hidden:
                vector = self.hidden(vector, training=training)
            logits.append(self.deep_logits(vector))
        return sum(ops.cast(each, "float32") for each in logits)

    def get_config(self) -> dict[str, Any]:
        parts = {"wide": self.wide, "deep": self.deep, "fields": self.fields, "hidden": self.hidden}
        if self.body:
            parts["body"] = self.body
        config = {
            "name": self.name,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            **keras.saving.serialize_keras_object(
                {"task": self.task, "num_outputs": self.num_outputs} | parts
            ),
        }
        return versioned(config)

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = upgraded("model", config)
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))


def sizes_of(task: Tasks, num_outputs: Sizes) -> Sizes:
    """Checks the two arguments, and returns `num_outputs` with a number for every task."""
    if not isinstance(task, Mapping):
        return _size_of(task, num_outputs, None)
    if not task or not all(isinstance(name, str) and name for name in task):
        raise ValueError(
            '`task` must map names to kinds, as in {"click": "binary", "stars": "regression"}. '
            f"Received: task={task!r}"
        )
    for name in task:
        if escape(name) != name:
            raise ValueError(
                f"Keras cannot name a loss after the task {name!r}. Use ASCII letters and "
                "digits, and after the first one `_`, `.` or `-`. Its label may keep its "
                f"name, as in fit(frame, {{'my_task': {name!r}}})."
            )
    if not isinstance(num_outputs, Mapping) and num_outputs != 1:
        raise ValueError(
            "With several tasks, `num_outputs` names those that have more than one, as in "
            f"{ {next(iter(task)): num_outputs} }. Received: num_outputs={num_outputs!r}"
        )
    sizes = by_task("num_outputs", num_outputs, dict.fromkeys(task, 1))
    return {name: _size_of(kind, sizes[name], name) for name, kind in task.items()}


def _size_of(kind: str, size: object, name: str | None) -> int:
    argument = "task" if name is None else f"task[{name!r}]"
    one_of(argument, kind, TASK_KINDS)
    subject = f"{kind} task" if name is None else f"{kind} task {name!r}"
    if kind == "binary" and size != 1:
        raise ValueError(
            f'A {subject} has one output. For more classes, give task="multiclass". '
            f"Received: num_outputs={size!r}"
        )
    minimum, counted = (2, "classes") if kind == "multiclass" else (1, "targets")
    owner = f"The number of {counted} of a {subject}"
    return whole_number("num_outputs", size, minimum=minimum, owner=owner)


def _widths(layer: layers.DenseFeatures) -> list[int]:
    return [place.stop - place.start for place in layer.output_slices.values()]
