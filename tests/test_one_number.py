"""One record gives one number, by every route, or every route refuses it.

The first half sends random columns and records down the routes. The second sends the awkward values
of real files, to inferred and to declared columns.

The exceptions are two quirks of the old stack, which concern only tensors that the user makes.
`test_quirk_*` shows each, and `as_tensors` steers round them.
"""

import math
import random

import fastavro
import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf
import tf_keras
from numpy.testing import assert_allclose

import tfext
from tests.data import files
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

POOLS = {str: ["a", "b", "cat", "你好", ""], int: [0, 1, 2, 4, -1], float: [-1.5, 0.0, 0.5, 3.0]}
PADDING = {str: "", int: -1, float: math.nan}
DTYPES = {str: tf.string, int: tf.int64, float: tf.float32}
ARROW = {str: pa.string(), int: pa.int64(), float: pa.float32()}


def is_absent(value):
    return value in ("", -1) and not isinstance(value, float) or value != value


class Case:
    """Random columns, as recipes for either module, and records: a list of values for each key."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.types, self.draws, self.spoilers = {}, [], []
        self.singles, self.shapes, self.crossed = set(), {}, set()
        ids = [self.keyed(), self.keyed(), self.weighted(), self.cross(), self.bucketized()]
        self.wide = ids + [self.numeric()]
        self.deep = [self.pooled(each) for each in ids] + [self.numeric(), self.numeric(2)]
        self.steps = self.sequences()

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def key(self, kind):
        key = f"{self.pick(*'qwerty')}{len(self.types)}"
        self.types[key] = kind
        return key

    def values(self, kind, count):
        return [self.pick(*POOLS[kind]) for _ in range(count)]

    def categories(self, kind, single):
        key = self.key(kind)
        lengths = (0, 1, 1) if single else (0, 1, 2, 3, 40)
        self.singles |= {key} if single else set()
        self.draws.append(lambda row: {key: self.values(kind, self.pick(*lengths))})
        return key

    def keyed(self, key=None, prefix=""):
        key = key or self.categories(self.pick(str, int), self.pick(True, False))
        kind = self.types[key]
        words = [word for word in POOLS[kind] if not is_absent(word)][1:]
        name, options = self.pick(
            ("hash_bucket", {"hash_bucket_size": 7, "dtype": DTYPES[kind]}),
            ("vocabulary_list", {"vocabulary_list": words, "num_oov_buckets": self.pick(0, 2)}),
            *[("identity", {"num_buckets": 5, "default_value": self.pick(None, 3)})]
            * (kind is int),
        )
        if name == "identity" and options["default_value"] is None and not prefix:
            self.spoilers.append({key: [5]})
        return lambda fc: getattr(fc, f"{prefix}categorical_column_with_{name}")(key, **options)

    def weighted(self):
        key, weights = self.categories(self.pick(str, int), False), self.key(float)
        self.draws.append(
            lambda row: {weights: self.values(float, len(row[key]) + self.pick(0, 1))}
        )
        two = POOLS[self.types[key]][:2]
        self.spoilers += [{key: two, weights: each} for each in ([1.0], [], [math.nan, 1.0])]
        ids = self.keyed(key)
        return lambda fc: fc.weighted_categorical_column(ids(fc), weights)

    def cross(self):
        keys = [self.categories(str, self.pick(True, False)), self.categories(int, False)]
        self.crossed |= set(keys)
        beside = fc.categorical_column_with_identity(keys[1], 5)  # Which makes it an integer.
        self.extra = [beside]
        return lambda fc: fc.crossed_column(keys, 1000)

    def numeric(self, size=1):
        key, default = self.key(float), self.pick(None, 0.0, 2.5)
        self.singles |= {key} if size == 1 else set()
        self.shapes[key] = size, default
        gaps = [[], [math.nan] + [1.0] * (size - 1)]
        self.spoilers += [{key: gap} for gap in gaps if default is None]
        self.draws.append(
            lambda row: {key: self.pick(self.values(float, size), *gaps * (default is not None))}
        )
        normalizer = self.pick(None, tf.math.square)
        return lambda fc: fc.numeric_column(key, size, default, normalizer_fn=normalizer)

    def bucketized(self):
        source = self.numeric()
        return lambda fc: fc.bucketized_column(source(fc), [0.25, 2.0])

    def pooled(self, ids):
        if self.pick(True, False, False):
            return lambda fc: fc.indicator_column(ids(fc))
        table = self.rng.normal(size=(ids(fc).num_buckets, 2)).astype(np.float32)
        options = self.pick("mean", "sum", "sqrtn"), lambda shape, dtype: table
        return lambda fc: fc.embedding_column(ids(fc), 2, *options)

    def sequences(self):
        kind = self.pick(str, int)
        key, numbers = self.key(kind), self.key(float)

        def draw(row):
            count = self.pick(0, 1, 3, 40)
            gaps = [self.pick(each, each, math.nan) for each in self.values(float, count - 1)]
            last = {key: [POOLS[kind][1]], numbers: [0.0]} if count else {key: [], numbers: []}
            return {key: self.values(kind, count - 1) + last[key], numbers: gaps + last[numbers]}

        self.draws.append(draw)
        return [
            self.pooled(self.keyed(key, "sequence_")),
            lambda fc: fc.sequence_numeric_column(numbers, default_value=7.0),
        ]

    def record(self):
        row = {}
        for draw in self.draws:
            row |= draw(row)
        return row

    def as_tensors(self, records, sparse):
        features = {}
        for key, kind in self.types.items():
            rows = [record[key] for record in records]
            width = self.shapes[key][0] if key in self.shapes else max(1, *map(len, rows))
            padded = [row + [PADDING[kind]] * (width - len(row)) for row in rows]
            features[key] = dense = tf.constant(padded, DTYPES[kind])
            # A cross takes dense padding for values, and so does any column a sparse "" or -1.
            if key not in self.shapes and (sparse or (sparse is not None and key in self.crossed)):
                present = np.argwhere([[not is_absent(v) for v in row] for row in padded])
                features[key] = tf.SparseTensor(present, tf.gather_nd(dense, present), dense.shape)
        return features

    def as_table(self, records):
        def cells(key):
            if key in self.singles:
                return pa.array([(r[key] or [None])[0] for r in records], ARROW[self.types[key]])
            return pa.array([r[key] for r in records], pa.list_(ARROW[self.types[key]]))

        return pa.table({key: cells(key) for key in self.types})


class Model(keras.Model):
    def __init__(self, case, fuse):
        super().__init__()
        self.deep = DenseFeatures([each(fc) for each in case.deep], fuse=fuse)
        self.steps = SequenceFeatures([each(fc) for each in case.steps], fuse=fuse)
        self.wide = LinearFeatures(
            [each(fc) for each in case.wide] + case.extra, 1, "mean", fuse=fuse
        )
        for name, table in self.wide.get_tables().items():
            self.wide.set_table(name, np.random.default_rng(0).normal(size=table.shape))
        self.columns = [
            c for part in (self.deep, self.steps, self.wide) for c in part.feature_columns
        ]

    def call(self, features):
        values, lengths = self.steps(features)
        place = tf.cumsum(
            tf.sequence_mask(lengths, tf.shape(values)[1], tf.float32), 1, reverse=True
        )
        steps = tf.reduce_sum(values * tf.math.log1p(place)[..., None], 1)
        return tf.concat([self.deep(features), self.wide(features), steps], 1)


def serialized(records, leave_out_empty):
    rows = [
        {k: files.feature(v) for k, v in r.items() if v or not leave_out_empty} for r in records
    ]
    return [tf.train.Example(features={"feature": row}) for row in rows]


def file_routes(case, columns, folder):
    """Functions from records and a batch size to the batches that `read` gives."""

    def csv(records):
        lists = dict.fromkeys(case.types.keys() - case.singles, "|")
        return files.write_csv(
            folder / "r.csv", case.as_table(records).to_pydict()
        ), tfext.data.Csv(lists=lists)

    def parquet(records):
        pyarrow.parquet.write_table(case.as_table(records), folder / "r.parquet")
        return folder / "r.parquet", None

    def tfrecord(records):
        return files.write_records(folder / "r.tfrecord", serialized(records, False)), None

    def frame(records):
        return pd.DataFrame(case.as_table(records).to_pydict()), None

    def through(write):
        def read(records, size):
            source, format = write(records)
            return list(tfext.data.read(source, columns, batch_size=size, format=format))

        return read

    return {write.__name__: through(write) for write in (csv, parquet, tfrecord, frame)}


def routes(case, model, folder):
    """Functions from records and a batch size to their scores."""
    found = {
        name: lambda records, size, read=read: np.concatenate(
            [model(b) for b in read(records, size)]
        )
        for name, read in file_routes(case, model.columns, folder).items()
    }
    found["parquet"]([case.record()], 1)  # The export goes by how the features arrived.
    tfext.export_saved_model(model, folder / "served")
    served = tf.saved_model.load(folder / "served")

    def from_examples(records):
        messages = serialized(records, leave_out_empty=len(records) % 2)
        examples = tf.constant([message.SerializeToString() for message in messages])
        return served.signatures["serving_examples"](examples)["output_0"]

    def from_lists(records):
        features = {key: [record[key] for record in records] for key in case.types}
        tensors = case.as_tensors(records, sparse=False)
        return model.call(features | {key: tensors[key] for key in [*case.crossed, *case.shapes]})

    by_batch = {
        "dense tensors": lambda records: model(case.as_tensors(records, sparse=False)),
        "sparse tensors": lambda records: model(case.as_tensors(records, sparse=True)),
        "lists": from_lists,
        "serving_examples": from_examples,
        "serving_default": lambda records: served.signatures["serving_default"](
            **case.as_tensors(records, sparse=None)
        )["output_0"],
    }
    for name, score in by_batch.items():
        found[name] = lambda records, size, score=score: np.concatenate(
            [score(records[at : at + size]) for at in range(0, len(records), size)]
        )
    return found


def old_stack(case, records):
    """The deep part's values from tf_keras, with all that is absent taken out beforehand."""
    features = case.as_tensors(records, sparse=True)
    for key, (_, default) in case.shapes.items():
        features[key] = tf.where(tf.math.is_nan(features[key]), default or 0.0, features[key])
    columns = [each(tf.feature_column) for each in case.deep]
    for column in columns:
        if weights := getattr(
            getattr(column, "categorical_column", None), "weight_feature_key", None
        ):
            ids, dense = (
                features[column.categorical_column.categorical_column.key],
                features[weights],
            )
            features[weights] = ids.with_values(
                tf.gather_nd(tf.sparse.to_dense(dense), ids.indices)
            )
    return tf_keras.layers.DenseFeatures(columns)(features).numpy()


SEEDS = [pytest.param(0, True, marks=pytest.mark.versions)]
SEEDS += [pytest.param(1, False, marks=pytest.mark.slow)]
SEEDS += [pytest.param(seed, seed % 3 > 0, marks=pytest.mark.slow) for seed in range(2, 8)]


@pytest.mark.parametrize(("seed", "fuse"), SEEDS)
def test_every_route_gives_one_number_or_refuses(seed, fuse, tmp_path):
    case = Case(seed)
    records = [case.record() for _ in range(6)]
    expected = Model(case, not fuse)(case.as_tensors(records, sparse=True)).numpy()
    old = old_stack(case, records)
    assert_allclose(expected[:, : old.shape[1]], old, atol=1e-4)

    spoiled = [
        records[0] | case.spoilers[at] for at in case.rng.permutation(len(case.spoilers))[:3]
    ]
    for name, score in routes(case, Model(case, fuse), tmp_path).items():
        for size in 1, len(records):
            assert_allclose(score(records, size), expected, 1e-5, 1e-4, err_msg=f"{name}, {size}")
        for batch in [spoiled[:1], *([*records, each] for each in spoiled)]:
            with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=REFUSAL):
                score(batch, len(batch))


REFUSAL = "is outside|a missing value|is missing|values per example|not line up|lacks a weight"


def both_stacks(recipe, features):
    old = tf_keras.layers.DenseFeatures([recipe(tf.feature_column)])(features)
    assert_allclose(DenseFeatures([recipe(fc)])(features), old)
    return old.numpy().sum()


def test_quirk_a_cross_takes_dense_padding_for_a_value():
    def cross(fc):
        return fc.indicator_column(fc.crossed_column(["a", "b"], 9))

    assert both_stacks(cross, {"a": tf.constant([["x", ""]]), "b": tf.constant([["y"]])}) == 2


def test_quirk_a_sparse_tensor_holds_only_values():
    def hashed(fc):
        return fc.indicator_column(fc.categorical_column_with_hash_bucket("a", 9))

    assert both_stacks(hashed, {"a": tf.SparseTensor([[0, 0], [0, 1]], ["x", ""], [1, 2])}) == 2
    assert both_stacks(hashed, {"a": tf.constant([["x", ""]])}) == 1


# By field: each value in the spellings that people type. The first of them is the clean one.
TYPED = {
    "zip": [["1000", "01000", "1000.0"], ["2134", "02134"], ["90210"], ["", "NA"]],
    "alley": [["Paved", " Paved"], ["Gravel", "Gravel "], ["", "NA", "None", "n/a"]],
    "store": [["7", "7.0"], ["12", "12.0"], ["31"], [""]],
    "member": [["True", "TRUE", "true"], ["False", "FALSE"], [""]],
    "area": [[f"{n * 7.5}", f" {n * 7.5}"] for n in range(30)] + [["", "NA", "n/a"]] * 3,
    "rate": [[f"{n * 2.1:.1f}%", f"{n * 2.1:.2f}%"] for n in range(30)],
    "day": [[f"{year}0{n}1{n}"] for year in (1970, 1998, 2024) for n in range(1, 8)],
    "sold_at": [[f"2024-0{n}-1{n} 0{n}:30:00", f"2024/0{n}/1{n} 0{n}:30:00"] for n in range(1, 9)],
}


def typed_rows(seed):
    """The same records as people type them, and in one clean spelling."""
    rng = random.Random(seed)
    rows = [{key: rng.choice(values) for key, values in TYPED.items()} for _ in range(150)]
    typed = [{key: rng.choice(spellings) for key, spellings in row.items()} for row in rows]
    clean = [{key: spellings[0] for key, spellings in row.items()} for row in rows]
    return [pd.DataFrame(each).assign(row=range(len(rows))) for each in (typed, clean)]


def avro_type(kind):
    if pa.types.is_list(kind):
        return {"type": "array", "items": avro_type(kind.value_type)}
    if pa.types.is_timestamp(kind):
        return {"type": "long", "logicalType": "timestamp-micros"}
    return {"double": "double", "int64": "long", "bool": "boolean"}.get(str(kind), "string")


def saved_copies(frame, folder, partition):
    """The frame as pandas and others save it. Partitions give its rows in another order."""
    folder.mkdir()
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_parquet(folder / "rows.parquet")
    frame.to_parquet(folder / "table", partition_cols=[partition])
    table = pa.Table.from_pandas(frame, preserve_index=False)
    sources = {"frame": frame, "Arrow": table, "to_csv": folder / "rows.csv"}
    sources |= {"to_parquet": folder / "rows.parquet", "partitions": folder / "table"}
    fields = [{"name": f.name, "type": ["null", avro_type(f.type)]} for f in table.schema]
    with open(folder / "rows.avro", "wb") as file:
        fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, table.to_pylist())
    return sources | {"Avro": folder / "rows.avro"}


def by_row(model, source):
    [batch] = tfext.data.read(source, model.feature_columns, keep=["row"], batch_size=10_000)
    order = np.argsort(np.ravel(batch.pop("row")).astype(int))
    return model.predict_on_batch(batch)[order, 0]


def requests(frame, signature):
    """The cells as a client sends them: as tensors of the signature's types, and as examples."""
    tensors, lists = {}, {}
    for key, spec in signature.structured_input_signature[1].items():
        if spec.dtype == tf.string:
            cells = frame[key].tolist()
        else:
            digits = frame[key].str.lower().replace({"true": "1", "false": "0"})
            numbers = pd.to_numeric(digits, errors="coerce")
            cells = (numbers.fillna(-1).astype(int) if spec.dtype.is_integer else numbers).tolist()
        tensors[key] = tf.constant(cells, spec.dtype)[:, None]
        lists[key] = [[] if is_absent(cell) else [cell] for cell in cells]
    rows = [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    return tensors, tf.constant([each.SerializeToString() for each in serialized(rows, True)])


@pytest.mark.parametrize("trained_on", ["path", pytest.param("pandas", marks=pytest.mark.slow)])
def test_inferred_columns_read_every_spelling_as_one_value(trained_on, tmp_path):
    typed, clean = typed_rows(seed=len(trained_on))
    typed.to_csv(path := tmp_path / "typed.csv", index=False)
    typed.to_csv(tmp_path / "semicolons.csv", index=False, sep=";")
    frame = pd.read_csv(path)
    columns = fc.infer(path if trained_on == "path" else frame, exclude=["row"])
    model = tfext.models.dnn(columns, hidden_units=[8], activation="tanh")
    model.fit(frame, np.arange(len(frame)) % 2, verbose=0)

    expected = by_row(model, clean)
    sources = saved_copies(frame, tmp_path / "copies", "alley") | {"path": path, "text": typed}
    for name, source in (sources | {"semicolons": tmp_path / "semicolons.csv"}).items():
        assert_allclose(by_row(model, source), expected, atol=1e-6, err_msg=name)
    assert_allclose(model.predict(frame, batch_size=50, verbose=0).ravel(), expected, atol=1e-6)
    assert_allclose(tfext.predict(model, path)["score"], expected, atol=1e-6)
    # So the agreement is not that of a field which was left out.
    moved = pd.concat([clean.assign(**{key: np.roll(clean[key], 1)}) for key in TYPED])
    scores = by_row(model, moved.assign(row=range(len(moved)))).reshape(len(TYPED), -1)
    assert (np.abs(scores - expected).max(1) > 1e-4).all()

    tfext.export_saved_model(model, tmp_path / "served")
    signatures = tf.saved_model.load(tmp_path / "served").signatures
    tensors, examples = requests(typed, signatures["serving_default"])
    for answer in (
        signatures["serving_default"](**tensors),
        signatures["serving_examples"](examples),
    ):
        assert_allclose(answer["output_0"][:, 0], expected, atol=1e-6)


def test_an_estimator_gives_inferred_columns_one_number(tmp_path):
    typed, clean = (each[["zip", "alley", "area", "day"]] for each in typed_rows(seed=0))
    typed.assign(y=np.arange(len(typed)) % 2).to_csv(path := tmp_path / "typed.csv", index=False)
    columns = fc.infer(path, exclude=["y"])
    model = tfext.estimator.DNNClassifier([4], columns, tmp_path / "run", activation_fn=tf.tanh)
    model.train(tfext.data.make_input_fn(path, columns, label="y"), steps=1)

    def scores(input_fn):
        return [row["logistic"][0] for row in model.predict(input_fn)]

    expected = scores(lambda: tfext.data.read(clean, columns))
    assert np.std(expected) > 1e-3
    assert_allclose(scores(lambda: tfext.data.read(path, columns)), expected, atol=1e-6)
    from_frame = tfext.estimator.inputs.pandas_input_fn(pd.read_csv(path), shuffle=False)
    assert_allclose(scores(from_frame), expected, atol=1e-6)


DAYS = ["2024-01-02", "2024-01-02 12:00:00", "2024-01-03"]
# By kind: a frame's cells, and the text that the old stack was given for each.
DECLARED = {
    "integers beside a gap": ([7, None, 12], ["7", "", "12"]),
    "outer spaces": ([" a", "b ", "a"], [" a", "b ", "a"]),
    "words for a gap": (["NA", "None", "n/a"], ["NA", "None", "n/a"]),
    "leading zeros": (["007", "7", "010"], ["007", "7", "010"]),
    "booleans": ([True, False, True], ["True", "False", "True"]),
    "timestamps": (pd.date_range("2024-01-02", periods=3, freq="12h"), DAYS),
    "timestamps in a zone": (pd.date_range("2024-01-02 09:00+09:00", periods=3, freq="12h"), DAYS),
    "lists": ([["a", " b"], [], ["c", "a"]], [["a", " b"], ["", ""], ["c", "a"]]),
    "quotes and breaks": (['a"b', "c,\nd", "=e"], ['a"b', "c,\nd", "=e"]),
}
MAY_REFUSE = {"to_csv", "partitions"}  # Their text does not say what type a cell had.


@pytest.mark.parametrize("kind", DECLARED)
@pytest.mark.parametrize("hashed", [True, False], ids=["hashed", "listed"])
def test_declared_columns_keep_the_old_ids_or_refuse(kind, hashed, tmp_path):
    (cells, texts), is_list = DECLARED[kind], kind == "lists"

    def column(fc):
        if hashed:
            return fc.indicator_column(fc.categorical_column_with_hash_bucket("x", 50))
        words = sorted(set(np.ravel(texts).tolist()) - {""})
        return fc.indicator_column(fc.categorical_column_with_vocabulary_list("x", words))

    old = tf_keras.layers.DenseFeatures([column(tf.feature_column)])({"x": tf.constant(texts)})
    layer, frame = DenseFeatures([column(fc)]), pd.DataFrame({"x": cells, "row": range(3)})
    assert_allclose(layer({"x": frame.x}), old)
    for name, source in saved_copies(frame, tmp_path / "copies", "row" if is_list else "x").items():
        try:
            [batch] = tfext.data.read(source, [column(fc)], keep=["row"])
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            assert (hashed or is_list) and name in MAY_REFUSE and "'x'" in str(error), (name, error)
        else:
            order = np.argsort(np.ravel(batch.pop("row")).astype(int))
            assert_allclose(layer(batch).numpy()[order], old, err_msg=name)
