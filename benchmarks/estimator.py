"""Races tfext.estimator against the real Estimator: wide and deep on the Adult census.

python -m benchmarks.estimator [--model canned model_fn] [--rounds N] [--epochs N]
    [--batch-size N] [--input csv|frame]

Both run the one program below, each in a process of its own; `make bench-estimator` installs the
real one. The time runs from the first column to the last metric, so imports are left out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NUMBERS = ["age", "education_num", "capital_gain", "capital_loss", "hours_per_week"]
FIELDS = [
    "age",
    "workclass",
    "fnlwgt",
    "education",
    "education_num",
    "marital_status",
    "occupation",
    "relationship",
    "race",
    "gender",
    "capital_gain",
    "capital_loss",
    "hours_per_week",
    "native_country",
    "income",
]
MODELS = ["canned", "model_fn"]
UNITS = [100, 75, 50, 25]
LISTED = ["education", "marital_status", "relationship", "workclass"]


def write_clean(source: Path, folder: Path) -> None:
    """The two files without their spaces, comments and full stops, and the words to look up."""
    rows = {}
    for name in ["adult.data", "adult.test"]:
        lines = (source / name).read_text().splitlines()
        rows[name] = [line.rstrip(".").split(", ") for line in lines if "," in line]
        (folder / name).write_text("".join(",".join(row) + "\n" for row in rows[name]))
    words = {key: sorted({row[FIELDS.index(key)] for row in rows["adult.data"]}) for key in LISTED}
    (folder / "words.json").write_text(json.dumps(words))


def model_fn(features, labels, mode, params):
    """The canned model's equal, as its users write it themselves."""
    import tensorflow.compat.v1 as tf

    with tf.variable_scope("deep"):
        net = tf.feature_column.input_layer(features, params["deep"])
        for units in UNITS:
            net = tf.layers.dense(net, units, tf.nn.relu)
        logits = tf.layers.dense(net, 1)
    with tf.variable_scope("wide"):
        logits += tf.feature_column.linear_model(features, params["wide"])
    labels, chances = tf.reshape(tf.cast(labels, tf.float32), [-1, 1]), tf.sigmoid(logits)
    loss = tf.losses.sigmoid_cross_entropy(labels, logits)
    if mode == tf.estimator.ModeKeys.EVAL:
        metrics = {
            "accuracy": tf.metrics.accuracy(labels, tf.round(chances)),
            "auc": tf.metrics.auc(labels, chances),
        }
        return tf.estimator.EstimatorSpec(mode, loss=loss, eval_metric_ops=metrics)
    steps = [
        tf.train.AdagradOptimizer(0.01).minimize(loss, var_list=tf.trainable_variables("deep")),
        tf.train.FtrlOptimizer(0.05).minimize(
            loss, tf.train.get_global_step(), tf.trainable_variables("wide")
        ),
    ]
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=tf.group(steps))


def program(options: argparse.Namespace) -> dict[str, float]:
    import pandas as pd
    import tensorflow as tf

    if options.side == "tfext":
        import tfext

        tfext.run.install()
    estimator, inputs = tf.estimator, tf.compat.v1.estimator.inputs
    fc, folder = tf.feature_column, options.data
    start = time.perf_counter()

    numbers = [fc.numeric_column(key) for key in NUMBERS]
    words = json.loads((folder / "words.json").read_text())
    listed = [fc.categorical_column_with_vocabulary_list(*pair) for pair in words.items()]
    occupation = fc.categorical_column_with_hash_bucket("occupation", 1000)
    ages = fc.bucketized_column(numbers[0], [18, 25, 30, 35, 40, 45, 50, 55, 60, 65])
    crosses = [["education", "occupation"], [ages, "education", "occupation"]]
    wide = [*listed, occupation, ages, *(fc.crossed_column(keys, 1000) for keys in crosses)]
    deep = [*numbers, *map(fc.indicator_column, listed), fc.embedding_column(occupation, 8)]

    def parse(lines):
        defaults = [[0] if key in [*NUMBERS, "fnlwgt"] else [""] for key in FIELDS]
        features = dict(zip(FIELDS, tf.io.decode_csv(lines, defaults), strict=True))
        return features, tf.equal(features.pop("income"), ">50K")

    def from_csv(name, epochs, shuffle):
        def input_fn():
            lines = tf.data.TextLineDataset(str(folder / name))
            lines = lines.shuffle(40_000) if shuffle else lines
            return lines.repeat(epochs).batch(options.batch_size).map(parse).prefetch(2)

        return input_fn

    def from_frame(name, epochs, shuffle):
        frame = pd.read_csv(folder / name, names=FIELDS)
        labels = (frame.pop("income") == ">50K").astype(int)
        return inputs.pandas_input_fn(frame, labels, options.batch_size, epochs, shuffle)

    read = from_csv if options.input == "csv" else from_frame
    train_fn, test_fn = read("adult.data", options.epochs, True), read("adult.test", 1, False)
    model_dir = str(folder / f"{options.side}-{time.time()}")
    if options.model == ["canned"]:
        model = estimator.DNNLinearCombinedClassifier(
            model_dir, linear_feature_columns=wide, dnn_feature_columns=deep, dnn_hidden_units=UNITS
        )
    else:
        model = estimator.Estimator(model_fn, model_dir, params={"wide": wide, "deep": deep})
    for _ in range(options.rounds):
        metrics = model.train(train_fn).evaluate(test_fn)
    found = {key: float(metrics[key]) for key in ["global_step", "accuracy", "auc"]}
    return found | {"seconds": time.perf_counter() - start}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--rounds", type=int, default=12, help="of training and then evaluating")
    parser.add_argument("--epochs", type=int, default=2, help="in each round")
    parser.add_argument("--batch-size", type=int, default=40)
    parser.add_argument("--input", choices=["csv", "frame"], default="csv")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/adult")
    parser.add_argument("--side", choices=["Estimator", "tfext"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(program(options)))
        return
    for model in options.model:
        race(model, options.data)


def race(model: str, data: Path) -> None:
    pythons = {"Estimator": ROOT / ".venv-estimator/bin/python", "tfext": sys.executable}
    results = {}
    print(
        f"| {model} | Seconds | With imports | Steps | Accuracy | AUC |\n|---|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        write_clean(data, Path(folder))
        for side, python in pythons.items():
            command = [python, "-m", __spec__.name, *sys.argv[1:], "--side", side, "--data", folder]
            command += ["--model", model]
            start = time.perf_counter()
            run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
            if run.returncode:
                sys.exit(run.stderr)
            results[side] = each = json.loads(run.stdout) | {"all": time.perf_counter() - start}
            row = "{seconds:.1f} | {all:.1f} | {global_step:.0f} | {accuracy:.3f} | {auc:.3f}"
            print(f"| {side} | {row.format(**each)} |", flush=True)
    ratios = [results["Estimator"][key] / results["tfext"][key] for key in ["seconds", "all"]]
    print("tfext is {:.2f} times as fast, and {:.2f} with imports.".format(*ratios))


if __name__ == "__main__":
    main()
