"""`history`, against a plain loop over the events."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext.data import history


def random_events(seed, count=120):
    rng = np.random.default_rng(seed)

    def some(values):
        return [None if rng.random() < 0.1 else each for each in rng.choice(values, count).tolist()]

    columns = {"user": ["ann", "bo", "cy"], "shop": [1, 2], "at": [9, 10, 11, 100, 101]}
    columns |= {"item": [2**60 + n for n in range(9)], "stars": [0.5, 3.0, 4.5]}
    return pa.table({key: some(values) for key, values in columns.items()})


def by_loop(events, by, fields, length):
    rows, found = events.to_pylist(), {f"{field}_history": [] for field in fields}
    placed = [row for row in rows if None not in [row[key] for key in [*by, "at"]]]
    placed.sort(key=lambda row: [(row[k] is None, row[k]) for k in ["at", *sorted(row)]])
    for row in rows:
        same = [each for each in placed if all(each[key] == row[key] for key in by)]
        earlier = [each for each in same if row["at"] is not None and each["at"] < row["at"]]
        for field in fields:
            found[f"{field}_history"].append([each[field] for each in earlier[-length:]])
    return events.to_pydict() | found


def items_before(times, **options):
    events = {"user": [1] * len(times), "at": times, "item": list(range(len(times)))}
    rows = history(events, by="user", time="at", fields="item", length=9, **options)
    return rows["item_history"].to_pylist()


@pytest.mark.versions
@pytest.mark.parametrize(
    ("by", "length"), [(["user"], 1), (["user"], 7), (["user", "shop"], 10**12)]
)
def test_lists_hold_strictly_earlier_events_in_any_order_of_the_input(by, length, monkeypatch):
    monkeypatch.setattr("tfext._learning.histories._VALUES_AT_ONCE", 50)
    events, options = random_events(length), {"by": by, "time": "at", "length": length}
    found = history(events, fields=["item", "stars"], **options)
    assert found.to_pydict() == by_loop(events, by, ["item", "stars"], length)
    assert history(events, fields="stars", **options)["stars_history"] == found["stars_history"]
    order = np.random.default_rng(0).permutation(len(events))
    assert history(events.take(order), fields=["item", "stars"], **options) == found.take(order)
    backwards = history(events.select(events.column_names[::-1]), fields="item", **options)
    assert backwards["item_history"] == found["item_history"]


def test_spaces_around_a_key_make_no_other_user():
    events = {"user": ["ann", "ann ", " ann", " "], "at": [1, 2, 3, 4], "item": [5, 6, 7, 8]}
    rows = history(events, by="user", time="at", fields="item", length=3)
    assert rows["item_history"].to_pylist() == [[], [5], [5, 6], []]


@pytest.mark.versions
@pytest.mark.parametrize("kind", ["csv", "european", "parquets", "tfrecord", "frame"])
def test_every_source_gives_the_same_table(kind, tmp_path):
    events = random_events(0)
    frame = events.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
    source = tmp_path / f"events.{'tfrecord' if kind == 'tfrecord' else 'csv'}"
    if kind == "csv":
        frame.to_csv(source, index=False)
    elif kind == "european":
        frame.to_csv(source, index=False, sep=";", decimal=",", encoding="utf-8-sig")
    elif kind == "parquets":
        source = [tmp_path / "1.parquet", tmp_path / "2.parquet"]
        pq.write_table(events[:50], source[0])
        pq.write_table(
            events[50:].set_column(1, "shop", events["shop"][50:].cast("int8")), source[1]
        )
    elif kind == "tfrecord":
        with tf.io.TFRecordWriter(str(source)) as writer:
            for row in events.to_pylist():
                writer.write(example(row))
    else:
        source = frame.astype({"user": "category"}).set_index(np.arange(len(frame))[::-1])
    found = history(source, by=["user", "shop"], time="at", fields=["item", "stars"], length=3)
    assert found.to_pydict() == by_loop(events, ["user", "shop"], ["item", "stars"], 3)


def example(row):
    record = tf.train.Example()
    for key, value in row.items():
        feature = record.features.feature[key]
        if isinstance(value, str):
            feature.bytes_list.value.append(value.encode())
        elif value is not None:
            (feature.float_list if key == "stars" else feature.int64_list).value.append(value)
    return record.SerializeToString()


def test_text_that_only_looks_like_numbers_stays_text(tmp_path):
    lines = ["User,at,code,long,km,land", "1,2,007,99999999999999999999,NA,NA", "1,10,12,1,2.50,NO"]
    (tmp_path / "e.csv").write_text("\n".join(lines))
    found = history(tmp_path / "e.csv", by="user", time="AT", fields=["code"], length=2)
    assert found.to_pydict() == {
        "User": [1, 1],
        "at": [2, 10],
        "code": ["007", "12"],
        "long": ["99999999999999999999", "1"],
        "km": [None, 2.5],
        "land": ["NA", "NO"],
        "code_history": [[], ["007"]],
    }


def with_stars(path, stars, name="stars", fields=None, separator=",", **options):
    rows = [("user", "at", name), *((1, at, cell) for at, cell in enumerate(stars))]
    path.write_text("\n".join(separator.join(map(str, row)) for row in rows))
    format = tfext.data.Csv(**options)
    found = history(path, by="user", time="at", fields=fields or name, length=1, format=format)
    return found[name].to_pylist()


@pytest.mark.parametrize("word", ["?", "oops", "4O"])
def test_a_stray_word_among_numbers_is_named_as_read_names_it(word, tmp_path):
    path, stars = tmp_path / "e.csv", ["4", word, "2.5"]
    with pytest.raises(ValueError, match="verbatim") as ours:
        with_stars(path, stars)
    with pytest.raises((ValueError, tf.errors.OpError)) as theirs:
        list(tfext.data.read(path, [fc.numeric_column("stars")]))
    assert str(ours.value).partition(" To keep")[0] in str(theirs.value)
    assert with_stars(path, stars, missing=[word]) == [4, None, 2.5]
    assert with_stars(path, stars, verbatim=["stars"]) == stars
    assert with_stars(path, stars, name="item_id") == with_stars(path, stars, fields="at") == stars
    with pytest.raises(ValueError, match="'stars' has the value"):  # As text, it would lose a mark.
        with_stars(path, ["1.234", word, "2,5"], "stars", "at", ";", decimal=",", thousands=".")


def test_words_and_numbers_mean_what_they_mean_to_read(tmp_path):
    path = tmp_path / "e.csv"
    assert with_stars(path, ["4", "na", "Null", "-inf"]) == [4, None, None, -np.inf]
    assert with_stars(path, ["7.0", "8.0"], verbatim=["stars"]) == ["7.0", "8.0"]
    for categories in ["S", "M", "40"], ["007", "1", "2", "x"]:
        assert with_stars(path, categories) == categories


@pytest.mark.versions
@pytest.mark.parametrize(
    "times",
    [
        ["100", "9", "NA", "10"],
        [2**60 + 2, 2**60, None, 2**60 + 1],
        [0.5, -2.0, float("nan"), -1.0],
        [7, 0, -1, 5],
        pa.array([2**64 - 1, 0, None, 2**63], pa.uint64()),
        [datetime.date(2024, 3, 1), datetime.date(1960, 1, 1), None, datetime.date(2024, 2, 1)],
        pd.to_datetime([3, 1, None, 2], utc=True),
        ["2024-01-01T09:00:00Z", "2024-01-01T12:00:00+05:00", "", "2024-01-01T08:00:00Z"],
        ["2024-01-01 09:00:00.3", "2024-01-01 09:00:00", "NaT", "2024-01-01 09:00:00.25"],
        ["2024/1/1 9:00:00.3", "2024/1/1 9:00:00", " ", "2024/1/1 9:00:00.25"],
        ["1/2/2024", "12/30/2023", None, "1/1/2024"],
        ["01/02/2024", "30/12/2023", None, "02/01/2024"],
        ["01.03.2024", "02.01.2024", None, "03.02.2024"],
        ["1/31/24 1:00 PM", "1/31/24 12:30 AM", None, "1/31/24 9:30 AM"],
        ["Apr 1, 2024", "Jan 5, 2024", None, "3 Feb 2024"],
    ],
)
def test_times_count_in_their_own_order_and_not_in_that_of_their_text(times):
    assert items_before(times) == [[1, 3], [], [], [1]]


def test_dates_that_could_mean_two_things_or_nothing_are_refused():
    dates = ["01/02/2024", "02/01/2024"]
    with pytest.raises(ValueError, match="'at' has dates such as '01/02/2024'.*day_first"):
        items_before(dates)
    assert items_before(dates, day_first=True) == [[1], []]
    assert items_before(dates, day_first=False) == [[], [0]]
    with pytest.raises(ValueError, match="'at' has the value 'soon', which is no time"):
        items_before(["2024-01-01", "soon"])


def test_dots_put_the_day_first_unless_only_the_month_can_be():
    assert items_before(["01.02.2024", "02.01.2024"]) == [[1], []]
    assert items_before(["01.02.2024", "02.01.2024", "01.31.2024"]) == [[], [0, 2], [0]]
    with pytest.raises(ValueError, match="which is no time"):
        items_before(["31.01.2024", "01.31.2024"])


def test_dotted_dates_do_not_settle_the_order_of_others():
    with pytest.raises(ValueError, match="'at' has dates such as '01/02/2024'.*day_first"):
        items_before(["05.05.2024", "01/02/2024", "02/01/2024"])


@pytest.mark.parametrize("nobody", [["", None], [-1, None], [-1.0, float("nan")], [None, None]])
def test_rows_without_a_key_are_not_one_user(nobody):
    events = {"user": nobody * 2, "at": [1, 2, 3, 4], "item": list("abcd")}
    rows = history(events, by="user", time="at", fields="item", length=3)
    assert rows["item_history"].to_pylist() == [[]] * 4


def test_no_rows_and_chosen_rows():
    events, options = random_events(1), {"by": "user", "time": "at", "fields": "item", "length": 2}
    assert history(events[:0], **options).schema == history(events, **options).schema
    first_shop = pc.field("shop") == 1
    assert history(events, where=first_shop, **options) == history(
        events.filter(first_shop), **options
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"by": "usr"}, "'usr'"),
        ({"by": []}, "`by` is empty"),
        ({"by": "tags"}, "`by` names 'tags', which holds list"),
        ({"time": "tags"}, "`time` names 'tags', which holds list"),
        ({"fields": ["user"]}, "a field 'user_history' already"),
        ({"length": 0}, "length"),
    ],
)
def test_wrong_arguments(change, message):
    events = {"user": [1], "at": [1], "tags": [["a"]], "user_history": [0]}
    with pytest.raises(ValueError, match=message):
        history(events, **{"by": "user", "time": "at", "fields": "tags", "length": 1} | change)


@pytest.mark.versions
def test_missing_values_keep_the_lists_aligned_through_read_and_the_layer():
    events = {
        "user": [1] * 4,
        "at": [1, 1, 2, 3],
        "item": [1, None, 0, 1],
        "stars": [None, 4.0, None, 1.0],
        "tags": [["b"], ["a", "b"], [], ["a"]],
    }
    rows = history(events, by="user", time="at", fields=["tags", "item", "stars"], length=3)
    item = fc.sequence_categorical_column_with_identity("item_history", 2)
    tags = fc.sequence_categorical_column_with_vocabulary_list("tags_history", ["a", "b"])
    stars = fc.sequence_numeric_column("stars_history", default_value=-9)
    columns = [fc.indicator_column(item), stars, fc.indicator_column(tags)]
    layer = tfext.layers.SequenceFeatures(columns, allow_missing=True)
    layer = layer.from_config(layer.get_config())
    steps = [[0, 1, -9, 0, 1], [0, 0, 4, 1, 1], [1, 0, -9, 0, 0]]
    for size in 1, 4:
        batches = [layer(batch) for batch in tfext.data.read(rows, columns, batch_size=size)]
        found = [row[:n].numpy().tolist() for each in batches for row, n in zip(*each, strict=True)]
        assert found == [[], [], steps[:2], steps]
