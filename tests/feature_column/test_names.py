"""`name=` changes what a column is called, and nothing else."""

import inspect
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures

USER = fc.categorical_column_with_vocabulary_list("user", ["ann", "bo"])
AGE = fc.numeric_column("age", normalizer_fn=fc.FillMissing(3))
FEATURES = {"user": tf.constant(["bo", "ann"]), "age": tf.constant([1.0, 2.0])}


@pytest.mark.parametrize("function", [f for f in fc.__all__ if "column" in f and "shared" not in f])
def test_every_column_takes_a_name(function, tmp_path):
    (tmp_path / "words").write_text("a\n")
    values = {"key": "k", "keys": ["a", "b"], "source_column": AGE, "categorical_column": USER}
    values |= {"vocabulary_list": ["a"], "vocabulary_file": tmp_path / "words"}
    values |= {"boundaries": [1], "weight_feature_key": "w"}
    make = getattr(fc, function)
    parameters = inspect.signature(make).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    arguments = [values.get(parameter.name, 3) for parameter in needed]
    plain, named = make(*arguments), make(*arguments, name="mine")
    assert named.name == "mine" != plain.name
    assert named.parse_example_spec == plain.parse_example_spec
    assert type(named).from_config(named.get_config()) == named != plain
    for setting in "given_name", "dropout", "learned_by":
        assert setting not in json.dumps(plain.get_config()) + repr(plain)
    for bad in "", 3:
        with pytest.raises(ValueError, match="name must be a string"):
            make(*arguments, name=bad)


@pytest.mark.parametrize("fuse", [True, False])
def test_one_field_has_several_tables(fuse, tmp_path):
    columns = [fc.embedding_column(USER, 2), fc.embedding_column(USER, 2, name="a/b c")]
    columns += fc.shared_embeddings([USER], 2) + fc.shared_embeddings([USER], 2, name=["z"])
    twice = fc.categorical_column_with_vocabulary_list("user", ["bo"], name="is_bo")
    dense, linear = DenseFeatures(columns, fuse=fuse), LinearFeatures([USER, twice], fuse=fuse)
    inputs = fc.make_inputs(columns)
    model = keras.Model(inputs, keras.ops.concatenate([dense(inputs), linear(inputs)], 1))
    linear.set_table("user", [[1], [2]])
    linear.set_table("is_bo", [[10]])
    tables = dense.get_tables()
    assert list(tables) == ["a/b c", "user_embedding", "user_shared_embedding", "z"]
    assert len({table.tobytes() for table in tables.values()}) == 4
    assert all(name in str(dense.describe()) for name in tables)
    model.save(tmp_path / "m.keras")
    for each in model, keras.models.load_model(tmp_path / "m.keras"):
        found = each({"user": FEATURES["user"][:, None]})
        assert_allclose(found, np.hstack([*tables.values(), [[1], [12]]])[::-1])


def test_shared_embeddings_need_a_name_each():
    for name in "ab", ["a"]:
        with pytest.raises(ValueError, match="one name for each"):
            fc.shared_embeddings([USER, USER], 2, name=name)


def test_adapt_and_profile_keep_names_apart():
    def top(k):
        words = fc.Vocabulary(top_k=k)
        return fc.categorical_column_with_vocabulary_list("user", words, name=f"top_{k}")

    data = {"user": ["a", "a", "b", "c"], "age": [1, None, 2, 3]}
    years = fc.numeric_column("age", normalizer_fn=fc.FillMissing(3), name="years")
    columns = fc.adapt([top(1), top(2), years, fc.missing_indicator_column(years)], data)
    report = tfext.data.profile(data, columns)
    assert [report[name].oov_rate for name in ("top_1", "top_2")] == [0.5, 0.25]
    assert report["years"].missing_rate == report["years_missing"].missing_rate == 0.25


def test_a_name_finds_the_old_table_of_a_copied_key(tmp_path):
    old = {name: np.full((2, 2), at, "float32") for at, name in enumerate(["user", "copy"])}
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        for name, table in old.items():
            tf.compat.v1.get_variable(f"in/{name}_embedding/embedding_weights", initializer=table)
        session.run(tf.compat.v1.global_variables_initializer())
        path = tf.compat.v1.train.Saver().save(session, f"{tmp_path}/old")
    names = [None, "copy_embedding"]
    layer = DenseFeatures([fc.embedding_column(USER, 2, name=name) for name in names])
    tfext.migrate.load_weights(layer, path)
    assert_array_equal(layer(FEATURES), [[1, 1, 0, 0]] * 2)
