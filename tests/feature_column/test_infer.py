import datetime
import decimal
import pickle

import fastavro
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext._learning.statistics import Values

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
ROWS = 3000


def make_frame(seed=0):
    """Each field, with its kind and the names of its columns after that of the field."""
    rng = np.random.default_rng(seed)

    def of(values):
        return rng.choice(np.asarray(values), ROWS)

    def gaps(values):
        return pd.Series(values).mask(rng.random(ROWS) < 0.1)

    number, seconds = ["", "_bucketized_embedding"], rng.integers(1.6e9, 1.7e9, ROWS)
    parts = ["_hour_embedding", "_weekday_indicator", "_day_embedding", "_month_embedding"]
    parts += ["_year", "_year_bucketized"]
    words = [f"wörd{n}" for n in range(50)]
    popular = rng.permutation(np.arange(300) % 2 * 17 + 1)
    fields = {
        "age": (of(range(18, 90)), "number", number),
        "year": (of(range(1990, 2020)), "number", number),
        "salary": (of(range(20_000, 99_000, 500)), "number", number),
        "cents": (rng.integers(10**8, size=ROWS), "number", number),
        "price": (gaps(rng.lognormal(3, 2, ROWS)), "number", ["", "_missing", number[1]]),
        "paid": (of([True, False]), "boolean", [""]),
        "flag": (gaps(of([0, 1])), "boolean", ["", "_missing"]),
        "size": (gaps(of(["S", "M", "L"])), "category", ["_indicator"]),
        "firm": (of([f"Cab and Co {n}" for n in range(40)]), "category", ["_embedding"]),
        "page": (of([f"p{n}" for n in range(1500)]), "category", ["_embedding"]),
        "shopId": (gaps(of(range(40))), "category", ["_embedding"]),
        "place": (of(rng.integers(10_000, 99_999, 60)), "category", ["_embedding"]),
        "line": (
            np.resize(np.repeat(np.arange(1, 301), popular), ROWS),
            "category",
            ["_embedding"],
        ),
        "list_price": (of(rng.integers(10_000, 99_999, 60)), "number", number),
        "hash": (of(2**62 + np.arange(5)), "category", ["_indicator"]),
        "note": (
            [" ".join(rng.choice(words, 6)) for _ in range(ROWS)],
            "text",
            ["_tokens_embedding"],
        ),
        "at": (gaps(pd.to_datetime(seconds, unit="s")), "time", parts),
        "created_at": (seconds, "time", parts),
        "row": (rng.permutation(ROWS), "none", []),
        "uuid": ([rng.bytes(8).hex() for _ in range(ROWS)], "none", []),
        "same": (["x"] * ROWS, "none", []),
        "empty": ([np.nan] * ROWS, "none", []),
    }
    frame = pd.DataFrame({key: values for key, (values, *_) in fields.items()})
    return frame, {
        key: (kind, [key + end for end in ends]) for key, (_, kind, ends) in fields.items()
    }


def summary(columns):
    return {key: (c.kind, [each.name for each in c.columns]) for key, c in columns.choices.items()}


def vectors(columns, source, **options):
    batch = next(iter(tfext.data.read(source, columns, batch_size=ROWS, **options)))
    return tfext.layers.DenseFeatures(columns)(batch).numpy()


@pytest.fixture(scope="module")
def inferred():
    return fc.infer(make_frame()[0])


@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_tells_the_kinds_apart(seed):
    frame, expected = make_frame(seed)
    assert summary(fc.infer(frame)) == expected


def test_scales_skewed_numbers_and_takes_gaps_that_it_has_not_seen(inferred):
    frame = make_frame()[0]
    logs = np.log1p(frame.price.fillna(frame.price.quantile(0.5, "lower")))
    scaled = vectors(inferred.choices["price"].columns[:1], frame)[:, 0]
    np.testing.assert_allclose(scaled, (logs - logs.mean()) / logs.std(ddof=0), atol=1e-3)
    assert np.isfinite(vectors(inferred, {key: [None] for key in frame})).all()


def test_outliers_and_infinities_stay_in_range():
    values = np.append(np.random.default_rng(0).normal(size=1000), [1e9, -1e9, np.inf])
    scaled = vectors(fc.infer({"x": values})[:1], {"x": values})
    assert np.abs(scaled).max() < 25
    assert scaled[:1000].std() > 0.3  # Without care they would all be 0.


@pytest.mark.versions
def test_the_same_rows_give_the_same_columns_from_every_source(inferred, tmp_path):
    frame = make_frame()[0]
    (tmp_path / "parts").mkdir()
    for number, start in enumerate(range(0, ROWS, 1000)):
        frame[start : start + 1000].to_parquet(tmp_path / f"parts/{number}.parquet", index=True)
    frame.to_csv(tmp_path / "rows.csv")
    titled = "Sales, 2024\r\n\r\n" + frame.to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "titled.csv").write_text(titled, "utf-8-sig")
    arrays = {key: frame[key].to_numpy() for key in frame}
    for source in tmp_path / "parts", tmp_path / "rows.csv", pa.table(frame), arrays:
        assert fc.infer(source) == inferred
    assert summary(fc.infer(tmp_path / "titled.csv")) == summary(inferred)
    assert fc.infer(tmp_path / "titled.csv", format=tfext.data.Csv(decimal=",")) == inferred
    chosen = fc.infer(arrays, where=pc.field("age") > 50, exclude=["age"])
    assert chosen == fc.infer(frame[frame.age > 50].drop(columns="age"))


def test_lists_structs_and_rarer_types(tmp_path):
    rng, count = np.random.default_rng(0), 30
    rows = [
        {
            "tags": list("abc"[: n % 4]),
            "seen": rng.integers(500, size=n % 5).tolist(),
            "xy": rng.normal(size=2).tolist() if n else None,
            "prices": [0.5] * (n % 3),
            "user": {"age": 1.5 * n, "secret": n},
        }
        for n in range(count)
    ]
    expected = {"tags": "category", "seen": "category", "xy": "number", "prices": "none"}
    expected |= {"user.age": "number", "user.secret": "none"}

    def array(items):
        return ["null", {"type": "array", "items": items}]

    def record(name, **fields):
        listed = [{"name": key, "type": kind} for key, kind in fields.items()]
        return {"type": "record", "name": name, "fields": listed}

    kinds = {"tags": "string", "seen": "long", "xy": "double", "prices": "double"}
    user = record("user", age="double", secret="long")
    with open(tmp_path / "rows.avro", "wb") as file:
        fastavro.writer(
            file, record("row", **{k: array(v) for k, v in kinds.items()}, user=user), rows
        )
    table = pa.Table.from_pylist(rows)
    columns = fc.infer(table, exclude=["user.secret"])
    assert {key: choice.kind for key, choice in columns.choices.items()} == expected
    assert fc.infer(tmp_path / "rows.avro", exclude=["user.secret"]) == columns
    assert np.isfinite(vectors(columns, table)).all()
    assert fc.infer(table, exclude=["USER"]) == [c for c in columns if "user" not in c.name]

    days = [datetime.date(2024, 1, 1 + n % 2) for n in range(count)]
    others = {
        "day": (days, "time"),
        "cost": ([decimal.Decimal(n) / 4 for n in range(count)], "number"),
        "level": (pd.Categorical([1, 2, 3] * 10), "category"),
        "post": (["01", "1", "2"] * 10, "category"),
        "took": ([datetime.timedelta(n) for n in range(count)], "none"),
        "gone_id": ([-1, None] * 15, "none"),
        "grid": ([[[n]] for n in range(count)], "none"),
        "raw": ([b"\xff a", b"\xfe b", None] * 10, "category"),
    }
    frame = pd.DataFrame({key: values for key, (values, _) in others.items()})
    columns = fc.infer(frame)
    assert [each.kind for each in columns.choices.values()] == [kind for _, kind in others.values()]
    assert columns.choices["post"].columns[0].categorical_column.vocabulary_list == ("1", "2")
    assert [each.name for each in columns[:2]] == ["day_weekday_indicator", "day_day_indicator"]
    assert np.isfinite(vectors(columns, frame)).all()


def test_tfrecord_files_and_partition_folders(tmp_path):
    for city in "Oslo", "Lima":
        (folder := tmp_path / f"city={city}").mkdir()
        with tf.io.TFRecordWriter(str(folder / "0.tfrecord")) as writer:
            for n in range(10):
                features = (example := tf.train.Example()).features.feature
                features["km"].float_list.value.extend([n / 2] * (n > 0))
                features["tags"].bytes_list.value.extend([b"a", b"b"][: n % 3])
                writer.write(example.SerializeToString())
    assert summary(fc.infer(tmp_path)) == {
        "km": ("number", ["km", "km_missing", "km_bucketized"]),
        "tags": ("category", ["tags_indicator"]),
        "city": ("category", ["city_indicator"]),
    }


def test_its_code_declares_the_same_columns(inferred):
    names = {}
    exec(inferred.code(), names)
    assert names["columns"] == inferred
    exec(inferred.code(learned=False), names)
    assert fc.adapt(names["columns"], make_frame()[0]) == inferred
    assert pickle.loads(pickle.dumps(inferred)) == inferred


def test_odd_names_and_values_stay_text():
    key = "<b>'a\"/\nraise SystemExit #"
    data = {key: ["<i>", "it's\\"] * 3, "x": [1.5, None, 3] * 2, "x_missing": [1, 2, 3] * 2}
    columns = fc.infer(data, config=tfext.Config())
    names = {}
    exec(columns.code(), names)
    assert names["columns"] == columns
    assert vectors(columns, data).shape == (6, 8)
    assert "&lt;b&gt;" in columns._repr_html_() and "<b>'" not in columns._repr_html_()
    assert "33.3% missing" in str(columns).splitlines()[4]
    columns.append(fc.numeric_column("mine"))
    assert "key='mine'" in repr(columns)


def test_an_override_changes_one_column_and_is_recorded(inferred):
    frame = make_frame()[0]
    config = tfext.Config(overrides=["*/firm/dimension=3", "infer/year/kind=category", "epochs=2"])
    columns = fc.infer(frame, config=config)
    assert {key for key, c in columns.choices.items() if c != inferred.choices[key]} == {
        "firm",
        "year",
    }
    assert columns.choices["firm"].columns[0].dimension == 3
    assert columns.choices["year"].columns[0].categorical_column.num_buckets == 30
    assert config.unused_overrides() == ["epochs"]
    reads = {(each.scope, each.key): (each.text, each.set_by) for each in config.record()}
    assert reads["infer/firm", "dimension"] == ("3", "override */firm/dimension")
    assert fc.infer(frame, config=tfext.Config(overrides=config.record().to_json())) == columns
    assert tfext.models.deep_fm(
        fc.infer(frame[["age", "size"]], config=tfext.Config({"dimension": 2}))
    ).fields
    with pytest.warns(UserWarning, match="nearest setting is 'infer/firm/dimension'"):
        fc.infer(frame[["firm", "age"]], config=tfext.Config(overrides="*/frim/dimension=3"))
    with pytest.warns(UserWarning, match="nearest setting is 'infer/firm/dimension'"):
        fc.infer(frame[["firm", "age"]], config=tfext.Config(overrides="firm/dimension=3"))


def by_every_route(columns, path, sep=",", **parsing):
    """The vectors of a CSV file, which must be those of the frames that pandas makes of it."""
    layer = tfext.layers.DenseFeatures(columns)
    [batch] = tfext.data.read(path, columns, batch_size=ROWS)
    expected = layer(batch).numpy()
    for options in parsing, {"dtype": str, "keep_default_na": False}:
        [batch] = tfext.data.read(pd.read_csv(path, sep=sep, **options), columns, batch_size=ROWS)
        np.testing.assert_allclose(layer(batch), expected, atol=1e-5, err_msg=str(options))
    np.testing.assert_allclose(layer(pd.read_csv(path, sep=sep)), expected, atol=1e-5)
    return expected


def test_a_file_and_its_frame_give_one_category(tmp_path):
    fields = {
        "zip": ["01000", "20095", "", "00501"],
        "alley": ["NA", "Grvl", "None", "n/a", "Pave"],
        "sex": [" Male", "Female ", "Male"],
        "sure": ["TRUE", "FALSE", "maybe"],
        "rooms": ["1.0", "2", "studio"],
        "note": ["N/A", *(f"a note of some {n} words" for n in range(19))],
        "tags": ["a|b", "b", "c|a|NA"],
    }
    frame = pd.DataFrame({key: np.resize(cells, 60) for key, cells in fields.items()})
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    hashing = tfext.Config({"max_vocabulary": 0})
    for columns in fc.infer(pd.read_csv(path)), fc.infer(path, config=hashing), fc.infer(path):
        by_every_route(columns, path)
    words = {
        c.name: set(c.categorical_column.vocabulary_list) for c in columns if "note" not in c.name
    }
    assert words == {
        "zip_indicator": {"1000", "20095", "501"},
        "alley_indicator": {"Grvl", "Pave"},
        "sex_indicator": {"Male", "Female"},
        "sure_indicator": {"true", "false", "maybe"},
        "rooms_indicator": {"1", "2", "studio"},
        "tags_indicator": {"a", "b", "c"},
    }
    frame[:1].to_csv(tmp_path / "one.csv", index=False)  # Where pandas sees no word in any field.
    by_every_route(columns, tmp_path / "one.csv")


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


@pytest.mark.versions
@pytest.mark.parametrize(
    ("separator", "spellings", "parsing"),
    [
        (
            ",",
            {
                "plain": "{:.2f}".format,
                "r": lambda x: "NA" if x > 9000 else f"{x:.2f}",
                "asked": lambda x: "?" if x > 9500 else "refused" if x > 9000 else f"{x:.2f}",
                "grouped": "{:,.2f}".format,
                "price": lambda x: f"(${-x:,.2f})" if x < 0 else f"${x:,.2f}",
                "percent": "{:.2f}%".format,
                "weight": "{:.2f} kg".format,
            },
            {"thousands": ","},
        ),
        (
            ";",
            {
                "comma": lambda x: swapped(f"{x:.2f}"),
                "grouped": lambda x: swapped(f"{x:,.2f}"),
                "rent": lambda x: "k.A." if x > 9000 else swapped(f"{x:,.2f} €"),
            },
            {"decimal": ",", "thousands": "."},
        ),
    ],
)
def test_numbers_as_people_write_them_are_numbers(tmp_path, separator, spellings, parsing):
    numbers = np.random.default_rng(0).uniform(-999, 9999, 200).round(2)
    frame = pd.DataFrame({key: list(map(spell, numbers)) for key, spell in spellings.items()})
    frame.to_csv(path := tmp_path / "rows.csv", sep=separator, index=False)
    for columns in fc.infer(pd.read_csv(path, sep=separator)), fc.infer(path):
        assert {choice.kind for choice in columns.choices.values()} == {"number"}
    scaled = by_every_route([c for c in columns if c.name in frame], path, sep=separator, **parsing)
    for values in scaled[numbers <= 9000].T:
        assert np.corrcoef(values, numbers[numbers <= 9000])[0, 1] > 0.999999
    names = {}
    exec(columns.code(), names)
    assert names["columns"] == columns == pickle.loads(pickle.dumps(columns))


def test_a_word_for_a_gap_that_the_sample_lacks_is_found():
    cells = [*(f"{n / 8}%" for n in range(20_000)), "?", "-", "n.a.", "unknown"]
    [number, *_] = fc.infer({"x": cells})
    assert number.key == fc.parsed_number("x", unit="%", missing=["-", "?", "n.a.", "unknown"])


def test_dates_in_any_spelling_keep_their_year(tmp_path):
    days = pd.Series(pd.to_datetime(np.random.default_rng(0).integers(3000, 12000, 80), unit="D"))
    spellings = ["%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y"]
    frame = pd.DataFrame({f"f{n}": days.dt.strftime(each) for n, each in enumerate(spellings)})
    frame.loc[0] = ["NA", "unknown", "", "-", "0000-00-00", "", ""]
    seconds = (days - pd.Timestamp(0)).dt.total_seconds().mask(days.index == 0)
    frame = frame.assign(sale_date=seconds // 86400 + 25569, timestamp_ms=seconds * 1000)
    frame.to_csv(path := tmp_path / "rows.csv", index=False)
    columns = fc.infer(path)
    assert {choice.kind for choice in columns.choices.values()} == {"time"}
    wanted = [c for c in columns if c.name.endswith(("_year", "_weekday_indicator"))]
    found = by_every_route(wanted, path)[1:].reshape(79, len(frame.columns), 8)
    for field in found.transpose(1, 0, 2):
        assert (field[:, :7].argmax(1) == days.dt.weekday[1:]).all()
        assert np.corrcoef(field[:, 7], days.dt.year[1:])[0, 1] > 0.999999


def test_where_no_date_shows_its_order_a_setting_does():
    data = {"at": ["01/02/2024", "01/03/2024"]}
    with pytest.raises(ValueError, match="'at' has dates such as '01/02/2024'.*day_first"):
        fc.infer(data)
    for day_first, part in (True, "month"), (False, "day"):
        columns = fc.infer(data, config=tfext.Config({"day_first": day_first}))
        assert columns[-1].name == f"at_{part}_indicator"
        assert columns[-1].categorical_column.vocabulary_list == (2, 3)


def test_values_outweigh_a_name():
    rng = np.random.default_rng(0)
    even, bell = rng.integers(200, size=ROWS), rng.gamma(4, 10, ROWS).round()
    numbers = {"NO2": even, "NO": even, "zip_population": even, "code": bell, "user": even - 50}
    codes = {"order_no": even, "user_id": rng.zipf(1.5, ROWS) % 999, "zip": 10 * bell + 30_000}
    kinds = {key: choice.kind for key, choice in fc.infer(numbers | codes).choices.items()}
    assert kinds == dict.fromkeys(numbers, "number") | dict.fromkeys(codes, "category")


def test_what_only_looks_like_a_number_or_a_date():
    rng = np.random.default_rng(0)

    def each(pattern, *ends):
        return [pattern.format(*(rng.integers(1, end) for end in ends)) for _ in range(100)]

    fields = {
        "income": (["<=50K", ">50K"] * 50, "category"),
        "seat": (each("{}", 9)[:50] + each("{}A", 9)[:50], "category"),
        "season": ([f"20{n % 9 + 10}-{n % 9 + 11}" for n in range(100)], "category"),
        "version": (each("{}.{}.1{}", 3, 3, 3), "category"),
        "address": (each("10.{}.{}.{}", 255, 255, 255), "none"),
        "phone": (each("555.{:03}.{:04}", 999, 9999), "none"),
        "grouped": (each("{},{:03}", 99, 999), "number"),
        "clock": (each("{}:{:02}:{:02}", 24, 60, 60), "time"),
    }
    columns = fc.infer({key: cells for key, (cells, _) in fields.items()})
    assert [c.kind for c in columns.choices.values()] == [kind for _, kind in fields.values()]
    assert columns.choices["grouped"].columns[0].key == fc.parsed_number("grouped")
    assert [column.name for column in columns.choices["clock"].columns] == ["clock_hour_embedding"]


def test_exclude_drops_what_it_names_and_no_more(tmp_path):
    values = [1.5, 2.5]
    table = pa.table(dict.fromkeys(["price", "price.per.m2", "Price", "size.m2", "a.c"], values))
    table = table.append_column("a", pa.array([{"b": value} for value in values]))
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    for source in table, tmp_path / "rows.parquet":
        columns = fc.infer(source, exclude=["price", "a"])
        assert {column.name for column in columns} == {"price.per.m2", "Price", "size.m2", "a.c"}
        with pytest.raises(ValueError, match="'size', which is no field"):
            fc.infer(source, exclude=["size"])


def test_a_file_without_a_header_is_noticed(tmp_path):
    (tmp_path / "rows.csv").write_text("a,x,1.5\nb,y,2\na,x,3\n")
    with pytest.raises(ValueError, match=r"'a', 'x' also occur.*Csv\(names="):
        fc.infer(tmp_path / "rows.csv")
    pd.DataFrame([[0, 0], [1, 1]]).to_csv(tmp_path / "rows.csv", index=False)
    assert len(fc.infer(tmp_path / "rows.csv")) == 2


def test_times_with_a_zone_are_read_back_without_a_warning(tmp_path):
    (tmp_path / "rows.csv").write_text("at\n2024-01-31T09:30+02:00\n2024-01-31T09:30Z\n")
    columns = fc.infer(tmp_path / "rows.csv")
    assert columns[0].categorical_column.vocabulary_list == (7, 9)
    assert vectors(columns, tmp_path / "rows.csv").tolist() == [[1, 0], [0, 1]]


def test_one_late_word_makes_a_field_categorical():
    batches = [pa.record_batch({"x": pa.array(cells)}) for cells in (["1.5", "2.5"], ["a", "b"])]
    [column] = fc.infer(pa.Table.from_batches(batches))
    assert column.categorical_column.vocabulary_list == ("1.5", "2.5", "a", "b")


def test_the_sample_of_values_is_bounded_and_counts_exactly_in_any_order():
    numbers = np.random.default_rng(0).integers(100_000, size=200_000).astype(float)
    samples = []
    for stream in numbers, np.sort(numbers):
        values = Values()
        for part in np.array_split(stream, 13):
            values.add(pa.array(part))
        samples.append(dict(zip(values.sample.to_pylist(), values.counts, strict=True)))
    counts = pd.Series(numbers).value_counts()
    assert len(samples[0]) == 4096
    assert samples[0] == samples[1] == counts[list(samples[0])].to_dict()
    assert values.distinct == pytest.approx(len(counts), rel=0.05)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"income": [1, 2]}, {"exclude": ["incme"]}, "mean 'income'"),
        ({"y": [1, 2]}, {"exclude": "y"}, "No field is left"),
        ({"x": [1, 1]}, {}, "constant"),
        (pa.table({"x": pa.array([], pa.int64())}), {}, "no rows"),
        ({"x": [1, 2], "y": [1]}, {}, "has 2"),
        ({"x": [1, "a"]}, {}, "'x' are not of one type"),
        ({"x": ["a", "b"]}, {"config": tfext.Config(overrides="*/x/kind=number")}, "only numbers"),
        ({"x": [1, 2]}, {"config": tfext.Config(overrides="*/x/kind=big")}, "infer/x/kind"),
        ({"x": [f"{n}.5{'kM'[n % 2]}" for n in range(30)]}, {}, "several units"),
        ({"x": ["2024-01-31 09:30 EST", "2024-02-01 09:30 EST"]}, {}, "holds times, but"),
        ({"x": ["[0.5, 1.5]", "[2.5, 1.0]"]}, {}, "lists of numbers"),
        ({"x": [1, 2]}, {"splt": (0, 1)}, "mean 'split'"),
    ],
)
def test_refuses(source, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fc.infer(source, **options)


def test_postal_codes_that_have_lost_their_zeros_are_still_codes():
    codes = 1067 + 3119 * (np.arange(600) % 30)
    choices = fc.infer({"where": codes, "income": codes, "x": codes // 10}).choices
    assert [each.kind for each in choices.values()] == ["category", "number", "number"]


@pytest.mark.parametrize("dotted", ["05.05.2024", "01.02.2024"])
def test_dotted_dates_do_not_settle_the_order_of_others(dotted):
    with pytest.raises(ValueError, match="'at' has dates such as '03/04/2024'.*day_first"):
        fc.infer({"at": [dotted, "03/04/2024", "05/06/2024"] * 30})


def test_numbers_in_a_file_after_one_of_words_are_values(tmp_path):
    paths = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, sizes in zip(paths, [["S", "M"], [38, 40]], strict=True):
        pyarrow.parquet.write_table(pa.table({"size": sizes * 20}), path)
    columns = fc.infer(paths)
    assert columns.choices["size"].reason == "4 distinct values"
    assert set(columns[0].categorical_column.vocabulary_list) == {"S", "M", "38", "40"}


def test_a_subclass_of_config_is_not_asked_to_set_the_defaults():
    class Frozen(tfext.Config):
        def __setitem__(self, key, value):
            raise TypeError(f"{key} is frozen")

    [column] = fc.infer({"size": ["S", "M"] * 20}, config=Frozen({"dimension": 3}))
    assert column.dimension == 3
