"""A canned Estimator with TensorFlow 1's defaults, Session hooks and one more metric."""

import json
import sys

import numpy as np
import tensorflow as tf

random = np.random.RandomState(0)
rows = {
    "age": random.randint(18, 70, 600).astype(np.float32),
    "job": random.choice(["cook", "judge", "pilot", "clerk"], 600),
}
rich = (rows["age"] / 70 + (rows["job"] == "judge") + 0.3 * random.randn(600) > 0.9).astype(int)

job = tf.feature_column.categorical_column_with_hash_bucket("job", 20)
age = tf.feature_column.numeric_column("age", normalizer_fn=lambda years: years / 70)
ages = tf.feature_column.bucketized_column(tf.feature_column.numeric_column("age"), [30, 45, 60])
model = tf.estimator.DNNLinearCombinedClassifier(
    model_dir=sys.argv[1],
    linear_feature_columns=[job, ages, tf.feature_column.crossed_column([ages, "job"], 30)],
    dnn_feature_columns=[age, tf.feature_column.embedding_column(job, 2)],
    dnn_hidden_units="6,3".split(","),  # noqa: SIM905
    config=tf.estimator.RunConfig().replace(session_config=tf.ConfigProto(device_count={"GPU": 0})),
)


class Counter(tf.train.SessionRunHook):
    runs = 0

    def after_run(self, run_context, run_values):
        self.runs += 1


def input_fn(first, epochs):
    features = {key: values[first:] for key, values in rows.items()}
    return tf.estimator.inputs.numpy_input_fn(features, rich[first:], 30, epochs, shuffle=False)


counter = Counter()
model.train(input_fn(0, None), steps=10).train(input_fn(300, None), [counter], steps=10)
model = tf.estimator.add_metrics(
    model, lambda features: {"mean_age": tf.metrics.mean(features["age"])}
)
report = {key: float(value) for key, value in model.evaluate(input_fn(0, 1)).items()}
report["runs"] = counter.runs
for name in model.get_variable_names():
    if name.endswith(("weights", "kernel", "bias")):
        report[name] = model.get_variable_value(name).ravel().tolist()
print(json.dumps(report))
