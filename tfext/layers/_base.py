"""What the feature layers share: their columns, their inputs, their tables and their config."""

import contextlib
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import FeatureColumn, StateManager, as_given, id_source, serialization
from tfext._compat import patches
from tfext._compat.layers import creating_variables, only_shapes_matter
from tfext._compat.models import all_layers
from tfext._core import (
    Report,
    atomic_write,
    escape,
    require_tensorflow,
    suggest,
    upgraded,
    versioned,
)
from tfext._tables.fingerprints import InCheckpoints
from tfext._tables.table import WEIGHTS, Rows
from tfext.layers import _context, _native, _saving, _sharding, _stages
from tfext.layers._batch import Batch
from tfext.layers._describe import describe
from tfext.layers._features import Columns, RawFeatures
from tfext.layers._plan import Group, Piece, Plan, Prepared
from tfext.optimizers import parts_of, reset_rows_in, speed_up_adam


class FeatureLayer(keras.layers.Layer):
    """A layer over a dict of features, whose columns are sorted by name."""

    _runs_in_parts = True  # Whether its plan and its groups can compute any of its columns.

    def __init__(
        self,
        feature_columns: Iterable[FeatureColumn],
        trainable: bool,
        name: str | None,
        fuse: bool,
        *,
        shard_tables: bool = False,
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
        tables, takes_ids = kwargs.pop("tables", None), kwargs.pop("takes_ids", False)
        super().__init__(trainable=trainable, name=name, **kwargs | {"autocast": False})
        patches.install(FeatureLayer, _prepare_optimizer, atomic_write)
        self.supports_jit = takes_ids  # XLA has no strings, and would drop the checks of ids.
        self._fuse, self._takes_ids, self._shards = fuse, takes_ids, bool(shard_tables)
        self._columns = Columns(feature_columns)
        self._raw = RawFeatures(self._columns.own)
        self._plan = Plan(self._planned(self._columns.own), fuse, tables)
        self._state = StateManager(self)
        self._row_meanings = InCheckpoints(lambda: _saving.meanings(self))

    def _planned(self, columns: list[FeatureColumn]) -> list[FeatureColumn]:
        """Checks the columns, and returns those whose dense output the layer needs."""
        raise NotImplementedError

    def _finish(self, prepared: Prepared, **options: Any) -> Any:
        """The layer's output, from the pieces of all columns."""
        raise NotImplementedError

    def _output_like(self, make: Callable[..., Any], **options: Any) -> Any:
        """The layer's outputs, each made by `make` from its shape after the batch, and dtype."""
        raise NotImplementedError

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns as they were given, sorted by name."""
        return list(self._columns.given)

    def build(self, input_shape: Any = None) -> None:
        """Creates the tables, which do not depend on the input."""
        with creating_variables():  # The first call may be inside Dataset.map.
            if self._shards:
                _sharding.choose_kinds(self)
            self._create_state()
        columns = {column.name: id_source(column) for column in self._columns.own}
        for name, rows in self._tables_so_far().items():
            source = columns.get(name) or columns[name.removesuffix(f"/{WEIGHTS}")]
            if source.encoder().vocabulary:
                source.encoder().vocabulary(self._state).subscribe(rows)
        self._columns.held_at_build = set(_saving.held_objects(self))

    def _create_state(self) -> None:
        self._plan.create_state(self._state, self._columns.own)

    def _ensure_built(self) -> None:
        if not self.built:
            self.build(None)

    @tf.autograph.experimental.do_not_convert  # Nothing here needs it, and it takes seconds.
    def __call__(self, features: Mapping[Any, Any], *args: Any, **kwargs: Any) -> Any:
        features = self._select(features)
        self._ensure_built()
        return super().__call__(features, *args, **kwargs)

    def _select(self, features: Mapping[Any, Any]) -> dict[str, Any]:
        """Keras would take a list for several inputs, and stumble over keys that we do not need."""
        return _stages.select(self, features) if self._takes_ids else self._raw.select(features)

    def compute_output_spec(self, features: Any, *args: Any, **kwargs: Any) -> Any:
        """The symbolic outputs, which need no tracing of the columns."""
        self._ensure_built()  # A Sequential inside a functional model calls only this.
        batch = next((value.shape[0] for value in features.values() if value.shape), None)
        kwargs.pop("training", None)
        return self._output_like(
            lambda shape, dtype: keras.KerasTensor((batch, *shape), dtype), **kwargs
        )

    def compute_output_shape(self, input_shape: Any) -> Any:
        """The shapes of the outputs. Only the batch size is taken from the input."""
        batch = next(iter(input_shape.values()))[0] if isinstance(input_shape, dict) else None
        return self._output_like(lambda shape, dtype: (batch, *shape))

    def call(self, features: Any, training: bool | None = None) -> Any:
        """The layer's output for a dict of features."""
        return self._run(features, training)

    def _run(self, features: Any, training: bool | None, **options: Any) -> Any:
        if only_shapes_matter():
            # Keras builds a loaded model by calling it with floats for all features, even strings.
            return self._output_like(
                lambda shape, dtype: tf.compat.v1.placeholder(dtype, (None, *shape)), **options
            )
        if self._takes_ids:
            return self._finish(_stages.from_ids(self, features), **options)
        if (output := _context.run(self, features, **options)) is not None:
            return output
        with self._batch(features, training) as batch:
            prepared = self._prepare(batch)
            pieces = _native.embed(self._plan, self._groups(), batch, prepared.pieces)
            return self._finish(prepared._replace(pieces=pieces), **options)

    def _groups(self) -> list[Group]:
        """The fused lookups."""
        return self._plan.groups

    def _prepare(self, batch: Batch) -> Prepared:
        """Runs everything but the fused lookups."""
        return Prepared(self._plan.dense_pieces(batch))

    @contextlib.contextmanager
    def _batch(self, features: dict[str, Any], training: bool | None) -> Iterator[Batch]:
        if training is True or not self._raw.forms:
            self._raw.note_forms(features)
        batch = Batch(self._raw.unwrap(features), self._state, training)
        with batch.checked(self._raw.by_row):
            batch.transform_in_bulk(self._raw.lineage if self._fuse else [])
            if training is True and self.trainable:
                for column in self._raw.lineage:
                    if admit := column.encoder().admit:
                        admit(batch.cache, self._state)
            yield batch

    @contextlib.contextmanager
    def _giving(self, values: np.ndarray) -> Iterator[None]:
        """Makes the layer pass over its features, and give these outputs of its dense columns."""

        def run(features: Any, training: bool | None, **options: Any) -> Any:
            return self._given(tf.constant(values, tf.float32), **options)

        self.__dict__.update(_run=run, _select=lambda features: {"rows": tf.zeros(len(values))})
        try:
            yield
        finally:
            del self.__dict__["_run"], self.__dict__["_select"]

    def _given(self, values: tf.Tensor, **options: Any) -> Any:
        return self._finish(Prepared([Piece(list(self._plan.columns), values)]), **options)

    def split(self) -> tuple[Callable[..., dict[str, tf.Tensor]], Self]:
        """The layer as two stages, `(to_ids, to_vectors)`, so that XLA can compile the second.

        `to_ids(features)` does all string work and checks every id; use it in `Dataset.map`.
        If a column has `dropout`, it also needs `training=True` or `training=False`.
        `to_vectors` is a layer with this one's weights, which takes the dict that `to_ids` gives
        and supports `jit_compile=True`. Splitting it again, as after loading, gives its `to_ids`.

        >>> user = fc.embedding_column(fc.categorical_column_with_hash_bucket("user", 99), 4)
        >>> to_ids, to_vectors = tfext.layers.DenseFeatures([user]).split()
        >>> to_vectors(to_ids({"user": ["ann"]})).shape
        TensorShape([1, 4])
        """
        self._ensure_built()
        _stages.check_splittable(self)
        second = self
        if not self._takes_ids:
            with tf.init_scope():
                second = self._twin()

        def to_ids(features: Any, *, training: bool | None = None) -> dict[str, tf.Tensor]:
            return _stages.to_ids(self, features, training)

        return tf.autograph.experimental.do_not_convert(to_ids), second

    def _twin(self) -> Self:
        config = self._config(self._columns.given) | {"takes_ids": True}
        twin = super().from_config(config)
        twin._columns, twin._raw = self._columns, self._raw
        twin._plan, twin._state = self._plan, self._state
        self._state._attach_all(twin)
        twin.built = True
        return twin

    def describe(self) -> Report:
        """Each column's output slice, table and memory, and whether the native kernels train it.

        Print it, or show it in a notebook.

        >>> print(tfext.layers.DenseFeatures([fc.numeric_column("xy", 2)], name="f").describe())
        DenseFeatures 'f'
        ...
        xy      Numeric  0:2
        ...
        """
        return describe(self)

    def _repr_html_(self) -> str:
        return self.describe()._repr_html_()

    def _tables(self) -> dict[str, Rows]:
        self._ensure_built()
        return self._tables_so_far()

    def _tables_so_far(self) -> dict[str, Rows]:
        return self._plan.rows(self._state)

    def _rows(self, column: FeatureColumn | str) -> Rows:
        name, tables = getattr(column, "name", column), self._tables()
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
        rows, name = self._rows(column), getattr(column, "name", column)
        if (shape := np.shape(values)) != rows.shape:
            raise ValueError(f"Column {name!r} has a table of shape {rows.shape}, not {shape}.")
        rows.write(values)

    def get_tables(self) -> dict[str, np.ndarray]:
        """A copy of every column's table, by column name.

        >>> list(tfext.layers.LinearFeatures([fc.numeric_column("age")]).get_tables())
        ['age']
        """
        return {name: rows.read() for name, rows in sorted(self._tables().items())}

    def _id_prefix(self) -> str:
        """How the keys of its ids start, so that those of several layers fit one dict."""
        return f"{escape(self.name)}."

    def _config(self, columns: list[Any]) -> dict[str, Any]:
        """The constructor's arguments."""
        return {
            **super().get_config(),
            "feature_columns": columns,
            "fuse": self._fuse,
            "tables": [list(names) for names in self._plan.tables],
            "takes_ids": self._takes_ids,
            **({"shard_tables": True} if self._shards else {}),
        }

    def get_config(self) -> dict[str, Any]:
        columns = [serialization.encode_column(as_given(column)) for column in self._columns.own]
        return versioned(self._config(columns))

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = upgraded("layer", config)
        with keras.saving.custom_object_scope(custom_objects or {}):
            config["feature_columns"] = serialization.decode(config["feature_columns"])
        return super().from_config(config)

    def _held_objects(self) -> dict[str, Any]:
        return _saving.held_objects(self)

    def _copy_held_objects(self, old: "FeatureLayer") -> None:
        _saving.copy_held(self, old)

    def save_own_variables(self, store: Any) -> None:
        _saving.save(self, store)

    def load_own_variables(self, store: Any) -> None:
        _saving.load(self, store)

    def get_build_config(self) -> dict[str, Any] | None:
        return {"input_shape": None, "forms": self._raw.forms} if self.built else None

    def build_from_config(self, config: dict[str, Any]) -> None:
        super().build_from_config(config)
        self._raw.forms = config.get("forms", {})


def _prepare_optimizer(model: keras.Model) -> None:
    layers = [layer for layer in all_layers(model) if isinstance(layer, FeatureLayer)]
    for part in parts_of(model.optimizer):
        speed_up_adam(part)
        if any(column.encoder().vocabulary for layer in layers for column in layer._raw.lineage):
            reset_rows_in(part)
