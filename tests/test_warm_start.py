"""A model with changed columns predicts, and trains on, as the earlier one would have."""

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from examples import retrain
from tests.feature_column.test_custom import Scaled
from tests.fixtures.write_format_2 import Stock
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

FEATURES = {
    "item": tf.constant([["p"], ["q"], ["unknown"], ["p"]]),
    "seen": tf.constant([["q", "p"], ["p", ""], ["q", "q"], ["odd", "p"]]),
    "z": tf.constant([[0.5], [-1.0], [2.0], [0.0]]),
    "age": tf.zeros([4, 1]),
}
LABELS = tf.constant([[1.0], [0.0], [0.0], [1.0]])
Z, AGE = fc.numeric_column("z"), fc.numeric_column("age")


def item(words, key="item", buckets=2):
    return fc.categorical_column_with_vocabulary_list(key, list(words), num_oov_buckets=buckets)


def dnn(words, *others):
    return tfext.models.dnn([fc.embedding_column(item(words), 3), Z, *others], hidden_units=[4])


def wide_and_deep(words, *others):
    pair = fc.shared_embeddings([item(words), item(words, "seen")], 2)
    deep = [fc.indicator_column(item(words)), *pair, Scaled(Z), *others]
    wide = [
        item(words),
        fc.indicator_column(item(words, "seen")),
        Z,
        fc.embedding_column(item(words), 2),
    ]
    return tfext.models.wide_and_deep([*wide, *others], deep, hidden_units=[4])


def deep_fm(words, *others):
    fields = [fc.embedding_column(item(words, key), 2) for key in ("item", "seen")]
    return tfext.models.deep_fm([*fields, *others], hidden_units=[4])


def sequential(words, *others):
    features = DenseFeatures([fc.indicator_column(item(words)), Z, *others], fuse=not others)
    model = keras.Sequential(
        [
            features,
            keras.layers.BatchNormalization(),
            keras.layers.Activation("tanh"),
            keras.layers.Dense(1),
        ]
    )
    model.compile("adam", "mse")
    return model


def functional(words, *others):
    steps = fc.sequence_categorical_column_with_vocabulary_list(
        "seen", list(words), num_oov_buckets=1
    )
    deep, in_order = [fc.embedding_column(item(words), 2), *others], [fc.indicator_column(steps)]
    inputs = fc.make_inputs([*deep, *in_order, Z, AGE])
    values = DenseFeatures(deep, fuse=bool(others))(inputs)
    read = keras.layers.GRU(2)(SequenceFeatures(in_order)(inputs)[0])
    joined = keras.layers.concatenate(
        [read, inputs["z"], 2 * values, keras.layers.Dense(2)(values)]
    )
    model = keras.Model(inputs, keras.layers.Dense(1)(joined))
    model.compile(tfext.optimizers.RowwiseAdagrad(0.1), "mse")
    return model


def trained(model):
    model.run_eagerly = True  # Two steps cost less than a trace.
    for _ in range(2):
        model.train_on_batch(FEATURES, LABELS)
    return model


@pytest.mark.parametrize(
    "make",
    [pytest.param(dnn, marks=pytest.mark.versions), wide_and_deep, deep_fm, sequential, functional],
)
def test_predictions_and_training_go_on_as_they_were(make):
    # Batch normalization makes even an unused indicator count, so none is dropped there.
    old, new = trained(make("pq" if make is sequential else "psq")), make("rqpt", AGE)
    tfext.warm_start(new, old)
    assert_allclose(new(FEATURES | {"age": tf.fill([4, 1], 40.0)}), old(FEATURES), atol=1e-6)
    if make is not functional:  # A row's accumulator there is a mean over its outputs.
        assert_allclose(trained(new)(FEATURES), trained(old)(FEATURES), atol=1e-5)


def test_a_file_a_removed_column_and_the_report(tmp_path):
    old = trained(dnn("psq", AGE))
    old.save(tmp_path / "old.keras")
    new = dnn("rqpt", fc.numeric_column("<b>"))
    report = tfext.warm_start(new, tmp_path / "old.keras", optimizer=False)
    assert_allclose(new(FEATURES | {"<b>": FEATURES["z"]}), old(FEATURES), atol=1e-6)
    assert not new.optimizer.built
    counts = {c.column: (c.kept, c.new, c.dropped, c.note) for c in report.changes}
    assert counts == {
        "<b>": (0, 1, 0, "new column"),
        "item_embedding": (4, 2, 1, ""),
        "z": (1, 0, 0, ""),
        "age": (0, 0, 1, "removed"),
    }
    assert report[Z] == report["z"]
    assert "item_embedding  4     2    1" in str(report)
    assert "&lt;b&gt;" in report._repr_html_()


def hashed(size, dimension=2):
    return fc.embedding_column(fc.categorical_column_with_hash_bucket("seen", size), dimension)


def cross(words):
    return fc.embedding_column(fc.crossed_column([item(words), "seen"], 9), 2)


def scaled(normalizer):
    return fc.numeric_column("age", normalizer_fn=normalizer)


@pytest.mark.parametrize(
    ("before", "after", "note"),
    [
        (hashed(5), hashed(6), "it had 5 buckets"),
        (hashed(5), hashed(5, 3), "its dimension was 2"),
        (
            hashed(5),
            fc.embedding_column(item("abc", "seen"), 2),
            "it was a HashedCategoricalColumn",
        ),
        (scaled(fc.MinMax(0, 1)), scaled(fc.MinMax(0, 2)), "its normalizer was MinMax"),
        (scaled(lambda x: x), scaled(lambda x: -x), "its normalizer was <function"),
        (scaled(lambda x: x + 1), scaled(lambda x: 1 + x), None),
        (fc.bucketized_column(AGE, [1]), fc.bucketized_column(AGE, [2]), "other boundaries"),
        (cross("pq"), cross("qp"), "the ids of 'item' have moved"),
        (cross("pq"), fc.adapt(cross("pq"), {"item": ["r"]}, extend=True), None),
    ],
)
def test_what_cannot_move_is_named_and_adds_nothing(before, after, note):
    old, new = dnn("pq", before), dnn("pq", after)
    change = tfext.warm_start(new, old)[after]
    kernel = new.hidden.layers[0].kernel.numpy()[new.deep.output_slices[after.name]]
    if note:
        assert note in change.note and change.kept == 0 and not kernel.any()
    else:
        assert not change.note and change.new == 0 and kernel.all()


@pytest.mark.parametrize(
    ("before", "after", "note"),
    [
        (cross("pq"), cross("pqr"), "its range of ids for unknown values of item was '2:4'"),
        (
            hashed(5),
            fc.embedding_column(hashed(5).categorical_column, 2, "sum"),
            "combiner was 'mean'",
        ),
        (AGE, fc.numeric_column("age", default_value=1), "its default_value was None"),
    ],
)
def test_a_kept_column_whose_scores_change_says_why(before, after, note):
    change = tfext.warm_start(dnn("pq", after), dnn("pq", before))[after]
    assert change.kept and not change.new and note in change.note


def test_a_label_s_scale_and_classes_come_along():
    def make(words):
        return tfext.models.linear([item(words)], task={"price": "regression", "fate": "binary"})

    frame = pa.table({"item": ["p", "q"], "price": [3e5, 4e5], "fate": ["stay", "churn"]})
    old, new = make("pq"), make("qrp")
    old.compile(run_eagerly=True)
    old.fit(frame, {"price": "price", "fate": "fate"}, verbose=0)
    tfext.warm_start(new, old)
    assert new.classes == old.classes
    assert_allclose(new(FEATURES)["price"], old(FEATURES)["price"])
    assert np.min(new(FEATURES)["price"]) > 2e5


class Mixing(keras.layers.Layer):
    def build(self, shape):
        self.kernel = self.add_weight((shape[-1], shape[-1]))

    def call(self, values):
        return values @ self.kernel


@pytest.mark.parametrize(
    ("old_layers", "new_layers", "message"),
    [
        ([keras.layers.Dense(2)], [keras.layers.Dense(3)], r"kernel has shape \(4, 3\), and had"),
        ([keras.layers.Dense(2)], [], "the new model has no such layer"),
        ([Mixing()], [Mixing()], "a Mixing cannot follow"),
        (
            *(
                [keras.layers.Lambda(lambda x: tf.cumsum(x, 1)), keras.layers.Dense(1)]
                for _ in "ab"
            ),
            "mixes the columns",
        ),
    ],
)
def test_a_refusal_changes_no_weight(old_layers, new_layers, message):
    old, new = (
        keras.Sequential(
            [
                DenseFeatures(
                    [
                        fc.indicator_column(item(words, buckets=0)),
                        fc.embedding_column(item(words), 2),
                    ]
                ),
                *layers,
            ]
        )
        for words, layers in (("pq", old_layers), ("qp", new_layers))
    )
    old(FEATURES), new(FEATURES)
    before = new.get_weights()
    with pytest.raises(ValueError, match=f"{message}.*No weight was changed"):
        tfext.warm_start(new, old)
    for weight, earlier in zip(new.get_weights(), before, strict=True):
        assert_array_equal(weight, earlier)


def test_a_custom_columns_lookup_table_comes_along():
    columns, features = [Stock(), Stock()], {"item": tf.constant([[4]], tf.int64)}
    columns[0].table.insert(features["item"], [[7.0]])
    old, new = (keras.Sequential([DenseFeatures([column])]) for column in columns)
    old(features)
    tfext.warm_start(new, old)
    assert new(features) == 7


@pytest.mark.slow
def test_the_example_learns_in_every_way(real_data):
    results = retrain.main(real_data / "movielens", count=3, epochs=1)
    assert len(results) == 4
    assert all(min(scores) > 0.55 for scores, _ in results.values())


def test_another_optimizer_is_named():
    old, new = trained(dnn("pq")), dnn("pq")
    new.compile("sgd")
    assert "it is SGD, and was Adagrad" in str(tfext.warm_start(new, old))


@pytest.mark.parametrize(("capacity", "kept"), [(9, "abcd"), (2, "db")])
def test_a_dynamic_vocabulary_may_change_its_capacity(capacity, kept):
    def make(size):
        return keras.Sequential(
            [LinearFeatures([fc.categorical_column_with_dynamic_vocabulary("k", size)])]
        )

    old, new, keys = make(5), make(capacity), {"k": tf.constant([*"abcdb"])}
    old(keys, training=True)
    old.layers[0].set_table("k", np.arange(1, 7)[:, None])
    assert tfext.warm_start(new, old)["k"].kept == len(kept) + 1
    assert_array_equal(new(keys)[:, 0], ["abcd".index(k) + 1 if k in kept else 6 for k in "abcdb"])


def test_extending_moves_no_id_and_keeps_the_rest():
    words = fc.Vocabulary(min_count=2)
    ids = [fc.categorical_column_with_vocabulary_list(key, words) for key in "ab"]
    price = fc.numeric_column("x", normalizer_fn=fc.MinMax())
    columns = [*fc.shared_embeddings(ids, 2), price, fc.bucketized_column(price, fc.Quantiles(2))]
    first = fc.adapt(columns, {"a": [*"ppq"], "b": [*"qqs"], "x": [1, 2, 3]})
    second = fc.adapt(first, {"a": [*"rrrp"], "b": [*"tsst"], "x": [9, 9, 9, 50]}, extend=True)
    assert first[0].categorical_column.vocabulary_list == (*"qp",)
    assert [c.categorical_column.vocabulary_list for c in second[:2]] == [(*"qprst",)] * 2
    assert second[2:] == first[2:]
    assert DenseFeatures(second).get_table("a_shared_embedding").shape == (5, 2)
    assert second[0].table is second[1].table is not first[0].table
    assert fc.adapt(item("pq"), {"item": [""]}, extend=True) == item("pq")
    with pytest.raises(ValueError, match="shares its table with .'b'.. Adapt them in one call"):
        fc.adapt(first[0], {"a": ["r"]}, extend=True)


def test_an_extended_cross_scores_known_and_unknown_values_as_before(tmp_path):
    def make(columns):
        return keras.Sequential([LinearFeatures(columns)])

    inner = fc.crossed_column([item("pq"), "seen"], 1000)
    columns = [inner, fc.crossed_column([inner, item("pq", "seen", 0), item("u", "item", 1)], 1000)]
    old, features = make(columns), {key: FEATURES[key] for key in ("item", "seen")}
    for column in columns:
        old.layers[0].set_table(column, np.arange(1000)[:, None])
    expected = old(features)
    for day in "rs", "t", "t":
        columns = fc.adapt(columns, {"item": [*day], "seen": [*day]}, extend=True)
        new = make(columns)
        report = tfext.warm_start(new, old)
        assert [(c.kept, c.note) for c in report.changes] == [(1000, "")] * 2
        assert_array_equal(new(features), expected)
        new.save(tmp_path / "m.keras")
        old = keras.models.load_model(tmp_path / "m.keras")
    values = {"item": tf.constant([*"pqrst", "unknown"]), "seen": tf.constant(["p"] * 6)}
    assert len(set(old(values).numpy().ravel())) == 6


def test_a_cross_made_anew_from_an_extended_vocabulary_keeps_its_unknown_values(tmp_path):
    def make(words):
        return keras.Sequential([LinearFeatures([fc.crossed_column([words, "seen"], 1000)])])

    old, features = (
        make(item("pq")),
        {"item": tf.constant(["p", "z"]), "seen": tf.constant(["p"] * 2)},
    )
    old.layers[0].set_table("item_X_seen", np.arange(1000)[:, None])
    expected = old(features)
    for day in "rs", "t":
        words, _ = old.layers[0].feature_columns[0].keys
        new = make(fc.adapt(words, {"item": [*day]}, extend=True))
        tfext.warm_start(new, old)
        assert_array_equal(new(features), expected)
        new.save(tmp_path / "m.keras")
        old = keras.models.load_model(tmp_path / "m.keras")
