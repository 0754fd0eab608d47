"""Goes from each kind of file to a served model, in a process that cannot import pandas.

It writes into the current folder. `.ci/try-beside` runs it in clean environments.
"""

import importlib.util
import sys


class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError("No module named 'pandas'", name=name)


def write(rows):
    """The rows as every source that this environment reads."""
    import fastavro
    import pyarrow as pa
    import tensorflow as tf
    from pyarrow import csv, parquet

    table = pa.Table.from_pylist(rows)
    csv.write_csv(table, "rows.csv")
    parquet.write_table(table, "rows.parquet")
    with tf.io.TFRecordWriter("rows.tfrecord") as writer:
        for row in rows:
            example = tf.train.Example()
            feature = example.features.feature
            feature["city"].bytes_list.value.append(row["city"].encode())
            feature["tip"].int64_list.value.append(row["tip"])
            feature["fare"].float_list.value.append(row["fare"])
            feature["km"].float_list.value.extend([] if row["km"] is None else [row["km"]])
            writer.write(example.SerializeToString())
    sources = [table, "rows.csv", "rows.parquet", "rows.tfrecord"]
    if not importlib.util.find_spec("tensorflow_io"):
        return sources
    types = {"km": ["null", "double"], "city": "string", "tip": "long", "fare": "double"}
    fields = [{"name": name, "type": kind} for name, kind in types.items()]
    with open("rows.avro", "wb") as file:
        fastavro.writer(file, {"type": "record", "name": "Trip", "fields": fields}, rows)
    return [*sources, "rows.avro"]


def main():
    import keras
    import numpy as np
    import tensorflow as tf

    import tfext
    from tfext import feature_column as fc

    rows = [
        {"km": 2.5, "city": "Oslo", "tip": 0, "fare": 8.0},
        {"km": None, "city": "Lima", "tip": 1, "fare": 3.0},
    ]
    city = fc.categorical_column_with_vocabulary_list("city", fc.Vocabulary())
    for source in write(rows):
        columns = [fc.numeric_column("km", default_value=7), fc.embedding_column(city, 2)]
        columns = fc.adapt(columns, source, progress=False)
        assert "km" in str(tfext.data.profile(source, columns, progress=False))
        dataset = tfext.data.read(source, columns, label="tip", batch_size=2)
        batch, labels = next(iter(dataset))
        np.testing.assert_array_equal(batch["km"], [[2.5], [7]])
        np.testing.assert_array_equal(np.ravel(labels), [0, 1])
        kept = next(iter(tfext.data.read(source, columns, keep=["fare"], batch_size=2)))
        np.testing.assert_array_equal(kept["fare"].numpy().astype(float), [[8], [3]])

    model = keras.Sequential([tfext.layers.DenseFeatures(columns), keras.layers.Dense(1)])
    model.compile(tfext.optimizers.LazyAdam(), "mse")
    model.fit(dataset, verbose=0)
    tfext.export_saved_model(model, "served")
    served = tf.saved_model.load("served").signatures["serving_default"](**batch)
    np.testing.assert_allclose(served["output_0"], model(batch), atol=1e-6)
    print(f"TensorFlow {tf.__version__} trained without pandas.")


if __name__ == "__main__":
    sys.meta_path.insert(0, NoPandas())
    main()
