"""The heads' results are compared with the real ones in test_oracle.py."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.estimator.small import BIAS, SLOPE, XS, descent, fitted, points
from tfext import estimator

SOLD = estimator.BinaryClassHead(name="sold")
MARKS = estimator.MultiLabelHead(2, label_vocabulary=["a", "b"])
ZEROS = tf.zeros([1, 2])


def sparse(*values):
    return tf.sparse.from_dense([values])


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: estimator.BinaryClassHead(thresholds=[1.0]), "between 0 and 1"),
        (lambda: estimator.BinaryClassHead(loss_fn=lambda y, z: y), "`labels` and `logits`"),
        (lambda: estimator.MultiLabelHead(2, classes_for_class_based_metrics=[2]), r"\[0, 1\]"),
        (lambda: estimator.MultiHead([SOLD, SOLD]), "a name of its own"),
        (lambda: estimator.MultiHead([SOLD], [1, 2]), "1 heads"),
        (lambda: estimator.MultiHead([SOLD]).loss([1], ZEROS[:, :1]), r"dict with \['sold'\]"),
        (
            lambda: estimator.DNNEstimator(object(), [1], [tf.feature_column.numeric_column("x")]),
            "Head",
        ),
        (lambda: SOLD.predictions(ZEROS), r"\[batch, 1\]"),
        (lambda: SOLD.loss(None, [[0.0]]), "no labels"),
        (
            lambda: SOLD.create_estimator_spec({}, "train", [[0.0]], [1]),
            "optimizer or a train_op_fn",
        ),
        (lambda: MARKS.loss(sparse("a", "c"), ZEROS), r"in label_vocabulary, but some are\] \[c"),
        (lambda: MARKS.loss(sparse(1, 2), ZEROS), r"0 to 1, but some are\] \[2"),
        (lambda: MARKS.loss([[0, 2]], ZEROS), r"0 or 1, but some are\] \[2"),
        (lambda: estimator.LogisticRegressionHead().loss([1.5], [[0.0]]), "0 to 1"),
        (
            lambda: estimator.RegressionHead(2, loss_fn=lambda labels, logits: labels[:, 0]).loss(
                ZEROS, ZEROS
            ),
            "loss_fn's result",
        ),
    ],
)
def test_what_cannot_be_right_is_refused(attempt, message):
    with pytest.raises((ValueError, TypeError, tf.errors.InvalidArgumentError), match=message):
        attempt()


def test_a_batch_may_hold_sequences_of_logits():
    random = np.random.default_rng(0)
    logits, labels = random.normal(size=(2, 4, 3)), random.integers(3, size=(2, 4))
    weights, head = random.uniform(size=(2, 4)), estimator.MultiClassHead(3, "w")
    chances = np.exp(logits) / np.exp(logits).sum(2, keepdims=True)
    losses = -np.log(np.take_along_axis(chances, labels[..., None], 2)[..., 0])
    loss = head.loss(labels, logits, {"w": weights})
    assert loss.numpy() == pytest.approx(np.mean(losses * weights))
    found = head.predictions(logits)
    np.testing.assert_allclose(found["probabilities"], chances, 1e-5)
    np.testing.assert_array_equal(found["class_ids"], logits.argmax(2)[..., None])


def test_a_multi_head_calls_the_public_methods_of_a_subclass():
    class Doubled(estimator.RegressionHead):
        def loss(self, labels, logits, features=None, mode=None, regularization_losses=None):
            return 2 * super().loss(labels, logits)

    head = estimator.MultiHead([Doubled(name="a"), estimator.RegressionHead(name="b")], [1, 10])
    labels, penalties = {"a": [1.0], "b": [3.0]}, [tf.constant(0.5)]
    assert head.loss(labels, ZEROS, regularization_losses=penalties) == 2 + 10 * 9 + 0.5
    metrics = head.update_metrics(head.metrics(penalties), {}, ZEROS, labels, penalties)
    keys = ["loss/a", "average_loss/a", "loss/b", "regularization_loss/a_b"]
    assert [metrics[key].result() for key in keys] == [2, 1, 9, 0.5]


def test_an_optimizer_of_keras_3_trains_in_a_model_fn_and_advances_the_step(tmp_path):
    def model_fn(features, labels, mode):
        slope, bias = (tf.compat.v1.get_variable(name, initializer=0.0) for name in (SLOPE, BIAS))
        return estimator.RegressionHead().create_estimator_spec(
            features, mode, slope * features["x"][:, None] + bias, labels, keras.optimizers.SGD(0.2)
        )

    model = estimator.Estimator(model_fn, tmp_path).train(points, max_steps=3)
    np.testing.assert_allclose(fitted(model), descent(XS.reshape(4, 2)[:3]), 1e-5)


def test_features_may_be_one_tensor():
    head, features = estimator.RegressionHead(), tf.ones([2, 3])
    logits, labels = tf.constant([[1.0], [2.0]]), tf.constant([1.0, 4.0])
    assert float(head.loss(labels, logits, features)) == 2
    metrics = head.update_metrics(head.metrics(), features, logits, labels)
    assert float(metrics["average_loss"].result()) == 2
