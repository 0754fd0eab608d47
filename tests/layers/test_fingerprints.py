"""Weights load only into columns whose rows mean the same, and custom state comes with them."""

import dataclasses

import keras
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import tfext
from tests.feature_column.test_custom import Scaled
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures

FEATURES = {key: tf.constant([[1], [2]], tf.int64) for key in "ab"}


def words(key, *listed, **options):
    return fc.categorical_column_with_vocabulary_list(key, listed, **options)


def identity(key, size):
    return fc.categorical_column_with_identity(key, size)


def buckets(*boundaries):
    return fc.bucketized_column(fc.numeric_column("a"), boundaries)


CHANGES = {
    "order": ([words("a", 1, 2)], [words("a", 2, 1)]),
    "sizes": ([identity("a", 10), identity("b", 20)], [identity("a", 11), identity("b", 19)]),
    "buckets": ([words("a", 1, 2, 3)], [words("a", 1, 2, num_oov_buckets=1)]),
    "kind": ([identity("a", 3)], [fc.categorical_column_with_hash_bucket("a", 3, tf.int64)]),
    "boundaries": ([buckets(1, 2)], [buckets(1, 3)]),
    "keys": ([fc.crossed_column(["a", "b"], 9)], [fc.crossed_column(["b", "a"], 9)]),
    "seed": ([fc.crossed_column(["a", "b"], 9)], [fc.crossed_column(["a", "b"], 9, 1)]),
    "within": tuple([fc.crossed_column([words("a", *x), "b"], 9)] for x in [(1, 2), (2, 1)]),
    "name": ([identity("a", 3)], [identity("b", 3)]),
}
LAYERS = {
    "embedding": lambda ids: DenseFeatures([fc.embedding_column(each, 2) for each in ids]),
    "shared": lambda ids: DenseFeatures([fc.shared_embeddings([each], 2)[0] for each in ids]),
    "indicator": lambda ids: DenseFeatures([fc.indicator_column(each) for each in ids]),
    "linear": LinearFeatures,
}
CASES = [(change, "embedding") for change in CHANGES] + [("order", layer) for layer in LAYERS][1:]


def built(layer):
    model = keras.Sequential([layer, keras.layers.Dense(1)])
    model(FEATURES)
    return model


def moved(saved, other, form, folder):
    if form == "checkpoint":
        path = tf.train.Checkpoint(model=saved).write(f"{folder}/m")
        tf.train.Checkpoint(model=other).read(path).assert_consumed()
    else:
        (saved.save if form == "keras" else saved.save_weights)(folder / f"m.{form}")
        other.load_weights(folder / f"m.{form}")
    return other


@pytest.mark.parametrize(
    ("change", "layer", "form"),
    [
        *((*case, "weights.h5") for case in CASES),
        *((*case, form) for case in CASES[-3:] for form in ("keras", "checkpoint")),
    ],
)
def test_rows_with_another_meaning_are_refused_by_name(change, layer, form, tmp_path):
    saved, other, same = (built(LAYERS[layer](CHANGES[change][at])) for at in (0, 1, 0))
    assert_array_equal(moved(saved, same, form, tmp_path)(FEATURES), saved(FEATURES))
    before = other.layers[0](FEATURES)
    with pytest.raises(ValueError, match="saved for other columns. Column 'a.*set_table"):
        moved(saved, other, form, tmp_path)
    assert_array_equal(other.layers[0](FEATURES), before)


@pytest.mark.parametrize("form", ["weights.h5", "checkpoint"])
def test_tables_that_changed_places_are_refused(form, tmp_path):
    def make(frozen):
        columns = [fc.embedding_column(identity(k, 3), 2, trainable=k != frozen) for k in "ab"]
        return built(DenseFeatures(columns))

    with pytest.raises(ValueError, match="'a_embedding' gives its rows another meaning or order"):
        moved(make("a"), make("b"), form, tmp_path)


def test_tensorflows_column_beneath_a_custom_one_is_checked(tmp_path):
    def make(module, *listed):
        ids = module.categorical_column_with_vocabulary_list("a", listed)
        return built(DenseFeatures([Scaled(module.indicator_column(ids))]))

    saved = make(tf.feature_column, 1, 2)
    assert_array_equal(
        moved(saved, make(fc, 1, 2), "weights.h5", tmp_path)(FEATURES), saved(FEATURES)
    )
    with pytest.raises(ValueError, match="another meaning"):
        moved(saved, make(tf.feature_column, 2, 1), "weights.h5", tmp_path)


def test_a_column_that_a_custom_one_reads_loads_as_one(tmp_path):
    column = fc.embedding_column(identity("a", 3), 2, initializer=keras.initializers.Ones())
    model = built(DenseFeatures([column, Scaled(column)]))
    model.save(tmp_path / "m.keras")
    assert_array_equal(keras.models.load_model(tmp_path / "m.keras")(FEATURES), model(FEATURES))


def test_what_leaves_the_numbers_may_change(tmp_path):
    saved = built(DenseFeatures([fc.embedding_column(words("a", 1, 2), 2)]))
    column = fc.embedding_column(words("a", 1, 2, dtype=tf.int32), 2, initializer=tf.ones)
    other = moved(saved, built(DenseFeatures([column], fuse=False)), "weights.h5", tmp_path)
    assert_array_equal(other(FEATURES), saved(FEATURES))


@dataclasses.dataclass(frozen=True)
class Remembered(fc.DenseColumn):
    """Looks each id up in a table that the user fills."""

    made: str
    name, variable_shape = "remembered", tf.TensorShape([1])
    parse_example_spec = {"a": tf.io.FixedLenFeature([1], tf.int64)}

    def __post_init__(self):
        if self.made == "by the column":
            object.__setattr__(self, "own", self.new_table())

    def new_table(self):
        with tf.init_scope():
            return tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)

    def table(self, state):
        if not state.has_resource(self, "table") and self.made != "by the column":
            state.add_resource(self, "table", self.new_table())
        return getattr(self, "own", None) or state.get_resource(self, "table")

    def create_state(self, state_manager):
        if self.made != "late":
            self.table(state_manager)

    def transform_feature(self, transformation_cache, state_manager):
        table, ids = self.table(state_manager), transformation_cache.get("a", state_manager)
        if tf.executing_eagerly() and LEARNING:
            table.insert(ids, tf.cast(ids, tf.float32) * 10)
        return table.lookup(ids)


LEARNING = []


@pytest.mark.versions
@pytest.mark.parametrize("made", ["in create_state", "by the column", "late"])
def test_a_mutable_hash_table_is_saved_or_refused(made, tmp_path):
    model = keras.Sequential([DenseFeatures([Remembered(made)])])
    LEARNING.append(True)
    model(FEATURES)
    LEARNING.clear()
    if made == "late":
        with pytest.raises(ValueError, match="'remembered/table' has state.*create_state"):
            model.save(tmp_path / "m.keras")
        return
    model.save(tmp_path / "m.keras")
    assert_array_equal(keras.models.load_model(tmp_path / "m.keras")(FEATURES), [[10], [20]])


def test_the_checkpoints_of_fit_hold_both(tmp_path):
    def fit(*listed):
        columns = [Remembered("by the column"), fc.embedding_column(words("b", *listed), 1)]
        model = built(DenseFeatures(columns))
        model.compile("sgd", "mse")
        if not list(tmp_path.iterdir()):
            columns[0].own.insert(FEATURES["a"], [[3.0], [4.0]])
        data = tf.data.Dataset.from_tensors((FEATURES, [0.0, 1.0]))
        tfext.distribute.fit(model, lambda _: data, checkpoint_dir=tmp_path, verbose=0)
        return model(FEATURES)

    assert_array_equal(fit(1, 2), fit(1, 2))
    with pytest.raises(ValueError, match="Column 'b_embedding' gives its rows another meaning"):
        fit(2, 1)
