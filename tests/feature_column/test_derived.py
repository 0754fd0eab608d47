"""Words and parts of times, against Python's `str` and `datetime`, and by every route."""

import datetime as dt
import math
import pickle
import random
import unicodedata

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.serving import batch, examples
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

PARTS = ["day", "hour", "month", "weekday"]
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
REFUSED = (ValueError, tf.errors.InvalidArgumentError)


def words_of(text):
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return "".join(kept).lower().split()


def parts_of(times):
    utc = [t and (t.astimezone(dt.UTC) if t.tzinfo else t) for t in times]
    return [[t.day, t.hour, t.month, t.weekday()] if t else [-9] * 4 for t in utc]


def time_columns(**options):
    keys = [fc.time_part("at", part, **options) for part in PARTS]
    return [fc.numeric_column(key, default_value=-9) for key in keys]


def random_times(seed, first, last, count=300):
    """Half of them lie next to the start of a month."""
    rng, times = random.Random(seed), []
    for _ in range(count):
        start = dt.datetime(rng.randint(first, last), rng.randint(1, 12), 1, tzinfo=dt.UTC)
        seconds = rng.choice([rng.randint(-2, 1), rng.randint(-(10**6), 10**6)])
        times.append(start + dt.timedelta(seconds=seconds))
    return times


@pytest.mark.versions
@pytest.mark.parametrize("layout", ["dense", "sparse", "ragged"])
def test_tokens_are_the_words_that_python_finds(layout):
    rng = random.Random(0)
    letters = "abIZ09 \t\n\0,.-_'’ÉéßẞİıΣσЖж中文٣²हिन्दी\u0301\u00a0\u2003🙂€\ufffd"
    texts = [
        ["".join(rng.choices(letters, k=rng.randint(0, 12))) for _ in range(rng.randint(0, 3))]
        for _ in range(400)
    ]
    cache = fc.FeatureTransformationCache(batch([{"t": row} for row in texts], layout))
    found = tf.RaggedTensor.from_sparse(cache.get(fc.tokens("t"), None)).to_list()
    assert found == [[word.encode() for text in row for word in words_of(text)] for row in texts]


@pytest.mark.slow
def test_tokens_do_not_follow_the_locale(run_python):
    script = """
from tfext import feature_column as fc
words = fc.FeatureTransformationCache({"t": ["I \\u0130"]}).get(fc.tokens("t"), None)
print(*(word.hex() for word in words.values.numpy()))
"""
    assert run_python(script, LC_ALL="tr_TR.UTF-8").split() == ["69", "69cc87"]


@pytest.mark.versions
def test_iso_text_in_every_spelling():
    rng, texts = random.Random(1), ["2000-02-29", "1900-03-01", "0001-01-01", "9999-12-31T23:59:59"]
    for time in random_times(1, 2, 9998, 1000):
        zone = dt.timezone(dt.timedelta(minutes=rng.randint(-1439, 1439)))
        time = time.replace(microsecond=rng.choice([0, 999_999]))
        spec = rng.choice(["hours", "minutes", "seconds", "milliseconds", "auto"])
        naive, zoned = (
            each.isoformat(rng.choice("T "), spec)
            for each in (time.replace(tzinfo=None), time.astimezone(zone))
        )
        short = [zoned[:-3], zoned[:-3] + zoned[-2:]]
        texts.append(rng.choice([naive, naive + "Z", naive[:10], zoned, *short]))
    expected = parts_of(map(dt.datetime.fromisoformat, texts))
    assert_array_equal(DenseFeatures(time_columns())({"at": texts}), expected)


@pytest.mark.parametrize("form", [int, float, str, lambda s: s + 0.75, lambda s: f"{s + 0.75}"])
def test_seconds_since_1970(form):
    times = [*random_times(2, 2, 9998), EPOCH, EPOCH - dt.timedelta(seconds=2)]
    seconds = [form((time - EPOCH) // dt.timedelta(seconds=1)) for time in times]
    found = DenseFeatures(time_columns())({"at": [*seconds, None]})
    assert_array_equal(found, parts_of([*times, None]))


def stored_times():
    times = [*random_times(3, 1700, 2200, 60), EPOCH - dt.timedelta(seconds=1), None]
    for unit, zone in (
        ("s", None),
        ("ms", "UTC"),
        ("us", "Etc/GMT+3"),
        ("ns", None),
        ("ns", "Etc/GMT-9"),
    ):
        yield pa.array(times, pa.timestamp(unit, zone)), times
    days = [time and time.replace(hour=0) for time in times]
    yield pa.array([day and day.date() for day in days]), days
    yield pa.array([time and time.isoformat() for time in times]), times
    seconds = [time and int(time.timestamp()) for time in times]
    yield pa.array(seconds), [None if s == -1 else t for s, t in zip(seconds, times, strict=True)]


@pytest.mark.versions
def test_every_stored_time_gives_one_number(tmp_path):
    columns = time_columns()
    layer = DenseFeatures(columns)
    for array, times in stored_times():
        table = pa.table({"at": array, "other": range(len(array))})
        frame = table.to_pandas()
        pq.write_table(table, tmp_path / "t.parquet")
        frame.to_csv(tmp_path / "t.csv", index=False)
        sources = [frame, tmp_path / "t.parquet", tmp_path / "t.csv"]
        read = [next(iter(tfext.data.read(source, columns, batch_size=100))) for source in sources]
        given = [array, array.to_pylist(), array.to_numpy(zero_copy_only=False), frame["at"]]
        for features in [*read, frame, *({"at": each} for each in given)]:
            assert_array_equal(layer(features), parts_of(times), f"{array.type}: {features}")


@pytest.mark.parametrize("unit", ["M", "D", "h", "m", "10ms", "ns"])
def test_numpy_times_of_any_unit(unit):
    times = np.array(["1969-07-20T20:17:40.5", "NaT"], "datetime64[ms]").astype(f"M8[{unit}]")
    expected = parts_of(times.astype("datetime64[s]").tolist())
    for given in times, times[:, None]:
        assert_array_equal(DenseFeatures(time_columns())({"at": given}), expected)


@pytest.mark.parametrize(
    "value",
    [
        *("2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "2024-01-00", "0000-01-01"),
        *("2024-01-01T24:00", "2024-01-01T10:60", "2024-01-01T10:00+25:00", "01/02/2024", "noon"),
        *("2024-01-01 10:00 PM", "0001-01-01T00:00+01:00", "1700000000000", 1_700_000_000_000),
    ],
)
def test_what_is_no_time_is_named(value):
    with pytest.raises(REFUSED, match=f"Feature .at. has the value .{value}".replace("+", r"\+")):
        DenseFeatures(time_columns())({"at": [type(value)(5), value]})


def test_refusals():
    hour, words = fc.time_part("at", "hour"), fc.tokens("t")
    text = DenseFeatures([fc.indicator_column(fc.categorical_column_with_hash_bucket(words, 3))])
    numbers = DenseFeatures([fc.numeric_column(hour)])
    for message, action in {
        "float32 cannot hold": lambda: numbers({"at": tf.constant([1.7e9])}),
        "at_hour. got NaN": lambda: numbers({"at": [""]}),
        "more values than shape": lambda: numbers({"at": [[1, 2]]}),
        "value .True": lambda: numbers({"at": [True]}),
        "Feature .t. has the value .caf.*not UTF-8": lambda: text({"t": [b"caf\xe9"]}),
        "t_tokens' takes strings": lambda: text({"t": [3]}),
        "value .soon": lambda: tfext.data.profile({"at": ["soon"]}, numbers.feature_columns),
        "must be one of": lambda: fc.time_part("at", "year"),
        "dtype must be": lambda: fc.time_part("at", "day", dtype=tf.float32),
        "gives strings": lambda: fc.categorical_column_with_identity(words, 3),
        "gives strings, not": lambda: fc.numeric_column(words),
        "dtype is int64": lambda: fc.categorical_column_with_vocabulary_list(hour, ["9"]),
        "a feature's name": lambda: fc.tokens(words),
    }.items():
        with pytest.raises(REFUSED, match=message):
            action()


TITLES = ["Red shoe, red", "", "ÉTÉ: blue-shoe", "?!", "hat"]
TIMES = [*random_times(4, 1950, 1969, 2), None, *random_times(4, 2000, 2030, 2)]


def all_columns(title, hour, weekday, month, folder):
    """Columns for each layer, over derived features or over raw ones that hold the same."""
    (folder / "months.txt").write_text("".join(f"{n}\n" for n in range(1, 13)))
    words = fc.categorical_column_with_vocabulary_list(title, fc.Vocabulary(), num_oov_buckets=1)
    steps = fc.Chain([fc.FillMissing(3), fc.Standardize()])
    number = fc.numeric_column(month, normalizer_fn=steps)
    band = fc.bucketized_column(number, fc.Quantiles(2))
    day = fc.categorical_column_with_identity(weekday, 7)
    ids = [
        words,
        day,
        fc.categorical_column_with_hash_bucket(title, 50, name="hashed"),
        fc.categorical_column_with_hash_bucket(hour, 50, tf.int64),
        fc.categorical_column_with_vocabulary_list(hour, fc.Vocabulary(), tf.int64, name="hours"),
        fc.categorical_column_with_vocabulary_file(
            weekday, folder / "months.txt", dtype=tf.int64, name="f"
        ),
        fc.crossed_column([title, weekday, band], 40),
    ]
    in_order = fc.sequence_categorical_column_with_vocabulary_list(title, fc.Vocabulary(), name="s")
    pooled = [fc.embedding_column(column, 2) for column in ids] + [fc.indicator_column(day)]
    return [
        [number, band, fc.missing_indicator_column(number), *pooled],
        [band, *ids],
        [fc.embedding_column(in_order, 2)],
    ]


def make_model(columns, fuse=True):
    inputs = fc.make_inputs([column for listed in columns for column in listed])
    kinds = zip([DenseFeatures, LinearFeatures, SequenceFeatures], columns, strict=True)
    layers = [kind(listed, fuse=fuse) for kind, listed in kinds]
    dense, linear, (steps, _) = (layer(inputs) for layer in layers)
    for layer in layers:
        for name, table in layer.get_tables().items():
            layer.set_table(name, np.random.default_rng(len(name)).normal(size=table.shape))
    return keras.Model(inputs, keras.ops.concatenate([dense, linear, keras.ops.sum(steps, 1)], 1))


@pytest.mark.parametrize(
    "dtype, fuse", [(tf.string, True), pytest.param(tf.int64, False, marks=pytest.mark.slow)]
)
def test_every_route_gives_what_features_made_in_python_give(dtype, fuse, tmp_path):
    names = ["title_tokens", "at_hour", "at_weekday", "at_month"]
    by_hand = pa.table(
        [
            [words_of(title) for title in TITLES],
            [t and t.hour for t in TIMES],
            [t and t.weekday() for t in TIMES],
            [t and float(t.month) for t in TIMES],
        ],
        names,
    )
    plain = fc.adapt(all_columns(*names, tmp_path), by_hand)
    expected = make_model(plain)(next(iter(tfext.data.read(by_hand, sum(plain, []), batch_size=9))))

    stored = [t and (t.isoformat() if dtype == tf.string else int(t.timestamp())) for t in TIMES]
    data = {"title": TITLES, "at": stored}
    parts = [fc.time_part("at", part, dtype=dtype) for part in ("hour", "weekday", "month")]
    waiting = all_columns(fc.tokens("title"), *parts, tmp_path)
    columns = fc.adapt(waiting, pd.DataFrame(data))
    assert columns == fc.adapt(waiting, data) == pickle.loads(pickle.dumps(columns))
    model, flat = make_model(columns, fuse), sum(columns, [])
    rows = [{k: [v[at]] if v[at] else [] for k, v in data.items()} for at in range(len(TITLES))]
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    spec = fc.make_parse_example_spec(flat)
    assert spec == {"title": tf.io.VarLenFeature(tf.string), "at": tf.io.VarLenFeature(dtype)}
    alone = [model(each) for each in tfext.data.read(pa.table(data), flat, batch_size=1)]
    found = [tf.concat(alone, 0), loaded(tf.io.parse_example(examples(rows), spec))]
    found += [model(batch(rows, layout)) for layout in ("dense", "ragged")]
    tfext.export_saved_model(model, tmp_path / "served")
    served = tf.saved_model.load(tmp_path / "served")
    found.append(served.signatures["serving_default"](**batch(rows, "dense"))["output_0"])
    found.append(served.signatures["serving_examples"](examples(rows))["output_0"])
    for route, each in enumerate(found):
        assert_allclose(each, expected, atol=1e-5, err_msg=route)
    lacking = served.signatures["serving_examples"](examples(rows[2:3]))["output_0"]
    assert_allclose(lacking, expected[2:3], atol=1e-5)

    ours, theirs = tfext.data.profile(data, columns), tfext.data.profile(by_hand, plain)
    assert ours.findings == theirs.findings
    assert ours[columns[0][-1]].name == "at_weekday"
    to_ids, to_vectors = (layer := DenseFeatures(columns[0])).split()
    assert_allclose(to_vectors(to_ids(data)), layer(data), atol=1e-6)


def test_sequences_of_times():
    hours = fc.sequence_numeric_column(fc.time_part("at", "hour"), normalizer_fn=fc.MinMax())
    days = fc.sequence_categorical_column_with_identity(fc.time_part("at", "weekday"), 7)
    rows = [{"at": ["2024-01-01T04:00", "2024-01-03"]}, {"at": []}, {"at": ["2024-01-02T02:00"]}]
    table = pa.Table.from_pylist(rows)
    columns = fc.adapt([hours, fc.indicator_column(days)], table)
    for features in *tfext.data.read(table, columns, batch_size=3), batch(rows, "dense"):
        values, lengths = SequenceFeatures(columns)(features)
        assert_array_equal(lengths, [2, 0, 1])
        assert_allclose(values[..., 0], [[1, 0], [0, 0], [0.5, 0]])
        assert_array_equal(values[..., 1:].numpy() @ np.arange(1, 8), [[1, 3], [0, 0], [2, 0]])


def test_one_field_is_a_number_and_a_time():
    """The first time is one second before the hour, which float32 would round up."""
    columns = [fc.numeric_column("at", default_value=7200), time_columns()[1]]
    data = {"at": [1_700_002_799, None]}
    [read] = tfext.data.read(pa.table(data), columns, batch_size=2)
    for features in data, pd.DataFrame(data), read:
        assert_allclose(DenseFeatures(columns)(features), [[1_700_002_799, 22], [7200, 2]])
    with pytest.raises(ValueError, match="'at'.*a whole default_value"):
        fc.make_inputs([fc.numeric_column("at", default_value=math.nan), columns[1]])


def test_a_date_does_not_cost_its_neighbours_their_hours():
    mixed = [dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 5), None]
    for given in mixed, pd.Series(mixed, dtype=object), np.array(mixed)[:, None]:
        assert_array_equal(DenseFeatures(time_columns())({"at": given})[:, 1], [0, 5, -9])


def test_a_model_that_was_fed_floats_serves_exact_seconds(tmp_path):
    model = keras.Sequential([DenseFeatures(time_columns()[1:2])])
    model.autocast = False
    model({"at": tf.constant([0], tf.float64)})
    tfext.export_saved_model(model, tmp_path, example_dtypes={"at": tf.int64})
    served = tf.saved_model.load(tmp_path)
    found = served.signatures["serving_examples"](examples([{"at": [1_700_002_799]}, {}]))
    assert_array_equal(found["output_0"], [[22], [-9]])


def test_one_field_is_a_category_and_a_text():
    keys = ["t", fc.tokens("t")]
    ids = [fc.categorical_column_with_vocabulary_list(key, ["a", "a b"]) for key in keys]
    columns = list(map(fc.indicator_column, ids))
    [features] = tfext.data.read(pa.table({"t": ["a b"]}), columns, batch_size=1)
    assert_array_equal(DenseFeatures(columns)(features), [[0, 1, 1, 0]])


def test_weights_of_one_part_are_refused_for_another(tmp_path):
    def model(part):
        ids = fc.categorical_column_with_identity(fc.time_part("at", part), 32, name="when")
        built = keras.Sequential([LinearFeatures([ids])])
        built({"at": tf.constant([0])})
        return built

    model("hour").save_weights(tmp_path / "m.weights.h5")
    with pytest.raises(ValueError, match="when"):
        model("day").load_weights(tmp_path / "m.weights.h5")
