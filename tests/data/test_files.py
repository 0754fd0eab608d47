"""Finding files, and the binary formats."""

import os
import re

import pytest
import tensorflow as tf

from tests.data.files import (
    WRITERS,
    collect,
    fault,
    feature,
    integer,
    scalars,
    text,
    write,
    write_records,
    write_tfrecord,
)
from tfext import feature_column as fc
from tfext._columns import fields
from tfext._reading import Selection, scan
from tfext._reading.formats.arrays import as_list
from tfext.data import Csv, Parquet, TFRecord, read

ID = [integer("id")]


def read_ids(source, **options):
    return scalars(read(source, ID, **options))["id"]


def ids(source, format=None):
    """By the pass that `read` starts with, which is far quicker to set up than a dataset."""
    batches = scan(source, ["id"], format).values(fields(ID))
    rows = (row for batch in batches for row in as_list(batch["id"]).to_pylist())
    return [row[0] if row else -1 for row in rows]


@pytest.fixture
def folder(tmp_path):
    """Ids 0 to 2 in three formats, among the files that Spark and macOS leave behind."""
    (tmp_path / "sub").mkdir()
    (tmp_path / "_temporary").mkdir()
    write(tmp_path, "csv", {"id": [0]}, "a")
    write(tmp_path, "parquet", {"id": [1]}, "b")
    write(tmp_path / "sub", "tfrecord", {"id": [2]}, "c")
    for name in "_SUCCESS", ".DS_Store", "a.csv.crc", "._a.csv", "_temporary/a.csv":
        (tmp_path / name).write_bytes(b"\xff")
    return tmp_path


def test_folders_globs_and_lists(folder, monkeypatch):
    assert ids(folder) == ids(folder / "*") == ids(folder / "**") == [0, 1, 2]
    assert ids([folder / "sub", str(folder / "*.csv")]) == [2, 0]
    assert ids(folder / "**" / "*.tfrecord") == [2]
    assert ids(write(folder, "csv", {"id": [9]}, "_draft [1]")) == [9]
    monkeypatch.chdir(folder)
    dataset = read("a.csv", ID)
    monkeypatch.chdir("sub")
    assert scalars(dataset) == {"id": [0]}


def test_each_file_comes_once_and_no_marker_does(tmp_path):
    data = ["a.csv", "d/b.csv", "d/_day=1/c.csv", "d/e/f/g.csv"]
    markers = ["_temporary/0/x.csv", "d/.hive-staging/x.csv", "beam-temp-1/x.csv", "d_$folder$"]
    markers += ["x.csv._COPYING_", "x.csv.tmp", "~$a.csv", "a.csv~", "Thumbs.db", "a.csv.metadata"]
    for number, name in enumerate(data + markers):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"id\n{number}\n")
    (tmp_path / "current").symlink_to(tmp_path / "d" / "e")
    for source in "", "**/*", "**/*.csv", "**/**", "*":
        assert sorted(ids(tmp_path / source)) == [0, 1, 2, 3], source
    assert ids([tmp_path / "d", tmp_path / "*" / "b.csv"]) == [2, 1, 3]
    assert ids([tmp_path / "a.csv"] * 2) == [0, 0]
    assert ids(tmp_path / "_temp*" / "*" / "*.csv") == [4]


def test_nothing_that_holds_data_is_passed_over_for_its_name(tmp_path):
    data = ["cargo-manifest.csv", "_sales.csv", "manifest.csv", "_2023/a.csv", "manifest/a.csv"]
    data += ["orders.pending/a.csv", "file=a.tmp/a.csv", "metadata/a.csv"]
    for number, name in enumerate(data):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"id\n{number}\n")
    (tmp_path / "0a1b-manifest.csv").write_text("s3://bucket/results/0a1b.gz\n")
    (tmp_path / "unload_manifest").write_text('{\n  "entries": []}')
    (tmp_path / "_READY").touch()
    assert sorted(ids(tmp_path / "*.csv")) == [0, 1, 2]
    assert sorted(ids(tmp_path)) == list(range(len(data)))


def test_a_broken_link_is_an_error_and_a_name_that_is_no_text_is_none(tmp_path):
    write(tmp_path, "csv", {"id": [1]}, "a")
    (tmp_path / os.fsdecode(b"K\xf6ln.doc")).touch()
    assert ids(tmp_path / "*.csv") == [1]
    (tmp_path / "b.csv").symlink_to(tmp_path / "nowhere")
    assert "b.csv: cannot be read" in fault(read(tmp_path / "*.csv", ID))


@pytest.mark.parametrize("extension", ["parquet", "csv"])
def test_a_file_overwritten_during_a_read_is_an_error(tmp_path, extension):
    path = write(tmp_path, extension, {"id": list(range(70))})

    class Overwriting({"parquet": Parquet, "csv": Csv}[extension]):
        def chunks(self, *arguments):
            for batch in super().chunks(*arguments):
                yield batch
                write(tmp_path, extension, {"id": list(range(100, 110))})

    assert f"{path}: was changed while" in fault(read(path, ID, format=Overwriting()))


def test_a_file_replaced_after_it_was_counted_is_an_error(tmp_path):
    dataset = read(write(tmp_path, "parquet", {"id": [1, 2]}), ID)
    write(tmp_path, "parquet", {"id": [1]})
    assert "was changed" in fault(dataset)


def test_advice_raised_during_iteration_can_be_pasted(tmp_path):
    (path := tmp_path / "rows.csv").write_text("id\n1\n\\?\n")
    [advice] = re.findall(r"format=(Csv\(.*\))", fault(read(path, ID)))
    assert ids(path, format=eval(advice)) == [1, -1]


@pytest.mark.versions
@pytest.mark.parametrize("scheme", ["file", "ram"])
def test_tensorflows_file_systems(folder, scheme):
    root = f"file://{folder}" if scheme == "file" else f"ram://{folder.name}"
    for name in ["a.csv", "b.parquet", "_SUCCESS", "sub/c.tfrecord"] if scheme == "ram" else []:
        with tf.io.gfile.GFile(f"{root}/{name.removeprefix('sub/')}", "wb") as file:
            file.write((folder / name).read_bytes())
    assert read_ids(f"{root}/*") == [0, 1, 2]
    assert ids(f"{root}/b.parquet") == [1]
    with pytest.raises(ValueError, match="matches no file"):
        read(f"{root}/nothing/*.csv", ID)


@pytest.mark.versions
def test_arrows_file_systems(folder, monkeypatch):
    monkeypatch.setattr(tf.io.gfile, "get_registered_schemes", list)
    root = f"file://{folder}"
    assert ids(root) == [0, 1, 2]
    assert ids([f"{root}/*.csv", f"{root}/s?b/*", f"{root}/b.parquet"]) == [0, 2, 1]


def test_a_list_keeps_its_order(tmp_path):
    months = [write(tmp_path, "csv", {"id": [n]}, name) for n, name in enumerate(["j", "f", "m"])]
    assert ids(months) == [0, 1, 2]
    assert ids([months[2], months[0], months[2]]) == [2, 0, 2]
    assert ids([tmp_path, months[1]]) == [0, 2, 1]


@pytest.mark.parametrize("count", [2, 5])
def test_workers_that_list_files_in_other_orders_share_no_row(tmp_path, count):
    paths = [write(tmp_path, "csv", {"id": range(n, n + 3)}, f"{n}") for n in (0, 3, 6, 9)]
    lists = [paths[::-1] if index % 2 else paths for index in range(count)]
    scans = (scan(own, ["id"], None, Selection(shard=(n, count))) for n, own in enumerate(lists))
    cells = [cell for each in scans for chunk in each for cell in chunk.batch["id"].to_pylist()]
    assert sorted(map(int, cells)) == list(range(12))


def test_paths_are_checked_at_the_call(tmp_path):
    with pytest.raises(ValueError, match=r"\*.csv matches no file"):
        read(tmp_path / "*.csv", ID)
    with pytest.raises(ValueError, match="holds no data file"):
        read(tmp_path, ID)
    with pytest.raises(ValueError, match="`source` must be"):
        read([], ID)
    (tmp_path / "part-00000").write_text("id\n4\n")
    with pytest.raises(ValueError, match="part-00000 does not tell its format"):
        read(tmp_path, ID)
    assert ids(tmp_path, format=Csv()) == [4]


@pytest.mark.parametrize("extension", WRITERS)
def test_a_missing_field_lists_near_matches(tmp_path, extension):
    path = write(tmp_path, extension, {"user_id": [1], "x": [2]})
    with pytest.raises(ValueError, match=f"rows.{extension}.*'userid' .did you mean 'user_id'"):
        read(path, [integer("userid")])


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_later_file_may_differ_in_order_and_type_but_not_lack_a_field(tmp_path, extension):
    write(tmp_path, extension, {"id": [1], "x": [0]}, "a")
    write(tmp_path, extension, {"x": [0], "ID": [2.0]}, "b")
    assert ids(tmp_path) == [1, 2]
    write(tmp_path, extension, {"x": [0]}, "c")
    assert f"c.{extension}: has no field 'id'" in fault(read(tmp_path, ID))


@pytest.mark.parametrize("extension", ["csv", "tfrecord"])
def test_empty_files_do_not_hide_the_first_header(tmp_path, extension):
    (tmp_path / f"a.{extension}").touch()
    with pytest.raises(ValueError, match=f"a.{extension} is empty"):
        read(tmp_path, ID)
    write(tmp_path, extension, {"id": [1]}, "b")
    assert ids(tmp_path) == [1]
    with pytest.raises(ValueError, match=f"b.{extension}: has no field 'x'"):
        read(tmp_path, [integer("x")])


@pytest.mark.versions
def test_a_cut_off_parquet_file(tmp_path):
    write(tmp_path, "parquet", {"id": [1]}, "a")
    path = write(tmp_path, "parquet", {"id": [2]}, "b")
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="b.parquet.*cut off"):
        read(path, ID)
    assert "b.parquet: cannot be read" in fault(read(tmp_path, ID))


def test_words_for_missing_in_parquet(tmp_path):
    path = write(tmp_path, "parquet", {"city": ["nan", "Ulm"]})
    assert scalars(read(path, [text("city")])) == {"city": ["nan", "Ulm"]}
    assert scalars(read(path, [text("city")], format=Parquet(missing=["nan"])))["city"] == [
        "",
        "Ulm",
    ]


def test_single_values_and_lists_mix_across_files(tmp_path):
    write(tmp_path, "tfrecord", {"id": [1, None]}, "a")
    write(tmp_path, "tfrecord", {"id": [[2, 3]]}, "b")
    assert collect(read(tmp_path, ID)) == {"id": [[1, -1], [-1, -1], [2, 3]]}


@pytest.mark.versions
def test_parquet_partitions_are_fields(tmp_path):
    for number, name in enumerate(["New%20York", "__HIVE_DEFAULT_PARTITION__"]):
        (tmp_path / f"city={name}").mkdir()
        write(tmp_path / f"city={name}", "parquet", {"id": [number]})
    got = scalars(read(tmp_path, [*ID, text("city")]))
    assert got == {"id": [0, 1], "city": ["New York", ""]}


@pytest.mark.parametrize(("suffix", "compression"), [("", ""), (".gz", "GZIP"), (".zz", "ZLIB")])
def test_a_tfrecord_file_cut_anywhere_is_an_error(tmp_path, suffix, compression):
    path = write_tfrecord(tmp_path / f"rows.tfrecord{suffix}", {"id": list(range(40))}, compression)
    assert read_ids(path) == list(range(40))
    whole = path.read_bytes()
    record = len(whole) // 40
    # The second and third cuts fall just after and within the last record's header.
    for cut in 1, max(record - 12, 9), record - 3, len(whole) // 2 + 1:
        path.write_bytes(whole[:-cut])
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="rows.*cut off"):
            read_ids(path)


def test_tfrecord_compression_that_the_name_hides(tmp_path):
    path = write_tfrecord(tmp_path / "rows.tfrecord", {"id": [1]}, "GZIP")
    with pytest.raises(ValueError, match="compression='gzip'"):
        read(path, ID)
    assert read_ids(path, format=TFRecord(compression="GZIP")) == [1]


def test_tfrecord_types_are_found_past_empty_records(tmp_path):
    path = write(tmp_path, "tfrecord", {"id": [[]] * 30 + [8.0], "x": list(range(31))})
    assert read_ids(path) == [-1] * 30 + [8]
    rare = read(path, [text("rare")], format=TFRecord(optional=["rare"]))
    assert scalars(rare) == {"rare": [""] * 31}


def test_a_tfrecord_feature_of_two_types(tmp_path):
    message = fault(read(write(tmp_path, "tfrecord", {"id": [1, "a"]}), ID))
    assert "rows.tfrecord: a record cannot be parsed" in message
    assert "id" in message.rpartition("parsed")[2]


@pytest.mark.versions
def test_a_late_tfrecord_that_is_no_example(tmp_path):
    good = tf.train.Example(features=tf.train.Features(feature={"id": feature(1)}))
    with tf.io.TFRecordWriter(str(tmp_path / "rows.tfrecord")) as writer:
        for record in [good.SerializeToString()] * 20 + [b"\xff\xffjunk"]:
            writer.write(record)
    assert "rows.tfrecord: a record" in fault(read(tmp_path / "rows.tfrecord", ID))


@pytest.mark.versions
def test_sequence_examples(tmp_path):
    def example(user, **lists):
        steps = {
            key: tf.train.FeatureList(feature=map(feature, values)) for key, values in lists.items()
        }
        return tf.train.SequenceExample(
            context=tf.train.Features(feature={"id": feature(user)}),
            feature_lists=tf.train.FeatureLists(feature_list=steps),
        )

    examples = [
        example(1, item=["a", None, "b"], place=[[0.0, 1.0], [2.0, 0.0]]),
        example(2),
        example(3, item=["c"], place=[[4.0, 5.0]]),
    ]
    path = write_records(tmp_path / "visits.tfrecord", examples)
    item = fc.sequence_categorical_column_with_hash_bucket("item", 9)
    columns = [*ID, item, fc.sequence_numeric_column("place", (2,))]
    assert collect(read(path, columns, format=TFRecord(sequence_example=True))) == {
        "id": [[1], [2], [3]],
        "item": [["a", "", "b"], ["", "", ""], ["c", "", ""]],
        "place": [[0, 1, 2, 0], [], [4, 5]],
    }
    with pytest.raises(ValueError, match="sequence_example=True"):
        read(path, columns)


@pytest.mark.versions
def test_one_thread_does_not_deadlock_and_an_open_iterator_lets_python_exit(tmp_path, run_python):
    write(tmp_path, "tfrecord", {"id": [0, 1] * 500})
    script = """
import tensorflow as tf
tf.config.threading.set_inter_op_parallelism_threads(1)
from tfext import data, feature_column as fc
label = fc.categorical_column_with_identity("id", 2)
iterator = iter(data.read("rows.tfrecord", [], label=label, epochs=None, batch_size=2))
print(next(iterator)[1].numpy())
"""
    assert run_python(script).startswith("[0 1]")
