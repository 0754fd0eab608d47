"""`tfext.predict` of a saved model gives what it gives of the model."""

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tests.export.cases import RANKED, USER, called, doubling
from tests.serving import batch, examples
from tfext import feature_column as fc
from tfext._training import DESCRIPTION_FILE
from tfext.layers import DenseFeatures

# pandas has made 7.0 of the 7 beside a gap, which only the vocabulary can put right.
AWKWARD = "my id,n,count,size,code,y\na,1.5,2,7.0,-1,no\nb,,,,,yes\nc,-3,0,8.0,4,no\n"


def assert_same(found, expected, tolerance=1e-6):
    assert found.schema == expected.schema
    for ours, theirs in zip(found.columns, expected.columns, strict=True):
        assert ours.to_pylist() == pytest.approx(theirs.to_pylist(), abs=tolerance)


@pytest.mark.versions
def test_a_ready_model_s_files_know_its_defaults_spellings_and_classes(tmp_path):
    (source := tmp_path / "rows.csv").write_text(AWKWARD)
    columns = [
        fc.numeric_column("n", default_value=np.float32(9)),
        fc.numeric_column("count", dtype=tf.int64, default_value=5),
        fc.categorical_column_with_vocabulary_list("size", ["7", "8"]),
        fc.categorical_column_with_vocabulary_list("code", [-1, 4]),
        fc.crossed_column(["my id", "size"], 20),
    ]
    model = tfext.models.linear(columns)
    model.classes = ["no", "yes"]
    for name, table in model.wide.get_tables().items():
        model.wide.set_table(name, np.random.default_rng(0).normal(0, 0.3, table.shape))
    options = {"keep": ["my id"], "predicted_class": True}
    expected = tfext.predict(model, source, **options)
    model.save(tmp_path / "model.keras")
    tfext.export_saved_model(model, tmp_path / "served/1")
    for path in tmp_path / "model.keras", tmp_path / "served/1":
        assert_same(tfext.predict(path, source, **options), expected)

    (tmp_path / "served/1" / DESCRIPTION_FILE).unlink()
    for path, error, message in [
        (tmp_path / "served/1", ValueError, "Export the model again"),
        (tmp_path / "served", ValueError, "such as .*served/1"),
        (source, ValueError, "neither a .keras file nor"),
        (tmp_path / "other.keras", FileNotFoundError, "no model at"),
    ]:
        with pytest.raises(error, match=message):
            tfext.predict(path, source)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "options"),
    [
        ("dense", {"context": USER, "keep": ["id"]}),
        ("sparse", {"tables": "int8"}),
        ("ragged", {}),
    ],
)
def test_any_export_of_a_model_that_was_fed_in_any_form(layout, options, tmp_path):
    tags = fc.categorical_column_with_hash_bucket("tags", 9)
    seen = fc.categorical_column_with_identity("seen", 4)
    deep = [
        fc.embedding_column(each, 8) for each in (tags, seen, fc.crossed_column(["user", "id"], 30))
    ]
    model = tfext.models.dnn([*deep, fc.numeric_column("age")], hidden_units=[4])
    other = {"age": [8.0], "seen": [], "tags": ["c"], "user": ["bo"]}
    model(batch(RANKED, layout), training=True)
    tfext.export_saved_model(model, tmp_path, **options)
    rows = pa.Table.from_pylist([*RANKED, RANKED[0] | other])
    expected = tfext.predict(model, rows, predicted_class=True)
    found = tfext.predict(tmp_path, rows, predicted_class=True)
    assert_same(found, expected, 1e-2 if "tables" in options else 1e-6)


@pytest.mark.slow
def test_features_that_no_column_reads_and_steps_of_several_values(tmp_path):
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            steps = fc.sequence_categorical_column_with_hash_bucket("carts", 9)
            self.steps = tfext.layers.SequenceFeatures([fc.embedding_column(steps, 2)])

        def call(self, features):
            total = tf.reduce_sum(self.steps(features)[0], [1, 2])
            return {
                "a": {"b": tf.where(features["on"], total, features["z"])},
                "id": features["id"],
            }

    nested = [[["a", "b"], ["c"]], [["d"]]]
    like = {"on": tf.constant([True, False]), "z": tf.constant([2.0, 3.0])}
    like |= {"id": tf.constant(["u", "v"]), "carts": tf.ragged.constant(nested).to_sparse()}
    model = Own()
    expected = model(like)["a"]["b"].numpy().tolist()
    tfext.export_saved_model(model, tmp_path, like=like)
    rows = {"on": [True, False], "z": [2, 3], "id": ["u", "v"], "carts": nested}
    found = tfext.predict(tmp_path, rows).to_pydict()
    assert found == {"a_b": pytest.approx(expected), "id": ["u", "v"]}
    flat, steps = (rows | {"carts": [carts, []]} for carts in (["a", "c"], [["a"], ["c"]]))
    assert_same(tfext.predict(tmp_path, flat), tfext.predict(tmp_path, steps))
    with pytest.raises(ValueError, match="'id' has a row of several values"):
        tfext.predict(tmp_path, rows | {"id": [["u", "w"], ["v"]]})


@pytest.mark.slow
def test_a_model_that_insists_on_its_forms_still_exports(tmp_path):
    class Shifting(keras.Model):
        def __init__(self):
            super().__init__()
            self.day = DenseFeatures(
                [fc.indicator_column(fc.categorical_column_with_identity("day", 7))]
            )

        def call(self, features):
            return self.day({"day": features["day"] - tf.ones([], tf.int32)})

    like = {"day": tf.constant([[1]], tf.int32)}
    tfext.export_saved_model(called(like, Shifting()), tmp_path, like=like)
    with pytest.raises(ValueError, match="only its signatures can score"):
        tfext.predict(tmp_path, {"day": [1]})


@pytest.mark.slow
def test_a_model_at_a_uri(tmp_path):
    tfext.export_saved_model(doubling(), "ram://predicted/1")
    tfext.models.linear([fc.numeric_column("n")]).save(tmp_path / "model.keras")
    tf.io.gfile.copy(tmp_path / "model.keras", "ram://predicted/model.keras")
    found = [tfext.predict(f"ram://predicted/{name}", {"n": [2]}) for name in ("1", "model.keras")]
    assert [each["score"].to_pylist() for each in found] == [[4], [0.5]]


@pytest.mark.slow
def test_a_gap_in_an_input_that_no_column_reads_is_the_same_for_model_and_export(tmp_path):
    columns = [fc.numeric_column("n")]
    inputs = fc.make_inputs(columns) | {"bids": keras.Input((None,), name="bids")}
    gaps = keras.ops.sum(keras.ops.cast(keras.ops.isnan(inputs["bids"]), "float32"), 1)
    model = keras.Model(inputs, DenseFeatures(columns)(inputs)[:, 0] + gaps)
    tfext.export_saved_model(model, tmp_path)
    rows = {"n": [1.0, 2.0], "bids": [0.5, None]}
    for each in model, tmp_path:
        assert tfext.predict(each, rows)["score"].to_pylist() == [1, 3]


@pytest.mark.slow
def test_short_rows_of_booleans_that_no_column_reads_are_padded_with_false(tmp_path):
    columns = [fc.numeric_column("n")]
    inputs = fc.make_inputs(columns) | {"seen": keras.Input((None,), dtype="bool", name="seen")}
    count = keras.ops.sum(keras.ops.cast(inputs["seen"], "float32"), 1)
    model = keras.Model(inputs, DenseFeatures(columns)(inputs)[:, 0] + count)
    tfext.export_saved_model(model, tmp_path)
    rows = {"n": [0.0, 0.0], "seen": [[True, True], [False]]}
    for each in model, tmp_path:
        assert tfext.predict(each, rows)["score"].to_pylist() == [2, 0]
    served = tf.saved_model.load(tmp_path).signatures
    records = examples([{"n": [0.0], "seen": [1, 1]}, {"n": [0.0], "seen": [0]}])
    assert served["serving_examples"](examples=records)["output_0"].numpy().tolist() == [2, 0]
    padded = {"n": [[0.0], [0.0]], "seen": [[True, True], [False, True]], "seen_length": [2, 1]}
    padded = {name: tf.constant(value) for name, value in padded.items()}
    assert served["serving_with_lengths"](**padded)["output_0"].numpy().tolist() == [2, 0]


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(None,), (None, 2)])
def test_short_rows_of_floats_that_no_column_reads_are_padded_as_read_pads_them(shape, tmp_path):
    columns = [fc.numeric_column("n")]
    inputs = fc.make_inputs(columns) | {"bids": keras.Input(shape, name="bids")}
    total = keras.ops.sum(inputs["bids"], range(1, len(shape) + 1))
    model = keras.Model(inputs, DenseFeatures(columns)(inputs)[:, 0] + total)
    tfext.export_saved_model(model, tmp_path)
    bids = [[1.0, 2.0, 3.0, 4.0], [4.0, 5.0], []]
    assert tfext.predict(tmp_path, {"n": [0.0] * 3, "bids": bids})["score"].to_pylist() == [
        10,
        9,
        0,
    ]
    served = tf.saved_model.load(tmp_path).signatures
    records = examples([{"n": [0.0], "bids": each} if each else {"n": [0.0]} for each in bids])
    assert served["serving_examples"](examples=records)["output_0"].numpy().tolist() == [10, 9, 0]
    padded = np.ones([2, 2, *shape[1:]], np.float32)
    request = {"n": [[0.0], [0.0]], "bids": padded, "bids_length": [2, 1]}
    found = served["serving_with_lengths"](**{k: tf.constant(x) for k, x in request.items()})
    assert found["output_0"].numpy().tolist() == [padded[0].sum(), padded[1, 0].sum()]


class RowSum(keras.Layer):
    def compute_output_spec(self, lists):
        return keras.KerasTensor([None])

    def call(self, lists):
        add_up = tf.sparse.reduce_sum if isinstance(lists, tf.SparseTensor) else tf.reduce_sum
        return tf.reshape(add_up(tf.cast(lists, tf.float32), 1), [-1])


@pytest.mark.parametrize("layout", ["sparse", "ragged"])
def test_a_sparse_or_ragged_input_that_no_column_reads_gets_no_padding(layout):
    columns = [fc.numeric_column("n")]
    counts = keras.Input((None,), dtype="int64", name="counts", **{layout: True})
    inputs = fc.make_inputs(columns) | {"counts": counts}
    model = keras.Model(inputs, DenseFeatures(columns)(inputs)[:, 0] + RowSum()(counts))
    rows = {"n": [0.0] * 3, "counts": [[2, 3], [], [-1]]}
    assert tfext.predict(model, rows)["score"].to_pylist() == [5, 0, -1]
