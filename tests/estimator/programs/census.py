"""Wide and deep on the census, from CSV lines, with an export that a client then calls."""

import json
import os
import sys

import tensorflow as tf

MODEL_DIR, DATA = sys.argv[1:]
NAMES = [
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
    "income_bracket",
]
DEFAULTS = [[0], [""], [0], [""], [0], [""], [""], [""], [""], [""], [0], [0], [0], [""], [""]]
fc = tf.feature_column

age = fc.numeric_column("age", normalizer_fn=lambda years: tf.cast(years, tf.float32) / 50)
hours = fc.numeric_column("hours_per_week", normalizer_fn=lambda x: tf.cast(x, tf.float32) / 40)
gender = fc.categorical_column_with_vocabulary_list("gender", ["Female", "Male"])
marital = fc.categorical_column_with_hash_bucket("marital_status", 20)
education = fc.categorical_column_with_hash_bucket("education", 100)
occupation = fc.categorical_column_with_hash_bucket("occupation", 1000)
ages = fc.bucketized_column(fc.numeric_column("age"), [18, 25, 30, 35, 40, 45, 50, 55, 60, 65])
wide = [
    gender,
    marital,
    education,
    occupation,
    ages,
    fc.crossed_column(["education", "occupation"], 1000),
    fc.crossed_column([ages, "education", "occupation"], 1000),
]
deep = [age, hours, fc.indicator_column(gender), fc.indicator_column(marital)]
deep += [fc.embedding_column(education, 8), fc.embedding_column(occupation, 8)]


def input_fn(name, num_epochs, shuffle, batch_size):
    def parse_csv(line):
        line = tf.strings.regex_replace(line, r" |\.$", "")
        features = dict(zip(NAMES, tf.io.decode_csv(line, DEFAULTS), strict=True))
        return features, tf.equal(features.pop("income_bracket"), ">50K")

    dataset = tf.data.TextLineDataset(os.path.join(DATA, "adult", name))
    dataset = dataset.filter(lambda line: tf.strings.regex_full_match(line, ".*,.*"))
    if shuffle:
        dataset = dataset.shuffle(32561, seed=7)
    return dataset.map(parse_csv, num_parallel_calls=5).repeat(num_epochs).batch(batch_size)


config = tf.estimator.RunConfig().replace(
    session_config=tf.compat.v1.ConfigProto(device_count={"GPU": 0})
)
model = tf.estimator.DNNLinearCombinedClassifier(
    model_dir=MODEL_DIR,
    linear_feature_columns=wide,
    dnn_feature_columns=deep,
    dnn_hidden_units=[100, 75, 50, 25],
    config=config,
)
report = {}
for cycle in range(2):
    model.train(input_fn=lambda: input_fn("adult.data", 1, True, 100))
    results = model.evaluate(input_fn=lambda: input_fn("adult.test", 1, False, 100))
    report |= {f"{key} {cycle}": float(value) for key, value in results.items()}

spec = fc.make_parse_example_spec(wide + deep[1:])
receiver_fn = tf.estimator.export.build_parsing_serving_input_receiver_fn(spec)
served = tf.saved_model.load(model.export_saved_model(MODEL_DIR + "/served", receiver_fn))
example = tf.train.Example()
example.features.feature["age"].float_list.value.append(45)
example.features.feature["hours_per_week"].float_list.value.append(50)
example.features.feature["education"].bytes_list.value.append(b"Masters")
request = tf.constant([example.SerializeToString()])
report["signatures"] = sorted(served.signatures)
report["logistic"] = float(served.signatures["predict"](examples=request)["logistic"][0, 0])
report["score"] = float(served.signatures["serving_default"](inputs=request)["scores"][0, 1])
print(json.dumps(report))
