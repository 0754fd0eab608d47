"""A regression of working hours, from a pandas frame."""

import itertools
import json
import os
import sys

import pandas as pd
import tensorflow as tf

MODEL_DIR, DATA = sys.argv[1:]
FIELDS = {0: "age", 1: "workclass", 2: "fnlwgt", 4: "education-num", 9: "sex", 12: "hours"}
people = pd.read_csv(
    os.path.join(DATA, "adult", "adult.data"),
    header=None,
    usecols=list(FIELDS),
    skipinitialspace=True,
).rename(columns=FIELDS)
people["fnlwgt"] /= people["fnlwgt"].mean()
hours = people.pop("hours")


def get_input_fn(rows, num_epochs):
    return tf.compat.v1.estimator.inputs.pandas_input_fn(
        x=people[rows], y=hours[rows], num_epochs=num_epochs, shuffle=False
    )


columns = [
    tf.feature_column.numeric_column("age"),
    tf.feature_column.numeric_column("education-num"),
    tf.feature_column.categorical_column_with_hash_bucket("workclass", 50),
    tf.feature_column.categorical_column_with_vocabulary_list("sex", ["Female", "Male"]),
]
regressor = tf.estimator.LinearRegressor(columns, MODEL_DIR, weight_column="fnlwgt")
regressor.train(input_fn=get_input_fn(slice(0, 30000), None), steps=600)
regressor.train(input_fn=get_input_fn(slice(0, 1000), 3))
results = regressor.evaluate(input_fn=get_input_fn(slice(30000, None), 1), name="held out")
report = {key: float(value) for key, value in results.items()}

predictions = regressor.predict(input_fn=get_input_fn(slice(30000, None), None))
for number, row in enumerate(itertools.islice(predictions, 3)):
    report[f"prediction {number}"] = float(row["predictions"][0])
report["names"] = regressor.get_variable_names()
report["age"] = float(regressor.get_variable_value("linear/linear_model/age/weights")[0, 0])
report["bias"] = float(tf.train.load_variable(MODEL_DIR, "linear/linear_model/bias_weights")[0])
report["latest"] = os.path.basename(regressor.latest_checkpoint())
print(json.dumps(report))
