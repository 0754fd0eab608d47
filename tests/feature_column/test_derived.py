"""Words and parts of times, against Python's `str` and `datetime`, and by every route."""

import datetime as dt
import io
import json
import math
import pickle
import random
import re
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

PARTS = ["day", "hour", "month", "weekday", "year"]
EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
REFUSED = (ValueError, tf.errors.InvalidArgumentError)


def words_of(text):
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return "".join(kept).lower().split()


def parts_of(times):
    utc = [t and (t.astimezone(dt.UTC) if t.tzinfo else t) for t in times]
    return [[t.day, t.hour, t.month, t.weekday(), t.year] if t else [-9] * 5 for t in utc]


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
    found = DenseFeatures(time_columns(unit="seconds"))({"at": [*seconds, None]})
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
@pytest.mark.slow
def test_every_stored_time_gives_one_number(tmp_path):
    columns = time_columns(unit="seconds")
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


SPELLINGS = [
    *("%Y/%m/%d", "%Y.%m.%d %H:%M", "%Y%m%d", "%Y%m%d%H%M%S", "%Y%m%dT%H%M%SZ", "%Y%m%d.0"),
    *("%d %b %Y", "%d-%b-%y", "%d%b%Y", "%B %d, %Y %I:%M %p", "%a, %d %b %Y %H:%M:%S GMT"),
    *("%A, %B %d, %Y", "%d.%m.%Y", "%d.%m.%Y, %H:%M", "%Y-%m", "%b %Y", "%Y-%m-%d %I%p"),
]


@pytest.mark.versions
@pytest.mark.parametrize(
    ("day_first", "spellings"),
    [
        (None, SPELLINGS),
        (True, ["%d/%m/%Y", "%d-%m-%y %H:%M", "%Y-%m-%d"]),
        (False, ["%m/%d/%Y %I:%M:%S %p", "%m/%d/%y", "%d %B %Y"]),
    ],
)
def test_dates_as_people_write_them(day_first, spellings):
    cells = [
        (t.strftime(form), form) for t in random_times(5, 1971, 2060, 60) for form in spellings
    ]
    expected = parts_of(dt.datetime.strptime(*cell) for cell in cells)
    layer = DenseFeatures(time_columns(day_first=day_first))
    assert_array_equal(layer({"at": [text for text, _ in cells]}), expected)


def test_a_date_with_one_reading_needs_no_option():
    texts = ["31/1/2024", "1/31/2024", "Jan 31st, 2024", " 2024-1-31\xa0", "03/03/2024", "NA", "?"]
    times = [*[dt.datetime(2024, 1, 31)] * 4, dt.datetime(2024, 3, 3), None, None]
    assert_array_equal(DenseFeatures(time_columns(missing=["?"]))({"at": texts}), parts_of(times))


NUMBERS = {
    "seconds": lambda t: int(t.timestamp()),
    "milliseconds": lambda t: int(t.timestamp()) * 10**3 + 999,
    "microseconds": lambda t: int(t.timestamp()) * 10**6,
    "nanoseconds": lambda t: int(t.timestamp()) * 10**9,
    "yyyymmdd": lambda t: int(t.strftime("%Y%m%d%H%M%S")),
    "serial": lambda t: round((t - dt.datetime(1899, 12, 30, tzinfo=dt.UTC)) / dt.timedelta(1), 8),
}


@pytest.mark.parametrize("unit", NUMBERS)
def test_a_number_is_read_in_its_unit(unit):
    for named, years in (None, (1977, 2030)), (unit, (1902, 2060)):
        times = random_times(6, *years, 40)
        columns, frame = time_columns(unit=named), pd.DataFrame({"at": map(NUMBERS[unit], times)})
        [as_text] = tfext.data.read(frame, columns, batch_size=99)
        for features in frame, as_text:
            assert_array_equal(DenseFeatures(columns)(features), parts_of(times))


def test_what_is_no_time_or_several_is_named():
    values = [
        *("2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "2024-01-00", "0000-01-01"),
        *("2024-01-01T24:00", "2024-01-01T10:60", "2024-01-01T10:00+25:00", "01/02/2024", "noon"),
        *("0001-01-01T00:00+01:00", "31/01/24", "31 Jan 09:30", "Jan 31", "2024-01-01 10:00 EST"),
        *("20240230", "2024", "202401", "31012024", "2024013109", "202401310930", "50000000000"),
    ]
    layer = DenseFeatures(time_columns()[:1])
    for value in *values, 5, 20241301:
        with pytest.raises(REFUSED, match=f"'at' has the value .{value}".replace("+", r"\+")):
            layer({"at": [type(value)(20240131), value]})


def test_a_saved_part_that_names_no_unit_still_takes_seconds():
    config = {"key": "at", "part": "month"}
    saved = type(fc.time_part("at", "month")).from_config(config)
    assert DenseFeatures([fc.numeric_column(saved)])({"at": [20240131]}).numpy() == [[8]]
    assert saved == fc.time_part("at", "month", unit="seconds")


def derived(key, cells):
    found = fc.FeatureTransformationCache({"x": cells}).get(key, None)
    is_sparse = isinstance(found, tf.SparseTensor)
    return (
        tf.RaggedTensor.from_sparse(found).to_list() if is_sparse else found.numpy()[:, 0].tolist()
    )


@pytest.mark.versions
def test_cleaned_text_is_the_same_before_and_after_pandas_reads_it():
    from pandas._libs.parsers import STR_NA_VALUES

    numerals = ["01000", "7.0", "+49", "-020", "0", "00", "1.50", "10", "-1", " 12 "]
    cells = [*STR_NA_VALUES, *numerals, "TRUE", "Na", "none", "A01", "1.2.0"]
    frame = pd.read_csv(io.StringIO(",".join(cells) + "\n" + "," * (len(cells) - 1)), header=None)
    keys = [fc.cleaned(str(name)) for name in frame]
    [batch] = tfext.data.read(frame, [fc.categorical_column_with_hash_bucket(k, 9) for k in keys])
    lower, as_read = fc.cleaned("x", lower=True), tf.stack([batch[k.key][0] for k in keys])
    assert derived(lower, as_read) == derived(lower, cells)
    cells = ["\xa0a b ", "Na", "A01", "010", "100", "1.50", "0.0", "-10", "NA", b"\xff "]
    expected = ["a b", "Na", "A01", "10", "100", "1.5", "0", "-10", "", b"\xff"]
    assert derived(fc.cleaned("x"), tf.constant(cells)) == tf.constant(expected).numpy().tolist()
    for numbers in [7, -1], [7.0, math.nan]:
        assert derived(fc.cleaned("x"), tf.constant(numbers)) == [b"7", b""]
    assert derived(fc.tokens("x", clean=True), ["N/A", "No A"]) == [[], [b"no", b"a"]]


@pytest.mark.parametrize(
    ("options", "cells", "refused"),
    [
        (
            {},
            {"1,234.5": 1234.5, "1 234": 1234, "1,23,456": 123456, "−.5": -0.5, "1e-3": 0.001},
            ["1,5", "0,123", "$5", "1.2.3", "5-6", "-", "."],
        ),
        ({"decimal": ","}, {"1.234,5": 1234.5, "1.234": 1234, "1.234e0": 1.234}, ["1.5"]),
        ({"unit": "$"}, {"-$5": -5, "$-5": -5, "($1,200.50)": -1200.5, "7": 7}, ["€5", "$"]),
        ({"unit": "%", "missing": ["?"]}, {"83.70%": 83.7, "<1 %": 1, "?": math.nan}, ["n.a."]),
    ],
)
def test_numbers_as_people_write_them(options, cells, refused):
    key = fc.parsed_number("x", **options)
    assert_array_equal(derived(key, [*cells, "n/a", ""]), [*cells.values(), math.nan, math.nan])
    column, numbers = fc.numeric_column(key, default_value=9), [1.234, -1.0, 1e20, 5.0, None]
    [batch] = tfext.data.read({"x": numbers}, [column])
    for features in batch, {"x": numbers}:
        assert_allclose(DenseFeatures([column])(features)[:, 0], [*numbers[:-1], 9], rtol=1e-6)
    for cell in refused:
        with pytest.raises(REFUSED, match=re.escape(f"'x' has the value '{cell}'")):
            derived(key, ["1", cell])


def test_the_items_of_a_list_in_every_spelling():
    words = ["a b", "it's", "7"]
    cells = [str(words), json.dumps(words), str(np.array(words)), "a b, it's,07,", "[]", "NA"]
    expected = [word.encode() for word in words]
    assert derived(fc.items("x"), cells) == [*[expected] * 4, [], []]
    assert derived(fc.items("x"), [words, None]) == [expected, []]


def test_refusals():
    hour, words, code = fc.time_part("at", "hour"), fc.tokens("t"), fc.cleaned("c")
    text = DenseFeatures([fc.indicator_column(fc.categorical_column_with_hash_bucket(words, 3))])
    numbers = DenseFeatures([fc.numeric_column(hour)])
    for message, action in {
        "float32 cannot hold": lambda: numbers({"at": tf.constant([1.7e9])}),
        "at_hour. got NaN": lambda: numbers({"at": [""]}),
        "more values than shape": lambda: numbers({"at": [[20240131, 20240201]]}),
        "value .True": lambda: numbers({"at": [True]}),
        "Feature .t. has the value .caf.*not UTF-8": lambda: text({"t": [b"caf\xe9"]}),
        "t_tokens' takes strings": lambda: text({"t": [3]}),
        "value .soon": lambda: tfext.data.profile({"at": ["soon"]}, numbers.feature_columns),
        "must be one of": lambda: fc.time_part("at", "week"),
        "is '01'.*List '1'": lambda: fc.categorical_column_with_vocabulary_list(code, ["a", "01"]),
        "gives floats": lambda: fc.categorical_column_with_hash_bucket(fc.parsed_number("n"), 3),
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
@pytest.mark.slow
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
    columns = [fc.numeric_column("at", default_value=7200), time_columns(unit="seconds")[1]]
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


def test_cleaning_a_key_keeps_the_weights_of_listed_words_and_not_of_hashes(tmp_path):
    def model(make, key, argument):
        built = keras.Sequential([DenseFeatures([fc.embedding_column(make(key, argument), 2)])])
        built({"c": tf.constant(["a"])})
        return built

    path, batch = tmp_path / "m.weights.h5", {"c": tf.constant(["a", "b"])}
    listed, hashed = (
        fc.categorical_column_with_vocabulary_list,
        fc.categorical_column_with_hash_bucket,
    )
    (raw := model(listed, "c", ["a", "b"])).save_weights(path)
    (loaded := model(listed, fc.cleaned("c"), ["a", "b"])).load_weights(path)
    tfext.migrate.warm_start(moved := model(listed, fc.cleaned("c"), ["b", "a"]), raw)
    for each in loaded, moved:
        assert_array_equal(each(batch), raw(batch))
    model(hashed, "c", 9).save_weights(path)
    with pytest.raises(ValueError, match="c_embedding"):
        model(hashed, fc.cleaned("c"), 9).load_weights(path)


def test_every_option_of_a_derived_feature_is_saved(tmp_path):
    words = [fc.cleaned("a", lower=True), fc.items("b", "|"), fc.tokens("c", clean=True)]
    numbers = [
        fc.parsed_number("d", decimal=",", unit="€", missing=["?"]),
        fc.time_part("e", "year", day_first=True, missing=["-"]),
        fc.time_part("f", "hour", unit="serial"),
    ]
    ids = [fc.categorical_column_with_hash_bucket(key, 5) for key in words]
    columns = [*map(fc.indicator_column, ids), *map(fc.numeric_column, numbers)]
    model = keras.Sequential([DenseFeatures(columns)])
    cells = ["A", "x|y", "z", "1,5 €", "01/02/2024", "45322.5"]
    expected = model(features := dict(zip("abcdef", tf.constant(cells)[:, None], strict=True)))
    model.save(tmp_path / "m.keras")
    loaded = keras.models.load_model(tmp_path / "m.keras")
    assert list(loaded.layers[0].feature_columns) == columns
    assert_array_equal(loaded(features), expected)
    assert_array_equal(expected[0, -3:], [1.5, 2024, 12])
