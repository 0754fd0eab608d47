"""TFRecord files whose iterator can be saved. A `block_length` takes Python's path, the oracle."""

import gzip
import math
import random

import pytest
import tensorflow as tf

import tfext
from tests.data.files import (
    batches,
    fault,
    feature,
    ids,
    integer,
    shards,
    text,
    write,
    write_records,
    write_tfrecord,
)
from tfext import feature_column as fc
from tfext.data import TFRecord, read

ID = [integer("id")]
IN_PYTHON = {"block_length": 1}


def can_be_saved(dataset, folder):
    """Whether a checkpoint takes its iterator."""
    try:
        tf.train.Checkpoint(iterator=iter(dataset)).write(str(folder / "_saved"))
    except tf.errors.OpError:
        return False
    return True


def plain(dataset):
    flat = [tf.nest.flatten(batch, expand_composites=True) for batch in dataset]
    return repr([[(each.dtype, each.shape, each.numpy().tolist()) for each in b] for b in flat])


@pytest.mark.versions
def test_both_paths_give_the_same_tensors(tmp_path):
    pick = random.Random(0).choice
    tags = [pick([[], ["a"], ["b", "", "c"]]) for _ in range(60)]
    cells = {
        "x": [None, 1.5, math.nan],
        "count": [2, 3],
        "pair": [None, [1.0, math.nan], [2.0, 3.0]],
        "city": [None, "", "Ulm"],
        "id": [None, -1, 7, [1, -1, 2]],
        "float_id": [None, 3.0, [math.nan, 4.0]],
        "number_as_text": [None, -1, 12],
        "a": [None, "", ["p", "", "q"]],
        "prices": [None, [0.0, math.nan, 2.0]],
        "kept": [None, 0.5],
        "y": ["no", "yes"],
    }
    rows = {key: [pick(values) for _ in tags] for key, values in cells.items()}
    path = write(tmp_path, "tfrecord", {**rows, "tags": tags, "w": [[0.5] * len(t) for t in tags]})
    columns = [
        fc.numeric_column("x", default_value=9),
        fc.numeric_column("count"),
        fc.numeric_column("pair", 2, default_value=[5, 6]),
        *map(text, ["city", "number_as_text"]),
        *map(integer, ["id", "float_id"]),
        fc.weighted_categorical_column(text("tags"), "w"),
        fc.crossed_column(["a", "y"], 10),
        fc.sequence_numeric_column("prices"),
    ]
    label = {"y": fc.categorical_column_with_vocabulary_list("y", ["no", "yes"]), "n": "count"}
    options = {"label": label, "weight": "count", "keep": ["kept"], "batch_size": 2}
    stock, python = read(path, columns, **options), read(path, columns, **options, **IN_PYTHON)
    assert [can_be_saved(stock, tmp_path), can_be_saved(python, tmp_path)] == [True, False]
    assert stock.element_spec == python.element_spec
    assert plain(stock) == plain(python)


def sequences(path, *rows):
    lists = ({k: {"feature": list(map(feature, v))} for k, v in row.items()} for row in rows)
    examples = (tf.train.SequenceExample(feature_lists={"feature_list": each}) for each in lists)
    return write_records(path, examples)


@pytest.mark.parametrize("options", [{}, IN_PYTHON])
def test_steps_of_several_values(tmp_path, options):
    rows = {"item": [["a", "b"], None, "c"], "n": [1, None]}, {"item": ["d"]}, {}
    path = sequences(tmp_path / "visits.tfrecord", *rows)
    item = fc.sequence_categorical_column_with_vocabulary_list("item", list("abcd"))
    columns = [item, fc.sequence_categorical_column_with_identity("n", 2)]
    format = TFRecord(sequence_example=True)
    first, last = read(path, columns, format=format, batch_size=2, **options)
    assert first["item"].numpy().astype(str).tolist() == [
        [["a", "b"], ["", ""], ["c", ""]],
        [["d", ""], ["", ""], ["", ""]],
    ]
    assert first["n"].numpy().tolist() == [[1, -1], [-1, -1]]
    assert (last["item"].numpy().tolist(), last["n"].numpy().tolist()) == ([[[b""]]], [[-1]])
    steps, _ = tfext.layers.SequenceFeatures([fc.indicator_column(item)])(first)
    assert steps.numpy()[0].tolist() == [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0]]
    unknown = fc.sequence_categorical_column_with_vocabulary_list("item", fc.Vocabulary())
    learned = fc.adapt(unknown, path, format=format).categorical_column
    assert sorted(learned.vocabulary_list) == list("abcd")

    sequences(tmp_path / "a.tfrecord", {"item": ["a"]})
    assert "several_per_step=['item']" in fault(read(tmp_path, [item], format=format, **options))
    format = TFRecord(sequence_example=True, several_per_step=["item"])
    assert next(iter(read(tmp_path, [item], format=format, **options)))["item"].shape == (4, 3, 2)


@pytest.mark.parametrize(
    ("cells", "column", "as_label"),
    [
        ([1.0, None], fc.numeric_column("x"), False),
        (["a", "b"], fc.categorical_column_with_vocabulary_list("x", ["a"]), True),
    ],
)
def test_both_paths_name_the_file_and_the_row(tmp_path, cells, column, as_label):
    path = write(tmp_path, "tfrecord", {"x": cells})
    arguments = {"columns": [], "label": column} if as_label else {"columns": [column]}
    stock, python = (
        fault(read(path, **arguments, **each)).split("\n")[1] for each in ({}, IN_PYTHON)
    )
    assert stock == python
    assert stock.startswith(f"{path}, row 2: ")


@pytest.mark.parametrize(
    ("cell", "cause"), [(None, ", row 20: 'x' is missing"), ("a", ": a record cannot be parsed")]
)
def test_a_fault_among_shuffled_files_names_its_own(tmp_path, cell, cause):
    for name in "abc":
        write(tmp_path, "tfrecord", {"x": [1.0] * 19 + [cell if name == "b" else 1.0]}, name)
    message = fault(read(tmp_path, [fc.numeric_column("x")], shuffle=True, seed=0))
    assert f"b.tfrecord{cause}" in message


def test_short_batches_are_dropped_in_each_epoch(tmp_path):
    options = {"batch_size": 3, "drop_remainder": True, "epochs": 3, "start_step": 3}
    dataset = read(shards(tmp_path, [4, 3], "tfrecord"), ID, **options)
    assert batches(dataset) == [[3, 4, 5], [0, 1, 2], [3, 4, 5]]


def test_files_that_store_other_types_are_read_by_python(tmp_path):
    write(tmp_path, "tfrecord", {"id": [1]}, "a")
    write(tmp_path, "tfrecord", {"id": [2.0]}, "b")
    assert ids(read(tmp_path, ID)) == [1, 2]


@pytest.mark.versions
def test_gzip_files_of_several_members(tmp_path):
    data = write_tfrecord(tmp_path / "_plain", {"id": [1, 2]}).read_bytes()
    path = tmp_path / "rows.tfrecord.gz"
    path.write_bytes(gzip.compress(data * 9) + gzip.compress(data))
    assert can_be_saved(dataset := read(path, ID), tmp_path)
    assert ids(dataset) == [1, 2] * 10
    path.write_bytes(gzip.compress(data * 9) + gzip.compress(data + data[:3]))
    assert "cut off" in fault(read(path, ID))


@pytest.mark.versions
def test_shuffling_sharding_and_resuming(tmp_path):
    shards(tmp_path, [7, 0, 12], "tfrecord")
    options = {"shuffle": True, "seed": 4, "batch_size": 3, "shuffle_buffer": 6}
    once = read(tmp_path, ID, **options)
    iter(once)
    first, second = batches(once), batches(once)
    assert first != second
    assert sorted(sum(first, [])) == sorted(sum(second, [])) == list(range(19))
    assert batches(read(tmp_path, ID, epochs=2, start_step=8, **options)) == second[1:]
    endless = read(tmp_path, ID, epochs=None, **options)
    rest = read(tmp_path, ID, epochs=None, start_step=3, **options)
    assert endless.cardinality() == tf.data.INFINITE_CARDINALITY
    assert batches(rest.take(9)) == batches(endless.take(12))[3:]
    assert ids(read(tmp_path, ID, shard=(1, 4))) == ids(
        read(tmp_path, ID, shard=(1, 4), **IN_PYTHON)
    )
    assert ids(read(tmp_path, ID, shard=(1, 3), epochs=None)) == []


@pytest.mark.versions
def test_the_iterator_is_saved(tmp_path):
    (tmp_path / "data").mkdir()
    label = fc.categorical_column_with_vocabulary_list("id", range(50), tf.int64)

    def dataset():
        options = {"shuffle": True, "seed": 1, "batch_size": 4, "shuffle_buffer": 16, "epochs": 2}
        return read(shards(tmp_path / "data", [30, 20], "tfrecord"), ID, label=label, **options)

    def labels(iterator):
        return [each.numpy().tolist() for _, each in iterator]

    iterator = iter(dataset())
    seen = labels(next(iterator) for _ in range(5))
    saved = tf.train.Checkpoint(iterator=iterator).write(str(tmp_path / "saved"))
    rest = labels(iterator)
    restored = iter(dataset())
    tf.train.Checkpoint(iterator=restored).read(saved).assert_consumed()
    assert labels(restored) == rest
    assert sorted(sum(seen + rest, [])) == sorted([*range(50)] * 2)

    service = tf.data.experimental.service
    dispatcher = service.DispatchServer()
    address = dispatcher.target.removeprefix("grpc://")
    worker = service.WorkerServer(service.WorkerConfig(address))
    remote = dataset().apply(service.distribute("parallel_epochs", dispatcher.target))
    assert sorted(sum(labels(remote), [])) == sorted([*range(50)] * 2)
    worker.stop()
