"""What the feature layers share: a Keras layer around a `Plan`, its calls and its saved state."""

import contextlib
import contextvars
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import (
    Config,
    FeatureColumn,
    Features,
    LayerState,
    as_given,
    decode,
    encode_column,
    name_of,
)
from tfext._compat import (
    Store,
    all_layers,
    creating_variables,
    load_variables,
    only_shapes_matter,
    own_variables,
    save_without_copies,
)
from tfext._core import TextTable, require_tensorflow, suggest, upgraded, versioned
from tfext._tables import Rows, TableFactory, make_table
from tfext.layers._calls import Calls, LayerOutput
from tfext.layers._describe import describe
from tfext.layers._plan import ColumnOutputs, Plan
from tfext.layers._saving import SavedState
from tfext.optimizers import follow_weights

OutputSpec: TypeAlias = tf.TensorSpec | tuple[tf.TensorSpec, ...] | dict[str, tf.TensorSpec]


_table_factory = contextvars.ContextVar[TableFactory]("table_factory", default=make_table)


@contextlib.contextmanager
def tables_from(factory: TableFactory) -> Iterator[None]:
    """Chooses the tables of the layers that a user's function makes, since it takes no argument."""
    token = _table_factory.set(factory)
    try:
        yield
    finally:
        _table_factory.reset(token)


class FeatureLayer(keras.Layer):
    """A layer over a dict of features, whose columns are sorted by name.

    Beside the arguments of `DenseFeatures`, it takes `make_plan`, the class of its `Plan`. A saved
    config adds `tables`, the plan's grouping. The second stage of a split `takes_ids`, and is
    given the `plan` of the layer that it came from.
    """

    def __init__(
        self,
        make_plan: Callable[..., Plan],
        feature_columns: Iterable[FeatureColumn],
        trainable: bool,
        name: str | None,
        fuse: bool,
        *,
        shard_tables: bool = False,
        tables: list[list[str]] | None = None,
        takes_ids: bool = False,
        plan: Plan | None = None,
        **kwargs: Any,
    ) -> None:
        require_tensorflow(type(self).__name__)
        if os.environ.get("TF_USE_LEGACY_KERAS") in ("1", "true", "True"):
            warnings.warn(
                f"{type(self).__name__} is a Keras 3 layer, but TF_USE_LEGACY_KERAS makes tf.keras "
                "Keras 2, whose models cannot hold it. Build the model with `import keras`, or "
                "unset the variable.",
                stacklevel=3,
            )
        if kwargs.pop("partitioner", None) is not None:
            raise ValueError(
                "Keras 3 has no partitioned variables. Leave `partitioner` out. shard_tables=True "
                "divides large tables among the workers of a MultiWorkerMirroredStrategy."
            )
        super().__init__(trainable=trainable, name=name, **kwargs | {"autocast": False})
        self.supports_jit = takes_ids  # XLA has no strings, and would drop the checks of ids.
        self.shard_tables = bool(shard_tables)
        if plan is None:
            state = LayerState(self, table_factory=_table_factory.get())
            plan = make_plan(feature_columns, state, fuse, tables)
        self.plan = plan
        self.calls = Calls(plan, self.name, takes_ids)
        self.saved_state = SavedState(plan, self.name, self._built_variables)
        # Checkpoints and exports find these by the attributes' names, which are saved format.
        self._row_meanings = self.saved_state.in_checkpoints
        self._input_memory = plan.inputs.variables

    def _finish(self, outputs: ColumnOutputs, **options: str | None) -> LayerOutput:
        """The layer's output, from those of all columns."""
        raise NotImplementedError

    def _output_spec(self, **options: str | None) -> OutputSpec:
        """The shapes and dtypes of the layer's outputs."""
        raise NotImplementedError

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns as they were given, sorted by name."""
        return list(self.plan.given)

    def build(self, input_shape: object = None) -> None:
        """Creates the tables, which do not depend on the input."""
        with creating_variables():  # The first call may be inside Dataset.map.
            self.plan.create_state(shard_tables=self.shard_tables)
        if (held := self.saved_state.note_held_objects()) is not None:
            self._column_objects = held  # Checkpoints and exports find them by this name.

    def _ensure_built(self) -> None:
        if not self.built:
            self.build(None)

    @tf.autograph.experimental.do_not_convert  # Nothing here needs it, and it takes seconds.
    def __call__(self, features: Features, *args: Any, **kwargs: Any) -> LayerOutput:
        features = self.calls.select(features)
        self._ensure_built()
        return super().__call__(features, *args, **kwargs)

    def call(self, features: Features, training: bool | None = None) -> LayerOutput:
        """The layer's output for a dict of features."""
        return self._run(features, training)

    def _run(self, features: Features, training: bool | None, **options: str | None) -> LayerOutput:
        if only_shapes_matter():
            # Keras builds a loaded model by calling it with floats for all features, even strings.
            return tf.nest.map_structure(
                lambda spec: tf.compat.v1.placeholder(spec.dtype, spec.shape),
                self._output_spec(**options),
            )
        admit = training is True and self.trainable  # Whether dynamic vocabularies take new ids.
        return self.calls.run(
            features, training, admit, lambda outputs: self._finish(outputs, **options)
        )

    def compute_output_spec(self, features: Features, *args: Any, **kwargs: Any) -> Any:
        """The symbolic outputs, which need no tracing of the columns."""
        self._ensure_built()  # A Sequential inside a functional model calls only this.
        batch = next((value.shape[0] for value in features.values() if value.shape), None)
        kwargs.pop("training", None)
        return tf.nest.map_structure(
            lambda spec: keras.KerasTensor((batch, *spec.shape.as_list()[1:]), spec.dtype.name),
            self._output_spec(**kwargs),
        )

    def compute_output_shape(self, input_shape: object) -> Any:
        """The shapes of the outputs. Only the batch size is taken from the input."""
        batch = next(iter(input_shape.values()))[0] if isinstance(input_shape, dict) else None
        return tf.nest.map_structure(
            lambda spec: (batch, *spec.shape.as_list()[1:]), self._output_spec()
        )

    def split(self) -> tuple[Callable[..., dict[str, tf.Tensor]], Self]:
        """The layer as two stages, `(to_ids, to_vectors)`, so that XLA can compile the second.

        `to_ids(features)` does all string work and checks every id; use it in `Dataset.map`.
        If a column has `dropout`, it also needs `training=True` or `training=False`.
        `to_vectors` is a layer with this one's weights, which takes the dict that `to_ids` gives
        and supports `jit_compile=True`. Splitting it again, as after loading, gives its `to_ids`.

        With several layers, merge their ids: `first_ids(features) | second_ids(features)`. XLA
        compiles once for each shape: lists are padded to a power of two, and you should pad
        sequences to one length. A dynamic vocabulary, or a custom column with trainable variables,
        cannot be split.

        >>> user = fc.embedding_column(fc.categorical_column_with_hash_bucket("user", 99), 4)
        >>> to_ids, to_vectors = tfext.layers.DenseFeatures([user]).split()
        >>> to_vectors(to_ids({"user": ["ann"]})).shape
        TensorShape([1, 4])
        """
        self._ensure_built()
        self.calls.check_splittable()
        second = self
        if not self.calls.takes_ids:
            with tf.init_scope():
                second = self._twin()

        def to_ids(features: Features, *, training: bool | None = None) -> dict[str, tf.Tensor]:
            return second.calls.to_ids(features, training)  # It has the layer's present name.

        return tf.autograph.experimental.do_not_convert(to_ids), second

    def _twin(self) -> Self:
        config = self._config(self.plan.given) | {"takes_ids": True, "plan": self.plan}
        twin = super().from_config(config)
        self.plan.state.attach_all(twin)
        twin.built = True
        return twin

    def describe(self) -> TextTable:
        """Each column's output slice, table and memory, and whether the native kernels train it.

        Print it, or show it in a notebook.

        >>> print(tfext.layers.DenseFeatures([fc.numeric_column("xy", 2)], name="f").describe())
        DenseFeatures 'f'
        ...
        xy      Numeric  0:2
        ...
        """
        return describe(plan_of(self), self, is_split=self.calls.takes_ids)

    def _repr_html_(self) -> str:
        return self.describe()._repr_html_()

    def _rows(self, column: FeatureColumn | str) -> Rows:
        name, tables = name_of(column), plan_of(self).tables
        if name not in tables:
            hint = suggest(name, tables, "tables")
            raise ValueError(f"Layer {self.name!r} has no table for column {name!r}. {hint}")
        return tables[name]

    def get_table(self, column: FeatureColumn | str) -> np.ndarray:
        """A copy of a column's `[num_buckets, dimension]` table.

        >>> day = fc.categorical_column_with_identity("day", 7)
        >>> tfext.layers.LinearFeatures([day]).get_table("day").shape
        (7, 1)

        Args:
            column: The column, or its name.
        """
        return self._rows(column).read()

    def set_table(self, column: FeatureColumn | str, values: np.ndarray) -> None:
        """Replaces a column's table, wherever the layer keeps it.

        >>> day = fc.categorical_column_with_identity("day", 2)
        >>> layer = tfext.layers.LinearFeatures([day])
        >>> layer.set_table(day, [[3], [5]])
        >>> layer({"day": [1]}).numpy()
        array([[5.]], dtype=float32)

        Args:
            column: The column, or its name.
            values: A `[num_buckets, dimension]` array.
        """
        rows, name = self._rows(column), name_of(column)
        if (shape := np.shape(values)) != rows.shape:
            raise ValueError(f"Column {name!r} has a table of shape {rows.shape}, not {shape}.")
        rows.write(values)
        follow_weights([rows.table.variable()])

    def get_tables(self) -> dict[str, np.ndarray]:
        """A copy of every column's table, by column name.

        >>> list(tfext.layers.LinearFeatures([fc.numeric_column("age")]).get_tables())
        ['age']
        """
        return {name: rows.read() for name, rows in sorted(plan_of(self).tables.items())}

    def save_own_variables(self, store: Store) -> None:
        save_without_copies(own_variables(self), store)
        if self.built:
            self.saved_state.save(store)

    def load_own_variables(self, store: Store) -> None:
        self.saved_state.load(store)
        load_variables(self, store)

    def _built_variables(self) -> list[keras.Variable]:
        self._ensure_built()
        return own_variables(self)

    def _config(self, columns: list[FeatureColumn] | list[Config]) -> Config:
        """The constructor's arguments."""
        return {
            **super().get_config(),
            "feature_columns": columns,
            "fuse": self.plan.fuse,
            "tables": [list(names) for names in self.plan.grouping],
            "takes_ids": self.calls.takes_ids,
            **({"shard_tables": True} if self.shard_tables else {}),
        }

    def get_config(self) -> Config:
        columns = [encode_column(as_given(column)) for column in self.plan.columns]
        config, inputs = self._config(columns), self.plan.inputs
        if inputs.conversions():  # A clone gets its weights as arrays, which say nothing.
            config["inputs"] = inputs.get_state()
        return versioned(config)

    @classmethod
    def from_config(cls, config: Config, custom_objects: dict[str, object] | None = None) -> Self:
        config = upgraded("layer", config)
        with keras.saving.custom_object_scope(custom_objects or {}):
            config["feature_columns"] = decode(config["feature_columns"])
        inputs = config.pop("inputs", None)
        layer = super().from_config(config)
        layer.plan.inputs.set_state(inputs)
        return layer

    def get_build_config(self) -> Config | None:
        return {"input_shape": None, "inputs": self.plan.inputs.get_state()} if self.built else None

    def build_from_config(self, config: Config) -> None:
        super().build_from_config(config)
        self.plan.inputs.set_state(config.get("inputs", config.get("forms")))


def plan_of(layer: FeatureLayer) -> Plan:
    """The layer's plan, with its tables. The layer is built if it is not yet."""
    if not layer.built:
        layer.build(None)
    return layer.plan


def has_feature_layer(model: object) -> bool:
    """Whether an object is a feature layer, or a model with one."""
    # A functional model that is still being made knows its layers only as operations.
    parts = [model, *(model.operations if isinstance(model, keras.Function) else ())]
    return any(feature_layers(part) for part in parts if isinstance(part, keras.Layer))


def feature_layers(model: keras.Layer) -> list[FeatureLayer]:
    return [layer for layer in all_layers(model) if isinstance(layer, FeatureLayer)]
