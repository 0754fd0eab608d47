"""Two tasks in TensorFlow 1's manner, with flags, as a package: python -m two_tasks.task."""

import json
import os
import tempfile

import tensorflow as tf

from . import inputs, model

tf.app.flags.DEFINE_string("model_dir", None, "Where checkpoints go.")
tf.app.flags.DEFINE_string("hidden_units", "8", "The sizes of the layers, with commas.")
tf.app.flags.DEFINE_float("rate", 0.1, "The learning rate.")
FLAGS = tf.app.flags.FLAGS


def main(_):
    scratch = tempfile.TemporaryDirectory()
    train, test = (os.path.join(scratch.name, name) for name in ["train.csv", "test.csv"])
    inputs.write_logs(train, 400, seed=1)
    inputs.write_logs(test, 100, seed=2)
    session_config = tf.ConfigProto(device_count={"GPU": 0}, intra_op_parallelism_threads=1)
    estimator = tf.estimator.Estimator(
        model_fn=model.model_fn,
        params={
            "columns": inputs.columns(),
            "units": [int(size) for size in FLAGS.hidden_units.split(",")],
            "rate": FLAGS.rate,
        },
        config=tf.estimator.RunConfig(
            FLAGS.model_dir, save_checkpoints_steps=10, session_config=session_config
        ),
    )
    logged = []
    logging = tf.train.LoggingTensorHook(
        ["click_chance"], 8, formatter=lambda values: logged.append(values["click_chance"].mean())
    )
    metrics, _ = tf.estimator.train_and_evaluate(
        estimator,
        tf.estimator.TrainSpec(lambda: inputs.input_fn(train, 32, None), 20, [logging]),
        tf.estimator.EvalSpec(lambda: inputs.input_fn(test, 32, 1), None, throttle_secs=0),
    )
    report = {key: float(value) for key, value in metrics.items()}
    report["logged"] = [float(value) for value in logged]
    for name in estimator.get_variable_names():
        report[name] = estimator.get_variable_value(name).ravel().tolist()
    rows = estimator.predict(lambda: inputs.input_fn(test, 64, 1), predict_keys="buy")
    report["predictions"] = [float(row["buy"][0]) for row in rows][::10]
    report["latest"] = os.path.basename(tf.train.latest_checkpoint(FLAGS.model_dir))

    spec = tf.feature_column.make_parse_example_spec(inputs.columns())
    receiver_fn = tf.estimator.export.build_parsing_serving_input_receiver_fn(spec)
    folder = estimator.export_savedmodel(scratch.name, receiver_fn, strip_default_attrs=True)
    example = tf.train.Example()
    example.features.feature["price"].float_list.value.append(1.5)
    example.features.feature["city"].bytes_list.value.append(b"lima")
    with tf.Session() as session:
        served = tf.saved_model.loader.load(session, ["serve"], folder).signature_def
        for name, signature in served.items():
            [feed] = [
                {each.name: [example.SerializeToString()]} for each in signature.inputs.values()
            ]
            report[f"signature {name}"] = [signature.method_name, *signature.inputs]
            for key, output in signature.outputs.items():
                report[f"served {name} {key}"] = session.run(output.name, feed).ravel().tolist()
    print(json.dumps(report))


if __name__ == "__main__":
    tf.logging.set_verbosity(tf.logging.INFO)
    tf.app.run()
