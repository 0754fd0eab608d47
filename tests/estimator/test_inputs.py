import functools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tests.estimator.small import XS, X, descent, endless, fitted, line, points
from tfext import estimator
from tfext.estimator.inputs import numpy_input_fn, pandas_input_fn

V1 = tf.compat.v1


def one_shot():
    dataset = tf.data.Dataset.from_tensor_slices(({"x": XS}, 2 * XS + 1))
    return V1.data.make_one_shot_iterator(dataset.shuffle(1, seed=0).batch(2)).get_next()


def initializable():
    iterator = V1.data.make_initializable_iterator(points())
    V1.add_to_collection(V1.GraphKeys.TABLE_INITIALIZERS, iterator.initializer)
    return iterator.get_next()


def queue_runners():
    [x] = V1.train.slice_input_producer([XS], num_epochs=1, shuffle=False)
    return V1.train.batch({"x": x}, 2), None


def labelled_queues():
    features, _ = queue_runners()
    return [features, 2 * features["x"] + 1]


def with_a_table():
    pairs = tf.lookup.KeyValueTensorInitializer(list("abcdefgh"), XS)
    table = tf.lookup.StaticHashTable(pairs, -1)
    xs = tf.data.Dataset.from_tensor_slices(list("abcdefgh")).batch(2).map(table.lookup)
    return xs.map(lambda x: ({"x": x}, 2 * x + 1))


def with_a_generator():
    xs = tf.data.Dataset.from_generator(lambda: iter(XS), output_signature=tf.TensorSpec([]))
    return xs.map(lambda x: ({"x": x}, 2 * x + 1)).batch(2)


def only_eager():
    return points().take(len(list(points().as_numpy_iterator())))


def made_outside():
    dataset = points()
    return lambda: dataset


FRAME = pd.DataFrame({"x": XS, "y": 2 * XS + 1}, index=range(8, 0, -1))
WAYS = {
    "one shot": lambda: one_shot,
    "initializable": lambda: initializable,
    "queues": lambda: labelled_queues,
    "table": lambda: with_a_table,
    "generator": lambda: with_a_generator,
    "eager": lambda: only_eager,
    "outside": made_outside,
    "numpy": lambda: numpy_input_fn({"x": XS}, 2 * XS + 1, 2, shuffle=False),
    "pandas": lambda: pandas_input_fn(FRAME[["x"]], FRAME["y"], 2, shuffle=False),
    "read": lambda: lambda: tfext.data.read(pa.table(FRAME), [X], label="y", batch_size=2),
    "make_input_fn": lambda: tfext.data.make_input_fn(FRAME, [X], label="y", batch_size=2),
}


@pytest.mark.parametrize(
    "way",
    [
        pytest.param(way, marks=pytest.mark.versions if way == "one shot" else pytest.mark.slow)
        for way in WAYS
    ],
)
def test_each_kind_of_input_fn_gives_every_batch_once(way, tmp_path):
    input_fn, model = WAYS[way](), line(tmp_path)
    model.train(input_fn).train(input_fn, steps=3)
    batches = list(XS.reshape(4, 2))
    slope, bias = descent(batches + batches[:3])
    np.testing.assert_allclose(fitted(model), [slope, bias], 1e-5)
    assert model.evaluate(input_fn)["label/mean"] == pytest.approx(np.mean(2 * XS + 1))
    found = [row["predictions"].item() for row in model.predict(input_fn)]
    np.testing.assert_allclose(found, slope * XS + bias, 1e-5)


def test_constant_tensors_repeat_for_ever(tmp_path):
    def input_fn():
        return {"x": tf.constant(XS)}, 2 * XS + 1

    model = line(tmp_path).train(input_fn, steps=3)
    np.testing.assert_allclose(fitted(model), descent([XS] * 3), 1e-5)
    for each in [input_fn, endless]:
        with pytest.raises(ValueError, match="never ends"):
            model.evaluate(each)


def test_an_input_fn_is_called_once_with_what_it_asks_for(tmp_path):
    calls = []

    def input_fn(mode, config, input_context, params=None, size=None):
        calls.append((mode, config.model_dir, input_context.num_input_pipelines, params, size))
        return points()

    model = line(tmp_path).train(input_fn)
    model.evaluate(functools.partial(input_fn, params="mine", size=3))
    model.predict(input_fn)
    assert calls == [
        ("train", str(tmp_path), 1, {}, None),
        ("eval", str(tmp_path), 1, "mine", 3),
        ("infer", str(tmp_path), 1, {}, None),
    ]


@pytest.mark.slow
def test_predict_answers_each_request_before_it_reads_the_next(tmp_path):
    model, requests = line(tmp_path).train(points), [1.0]

    def input_fn():
        rows = tf.data.Dataset.from_generator(
            lambda: iter(requests.pop, None), output_signature=tf.TensorSpec([])
        )
        return rows.map(lambda x: {"x": x}).batch(1)

    answers, (slope, bias) = model.predict(input_fn), fitted(model)
    assert next(answers)["predictions"] == pytest.approx(slope + bias)
    requests.append(2.0)
    assert next(answers)["predictions"] == pytest.approx(2 * slope + bias)


@pytest.mark.parametrize(
    ("input_fn", "error", "message"),
    [
        (points(), TypeError, "must be a function"),
        (lambda: None, ValueError, "dict of features"),
        (lambda: (XS, XS), ValueError, "dict of features"),
        (lambda: points().map(lambda x, y: x), ValueError, "features and labels"),
        (lambda: points().map(lambda x, y: (x, y, y)), ValueError, "weight_column"),
        (lambda: points().map(lambda x, y: (x, {"y": y})), ValueError, "labels must be a dense"),
        (
            lambda: points().map(lambda x, y: (x, tf.stack([y, y], 1))),
            ValueError,
            "label_dimension",
        ),
        (lambda: points().map(lambda x, y: (x, y[:1])), tf.errors.OpError, "for each row"),
        (lambda: points().map(lambda x, y: ({"X": y}, y)), ValueError, "'x'"),
        (lambda: 1 / 0, ZeroDivisionError, "division"),
    ],
)
def test_faulty_input_is_named(input_fn, error, message, tmp_path):
    with pytest.raises(error, match=message):
        line(tmp_path).train(input_fn, steps=1)


def test_arrays_are_batched_across_epochs_and_shuffled_in_each():
    input_fn = numpy_input_fn({"x": np.arange(50)}, -np.arange(50), 40, 2, True, num_threads=3)
    batches = list(input_fn().as_numpy_iterator())
    assert [len(labels) for _, labels in batches] == [40, 40, 20]
    xs = np.concatenate([features["x"] for features, _ in batches])
    np.testing.assert_array_equal(-xs, np.concatenate([labels for _, labels in batches]))
    assert sorted(xs[:50]) == sorted(xs[50:]) == list(range(50)) != list(xs[:50]) != list(xs[50:])


def test_arrays_stay_out_of_a_graph_and_may_be_one_array_or_several_labels():
    rows, labels = np.arange(90_000.0).reshape(3, -1), {"a": np.array(["x", "y", "z"]), "b": XS[:3]}
    with tf.Graph().as_default() as graph, V1.Session() as session:
        datasets = [numpy_input_fn(rows, y, 2, shuffle=False)() for y in (labels, None)]
        found = session.run([V1.data.make_one_shot_iterator(each).get_next() for each in datasets])
    np.testing.assert_equal(found, [(rows[:2], {"a": [b"x", b"y"], "b": XS[:2]}), rows[:2]])
    assert graph.as_graph_def().ByteSize() < rows.size


def test_a_frame_is_copied_and_its_missing_strings_are_absent():
    frame = pd.DataFrame({"a": ["x", None], "b": pd.Categorical([None, "y"]), "c": [1.0, np.nan]})
    frame["d"], frame["e"] = pd.array([1, None], "Int64"), [True, None]
    input_fn = pandas_input_fn(frame, shuffle=False)
    frame.loc[0, "c"] = 5
    [batch] = input_fn().as_numpy_iterator()
    expected = {"a": [b"x", b""], "b": [b"", b"y"], "c": [1, np.nan], "d": [1, np.nan]}
    expected["e"] = [1, np.nan]
    np.testing.assert_equal({key: list(values) for key, values in batch.items()}, expected)


def test_arrays_and_frames_that_do_not_pair_up_are_refused():
    with pytest.raises(ValueError, match="shuffle must be True"):
        numpy_input_fn({"x": XS})
    with pytest.raises(ValueError, match="'x': 8, 'the labels': 7"):
        numpy_input_fn({"x": XS}, XS[1:], shuffle=False)()
    with pytest.raises(ValueError, match="index of x"):
        pandas_input_fn(FRAME, FRAME["y"].sort_index(), shuffle=False)
    with pytest.raises(ValueError, match="'mixed' cannot become a tensor"):
        pandas_input_fn(pd.DataFrame({"mixed": ["a", 1]}), shuffle=False)()
    with pytest.raises(ValueError, match="target_column"):
        pandas_input_fn(FRAME, FRAME["y"], shuffle=False, target_column="y")


def test_parsing_specs_add_the_label_and_weights():
    spec = estimator.regressor_parse_example_spec([X], "y", label_dimension=2, weight_column="w")
    assert {key: tuple(each.shape) for key, each in spec.items()} == {
        "x": (1,),
        "y": (2,),
        "w": (1,),
    }
    with pytest.raises(ValueError, match="'x' cannot be two"):
        estimator.classifier_parse_example_spec([X], "x")
