"""The one model behind all recipes: a sum of wide, deep and pairwise logits."""

from collections.abc import Mapping
from typing import Any, Self

import keras
from keras import ops

from tfext import layers
from tfext.models._classes import Classes
from tfext.models._frames import TakesFrames
from tfext.models._heads import heads_of
from tfext.models._optimizer import WideAndDeepOptimizer, default_optimizer
from tfext.models._tasks import Sizes, Tasks

_PARTS = ("wide", "deep", "fields", "hidden")


@keras.saving.register_keras_serializable("tfext")
class FeatureModel(TakesFrames):
    """A built and compiled model over a dict of features, whose other keys it ignores.

    It adds up the logits of the parts that it is given, and returns float32
    `[batch, num_outputs]`: probabilities, or for regression the predicted values. With
    several tasks it returns a dict of those.

    Args:
        wide: A `LinearFeatures` with `num_outputs` units, summed over all tasks.
        deep: A `DenseFeatures`, which feeds `hidden`.
        fields: A `DenseFeatures` of equally wide columns. They feed `hidden` too, and the products
            of all pairs of them are summed and projected to logits.
        hidden: Any layer from `[batch, width]` to `[batch, units]`. A dense layer follows it.
        task: "binary" for labels 0 and 1, "multiclass" for class ids, or "regression"; or a dict
            of those by name. A row whose label is NaN is then left out of that task alone.
        num_outputs: The number of classes of a multiclass task, or of targets of a regression.
            With several tasks, a dict for those that have more than one.
        **kwargs: The arguments of `keras.Model`, such as `name`.

    >>> deep = tfext.layers.DenseFeatures([fc.numeric_column("age")])
    >>> model = tfext.models.FeatureModel(deep=deep, hidden=keras.layers.Dense(8, "gelu"))
    >>> model.compile(tfext.optimizers.LazyAdam(0.01), metrics=["precision"])
    """

    def __init__(
        self,
        *,
        wide: layers.LinearFeatures | None = None,
        deep: layers.DenseFeatures | None = None,
        fields: layers.DenseFeatures | None = None,
        hidden: keras.layers.Layer | None = None,
        task: Tasks = "binary",
        num_outputs: Sizes = 1,
        **kwargs: Any,
    ) -> None:
        heads = heads_of(task, num_outputs)
        if not (deep or fields) and (hidden or not wide):
            raise ValueError("Give `deep` or `fields`, or else `wide` without `hidden`.")
        if wide and wide.units != heads.width:
            raise ValueError(f"`wide` has units={wide.units}, but num_outputs={num_outputs}.")
        # A mixed policy would otherwise round raw features before the columns see them.
        super().__init__(autocast=False, **kwargs)
        self._heads, self.task, self.num_outputs = heads, heads.task, heads.num_outputs
        self._classes = Classes(heads.task, heads.num_outputs)
        self.wide, self.deep, self.fields, self.hidden = wide, deep, fields, hidden
        self._build_parts()
        self.compile()

    def _build_parts(self) -> None:
        for layer in filter(None, [self.wide, self.deep, self.fields]):
            if not layer.built:
                layer.build(None)
        if self.deep or self.fields:
            width = sum(sum(_widths(layer)) for layer in (self.deep, self.fields) if layer)
            vector = keras.Input((width,))
            self.deep_logits = keras.layers.Dense(self._heads.width, name="deep_logits")
            self.deep_logits(self.hidden(vector) if self.hidden else vector)
        if self.fields:
            # Zeros, because the products of many random vectors would start as loud noise.
            self.pair_logits = keras.layers.Dense(
                self._heads.width, use_bias=False, kernel_initializer="zeros", name="pair_logits"
            )
            self.pair_logits(keras.Input((_widths(self.fields)[0],)))
        self.built = True

    @property
    def feature_columns(self) -> list[Any]:
        """The columns of all parts, each once, to pass to `tfext.data.read`."""
        parts = filter(None, [self.wide, self.deep, self.fields])
        return list(dict.fromkeys(column for part in parts for column in part.feature_columns))

    def call(self, features: Mapping[str, Any], training: Any = None) -> Any:
        """Probabilities, or predicted values, for a dict of features."""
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
        if vectors:
            vector = ops.concatenate(vectors, axis=1)
            if self.hidden:
                vector = self.hidden(vector, training=training)
            logits.append(self.deep_logits(vector))
        return self._heads.outputs(sum(ops.cast(each, "float32") for each in logits))

    def compile(self, optimizer: Any = None, loss: Any = None, **options: Any) -> None:
        """Keras's `compile`, in which whatever is left out suits the task.

        Args:
            optimizer: One for the whole model, or a dict with the key "wide", "deep" or both. By
                default `wide` gets Ftrl and all else Adagrad.
            loss: By default cross-entropy, or for regression the squared error.
            **options: Keras's other arguments. The default metrics follow sample weights; giving
                `metrics` or `weighted_metrics` replaces them. With several tasks, these two,
                `loss` and `loss_weights` are dicts that name the tasks to change.
        """
        if optimizer is None or (isinstance(optimizer, Mapping) and "class_name" not in optimizer):
            optimizer = self._optimizer_of_parts(optimizer or {})
        paired = getattr(optimizer, "inner_optimizer", optimizer)
        if isinstance(paired, WideAndDeepOptimizer):
            paired.assign_wide(self.wide.weights if self.wide else [])
        super().compile(optimizer, **self._heads.compile_options(loss, options))

    def _optimizer_of_parts(self, given: Mapping[str, Any]) -> Any:
        present = {"wide": self.wide, "deep": self.deep or self.fields}
        names = [name for name, part in present.items() if part]
        if not given.keys() <= set(names):
            raise ValueError(f"`optimizer` may have the keys {names}, but has {list(given)}.")
        parts = [given.get(name) or default_optimizer(name) for name in names]
        return WideAndDeepOptimizer(*parts) if len(parts) == 2 else parts[0]

    def compute_loss(
        self,
        x: Any = None,
        y: Any = None,
        y_pred: Any = None,
        sample_weight: Any = None,
        training: bool = True,
    ) -> Any:
        """Keras's loss, over the rows that have a label, after a check of those."""
        if y is None:
            raise ValueError("The data has no labels. Give tfext.data.read its `label`.")
        y, sample_weight = self._heads.for_loss(y, sample_weight, self.loss)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """Keras's metrics, over the rows that have a label."""
        return super().compute_metrics(x, *self._heads.for_metrics(y, y_pred, sample_weight))

    def export(
        self,
        filepath: Any,
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Keras's export, which needs an `input_signature`. Prefer `tfext.export_saved_model`."""
        if input_signature is None:
            raise ValueError(
                f"Keras cannot tell the features of model {self.name!r}. Export it with "
                "tfext.export_saved_model(model, path)."
            )
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def _random_states(self) -> list[keras.Variable]:
        weights = set(map(id, self.weights + self.metrics_variables))
        return [variable for variable in self.variables if id(variable) not in weights]

    def save_own_variables(self, store: Any) -> None:
        """Saves what Keras leaves out: dropout's state and the classes."""
        for number, variable in enumerate(self._random_states()):
            store[str(number)] = variable.numpy()
        self._classes.save(store)

    def load_own_variables(self, store: Any) -> None:
        """Restores the state of dropout, unless the file has it for other layers."""
        self._classes.load(store)
        states = self._random_states()
        if sum(key.isdigit() for key in list(store.keys())) == len(states):
            for number, variable in enumerate(states):
                variable.assign(store[str(number)])

    def get_config(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in _PARTS}
        return {
            "name": self.name,
            "dtype": keras.dtype_policies.serialize(self.dtype_policy),
            "task": self._heads.task,
            "num_outputs": self._heads.num_outputs,
            **keras.saving.serialize_keras_object(parts),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))

    def get_compile_config(self) -> dict[str, Any]:
        return super().get_compile_config() | {"optimizer_built": self.optimizer.built}

    def compile_from_config(self, config: dict[str, Any]) -> None:
        options = keras.saving.deserialize_keras_object(config)
        # Before its first step an optimizer has no state, and loading would warn of the gap.
        was_built = options.pop("optimizer_built", True)
        self.compile(**options)
        if was_built:
            self.optimizer.build(self.trainable_variables)


def _widths(layer: layers.DenseFeatures) -> list[int]:
    return [place.stop - place.start for place in layer.output_slices.values()]
