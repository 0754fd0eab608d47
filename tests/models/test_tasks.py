import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext import models

A = fc.categorical_column_with_vocabulary_list("a", list("pqr"))
X = fc.numeric_column("x")
TASK = {"stars": "regression", "click": "binary", "kind": "multiclass"}
KIND = fc.categorical_column_with_vocabulary_list("kind", ["u", "v", "w"])
LABEL = {"stars": "stars", "click": "click", "kind": KIND}


def make_model():
    keras.utils.set_random_seed(0)
    deep = [fc.embedding_column(A, 2), X]
    return models.wide_and_deep([A, X], deep, hidden_units=[8], task=TASK, num_outputs={"kind": 3})


def make_table(rows=60):
    """Each label is absent from a third of the rows."""
    rng = np.random.default_rng(0)
    a, x = rng.integers(3, size=rows), rng.normal(size=rows)
    labels = {"stars": a + x, "click": (x > 0).astype(int), "kind": np.array(list("uvw"))[a]}
    gaps = {name: pa.array(each, mask=rng.random(rows) < 1 / 3) for name, each in labels.items()}
    return pa.table({"a": np.array(list("pqr"))[a], "x": x, "w": 1.0 + a, **gaps})


def read(table, **options):
    return tfext.data.read(table, [A, X], label=LABEL, optional_labels=LABEL, **options)


@pytest.mark.versions
def test_losses_and_metrics_are_those_of_the_labelled_rows():
    model, table = make_model(), make_table()
    model.set_weights([np.random.default_rng(1).normal(0, 0.5, w.shape) for w in model.weights])
    model.compile(loss_weights={"stars": 0.25}, metrics={"stars": ["mae"]})
    data = read(table, weight="w", batch_size=4)  # Some batches have no label of a task.
    logs = model.evaluate(data, return_dict=True, verbose=0)

    outputs = model(next(iter(read(table)))[0])
    stars, click, kind = (outputs[name].numpy() for name in TASK)
    truth = {name: table[name].to_numpy() for name in ["stars", "click", "w"]}
    ids = np.array([{"u": 0, "v": 1, "w": 2}.get(each, -1) for each in table["kind"].to_pylist()])
    losses = {
        "stars": (stars[:, 0] - truth["stars"]) ** 2,
        "click": -np.log(np.abs(1 - truth["click"] - click[:, 0])),
        "kind": np.where(ids < 0, np.nan, -np.log(kind[np.arange(60), ids])),
    }
    expected = {f"{n}_loss": np.nansum(each * truth["w"]) / 60 for n, each in losses.items()}
    expected["loss"] = sum(expected.values()) - 0.75 * expected["stars_loss"]
    expected["stars_mae"] = np.nanmean(np.abs(stars[:, 0] - truth["stars"]))
    expected["kind_accuracy"] = np.average(kind.argmax(1) == ids, weights=truth["w"] * (ids >= 0))
    right, known = (click[:, 0] > 0.5) == truth["click"], ~np.isnan(truth["click"])
    expected["click_accuracy"] = np.average(right, weights=truth["w"] * known)
    assert logs.keys() == {*expected, "click_auc"}
    assert {name: logs[name] for name in expected} == pytest.approx(expected, rel=1e-4)


@pytest.mark.slow
def test_learns_every_task_and_saves_and_exports_them(tmp_path):
    model, data = make_model(), read(make_table(), batch_size=20, epochs=60)
    model.compile(loss_weights={"click": 2})
    last = model.fit(data, epochs=2, shuffle=False, verbose=0).history
    assert last["stars_mae"][-1] < 0.1
    assert min(last["click_auc"][-1], last["kind_accuracy"][-1]) > 0.99

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    features, labels = next(iter(data))
    logs = [each.test_on_batch(features, labels, return_dict=True) for each in (model, loaded)]
    assert logs[0] == logs[1]
    tfext.export_saved_model(loaded, tmp_path / "served")
    served = tf.saved_model.load(str(tmp_path / "served")).signatures["serving_default"](**features)
    assert {k: v.shape[1] for k, v in served.items()} == {"stars": 1, "click": 1, "kind": 3}
    for name, output in model(features).items():
        np.testing.assert_allclose(served[name], output, atol=1e-6)


def test_the_order_of_the_tasks_does_not_move_their_weights():
    first, second = (
        models.linear([X], task=dict.fromkeys(names, "regression")) for names in ("ab", "ba")
    )
    for model in first, second:
        model.wide.set_table("x", [[1, 2]])
        outputs = model({"x": tf.ones([1, 1])})
        assert {name: value.numpy().item() for name, value in outputs.items()} == {"a": 1, "b": 2}


def test_a_confident_mistake_keeps_its_loss_and_minus_one_is_no_binary_label():
    model = models.linear([X], task={"a": "binary", "b": "multiclass"}, num_outputs={"b": 2})
    model.wide.set_table("x", [[100.0, 0, 0]])
    x, none = {"x": tf.ones([1, 1])}, tf.constant([-1])
    logs = model.test_on_batch(x, {"a": tf.zeros([1]), "b": none}, return_dict=True)
    assert logs["loss"] == pytest.approx(100)
    with pytest.raises(tf.errors.InvalidArgumentError, match="needs labels from 0 to 1"):
        model.test_on_batch(x, {"a": -tf.ones([1]), "b": none})


@pytest.mark.parametrize(
    ("task", "label", "needed"),
    [
        ("multiclass", 0.5, "whole labels from 0 to 2"),
        ("multiclass", 3, "whole labels from 0 to 2"),
        ("regression", np.inf, "finite labels"),
    ],
)
def test_labels_that_the_loss_cannot_take_are_refused(task, label, needed):
    model = models.linear([X], task=task, num_outputs=3)
    labels = tf.constant([[label] * (3 if task == "regression" else 1)])
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"(?s){needed}.*{label}"):
        model.compute_loss(y=labels, y_pred=tf.ones([1, 3]))


@pytest.mark.parametrize("suffix", ["csv", "tfrecord"])
def test_read_gives_nan_for_optional_labels_of_every_kind(tmp_path, suffix):
    path = str(tmp_path / f"rows.{suffix}")
    if suffix == "csv":
        (tmp_path / "rows.csv").write_text("x,n,kind\n1,3,w\n2,,\n")
    else:
        with tf.io.TFRecordWriter(path) as writer:
            for x in 1, 2:
                features = (example := tf.train.Example()).features.feature
                features["x"].float_list.value.append(x)
                features["n"].float_list.value.extend([3] * (x == 1))
                features["kind"].bytes_list.value.extend([b"w"] * (x == 1))
                writer.write(example.SerializeToString())
    label = {
        "name": "n",
        "bucket": fc.bucketized_column(fc.numeric_column("n"), [2]),
        "filled": fc.numeric_column("n", default_value=7),
        "id": KIND,
        "hot": fc.indicator_column(KIND),
    }
    [(_, labels)] = tfext.data.read(path, [X], label=label, optional_labels=label)
    nan = np.nan
    expected = {"name": [3, nan], "bucket": [[0, 1], [nan] * 2], "filled": [3, 7], "id": [2, nan]}
    expected["hot"] = [[0, 0, 1], [nan] * 3]
    np.testing.assert_equal({name: each.numpy() for name, each in labels.items()}, expected)
    with pytest.raises(tf.errors.InvalidArgumentError, match="row 2.*'kind'.*optional_labels"):
        list(tfext.data.read(path, [X], label={"n": "n", "id": KIND}, optional_labels=["n"]))


def test_an_optional_label_may_be_sampled_but_not_unknown():
    table = pa.table({"x": [1, 2, 3], "n": [4, None, 5], "kind": ["u", None, "?"]})
    label = {"n": fc.numeric_column("n", dtype=tf.int64)}
    options = {"label": label, "optional_labels": ["n"], "sample": {"n": {4: 1e-9}}}
    [(_, labels, _)] = tfext.data.read(table, [X], **options)
    np.testing.assert_equal(labels["n"].numpy(), [np.nan, 5])
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"row 3.*'\?'"):
        list(tfext.data.read(table, [X], label={"k": KIND}, optional_labels=["k"]))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: models.linear([X], task={}), "must map names"),
        (lambda: models.linear([X], task={"is click": "binary"}), "after the task 'is click'"),
        (lambda: models.linear([X], task={"a": "rank"}), r"task\['a'\]` must be one of"),
        (lambda: models.linear([X], task=TASK), "classes of a multiclass task 'kind'"),
        (lambda: models.linear([X], task=TASK, num_outputs=3), "names those"),
        (lambda: models.linear([X], task=TASK, num_outputs={"knd": 3}), "mean 'kind'"),
        (lambda: make_model().compile(loss_weights={"star": 2}), "mean 'stars'"),
        (lambda: make_model().compile(metrics=["mae"]), "names the task"),
        (lambda: make_model().compute_loss(y={"click": tf.ones(1)}), r"labels for \['click'\]"),
        (lambda: tfext.data.read(make_table(), [X], label="x", optional_labels="x"), "a dict"),
        (lambda: tfext.data.read(make_table(), [X], label=LABEL, optional_labels="y"), "not in"),
    ],
)
def test_refuses(make, message):
    with pytest.raises(ValueError, match=message):
        make()
