"""Retrieval with two towers."""

from collections.abc import Iterable, Sequence
from typing import Any, Self, Unpack

import keras
import tensorflow as tf

from tfext._columns import (
    FeatureColumn,
    FeatureTransformationCache,
    as_list,
    categorical_column_with_hash_bucket,
    fields,
    is_column,
)
from tfext._core import (
    amount,
    as_sparse,
    as_tensor,
    guard_values,
    is_present,
    upgraded,
    versioned,
    whole_number,
)
from tfext._reading import Format
from tfext._training import Batch, ByTask, RetrievalHead, count_rows
from tfext.layers import COUNTERS, InBatchNegatives
from tfext.models._assembly import Activation, Assembly, TrainingOptions, recipe, starting_small
from tfext.models._index import Index, index_of
from tfext.models._ready import ReadyModel, columns_in
from tfext.models._tower import FeatureTower

_DIMENSION, _TEMPERATURE = 64, 0.1


@keras.saving.register_keras_serializable("tfext")
class TwoTower(ReadyModel):
    """What `two_tower` returns. It scores a row as the dot product of its two vectors.

    Args:
        query_tower: A Keras model from features to the query's vector. `tfext.predict` and
            `tfext.export_saved_model` take it too.
        item_tower: The same for the item's vector.
        negatives: An `InBatchNegatives`.
        item_id: The field that tells the items apart.
        **kwargs: The arguments of `keras.Model`, such as `name`.

    >>> ids = [fc.categorical_column_with_hash_bucket(key, 1000) for key in ("user", "item")]
    >>> user, item = (fc.embedding_column(column, 8) for column in ids)
    >>> model = tfext.models.two_tower([user], [item], item_id="item", dimension=16)
    >>> model.compile(tfext.optimizers.Adagrad(0.1))
    >>> model.query_tower({"user": tf.constant(["ann"])}).shape
    TensorShape([1, 16])
    """

    def __init__(
        self,
        query_tower: FeatureTower,
        item_tower: FeatureTower,
        negatives: InBatchNegatives,
        item_id: str,
        **kwargs: Any,
    ) -> None:
        super().__init__(autocast=False, **kwargs)
        self.query_tower, self.item_tower = query_tower, item_tower
        self.negatives, self.item_id = negatives, item_id
        self._set_head_and_compile(RetrievalHead())

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns of both towers, and one that reads `item_id` if none of those does."""
        columns = columns_in(self)
        if self.item_id in fields(columns):
            return columns
        return [*columns, categorical_column_with_hash_bucket(self.item_id, 1)]

    def index(
        self,
        items: object,
        *,
        id: str | None = None,
        k: int = 10,
        exclude: str | None = None,
        format: Format | None = None,
        **options: Any,
    ) -> Index:
        """A model that gives each query its `k` best items, to call, judge, save and export.

        It holds a copy of the query tower and the items' vectors as they are now, so further
        training changes none of its answers. Make a new index to serve a newer model.

        Args:
            items: Any source of `read`, with the fields that the item columns read. An item may
                come several times, if its features are the same.
            id: The field to return; by default `item_id`. Its values come as int64 if they are
                stored or read as numbers, and otherwise as strings.
            k: How many items a query gets, or all if there are fewer.
            exclude: A field of the queries that lists ids to leave out, such as a user's history.
            format: As for `read`.
            **options: Those of `read` that choose rows, such as `where`.

        Raises:
            ValueError: An item has no id, or two rows with one id differ in their features.

        >>> ids = [fc.categorical_column_with_hash_bucket(key, 1000) for key in ("user", "item")]
        >>> user, item = (fc.embedding_column(column, 8) for column in ids)
        >>> model = tfext.models.two_tower([user], [item], item_id="item")
        >>> index = model.index({"item": ["hat", "cap"]}, k=1, exclude="owns")
        >>> index({"user": tf.constant(["ann"]), "owns": tf.constant([["hat"]])})["id"].numpy()
        array([[b'cap']], dtype=object)
        """
        towers, id = (self.query_tower, self.item_tower), self.item_id if id is None else id
        return index_of(*towers, items, id, k, exclude, format, options)

    def logits(self, features: Batch, training: bool | None = None) -> tf.Tensor:
        """The score of each row's query and item, as float32 `[batch, 1]`.

        Args:
            features: A dict of features, as for calling the model.
            training: Whether to apply dropout, as in Keras.

        >>> a, b = fc.numeric_column("a"), fc.numeric_column("b")
        >>> model = tfext.models.two_tower([a], [b], item_id="c")
        >>> model.logits({"a": tf.ones([3, 1]), "b": tf.ones([3, 1])}).shape
        TensorShape([3, 1])
        """
        return tf.reduce_sum(tf.multiply(*self._vectors(features, training)), 1, keepdims=True)

    def _vectors(self, features: Batch, training: bool | None) -> list[tf.Tensor]:
        return [tower(features, training=training) for tower in (self.query_tower, self.item_tower)]

    def compute_loss(
        self,
        x: Batch = None,
        y: ByTask = None,
        y_pred: ByTask = None,
        sample_weight: ByTask = None,
        training: bool = True,
    ) -> tf.Tensor:
        """This replica's share of the batch's loss. It runs the towers, and needs no `y_pred`."""
        ids = _one_id_a_row(x, self.item_id)
        logits = self.negatives(*self._vectors(x, training), ids, training=training)
        head = self.head.tasks[None]
        penalties = sum(self.losses) / tf.distribute.get_strategy().num_replicas_in_sync
        return head.reduce(head.compare(y, logits, sample_weight)) + penalties

    def train_step(self, data: Batch) -> dict[str, tf.Tensor]:
        with tf.GradientTape() as tape:
            loss = self.optimizer.scale_loss(self._tracked_loss(data, training=True))
        weights = self.trainable_weights
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        return self.get_metrics_result()

    def test_step(self, data: Batch) -> dict[str, tf.Tensor]:
        self._tracked_loss(data, training=False)
        return self.get_metrics_result()

    def _tracked_loss(self, data: Batch, training: bool) -> tf.Tensor:
        features, rewards, weights = keras.utils.unpack_x_y_sample_weight(data)
        share = self.compute_loss(features, rewards, None, weights, training)
        replica = tf.distribute.get_replica_context()
        whole = replica.all_reduce("sum", tf.stop_gradient(share))
        [tracker] = self.metrics
        tracker.update_state(whole, sample_weight=count_rows(features))
        return share

    def get_config(self) -> dict[str, Any]:
        parts = {"query_tower": self.query_tower, "item_tower": self.item_tower}
        parts = keras.saving.serialize_keras_object(parts | {"negatives": self.negatives})
        policy = keras.dtype_policies.serialize(self.dtype_policy)
        return versioned({"name": self.name, "dtype": policy, "item_id": self.item_id, **parts})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        config = upgraded("model", config)
        return cls(**keras.saving.deserialize_keras_object(config, custom_objects))


@recipe
def two_tower(
    query_columns: Iterable[FeatureColumn],
    item_columns: Iterable[FeatureColumn],
    *,
    item_id: str | FeatureColumn,
    dimension: int = _DIMENSION,
    temperature: float | None = _TEMPERATURE,
    hidden_units: Sequence[int] = (),
    activation: Activation = "relu",
    dropout: float = 0.0,
    **options: Unpack[TrainingOptions],
) -> TwoTower:
    """A model that learns which items suit a query, such as a user (Yi and others, 2019).

    Each row is a query with an item that it chose, and needs no label. The other items of the
    batch are its wrong answers, as `InBatchNegatives` describes, so shuffle the rows and take
    batches of some hundreds. A label is a reward of at least 0, which weighs the row. After `fit`,
    `index` gives the model that finds each query's best items.

    It trains with LazyAdam. An embedding without an `initializer` starts near zero.

    Args:
        query_columns: The dense columns of the query. An embedding of a list, such as a history,
            gives its mean, and may share its table with the item's.
        item_columns: The dense columns of the item.
        item_id: The field that tells the items apart, or a column that reads it.
        dimension: The length of the two vectors.
        temperature: The score is their cosine divided by this, or with None their dot product.
        hidden_units: The width of each fully connected layer that a tower has before its last.
        activation: The activation of those layers.
        dropout: The share of each one's outputs to drop in training.

    >>> ids = [fc.categorical_column_with_hash_bucket(key, 1000) for key in ("seen", "item")]
    >>> seen, item = fc.shared_embeddings(ids, 32)
    >>> model = tfext.models.two_tower([seen], [item], item_id="item")
    """
    parts = Assembly("two_tower", options, optimizer="LazyAdam", learning_rate=0.01)
    dimension = parts.setting("dimension", dimension, _DIMENSION, whole_number)
    temperature = parts.setting("temperature", temperature, _TEMPERATURE, _temperature)
    counters = parts.setting("counters", COUNTERS, COUNTERS, whole_number)

    def tower(name: str, columns: Iterable[FeatureColumn], length: float | None) -> FeatureTower:
        hidden = parts.hidden(hidden_units, activation, dropout, default=(), scope=name)
        stack = [*(hidden.layers if hidden else []), keras.layers.Dense(dimension)]
        features = parts.dense(name, starting_small(parts.resized(columns, scope=name)))
        return FeatureTower(features, keras.Sequential(stack), length, name=f"{name}_tower")

    query = tower("query", query_columns, temperature and 1 / temperature)
    item = tower("item", item_columns, temperature and 1.0)
    keys = list(fields(as_list(item_id))) if is_column(item_id) else [item_id]
    if len(keys) != 1 or not isinstance(keys[0], str):
        raise ValueError(f"`item_id` is the name of one field. Received: item_id={item_id!r}")
    if keys[0] in fields(query.features.feature_columns):
        raise ValueError(
            f"A query column reads {keys[0]!r}, the id of the item, so the model would only learn "
            "to copy it. Leave that column out of `query_columns`."
        )
    negatives = InBatchNegatives(counters, name="negatives")
    return parts.compiled(TwoTower(query, item, negatives, keys[0], name="two_tower"))


def _temperature(name: str, value: object) -> float | None:
    return None if value is None else amount(name, value, above_zero=True)


def _one_id_a_row(features: Batch, key: str) -> tf.Tensor:
    given = {name: as_tensor(name, value) for name, value in features.items() if name == key}
    ids = as_sparse(FeatureTransformationCache(given or features).get(key, None))
    if not (ids.dtype == tf.string or ids.dtype.is_integer):
        raise ValueError(f"The `item_id` {key!r} is {ids.dtype.name}. Give strings or integers.")
    ids = tf.sparse.reorder(tf.sparse.retain(ids, is_present(ids.values)))
    rows = ids.indices[:, 0]
    counts = tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, ids.dense_shape[0])
    fix = f" values of {key!r}. As the `item_id`, it needs one in each row."
    return guard_values(ids.values, tf.not_equal(counts, 1), counts, "A row has ", fix)
