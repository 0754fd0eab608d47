import json
import os

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfext
from tests.conftest import grid
from tests.export.cases import doubling
from tests.serving import batch, examples, feature
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

pytestmark = pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")

ROWS = [
    {"age": [31.0], "city": ["oslo"], "code": [7], "tags": ["a", "b"], "w": [2.0, 0.5]},
    {"age": [58.5], "city": [], "code": [3], "tags": [], "w": []},
    {"age": [20.0], "city": ["lima"], "code": [], "tags": ["q"], "w": [1.5]},
]


def make_columns():
    age = fc.numeric_column("age", normalizer_fn=tf.math.log1p)
    tags = fc.categorical_column_with_vocabulary_list("tags", ["a", "b"], num_oov_buckets=1)
    cross = fc.crossed_column(["city", "code", fc.bucketized_column(age, [3.5])], 1000)
    return [
        age,
        fc.embedding_column(fc.weighted_categorical_column(tags, "w"), 3),
        fc.embedding_column(fc.categorical_column_with_hash_bucket("city", 9), 3),
        fc.embedding_column(cross, 3),
    ]


class Subclassed(keras.Model):
    def __init__(self, columns):
        super().__init__()
        self.towers = [DenseFeatures(columns), LinearFeatures(columns)]
        self.head = keras.layers.Dense(1)

    def call(self, features):
        return self.head(self.towers[0](features)) + self.towers[1](features)


def make_model(kind, features):
    columns = make_columns()
    if kind == "subclassed":
        return Subclassed(columns)
    layers = [DenseFeatures(columns), keras.layers.Dropout(0.5), keras.layers.Dense(1)]
    if kind == "sequential":
        return keras.Sequential(layers)
    inputs = fc.make_inputs(columns, tf.data.Dataset.from_tensors(features))
    return keras.Model(inputs, keras.Sequential(layers)(inputs))


def built(columns, features):
    model = keras.Sequential([DenseFeatures(columns)])
    model(features)
    return model


def export(model, folder, **options):
    tfext.export_saved_model(model, folder / "served", **options)
    return tf.saved_model.load(folder / "served")


def check(served, rows, expected, tensors=None):
    tensors = batch(rows, "dense") if tensors is None else tensors
    by_tensors = served.signatures["serving_default"](**tensors)
    by_examples = served.signatures["serving_examples"](examples=examples(rows))
    assert_allclose(by_tensors["output_0"], expected, atol=1e-6)
    assert_allclose(by_examples["output_0"], expected, atol=1e-6)


@grid(
    kind=["subclassed", "functional", "sequential"],
    layout=["ragged", "sparse", "dense"],
    versions=1,  # Other tests export the other two kinds there.
)
def test_both_signatures_predict_what_the_model_did(kind, layout, tmp_path):
    features = batch(ROWS, layout)
    model = make_model(kind, features)
    expected = model(features).numpy()
    served = export(model, tmp_path)
    check(served, ROWS, expected)
    for row, alone in zip(ROWS, expected, strict=True):
        found = served.signatures["serving_examples"](examples([row]))["output_0"]
        assert_allclose(found[0], alone, atol=1e-6)


@pytest.mark.parametrize("layout, is_functional", [("dense", False), ("sparse", True)])
@pytest.mark.slow
def test_the_stages_of_a_split_layer_are_joined_again(layout, is_functional, tmp_path):
    to_ids, to_vectors = DenseFeatures(make_columns()).split()
    ids = to_ids(batch(ROWS, layout))
    model = keras.Sequential([to_vectors, keras.layers.Dense(1)])
    if is_functional:
        inputs = {key: keras.Input((None,), dtype=value.dtype.name) for key, value in ids.items()}
        model = keras.Model(inputs, model(inputs))
    expected = model(ids)
    model.save(tmp_path / "m.keras")
    check(export(keras.models.load_model(tmp_path / "m.keras"), tmp_path), ROWS, expected)


def test_training_decides_the_layout_and_saving_keeps_it(tmp_path):
    dense, sparse = batch(ROWS, "dense"), batch(ROWS, "sparse")
    model = make_model("sequential", None)
    model(sparse)
    model(dense, training=True)
    assert_allclose(model(sparse), model(dense), atol=1e-6)
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    check(export(loaded, tmp_path), ROWS, model(dense))
    like = tf.data.Dataset.from_tensors((sparse, 0))
    check(export(loaded, tmp_path, like=like), ROWS, model(sparse))


def test_a_model_fed_sparse_tensors_keeps_values_that_look_like_padding(tmp_path):
    rows = [{"s": [""], "n": [-1, 4]}, {"s": ["x"], "n": [4]}]
    columns = [
        fc.indicator_column(fc.categorical_column_with_hash_bucket("s", 3)),
        fc.indicator_column(fc.categorical_column_with_vocabulary_list("n", [-1, 4])),
    ]
    model = built(columns, batch(rows, "sparse"))
    expected = model(batch(rows, "sparse"))
    assert_allclose(np.sum(expected, 1), [3, 2])
    served = export(model, tmp_path)
    assert_allclose(served.signatures["serving_examples"](examples(rows))["output_0"], expected)
    padded = {"s": tf.constant([["x"], ["x"]]), "n": tf.constant([[-1, 4], [4, -2]], tf.int64)}
    assert_allclose(
        served.signatures["serving_default"](**padded)["output_0"][:, :2], [[1, 1], [0, 1]]
    )


@pytest.mark.parametrize("source", ["parse_example", "read"])
def test_blank_keys_of_a_cross_are_served_as_they_were_trained(source, tmp_path):
    rows = [{"a": [""], "b": ["x"]}, {"a": ["p"], "b": [""]}, {"a": ["p"], "b": ["x"]}]
    cross = fc.crossed_column(["a", "b"], 1000)
    features = tf.io.parse_example(examples(rows), fc.make_parse_example_spec([cross]))
    if source == "read":
        features = {key: tf.sparse.retain(x, x.values != "") for key, x in features.items()}
    model = keras.Sequential([LinearFeatures([cross])])
    model.layers[0].set_table(cross, np.arange(1, 1001)[:, None])
    expected = model(features, training=True)
    assert np.count_nonzero(expected) == (1 if source == "read" else 3)
    model.save(tmp_path / "m.keras")
    served = export(keras.models.load_model(tmp_path / "m.keras"), tmp_path)
    check(served, rows, expected)
    padded = {
        key: tf.pad(x, [[0, 0], [0, 1]], constant_values="q")
        for key, x in batch(rows, "dense").items()
    }
    found = served.signatures["serving_with_lengths"](**padded, a_length=[1] * 3, b_length=[1] * 3)
    assert_allclose(found["output_0"], expected)


def test_keras_s_export_crosses_dense_integers_as_a_frame_gave_them(tmp_path):
    cross = fc.crossed_column(["os", "city"], 1000)
    frame = pa.table({"os": ["ios", "web"], "city": [7, 8]})
    dense = {"os": tf.constant([["ios"], ["web"]]), "city": tf.constant([[7], [8]], tf.int64)}
    layer = LinearFeatures([cross])
    layer.set_table(cross, np.arange(1, 1001)[:, None])
    expected = layer(next(iter(tfext.data.read(frame, [cross]))), training=True)
    inputs = fc.make_inputs([cross], dense)
    model = keras.Model(inputs, layer(inputs))
    model.export(tmp_path / "keras", verbose=False)
    by_keras = tf.saved_model.load(tmp_path / "keras")
    assert_allclose(by_keras.serve(dense), expected)
    check(
        export(model, tmp_path),
        [{"os": ["ios"], "city": [7]}, {"os": ["web"], "city": [8]}],
        expected,
    )


def test_scalar_int32_inputs_defaults_and_inputs_without_a_column(tmp_path):
    inputs = {
        "id": keras.Input((), dtype="int32", name="id"),
        "n": keras.Input((), dtype="int32", name="n"),
        "word": keras.Input((2,), dtype="string", name="word"),
    }
    columns = [
        fc.indicator_column(fc.categorical_column_with_identity("id", 2)),
        fc.numeric_column("n", dtype=tf.int32, default_value=5),
    ]
    words = keras.layers.StringLookup(vocabulary=["x", "y"], output_mode="count")(inputs["word"])
    parts = [DenseFeatures(columns)(inputs), keras.ops.cast(words, "float32")]
    served = export(keras.Model(inputs, keras.layers.concatenate(parts)), tmp_path)
    rows = [{"id": [1], "n": [], "word": ["x", "x"]}, {"id": [], "n": [2], "word": ["y", "z"]}]
    tensors = {"id": [1, -1], "n": [5, 2], "word": [["x", "x"], ["y", "z"]]}
    tensors = {key: tf.constant(value) for key, value in tensors.items()}
    check(served, rows, [[0, 1, 5, 0, 2, 0], [0, 0, 2, 1, 0, 1]], tensors)


def test_a_row_may_be_wider_than_in_training_unless_the_input_forbids_it(tmp_path):
    column = fc.indicator_column(fc.categorical_column_with_identity("id", 3))
    rows = [{"id": [0, 2, 2]}]
    check(
        export(built([column], {"id": tf.constant([[1]], tf.int64)}), tmp_path), rows, [[1, 0, 2]]
    )
    ids = keras.Input((2,), dtype="int64", name="id")
    served = export(keras.Model([ids], DenseFeatures([column])({"id": ids})), tmp_path)
    check(served, [{"id": [1]}], [[0, 1, 0]], {"id": tf.constant([[1, -1]], tf.int64)})
    with pytest.raises(tf.errors.InvalidArgumentError, match="id. has more values"):
        served.signatures["serving_examples"](examples(rows))


def test_a_model_trained_on_single_values_serves_rows_of_any_width(tmp_path):
    columns = [
        fc.embedding_column(fc.categorical_column_with_vocabulary_list("word", ["a", "b"]), 2),
        fc.embedding_column(fc.categorical_column_with_identity("id", 3), 2),
    ]
    model = built(columns, {"word": tf.constant([["a"]]), "id": tf.constant([[1]], tf.int64)})
    ids, words = model.layers[0].get_tables().values()
    served, zeros = export(model, tmp_path).signatures["serving_examples"], np.zeros(2)
    requests = [
        ([{"word": ["b"], "id": [2]}, {"id": [0]}], [[ids[2], words[1]], [ids[0], zeros]]),
        ([{"word": ["a", "b"], "id": [1]}], [[ids[1], words.mean(0)]]),
        ([{"word": ["a"]}], [[zeros, words[0]]]),
    ]
    for rows, expected in requests:
        got = served(examples(rows))["output_0"]
        assert_allclose(got, np.reshape(expected, (len(rows), 4)), atol=1e-6)


HISTORIES = [
    {"item": [3, 0, 1], "xy": [0.0, 1.0, 2.0, 0.0, 0.0, 0.0]},
    {"item": [2], "xy": [5.0, 6.0]},
]


@grid(layout=["dense", "sparse", "ragged"], rank=[2, 3])
@pytest.mark.slow
def test_sequences_come_from_examples_and_sequence_examples(layout, rank, tmp_path):
    layer = SequenceFeatures(
        [
            fc.embedding_column(fc.sequence_categorical_column_with_identity("item", 4), 2),
            fc.sequence_numeric_column("xy", 2),
        ]
    )

    class Recurrent(keras.Model):
        def __init__(self):
            super().__init__()
            self.steps, self.rnn = layer, keras.layers.SimpleRNN(2)

        def call(self, features):
            return self.rnn(self.steps(features)[0])

    features, tensors = batch(HISTORIES, layout), batch(HISTORIES, "dense")
    if rank == 3:
        steps = tf.ragged.constant([np.reshape(r["xy"], (-1, 2)) for r in HISTORIES], tf.float32, 2)
        tensors["xy"] = steps.to_tensor()
        features["xy"] = {"dense": tensors["xy"], "sparse": steps.to_sparse()}.get(layout, steps)
    model = Recurrent()
    expected = model(features)
    served = export(model, tmp_path)
    check(served, HISTORIES, expected, tensors)
    lists = {"item": [[3], [0], [1]], "xy": [[0.0, 1.0], [2.0, 0.0], [0.0, 0.0]]}
    lists = {key: tf.train.FeatureList(feature=map(feature, steps)) for key, steps in lists.items()}
    first = tf.train.SequenceExample(feature_lists={"feature_list": lists}).SerializeToString()
    mixed = tf.stack([first, examples(HISTORIES)[1]])
    assert_allclose(served.signatures["serving_examples"](mixed)["output_0"], expected, atol=1e-6)


def test_any_key_has_a_name_in_the_signature(tmp_path):
    names = {
        "1st": "1st",
        "Age": "Age_",
        "City": "City",
        "a-b": "a-b_",
        "a/b": "a_2f_b",
        "a_b": "a_b",
        "age": "age",
        "class": "class_",
        "self": "self_",
        "two words": "two_20_words",
        "价": "x_4ef7_",
    }
    row = {key: [float(number)] for number, key in enumerate(names)}
    model = built([fc.numeric_column(key) for key in names], batch([row], "dense"))
    tensors = {names[key]: value for key, value in batch([row], "dense").items()}
    check(export(model, tmp_path), [row], [range(len(names))], tensors)


def test_a_subclassed_model_with_features_of_its_own_and_named_outputs(tmp_path):
    class Scaled(keras.Model):
        def __init__(self):
            super().__init__(autocast=False)
            self.features = DenseFeatures([fc.numeric_column("n")], dtype="mixed_float16")

        def call(self, features):
            return {"half": self.features(features), "Twice it": 2 * features["scale"]}

    rows = [{"n": [1.5], "scale": [4.0]}]
    model = Scaled()
    model(batch(rows, "dense"))
    with pytest.raises(ValueError, match="no column reads.*Give `like`"):
        export(model, tmp_path)
    served = export(model, tmp_path, like=batch(rows, "dense"))
    found = served.signatures["serving_examples"](examples(rows))
    assert {key: (v.dtype, float(v[0, 0])) for key, v in found.items()} == {
        "half": (tf.float32, 1.5),
        "Twice it": (tf.float32, 8),
    }


@pytest.mark.slow
def test_a_server_needs_neither_tfext_nor_the_vocabulary(tmp_path, run_python):
    vocabulary = tmp_path / "words.txt"
    vocabulary.write_text("lima\noslo\n")
    city = fc.categorical_column_with_vocabulary_file("city", vocabulary)
    columns = [*make_columns(), fc.indicator_column(city)]
    features = batch(ROWS, "dense")
    inputs = fc.make_inputs(columns, tf.data.Dataset.from_tensors(features))
    model = keras.Model(inputs, keras.layers.Dense(1)(DenseFeatures(columns)(inputs)))
    model.compile("adam", "mse", run_eagerly=True)
    model.train_on_batch(features, tf.ones([3, 1]))
    tfext.export_saved_model(model, tmp_path / "ours")
    model.export(tmp_path / "keras", verbose=False)
    vocabulary.unlink()
    saved = dict(tf.train.list_variables(f"{tmp_path}/ours/variables/variables"))
    assert len(saved) == len(model.weights) + 1  # And the object graph, but no optimizer.

    request = json.dumps(
        {key: v.numpy().tolist() for key, v in features.items()}, default=bytes.decode
    )
    printed = run_python(f"""
import json, sys
sys.modules["tfext"] = None
import tensorflow as tf
request, examples = json.loads({request!r}), {{"examples": {examples(ROWS).numpy().tolist()}}}
found = []
for path, name, inputs in [
    ("ours", "serving_default", request),
    ("ours", "serving_examples", examples),
    ("keras", "serving_default", request),
]:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def[name]
        feeds = {{signature.inputs[key].name: value for key, value in inputs.items()}}
        found.append(session.run(signature.outputs["output_0"].name, feeds).tolist())
served = tf.saved_model.load("ours").signatures["serving_examples"]
print(found + [served(tf.constant(examples["examples"]))["output_0"].numpy().tolist()])
""")
    assert_allclose(json.loads(printed), [model(features)] * 4, atol=1e-6)


@pytest.mark.versions
def test_keras_exports_a_functional_model_with_open_inputs(tmp_path):
    columns = [
        fc.embedding_column(fc.categorical_column_with_vocabulary_list("a b", ["x", "y"]), 2)
    ]
    inputs = fc.make_inputs(columns)
    model = keras.Model(inputs, DenseFeatures(columns)(inputs))
    model.export(tmp_path, verbose=False)
    features = {"a b": tf.constant([["x", "y"], ["y", ""]])}
    served = tf.saved_model.load(tmp_path)
    assert_allclose(served.serve(features), model(features))


def test_a_failed_export_leaves_the_earlier_one_whole(tmp_path, monkeypatch):
    rows, save = [{"n": [2.0]}], tf.saved_model.save
    tfext.export_saved_model(doubling(), tmp_path / "served")

    def full_disk(*arguments):
        save(*arguments)
        raise OSError("disk full")

    monkeypatch.setattr(tf.saved_model, "save", full_disk)
    with pytest.raises(OSError, match="disk full"):
        export(doubling(3.0), tmp_path)
    assert os.listdir(tmp_path) == ["served"]
    check(tf.saved_model.load(tmp_path / "served"), rows, [[4]])


def test_refusals(tmp_path):
    features = {"n": tf.constant([[1.0]])}
    model = built([fc.numeric_column("n")], features)
    (tmp_path / "data.csv").write_text("n\n")
    with pytest.raises(ValueError, match="is not a SavedModel"):
        tfext.export_saved_model(model, tmp_path)
    with pytest.raises(ValueError, match="'n' is not in the features"):
        export(model, tmp_path, like={"m": tf.TensorSpec([None])})
    with pytest.raises(ValueError, match="`like` must be"):
        export(model, tmp_path, like=[1])
    with pytest.raises(ValueError, match="not built"):
        export(keras.Sequential([DenseFeatures([fc.numeric_column("n")])]), tmp_path)
    with pytest.raises(TypeError, match="Keras 3 model"):
        export(model.layers[0], tmp_path)
    python = fc.numeric_column(
        "n", normalizer_fn=lambda x: x + tf.numpy_function(np.log, [x], x.dtype)
    )
    with pytest.raises(ValueError, match="calls Python"):
        export(built([python], features), tmp_path)
    assert os.listdir(tmp_path) == ["data.csv"]


def test_examples_may_store_features_in_other_types_as_for_read(tmp_path):
    area = fc.categorical_column_with_identity("area", 9)
    columns = [
        fc.numeric_column("size", 2, default_value=[7, 8]),
        fc.indicator_column(area),
        fc.indicator_column(fc.categorical_column_with_vocabulary_list("zip", ["-1", "8"])),
        fc.indicator_column(fc.crossed_column([area, "day"], 50)),
    ]
    rows = [
        {"size": [1, 2], "area": [3.0, 4.0], "zip": [8.0], "day": [5]},
        {"area": [float("nan")], "zip": [-1.0]},
        {"size": [0, -1], "area": [0.0], "day": [-1, 2]},
    ]
    with tf.io.TFRecordWriter(f"{tmp_path}/rows.tfrecord") as writer:
        for record in examples(rows).numpy():
            writer.write(record)
    [features] = tfext.data.read(tmp_path / "rows.tfrecord", columns)
    model = built(columns, features)
    dtypes = {"size": tf.int64, "area": tf.float32, "zip": tf.float32, "day": tf.int64}
    served = export(model, tmp_path, example_dtypes=dtypes)
    serve = served.signatures["serving_examples"]
    assert_allclose(serve(examples(rows))["output_0"], model(features))
    assert_allclose(serve(examples([{}]))["output_0"].numpy().sum(), 7 + 8)
    for row, words in [({"area": [1.5]}, "area.*integer: 1.5"), ({"size": [1]}, "size.*needs 2")]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            serve(examples([row]))
    for wrong, words in [({"aera": tf.int64}, "'aera'"), ({"area": tf.string}, "as text")]:
        with pytest.raises(ValueError, match=words):
            export(model, tmp_path, example_dtypes=wrong)
