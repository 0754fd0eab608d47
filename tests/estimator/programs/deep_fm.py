"""DeepFM in TensorFlow 2's manner: Keras layers, a head, Keras metrics and a warm start."""

import argparse
import json

import numpy as np
import tensorflow as tf
from tensorflow import estimator as estimators
from tensorflow.keras import layers
from tensorflow.keras.optimizers.legacy import Adagrad

FIELDS = {"user": 7, "item": 9, "hour": 4}
random = np.random.RandomState(0)
ROWS = {name: random.randint(size, size=256) for name, size in FIELDS.items()}
LIKES = ((ROWS["user"] + ROWS["item"]) % 3 == 0).astype(np.int64)


def input_fn(params):
    return tf.data.Dataset.from_tensor_slices((ROWS, LIKES)).batch(params["batch_size"])


def model_fn(features, labels, mode, params):
    ids = [tf.feature_column.categorical_column_with_identity(*pair) for pair in FIELDS.items()]
    flat = layers.DenseFeatures([tf.feature_column.embedding_column(c, 2) for c in ids])(features)
    vectors = tf.reshape(flat, [-1, len(ids), 2])
    pairs = tf.reduce_sum(vectors, 1) ** 2 - tf.reduce_sum(vectors**2, 1)
    norm = layers.BatchNormalization(momentum=0.8)
    hidden = norm(layers.Dense(5, "tanh")(flat), training=mode == estimators.ModeKeys.TRAIN)
    logits = layers.Dense(1)(hidden) + tf.reduce_sum(pairs, 1, keepdims=True) / 2
    logits += tf.compat.v1.feature_column.linear_model(features, ids)
    optimizer = Adagrad(params["rate"])
    optimizer.iterations = tf.compat.v1.train.get_global_step()
    return estimators.BinaryClassHead().create_estimator_spec(
        features,
        mode,
        logits,
        labels,
        optimizer=optimizer,
        trainable_variables=tf.compat.v1.trainable_variables(),
        update_ops=norm.updates,
    )


def more_metrics(labels, predictions):
    error = tf.keras.metrics.RootMeanSquaredError()
    error.update_state(labels, predictions["logistic"][:, 0])
    return {"rmse": error}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model_dir")
    parser.add_argument("--v1", type=float, help="the rate, under a name that the launcher has too")
    flags = parser.parse_args()
    params = {"batch_size": 32, "rate": flags.v1}
    model = estimators.Estimator(model_fn, flags.model_dir, params=params)
    model = estimators.add_metrics(
        model.train(lambda: input_fn(params).repeat(), steps=20), more_metrics
    )
    report = {key: float(value) for key, value in model.evaluate(lambda: input_fn(params)).items()}
    for name in model.get_variable_names():
        report[name] = model.get_variable_value(name).ravel().tolist()

    warm = estimators.Estimator(model_fn, params=params, warm_start_from=flags.model_dir)
    for key, value in next(warm.train(input_fn, steps=1).predict(input_fn)).items():
        report[f"predicted {key}"] = [str(v) if isinstance(v, bytes) else float(v) for v in value]
    spec = {name: tf.io.FixedLenFeature([], tf.int64) for name in FIELDS}
    receiver_fn = estimators.export.build_parsing_serving_input_receiver_fn(spec)
    served = tf.saved_model.load(model.export_saved_model(f"{flags.model_dir}/served", receiver_fn))
    for name, signature in served.signatures.items():
        report[f"signature {name}"] = sorted(signature.structured_outputs)
    print(json.dumps(report))
