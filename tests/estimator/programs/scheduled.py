"""train_and_evaluate on TFRecords, with three exporters, a listener and early stopping."""

import glob
import json
import os
import sys
import tempfile

import numpy as np
import tensorflow as tf

MODEL_DIR = sys.argv[1]
WORDS = ["good", "great", "bad", "awful", "the", "film"]
scratch = tempfile.TemporaryDirectory()
random = np.random.RandomState(0)
for name, count in [("train", 2000), ("eval", 300)]:
    with tf.io.TFRecordWriter(os.path.join(scratch.name, name)) as writer:
        for _ in range(count):
            ids = random.randint(0, len(WORDS), random.randint(0, 6))
            likes = np.sum(ids < 2) - np.sum((ids == 2) | (ids == 3)) + random.randn() > 0
            example = tf.train.Example()
            example.features.feature["terms"].bytes_list.value.extend(
                WORDS[i].encode() for i in ids
            )
            example.features.feature["label"].bytes_list.value.append(b"up" if likes else b"down")
            writer.write(example.SerializeToString())
vocabulary = os.path.join(scratch.name, "words.txt")
with open(vocabulary, "w") as file:
    file.write("\n".join(WORDS))

terms = tf.feature_column.categorical_column_with_vocabulary_file("terms", vocabulary)
spec = tf.estimator.classifier_parse_example_spec([terms], "label", tf.string)


def input_fn(mode, config):
    is_training = mode == tf.estimator.ModeKeys.TRAIN
    return tf.data.experimental.make_batched_features_dataset(
        os.path.join(scratch.name, "train" if is_training else "eval"),
        batch_size=32 * config.num_worker_replicas,
        features=spec,
        label_key="label",
        num_epochs=None if is_training else 1,
        shuffle=False,
    )


def serving_input_fn():
    text = tf.compat.v1.placeholder(tf.string, [None], name="text")
    features = {"terms": tf.strings.split(tf.strings.lower(text)).to_sparse()}
    return tf.estimator.export.ServingInputReceiver(features, {"text": text})


class Listener(tf.estimator.CheckpointSaverListener):
    steps = []

    def after_save(self, session, global_step_value):
        self.steps.append(int(global_step_value))


config = tf.estimator.RunConfig(MODEL_DIR, save_checkpoints_steps=50, keep_checkpoint_max=10)
classifier = tf.estimator.LinearClassifier([terms], label_vocabulary=["down", "up"], config=config)
stop = tf.estimator.experimental.stop_if_no_decrease_hook(classifier, "loss", 1000)
exporters = [
    tf.estimator.LatestExporter("latest", serving_input_fn, exports_to_keep=2),
    tf.estimator.BestExporter("best", serving_input_fn),
    tf.estimator.FinalExporter("final", serving_input_fn, {"words.txt": vocabulary}),
]
metrics, exports = tf.estimator.train_and_evaluate(
    classifier,
    tf.estimator.TrainSpec(input_fn, 170, hooks=[stop], saving_listeners=[Listener()]),
    tf.estimator.EvalSpec(input_fn, steps=None, exporters=exporters, throttle_secs=0),
)
scratch.cleanup()

report = {key: float(value) for key, value in metrics.items()}
report["saves"] = Listener.steps
report["exported"] = [each is not None for each in exports]
report["kept"] = [len(os.listdir(f"{MODEL_DIR}/export/{each.name}")) for each in exporters]
report["assets"] = os.listdir(os.path.join(exports[2].decode(), "assets.extra"))
served = tf.saved_model.load(exports[2].decode())
answer = served.signatures["serving_default"](inputs=tf.constant(["A GREAT film", "awful"]))
report["classes"] = str(answer["classes"].numpy().tolist())
report["scores"] = float(answer["scores"][0, 1])
for path in glob.glob(f"{MODEL_DIR}/eval/events.*"):
    for event in tf.compat.v1.train.summary_iterator(path):
        found = [value.simple_value for value in event.summary.value if value.tag == "auc"]
        report |= {f"auc at {event.step}": value for value in found}
print(json.dumps(report))
