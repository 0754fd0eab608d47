"""The parsing receiver's signatures are compared with the real ones in test_oracle.py."""

import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from tests.estimator.small import XS, endless, fitted, line, points, scalars
from tfext import estimator
from tfext import feature_column as fc
from tfext.estimator import EvalSpec, TrainSpec, export, train_and_evaluate

V1 = tf.compat.v1
RAW = export.build_raw_serving_input_receiver_fn({"x": tf.TensorSpec([1], tf.float32)})


def answer(folder, x):
    served = tf.saved_model.load(os.fsdecode(folder))
    return served.signatures["predict"](x=tf.constant([x]))["predictions"].numpy().item()


@pytest.mark.slow
def test_an_export_of_raw_features_serves_and_warm_starts(tmp_path):
    model = line(tmp_path / "run").train(points)
    (tmp_path / "notes").write_text("hello")
    first = model.export_saved_model(tmp_path / "served", RAW, {"a/b.txt": tmp_path / "notes"})
    old = fitted(model)
    second = model.train(points).export_saved_model(tmp_path / "served", RAW, as_text=True)
    folders = sorted((tmp_path / "served").iterdir())
    assert list(map(bytes, folders)) == [first, second] and folders[0].name.isdecimal()
    assert (folders[0] / "assets.extra/a/b.txt").read_text() == "hello"
    assert (folders[1] / "saved_model.pbtxt").exists()
    assert [answer(f, 1.0) for f in folders] == pytest.approx([sum(old), sum(fitted(model))])
    warm = line(tmp_path / "warm", warm_start_from=first)
    assert answer(warm.export_saved_model(tmp_path / "again", RAW), 0.0) == pytest.approx(old[1])


SERVE = """
import sys
import tensorflow as tf
signatures = tf.saved_model.load("FOLDER").signatures
assert "tfext" not in sys.modules
print(sorted(signatures))
print(signatures["predict"](**{"short name": tf.constant(["L", "O"])})["logits"].numpy().tolist())
print(signatures["full:regression"](inputs=tf.constant(["Lima", "Oslo"]))["outputs"].numpy().shape)
"""


@pytest.mark.slow
def test_a_receiver_may_have_its_own_tables_files_and_alternatives(tmp_path, run_python):
    towns = fc.categorical_column_with_vocabulary_list("town", ["Oslo", "Lima"])
    model = estimator.DNNClassifier([3], [fc.embedding_column(towns, 2)], tmp_path / "run")

    def input_fn():
        return tf.data.Dataset.from_tensors(({"town": ["Lima", "Oslo"]}, [1, 0]))

    def receiver_fn():
        path, short = str(tmp_path / "names.csv"), V1.placeholder(tf.string, [None])
        pairs = tf.lookup.TextFileInitializer(path, tf.string, 0, tf.string, 1, delimiter=",")
        town = tf.lookup.StaticHashTable(pairs, "").lookup(short)
        town = V1.placeholder_with_default(town, [None])
        return export.ServingInputReceiver({"town": town}, {"short name": short}, {"full": town})

    (tmp_path / "names.csv").write_text("O,Oslo\nL,Lima\n")
    folder = model.train(input_fn).export_saved_model(tmp_path / "served", receiver_fn)
    (tmp_path / "names.csv").unlink()
    names, logits, shape = run_python(SERVE.replace("FOLDER", folder.decode())).splitlines()
    kinds = ["classification", "predict", "regression", "serving_default"]
    assert names == str(sorted(kinds + [f"full:{kind}" for kind in kinds])) and shape == "(2, 1)"
    np.testing.assert_allclose(eval(logits), [r["logits"] for r in model.predict(input_fn)], 1e-5)


@pytest.mark.slow
def test_a_failed_export_leaves_nothing(tmp_path):
    def with_python():
        x = V1.placeholder(tf.float32, [None])
        y = tf.ensure_shape(tf.numpy_function(np.sqrt, [x], tf.float32), [None])
        return export.ServingInputReceiver({"x": y}, x)

    model, base = line(tmp_path / "run"), tmp_path / "served"
    with pytest.raises(ValueError, match="Call train first"):
        model.export_saved_model(base, RAW)
    model.train(points)
    with pytest.raises(ValueError, match="calls Python in 'PyFunc'"):
        model.export_saved_model(base, with_python)
    with pytest.raises(TypeError, match="ServingInputReceiver"):
        model.export_saved_model(base, lambda: {})
    with pytest.raises(FileNotFoundError):
        model.export_saved_model(base, RAW, {"a": tmp_path / "absent"})
    assert not list(base.iterdir())


class Notes(estimator.Exporter):
    name = "notes"

    def __init__(self):
        self.calls = []

    def export(self, estimator, export_path, checkpoint_path, eval_result, is_the_final_export):
        assert export_path == os.path.join(estimator.model_dir, "export", "notes")
        assert checkpoint_path.endswith(f"-{eval_result['global_step']}")
        self.calls.append((eval_result["global_step"], is_the_final_export))
        return b"final" if is_the_final_export else None


@pytest.mark.parametrize(
    ("input_fn", "max_steps", "throttle", "calls"),
    [
        (endless, 5, 0, [(2, False), (4, False), (5, True)]),
        pytest.param(endless, 6, 600, [(2, False), (6, True)], marks=pytest.mark.slow),
        (points, None, 0, [(2, False), (4, False), (4, True)]),
    ],
)
def test_evaluations_follow_checkpoints(input_fn, max_steps, throttle, calls, tmp_path):
    model, notes = line(tmp_path, save_checkpoints_steps=2), Notes()
    specs = (
        TrainSpec(input_fn, max_steps),
        EvalSpec(points, exporters=notes, throttle_secs=throttle),
    )
    metrics, exports = train_and_evaluate(model, *specs)
    assert notes.calls == calls and exports == [b"final"]
    assert metrics == model.evaluate(points)
    assert max_steps is None or train_and_evaluate(model, *specs) == (None, None)


@pytest.mark.slow
def test_exporters_keep_the_best_the_latest_and_what_others_wrote(tmp_path):
    theirs = tmp_path / "export/latest/1500000000"
    theirs.mkdir(parents=True)

    def run(input_fn, max_steps):
        model = line(tmp_path, tf.keras.optimizers.SGD(0.01), save_checkpoints_steps=4)
        exporters = [
            estimator.BestExporter("best", RAW),
            estimator.LatestExporter("latest", RAW, exports_to_keep=1),
            estimator.FinalExporter("final", RAW),
        ]
        spec = EvalSpec(points, exporters=exporters, throttle_secs=0)
        return train_and_evaluate(model, TrainSpec(input_fn, max_steps), spec)[1], fitted(model)

    def misleading():
        return endless().map(lambda features, labels: (features, -labels))

    (best, _, _), good = run(endless, 8)
    (no_better, latest, final), bad = run(misleading, 12)
    assert no_better is None and answer(best, 1.0) == pytest.approx(sum(good))
    assert answer(final, 1.0) == pytest.approx(sum(bad))
    assert sorted(theirs.parent.iterdir()) == [theirs, Path(latest.decode())]
    assert [len(os.listdir(tmp_path / "export" / name)) for name in ["best", "final"]] == [2, 2]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric", "limit", "last_step"),
    [
        ("stop_if_higher_hook", "label/mean", 1, 5),  # The look after the first evaluation.
        ("stop_if_lower_hook", "label/mean", 1, 20),
        ("stop_if_no_increase_hook", "loss", 8, 13),
        ("stop_if_no_decrease_hook", "loss", 8, 20),
        ("stop_if_no_decrease_hook", "label/mean", 4, 9),
    ],
)
def test_early_stopping(name, metric, limit, last_step, tmp_path):
    model = line(tmp_path, tf.keras.optimizers.SGD(0.01), save_checkpoints_steps=4)
    make = getattr(estimator.experimental, name)
    hook = make(model, metric, limit, run_every_secs=None, run_every_steps=2)
    train_and_evaluate(model, TrainSpec(endless, 20, [hook]), EvalSpec(points, throttle_secs=0))
    assert max(scalars(tmp_path / "eval", "loss")) == last_step


def test_a_listener_hears_of_saves_and_may_stop_but_has_no_session(tmp_path):
    class Listener(estimator.CheckpointSaverListener):
        heard = []

        def after_save(self, session, step):
            self.heard.append((step, model.get_variable_value("global_step")))
            return step >= 4

        def end(self, session, step):
            session.run(XS)

    model = line(tmp_path, save_checkpoints_steps=2)
    with pytest.raises(NotImplementedError, match="get_variable_value"):
        model.train(endless, saving_listeners=[Listener()])
    assert Listener.heard == [(0, 0), (2, 2), (4, 4)]
