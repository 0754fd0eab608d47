"""The model that finds each query's best items."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import keras
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import (
    KEEP_BYTES,
    FeatureColumn,
    as_words,
    categorical_column_with_vocabulary_list,
    fields,
    indicator_column,
)
from tfext._core import (
    ABSENT_ID,
    Field,
    absent,
    is_table,
    show,
    upgraded,
    versioned,
    whole_number,
    words,
)
from tfext._reading import (
    Format,
    Notation,
    Problems,
    Selection,
    convert_cells,
    element_type,
    is_text,
    read,
)
from tfext._training import Batch, ScoredSource, scorer_of
from tfext.layers import DenseFeatures
from tfext.models._ready import columns_in
from tfext.models._rows import is_files
from tfext.models._tower import FeatureTower

_SCORES_AT_ONCE = 1 << 24


@keras.saving.register_keras_serializable("tfext")
class Index(keras.Model):
    """What `TwoTower.index` returns: an exact search for each query's `k` best items.

    For a dict of features it gives `{"id": ..., "score": ...}`, both `[batch, k]` with the best
    item first. Where `exclude` leaves too few items, the last ids are "" or -1 and score -inf.

    Args:
        query_tower: A Keras model from features to a vector.
        ids: The distinct strings or integers of the items, in the order of `vectors`.
        k: How many items a query gets.
        exclude: A feature that lists the ids to leave out for each query.
        **kwargs: The arguments of `keras.Model`, such as `name`.

    >>> model = tfext.models.two_tower(fc.numeric_column("a"), fc.numeric_column("b"), item_id="c")
    >>> index = model.index({"b": [0.5, 2.0], "c": [7, 9]}, k=2)
    >>> tfext.predict(index, {"a": [1.0]}).column_names
    ['id_0', 'id_1', 'score_0', 'score_1']
    """

    def __init__(
        self,
        query_tower: FeatureTower,
        ids: Sequence[str] | Sequence[int],
        k: int,
        exclude: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"autocast": False, "dtype": "float32"})
        self.k, self.exclude = min(whole_number("k", k), len(ids)), exclude
        self.ids = np.array(ids, object)
        texts = [each.encode(errors=KEEP_BYTES) for each in ids if isinstance(each, str)]
        self._ids = tf.constant(texts) if texts else tf.constant(ids, tf.int64)
        # The layer only declares and reads the feature. Its multi-hot would be too large.
        self.excluded = _excluded_items(exclude, ids, query_tower) if exclude else None
        self.query_tower = query_tower
        shape = len(ids), query_tower.stack.layers[-1].units
        self.vectors = self.add_weight(shape, "zeros", trainable=False, name="vectors")
        self.built = True

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns that read a query, to pass to `tfext.data.read`."""
        return columns_in(self)

    def call(self, features: Batch) -> dict[str, tf.Tensor]:
        """The ids and the scores of each row's best items."""
        queries, cells = self.query_tower(features, training=False), self._excluded_cells(features)
        step = max(1, _SCORES_AT_ONCE // len(self.ids))

        def search(scores: tf.Tensor, places: tf.Tensor) -> list[tf.Tensor]:
            """Adds the best items of the next few queries."""
            start = tf.shape(scores, tf.int64)[0]
            all_scores = tf.matmul(queries[start : start + step], self.vectors, transpose_b=True)
            own = cells[(cells[:, 0] >= start) & (cells[:, 0] < start + step)] - [start, 0]
            lowest = tf.fill(tf.shape(own)[:1], -math.inf)
            best = tf.math.top_k(tf.tensor_scatter_nd_update(all_scores, own, lowest), self.k)
            return [tf.concat([scores, best.values], 0), tf.concat([places, best.indices], 0)]

        scores, places = tf.while_loop(
            lambda scores, _: tf.shape(scores)[0] < tf.shape(queries)[0],
            search,
            [tf.zeros([0, self.k]), tf.zeros([0, self.k], tf.int32)],
            [tf.TensorShape([None, self.k])] * 2,
        )
        ids = tf.where(
            tf.equal(scores, -math.inf), absent(self._ids.dtype), tf.gather(self._ids, places)
        )
        return {"id": ids, "score": scores}

    def _excluded_cells(self, features: Batch) -> tf.Tensor:
        """The row of the batch and the place among the items of each excluded id."""
        if self.excluded is None:
            return tf.zeros([0, 2], tf.int64)
        plan, [column] = self.excluded.plan, self.excluded.feature_columns
        with plan.batch(plan.raw.select(features), training=False) as batch:
            ids = column.categorical_column.get_sparse_tensors(batch.cache, batch.state).id_tensor
            return tf.stack([ids.indices[:, 0], ids.values], 1)[ids.values >= 0]

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> dict[str, np.ndarray]:
        """Keras's `predict`, whose `x` may be any source of `tfext.data.read`."""
        has_tensors = isinstance(x, Mapping) and any(map(tf.is_tensor, x.values()))
        if is_files(x) or (is_table(x) and not has_tensors):
            x = read(x, self.feature_columns)
        return super().predict(x, *args, **kwargs)

    def get_config(self) -> dict[str, Any]:
        tower = keras.saving.serialize_keras_object(self.query_tower)
        own = {"ids": self.ids.tolist(), "k": self.k, "exclude": self.exclude}
        return versioned({"name": self.name, "query_tower": tower, **own})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = upgraded("model", config)
        tower = keras.saving.deserialize_keras_object(config.pop("query_tower"), custom_objects)
        return cls(tower, **config)


def _excluded_items(
    key: str, ids: Sequence[str] | Sequence[int], query: FeatureTower
) -> DenseFeatures:
    known = fields(query.features.feature_columns).get(key)
    listed = list(map(str, ids)) if known and known.dtype == tf.string else ids
    column = categorical_column_with_vocabulary_list(key, listed)
    layer = DenseFeatures([indicator_column(column)], name="excluded")
    layer.build(None)
    return layer


def index_of(
    query_tower: FeatureTower,
    item_tower: FeatureTower,
    items: object,
    key: str,
    k: int,
    exclude: str | None,
    format: Format | None,
    options: Mapping[str, Any],
) -> Index:
    """The index of two towers as they are now. The other arguments are `TwoTower.index`'s."""
    whole_number("k", k)
    words("id", [key])
    words("exclude", [] if exclude is None else [exclude])
    selection = Selection.of("index", options)
    scorer = scorer_of(item_tower)
    windows = list(ScoredSource(scorer, items, keep=[key], format=format, selection=selection))
    if not windows:
        raise ValueError("`items` has no rows, so there is nothing to index.")
    vectors = np.concatenate([each.outputs["score"] for each in windows])
    stored = pa.concat_arrays([each.kept[key] for each in windows])
    known = fields(columns_in(query_tower, item_tower))
    are_numbers = any(known[each].dtype != tf.string for each in known.keys() & {key, exclude})
    coded = _as_ids(key, stored, are_numbers).dictionary_encode()
    ids, places = as_words(coded.dictionary.to_pylist()), coded.indices.to_numpy()
    _, firsts = np.unique(places, return_index=True)
    if len(firsts) < len(places):
        _refuse_different_copies(vectors, vectors[firsts[places]], stored)
    index = Index(query_tower.copy(), ids, k, exclude, name="index")
    index.vectors.assign(vectors[firsts])
    return index


def _as_ids(key: str, stored: pa.Array, are_numbers: bool) -> pa.Array:
    """One int64 or one string of bytes for each row."""
    dtype = tf.string if is_text(element_type(stored.type)) and not are_numbers else tf.int64
    problems: Problems = {}
    ids = convert_cells(stored, Field(key, dtype, ()), Notation(), problems)
    is_absent = ids.is_null() if dtype == tf.string else pc.equal(ids, ABSENT_ID).fill_null(True)
    if is_absent.true_count:
        row = pc.index(is_absent, True).as_py()
        problems.setdefault(row, f'{key!r} is null, "" or -1, which is no id. Give each item one.')
    if problems:
        raise ValueError(f"Row {min(problems) + 1} of `items`: {problems[min(problems)]}")
    return ids


def _refuse_different_copies(vectors: np.ndarray, of_firsts: np.ndarray, ids: pa.Array) -> None:
    differs = np.abs(vectors - of_firsts).max(1) > 1e-3 * np.abs(of_firsts).max(1)
    if differs.any():
        row = int(differs.argmax())
        raise ValueError(
            f"The item {show(ids[row].as_py())} comes again in row {row + 1} of `items`, with "
            "other features. Give each item once, as it is now."
        )
