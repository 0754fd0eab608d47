"""Three species from four measurements, in the manner of TensorFlow 1. The flowers are made up."""

import json
import sys

import numpy as np
import pandas as pd
import tensorflow as tf

tf.compat.v1.disable_eager_execution()

KEYS = ["SepalLength", "SepalWidth", "PetalLength", "PetalWidth"]
SPECIES = ["Setosa", "Versicolor", "Virginica"]
random = np.random.RandomState(0)
species = random.randint(0, 3, 150)
centres = np.array([[5.0, 3.4, 1.5, 0.2], [5.9, 2.8, 4.3, 1.3], [6.6, 3.0, 5.6, 2.0]])
flowers = pd.DataFrame(centres[species] + 0.3 * random.randn(150, 4), columns=KEYS)


def train_input_fn(features, labels, batch_size):
    dataset = tf.data.Dataset.from_tensor_slices((dict(features), labels))
    dataset = dataset.shuffle(1000, seed=3).repeat().batch(batch_size)
    return tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()


def eval_input_fn(features, labels, batch_size):
    inputs = dict(features) if labels is None else (dict(features), labels)
    dataset = tf.data.Dataset.from_tensor_slices(inputs).batch(batch_size)
    return tf.compat.v1.data.make_one_shot_iterator(dataset).get_next()


classifier = tf.estimator.DNNClassifier(
    feature_columns=[tf.feature_column.numeric_column(key=key) for key in KEYS],
    hidden_units=[30, 10],
    n_classes=3,
    model_dir=sys.argv[1],
)
classifier.train(input_fn=lambda: train_input_fn(flowers[:120], species[:120], 100), steps=500)
result = classifier.evaluate(input_fn=lambda: eval_input_fn(flowers[120:], species[120:], 8))
report = {key: float(value) for key, value in result.items()}

unseen = dict(zip(KEYS, centres.T.tolist(), strict=True))
for number, row in enumerate(classifier.predict(input_fn=lambda: eval_input_fn(unseen, None, 2))):
    class_id = row["class_ids"][0]
    report[f"species {number}"] = SPECIES[class_id]
    report[f"chance {number}"] = float(row["probabilities"][class_id])

placeholders = {key: tf.compat.v1.placeholder(tf.float32, [None], name=key) for key in KEYS}
receiver_fn = tf.estimator.export.build_raw_serving_input_receiver_fn(placeholders)
path = classifier.export_saved_model(sys.argv[1] + "/served", receiver_fn, as_text=True)
with tf.compat.v1.Session(graph=tf.Graph()) as session:
    graph = tf.compat.v1.saved_model.load(session, ["serve"], path)
    feed = {f"{key}:0": values for key, values in unseen.items()}
    report["served"] = float(session.run("head/predictions/probabilities:0", feed)[2, 2])
    report["signatures"] = sorted(name for name in graph.signature_def if name[0] != "_")
print(json.dumps(report))
