"""Wide and deep on the Adult census data: does a person earn over $50,000 a year?

python examples/adult.py FOLDER         trains on 80% of adult.data and scores the rest
python examples/adult.py FOLDER --test  trains on all of adult.data and scores adult.test

The data is by Ronny Kohavi and Barry Becker, from the UCI Machine Learning Repository.
"""

import argparse
from pathlib import Path

import keras

import tfext
from tfext import feature_column as fc

FIELDS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "income"),
]
CATEGORIES = [
    *("workclass", "education", "marital_status", "occupation", "relationship", "race", "sex"),
    "native_country",
]
# Single amounts of gain and loss tell much, so they get narrow buckets.
BUCKETS = {"age": 20, "hours_per_week": 10, "capital_gain": 200, "capital_loss": 200}
CROSSES = [("education", "occupation"), ("relationship", "sex"), ("age", "marital_status")]
EPOCHS = 8


def make_model(path, **reading):
    """Learns the columns from a file, and builds the model on them."""
    ids = {
        key: fc.categorical_column_with_vocabulary_list(key, fc.Vocabulary()) for key in CATEGORIES
    }
    for key, count in BUCKETS.items():
        ids[key] = fc.bucketized_column(fc.numeric_column(key), fc.Quantiles(count))
    scale = fc.Chain([fc.Log1p(), fc.Standardize()])
    numbers = [fc.numeric_column(key, normalizer_fn=scale) for key in [*BUCKETS, "education_num"]]
    ids, numbers = fc.adapt((ids, numbers), path, **reading)

    crosses = [fc.crossed_column([ids[first], ids[second]], 2000) for first, second in CROSSES]
    embeddings = [fc.embedding_column(ids[key], 8) for key in CATEGORIES]
    return tfext.models.wide_and_deep(
        [*ids.values(), *crosses], numbers + embeddings, hidden_units=[64, 32]
    )


def read(path, model, *, title_lines=0, label_suffix="", **options):
    incomes = [income + label_suffix for income in ("<=50K", ">50K")]
    return tfext.data.read(
        path,
        model.feature_columns,
        label=fc.categorical_column_with_vocabulary_list("income", incomes),
        format=tfext.data.Csv(names=FIELDS, skip_lines=title_lines),
        **options,
    )


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="holds adult.data and adult.test")
    parser.add_argument("--test", action="store_true", help="score adult.test; tune without it")
    options = parser.parse_args(arguments)

    keras.utils.set_random_seed(0)
    path, split = options.folder / "adult.data", None if options.test else (0, 0.8)
    model = make_model(path, format=tfext.data.Csv(names=FIELDS), split=split)
    training = read(
        path, model, split=split, shuffle=True, seed=0, epochs=EPOCHS, drop_remainder=True
    )
    model.fit(training, shuffle=False, verbose=0)

    if options.test:
        held_out = read(options.folder / "adult.test", model, title_lines=1, label_suffix=".")
    else:
        held_out = read(path, model, split=(0.8, 1))
    scores = model.evaluate(held_out, return_dict=True, verbose=0)
    print(f"AUC {scores['auc']:.4f}, accuracy {scores['accuracy']:.4f}")
    return scores


if __name__ == "__main__":
    main()
