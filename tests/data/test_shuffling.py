"""Shuffling sources that are sorted by their label: they are mixed, or refused."""

import gzip

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from tests.data.files import batches, fault, ids, integer, write_tfrecord
from tfext import feature_column as fc
from tfext._reading.pipeline import interleaving
from tfext.data import read

ID = [integer("id")]
ROWS = 6000
OPTIONS = {"label": "y", "shuffle": True, "seed": 0, "shuffle_buffer": 1000, "batch_size": 200}
HALVES = np.repeat([0, 1], ROWS // 2)


def table_of(labels):
    """Wide enough for a CSV file of it to be cut, with line breaks and quotes within cells."""
    notes = [f'{"x" * 60}\n7,"1",\n{"y" * 60}'] * len(labels)
    return pa.table({"id": range(len(labels)), "y": labels, "note": notes})


def store(table, path, row_group_size=None):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=row_group_size)
    elif path.suffix == ".tfrecord":
        write_tfrecord(path, table.drop_columns("note").to_pydict())
    elif path.suffix == ".avro":
        fields = [{"name": name, "type": "long"} for name in ("id", "y")]
        with open(path, "wb") as file:
            fastavro.writer(
                file, {"type": "record", "name": "r", "fields": fields}, table.to_pylist()
            )
    else:
        with (gzip.open if path.suffix == ".gz" else open)(path, "wb") as file:
            pyarrow.csv.write_csv(table, file)
    return path


def store_shards(table, folder, count, extension):
    for number, own in enumerate(np.array_split(np.arange(len(table)), count)):
        store(table.take(own), folder / f"part-{number:02}.{extension}")
    return folder


def epoch(source, **options):
    """The ids of each batch."""
    return batches(read(source, ID, **OPTIONS | options).map(lambda features, *_: features))


def assert_mixed(source, labels, **options):
    found = epoch(source, **options)
    assert sorted(sum(found, [])) == list(range(len(labels)))
    means = [np.mean(labels[batch]) for batch in found]
    np.testing.assert_allclose(means, np.mean(labels), atol=0.4 * np.std(labels))


@pytest.fixture(scope="module")
def mixable(tmp_path_factory):
    root, table = tmp_path_factory.mktemp("mixable"), table_of(HALVES)
    return {
        "table": table,
        "parquet": store(table, root / "rows.parquet", ROWS // 40),
        "csv": store(table, root / "rows.csv"),
    }


@pytest.mark.versions
@pytest.mark.parametrize("kind", ["table", "parquet", "csv"])
def test_one_sorted_table_or_file_is_mixed(mixable, kind):
    assert_mixed(mixable[kind], HALVES)


@pytest.mark.parametrize("kind", ["table", "parquet", "csv"])
def test_mixing_leaves_sides_shards_samples_and_resuming_exact(mixable, kind):
    options = {"split": (0.1, 0.8), "shard": (1, 3), "sample": {0: 0.5}}
    whole = epoch(mixable[kind], epochs=2, **options)
    first, second = (sum(half, []) for half in (whole[: len(whole) // 2], whole[len(whole) // 2 :]))
    assert (
        sorted(first) == sorted(second) == sum(epoch(mixable[kind], shuffle=False, **options), [])
    )
    assert first != second
    assert epoch(mixable[kind], epochs=2, start_step=7, **options) == whole[7:]


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
@pytest.mark.parametrize("rare", [100, 500])
@pytest.mark.parametrize("step", [1, -1])
def test_a_rare_class_at_one_end_is_spread_over_the_epoch(tmp_path, name, rare, step):
    labels = np.repeat([0, 1], [ROWS - rare, rare])[::step]
    order = sum(epoch(store(table_of(labels), tmp_path / name, 150)), [])
    np.testing.assert_allclose(labels[order].reshape(3, -1).mean(1), rare / ROWS, rtol=0.4)


def test_a_table_too_large_to_join_is_permuted_in_the_same_way(mixable, monkeypatch):
    table = pa.Table.from_batches(mixable["table"].to_batches(700))
    expected = epoch(table)
    monkeypatch.setattr(interleaving, "MAX_WINDOW_BYTES", 10_000)
    assert epoch(table) == expected


def test_a_bad_row_in_a_piece_has_its_number_in_the_file(tmp_path):
    labels = ["x" if row in (4321, 5900) else "1" for row in range(ROWS)]
    path = store(table_of(labels), tmp_path / "rows.csv")
    assert any(f"row {n}: 'y'" in fault(read(path, ID, **OPTIONS)) for n in (4322, 5901))
    with pytest.warns(UserWarning, match="Skipped 2 bad rows") as warned:
        assert len(sum(epoch(path, skip_bad_rows=True), [])) == ROWS - 2
    assert len(warned) == 1


@pytest.mark.parametrize("name", ["rows.csv.gz", "rows.parquet", "rows.avro", "rows.tfrecord"])
def test_a_sorted_file_that_cannot_be_cut_is_refused_with_a_fix_that_works(tmp_path, name):
    path = store(table_of(HALVES), tmp_path / name)
    with pytest.raises(ValueError, match=f"{name} is sorted by the label 'y'") as refusal:
        read(path, ID, **OPTIONS)
    advised = str(refusal.value).partition("shuffle_buffer=")[2].partition(",")[0]
    assert_mixed(path, HALVES, shuffle_buffer=int(advised))


@pytest.mark.parametrize(
    ("labels", "files"),
    [
        pytest.param(np.linspace(9, 1, ROWS), 1, id="prices"),
        pytest.param(np.repeat([0, 1], [ROWS - 60, 60]), 1, id="rare last"),
        pytest.param(np.repeat([2, 0, 1], ROWS // 3), 1, id="grouped"),
        pytest.param(np.repeat([1, 0], [200, ROWS - 200]), 4, id="rare in the first shard"),
        pytest.param(np.tile(np.repeat([0, 1], ROWS // 8), 4), 4, id="each shard"),
        pytest.param(np.tile(np.linspace(0, 1, ROWS // 20), 20), 20, id="each of many shards"),
    ],
)
def test_other_orders_by_label_are_refused(tmp_path, labels, files):
    with pytest.raises(ValueError, match="is sorted by the label"):
        read(store_shards(table_of(labels), tmp_path, files, "csv.gz"), ID, **OPTIONS)


def test_a_sorted_label_is_found_as_a_column_and_among_several(tmp_path):
    path = store(table_of(np.array(["yes", "no"])[HALVES]), tmp_path / "rows.parquet")
    label = {"a": fc.categorical_column_with_vocabulary_list("y", ["no", "yes"])}
    with pytest.raises(ValueError, match="is sorted by the label 'y'"):
        read(path, ID, **OPTIONS | {"label": label})


@pytest.mark.parametrize(
    ("labels", "files", "extension"),
    [
        pytest.param(HALVES, 2, "csv.gz", id="a file for each label"),
        pytest.param(HALVES, 5, "parquet", id="shards of a sorted table"),
        pytest.param(np.linspace(0, 1, ROWS), 8, "csv.gz", id="shards of sorted prices"),
    ],
)
def test_sorted_rows_in_several_files_are_mixed(tmp_path, labels, files, extension):
    assert_mixed(store_shards(table_of(labels), tmp_path, files, extension), labels)


def test_small_csv_files_are_cut_too_if_each_is_sorted(tmp_path):
    labels = np.tile(np.repeat([0, 1], 375), 8)
    found = epoch(store_shards(table_of(labels), tmp_path, 8, "csv"))
    assert all(0.2 < np.mean(labels[batch]) < 0.8 for batch in found)


def test_a_partition_for_each_label_is_mixed(tmp_path):
    table = table_of(HALVES).drop_columns("y")
    for label in 0, 1:
        store(table.filter(label == HALVES), tmp_path / f"y={label}" / "part.parquet")
    assert_mixed(tmp_path, HALVES)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        pytest.param(HALVES, {"shuffle_buffer": ROWS}, id="fits the buffer"),
        pytest.param(HALVES, {"split": (0, 0.1)}, id="its side fits the buffer"),
        pytest.param(HALVES, {"shuffle": False}, id="not shuffled"),
        pytest.param(np.zeros(ROWS), {}, id="one label"),
        pytest.param(np.isin(np.arange(ROWS), [2500, 5000]) * 1, {}, id="rare"),
        pytest.param(np.repeat([0, 1], [ROWS - 3, 3]), {}, id="strays at the end"),
        pytest.param(np.repeat([0, 1, 0], [3000, 100, 2900]), {}, id="a burst"),
    ],
)
def test_what_is_not_plainly_sorted_or_does_no_harm_is_read(tmp_path, labels, options):
    path = store(table_of(labels), tmp_path / "rows.parquet")
    expected = ids(read(path, ID, split=options.get("split")))
    assert sorted(sum(epoch(path, **options), [])) == expected
