"""The launcher. tests/estimator/test_programs.py runs whole programs through it."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from tests.conftest import child_environment
from tfext.run._contrib import contrib_module

SCRIPT = """\
import atexit, pickle, sys
import helper
class Own: pass
def fail():
    helper.fail()
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own()))).__name__))
print(__name__, __file__, sys.argv, sys.path[0])
fail() if sys.argv[1] == "--v1" else sys.exit(3)
"""


def run(folder, *arguments):
    variables = child_environment(TF_CPP_MIN_LOG_LEVEL="3")
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("flag", ["--v1", pytest.param("-h", marks=pytest.mark.slow)])
def test_arguments_status_and_tracebacks_are_pythons(flag, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/train.py").write_text(SCRIPT)
    (tmp_path / "src/helper.py").write_text("def fail():\n    raise KeyError('age')\n")
    arguments = ["src/train.py", flag, "--", "a b"]
    plain, launched = run(tmp_path, *arguments), run(tmp_path, "-m", "tfext.run", *arguments)
    assert (launched.returncode, launched.stdout) == (plain.returncode, plain.stdout)
    assert launched.stderr.endswith(plain.stderr)
    assert plain.stdout.endswith("Own\n") and plain.returncode


NAMES = """
import os, sys
import tensorflow as tf
import tfext
assert not hasattr(tf, "estimator") and "TF_USE_LEGACY_KERAS" not in os.environ
columns = tf.feature_column
tfext.run.install()
tfext.run.install()

import keras, tf_keras
import tensorflow.compat.v1 as v1
import tensorflow.keras.backend as K
import tensorflow_estimator
from tensorflow.compat.v1.estimator.inputs import numpy_input_fn
from tensorflow.compat.v1.keras.layers import DenseFeatures
from tensorflow.estimator import DNNClassifier, LoggingTensorHook
from tensorflow.estimator.export import PredictOutput
from tensorflow.python.estimator import model_fn
from tensorflow.python.estimator.canned.dnn import DNNClassifier as Old, DNNClassifierV2
from tensorflow_estimator.python.estimator.head.binary_class_head import BinaryClassHead

assert tf.feature_column is columns and tf.executing_eagerly()
assert DNNClassifier is DNNClassifierV2 is tf.compat.v2.estimator.DNNClassifier
assert tensorflow_estimator.estimator is tf.estimator is tfext.estimator
assert Old is v1.estimator.DNNClassifier is tfext.estimator.v1.DNNClassifier
assert model_fn.EstimatorSpec is tf.estimator.EstimatorSpec
assert tf.keras.layers.Dense is tf_keras.layers.Dense and K.epsilon is tf_keras.backend.epsilon
assert tf.optimizers.Adam is tf.keras.optimizers.Adam is tf_keras.optimizers.legacy.Adam
assert tf_keras.optimizers.Adam is not tf.optimizers.Adam and keras.version() >= "3"
assert v1.layers.dense and v1.nn.rnn_cell.GRUCell
assert tfext.layers.DenseFeatures([columns.numeric_column("x")])({"x": [2.0]}) == 2

def refused(source, advice):
    try:
        exec(source, {"__name__": "__main__", "tf": tf})
    except (AttributeError, ImportError, NotImplementedError) as error:
        assert advice in str(error), error
    else:
        raise AssertionError(source)

refused("tf.estimator.BoostedTreesClassifier", "XGBoost")
refused("from tensorflow.python.estimator.canned.boosted_trees import BoostedTreesRegressor", "YDF")
refused("tf.keras.estimator.model_to_estimator(None)", "its own fit")

tfext.run.install(v1=True)
import own, tensorflow.contrib.layers as contrib_layers, tensorflow as tf1
from tensorflow import placeholder
from tensorflow.contrib.training import HParams
from tensorflow.python.ops import math_ops
import site
site.getsitepackages = lambda: [os.path.abspath("site")]
sys.path.append("site")
import library
assert own.tf is tf1 and library.tf is tf and not hasattr(tf, "placeholder")
assert tf1.estimator.DNNClassifier is Old and tf1.compat.v2.estimator.DNNClassifier is DNNClassifier
assert tf1.__version__ == tf.__version__ and not tf.executing_eagerly()
assert tf1.contrib.data.make_csv_dataset is v1.data.experimental.make_csv_dataset
assert tf1.contrib.estimator.add_metrics is tfext.estimator.add_metrics
from tensorflow.contrib import slim
from tensorflow.contrib.learn.python.learn.utils import saved_model_export_utils
from tensorflow.contrib.training.python.training import hparam
from tensorflow.contrib.layers.python.layers import batch_norm
from tensorflow.python.keras.preprocessing import sequence
from tensorflow.python.keras.utils import tf_utils
assert hparam.HParams is HParams and batch_norm is contrib_layers.batch_norm
assert sequence.pad_sequences is tf1.contrib.keras.preprocessing.sequence.pad_sequences
refused("from tensorflow.contrib import slim; slim.conv2d(None)", "tf_slim")
refused("from tensorflow.contrib.learn import Experiment", "Use tf.estimator")
refused("import tensorflow as tf; tf.contrib.layers.real_valued_column('x')", "tf.feature_column")
refused("import tensorflow as tf; tf.contrib.learn.DNNClassifier", "Use tf.estimator")

import numpy as np
x = np.float32([[1, 2], [3, 6]])
ones = tf1.ones_initializer()
dense = contrib_layers.fully_connected(
    x, 1, weights_initializer=ones, weights_regularizer=contrib_layers.l2_regularizer(0.5)
)
normal = contrib_layers.batch_norm(dense, 0.9, updates_collections=None, scope="norm")
kept = {"moving_mean": ["means"]}
contrib_layers.batch_norm(dense, scope="norm", reuse=True, fused=True, variables_collections=kept)
assert [each.op.name for each in tf1.get_collection("means")] == ["norm/moving_mean"]
weights = {each.op.name: each for each in tf1.global_variables()}
assert sorted(weights) == [
    "fully_connected/biases", "fully_connected/weights",
    "norm/beta", "norm/moving_mean", "norm/moving_variance",
], weights
assert len(tf1.get_collection(tf1.GraphKeys.UPDATE_OPS)) == 2
with tf1.Session() as session:
    session.run(tf1.global_variables_initializer())
    np.testing.assert_allclose(session.run(normal), [[-1], [1]], 1e-3)
    np.testing.assert_allclose(session.run(weights["norm/moving_mean"]), [0.6], 1e-5)
    assert session.run(tf1.losses.get_regularization_loss()) == 0.5

from tensorflow.python.estimator.canned.head import _Head, _summary_key
assert type("OwnHead", (_Head,), {})() and _summary_key("sold", "auc") == "auc/sold"
steps = {"x": tf.SparseTensor([[0, 0], [0, 1], [1, 0]], [1.0, 2.0, 3.0], [2, 2])}
layer = tf1.contrib.feature_column.sequence_input_layer
values, lengths = tf1.Session().run(layer(steps, [columns.sequence_numeric_column("x")]))
assert (values.tolist(), lengths.tolist()) == ([[[1], [2]], [[3], [0]]], [2, 1])

# Up to TensorFlow 1.12, an input_fn could use a dataset that was made outside it.
rows = tf1.data.Dataset.from_tensor_slices(({"x": ["a", "b", "a"]}, [2.0, 4.0, 9.0]))
word = columns.categorical_column_with_vocabulary_list("x", ["a", "b"])
model = tf1.estimator.LinearRegressor([word], "outside").train(lambda: rows.batch(2))
results = model.evaluate(lambda: rows.batch(1).make_one_shot_iterator().get_next())
assert (results["global_step"], results["label/mean"]) == (2, 5)
tf1.Session().run(tf1.tables_initializer())  # The model's own table is not in the program's graph.
"""


@pytest.mark.versions
def test_install_supplies_the_old_names_and_importing_tfext_does_not(run_python, tmp_path):
    pytest.importorskip("tf_keras")
    (tmp_path / "site").mkdir()
    for name in ["own.py", "site/library.py"]:
        (tmp_path / name).write_text("import tensorflow as tf\n")
    run_python(NAMES)


@pytest.mark.slow
def test_without_tf_keras_the_error_names_the_extra(run_python):
    script = """
import sys; sys.modules["tf_keras"] = None
import tfext, tensorflow as tf
tfext.run.install()
try: tf.keras.layers
except ModuleNotFoundError as error: print(tf.estimator.ModeKeys.EVAL, error)
"""
    assert run_python(script).startswith("eval The program uses layers of Keras 2")


def test_hparams_read_text_by_the_types_that_they_have():
    settings = contrib_module().training.HParams(rate=0.1, units=[8], wide=True, name="a")
    settings.parse("rate=1, units=[64,32],wide=false").override_from_dict({"name": "b"})
    assert settings.values() == {"rate": 1.0, "units": [64, 32], "wide": False, "name": "b"}
    with pytest.raises(ValueError, match="'rte'"):
        settings.parse("rte=2")


def test_a_predictor_answers_with_lookups_and_first_weights_of_the_old_scale(tmp_path):
    contrib, v1 = contrib_module(), tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        words = v1.placeholder(tf.string, [None])
        table = contrib.lookup.index_table_from_tensor(mapping=["a", "b"], num_oov_buckets=1)
        outputs = {"id": table.lookup(words)}
        v1.saved_model.simple_save(
            session, str(tmp_path), {"word": words}, outputs, v1.tables_initializer()
        )
        first = session.run(contrib.layers.xavier_initializer(seed=1)([100, 50]))
    assert np.abs(first).max() == pytest.approx((6 / 150) ** 0.5, rel=0.01)
    predict = contrib.predictor.from_saved_model(str(tmp_path))
    assert predict({"word": ["b", "z"]})["id"].tolist() == [1, 2]


def test_contrib_embeds_normalizes_and_descends_as_it_did():
    contrib, v1 = contrib_module(), tf.compat.v1
    table = np.float32([[1, 2, 6], [3, 4, 0]])
    with tf.Graph().as_default(), v1.Session() as session:
        step = v1.train.create_global_step()
        rows = contrib.layers.embed_sequence([1, 0], 2, 3, initializer=lambda *_, **__: table)
        normal = contrib.layers.layer_norm(rows, variables_collections=["norms"])
        train = contrib.layers.optimize_loss(
            tf.reduce_sum(rows**2) / 2, None, 0.5, "SGD", clip_gradients=1.0
        )
        recall = contrib.metrics.streaming_recall([1, 0, 0], [1, 1, 0])[1]
        session.run([v1.global_variables_initializer(), v1.local_variables_initializer()])
        expected = (table - table.mean(1, keepdims=True)) / table.std(1, keepdims=True)
        np.testing.assert_allclose(session.run(normal), expected[::-1], 1e-5)
        assert session.run(train) == 33 and session.run([step, recall]) == [1, 0.5]
        np.testing.assert_allclose(session.run(rows), table[::-1] * (1 - 0.5 / 66**0.5), 1e-5)
        names = [each.op.name for each in v1.trainable_variables()]
        assert names == ["EmbedSequence/embeddings", "LayerNorm/beta", "LayerNorm/gamma"]
        assert len(v1.get_collection("norms")) == 2
