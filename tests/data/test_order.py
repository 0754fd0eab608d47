"""Which rows come, and in what order."""

import gzip
import itertools
import random

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import tensorflow as tf

from tests.data.files import WRITERS, batches, ids, integer, shards, write
from tfext import feature_column as fc
from tfext._reading.pipeline import interleaving, planning
from tfext.data import Csv, Parquet, interleave_order, make_input_fn, read

ID = [integer("id")]


@pytest.mark.parametrize("extension", WRITERS)
def test_one_pass_in_sorted_file_order(tmp_path, extension):
    files = shards(tmp_path, [5, 0, 9, 1], extension)
    expected = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11], [12, 13, 14]]
    assert batches(read(files, ID, batch_size=4)) == expected
    assert batches(read(files, ID, batch_size=4, epochs=2, drop_remainder=True)) == expected[:3] * 2


def test_cycle_and_block_length_interleave_rows(tmp_path):
    dataset = read(shards(tmp_path, [6] * 5), ID, cycle_length=2, block_length=4)
    assert "".join(str(id // 6 + 1) for id in ids(dataset)) == "111122221122333344443344555555"


def test_rows_interleave_as_interleave_order_says():
    generator = random.Random(0)

    def stream(source, length):
        rows = pa.table({"source": [source] * length, "position": range(length)})
        return iter(rows.to_batches(generator.randint(1, 20)) if length else [])

    for _ in range(200):
        lengths = generator.choices([0, 1, 4, 12, 30, 31], k=generator.randrange(1, 7))
        cycle, block = generator.randint(1, 7), generator.randint(1, 5)
        mixed = interleaving.interleave_rows(
            itertools.starmap(stream, enumerate(lengths)), cycle, block
        )
        order = [tuple(row.values()) for batch in mixed for row in batch.to_pylist()]
        assert order == interleave_order(lengths, cycle, block)


def test_large_rows_shrink_the_buffer_but_not_the_batches(monkeypatch):
    monkeypatch.setattr(interleaving, "MAX_WINDOW_BYTES", 100)
    table = pa.table({"id": range(100)})
    windows = list(interleaving.windows(iter(table.to_batches(5)), 60, 6))
    assert pa.Table.from_batches(windows) == table
    assert [len(window) for window in windows] == [18] * 5 + [10]


def test_shuffling_mixes_shards_sorted_by_label(tmp_path):
    dataset = read(shards(tmp_path, [2000] * 8), ID, shuffle=True, seed=0, shuffle_buffer=1024)
    epoch = batches(dataset)
    assert sorted(sum(epoch, [])) == list(range(16000))
    assert all(0.3 < np.mean(np.array(batch) < 8000) < 0.7 for batch in epoch)
    assert np.mean(np.diff(sum(epoch, [])) == 1) < 0.01
    # The buffer is bounded, so the first batch knows only the start of each file.
    assert max(id % 2000 for id in epoch[0]) < 1024 / 8


@pytest.mark.parametrize(
    ("extension", "negatives", "positives"),
    [
        ("parquet", [45_000], [5000]),
        ("parquet", [1000] * 45, [250] * 20),
        ("csv.gz", [45_000], [5000]),
        ("tfrecord", [18_000], [2000]),
        pytest.param("csv", [450_000], [50_000], marks=pytest.mark.slow),
    ],
)
def test_every_tenth_of_an_epoch_has_the_overall_share(tmp_path, extension, negatives, positives):
    numbers = itertools.count()
    for label, lengths in enumerate([negatives, positives]):
        for at, length in enumerate(lengths):
            rows = {
                "id": list(itertools.islice(numbers, length)),
                "note": ["x" * 9 * label + "y"] * length,
            }
            path = write(tmp_path, extension.removesuffix(".gz"), rows, f"{'np'[label]}-{at}")
            if extension.endswith(".gz") and label:
                path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
                path.unlink()
    total = next(numbers)
    options = {"shuffle": True, "shuffle_buffer": total // 16, "batch_size": total // 40}
    order = np.array(ids(read(tmp_path, ID, seed=0, **options)))
    assert sorted(order) == list(range(total))
    np.testing.assert_allclose((order >= sum(negatives)).reshape(10, -1).mean(1), 0.1, atol=0.02)


@pytest.mark.parametrize(("is_sorted", "count"), [(False, 2), (True, 6)])
def test_large_files_share_turns_unless_they_are_sorted(tmp_path, monkeypatch, is_sorted, count):
    monkeypatch.setattr(planning, "_MEMORY", 1)
    for file in range(6):
        rows = {
            "id": list(range(file, 600, 6)),
            "y": [file // 5 if is_sorted else n % 2 for n in range(100)],
        }
        pyarrow.parquet.write_table(pa.table(rows), tmp_path / f"{file}.parquet")
    options = {"shuffle": True, "shuffle_buffer": 48, "batch_size": 48, "keep": ["y"]}
    assert len({id % 6 for id in batches(read(tmp_path, ID, **options))[0]}) == count


def test_shuffling_is_new_in_each_epoch_and_reproducible(tmp_path):
    def shuffled(**options):
        return read(tmp_path, ID, shuffle=True, **options)

    shards(tmp_path, [20, 30])
    dataset = shuffled(seed=1)
    iter(dataset)
    first, second = ids(dataset), ids(dataset)
    assert first != second
    assert ids(shuffled(seed=1, epochs=2)) == first + second
    assert ids(shuffled(seed=1).repeat(2)) == first + second
    assert ids(shuffled(seed=2)) != first
    tf.random.set_seed(None)
    assert ids(shuffled()) != ids(shuffled())
    orders = []
    for _ in range(2):
        tf.random.set_seed(5)
        orders.append(ids(shuffled()))
    tf.random.set_seed(None)
    assert orders[0] == orders[1]


def test_files_are_reordered(tmp_path):
    options = {"shuffle_buffer": 1, "batch_size": 1, "cycle_length": 1}
    order = ids(read(shards(tmp_path, [1] * 9), ID, shuffle=True, seed=0, **options))
    assert sorted(order) == list(range(9)) != order


class Recorder(keras.Model):
    """Notes the ids of each step that `fit` takes."""

    def __init__(self):
        super().__init__()
        self.built = True
        self.compile(run_eagerly=True)

    def record(self, dataset, **options):
        epochs = []

        def train_step(batch):
            epochs[-1].append(batch["id"].numpy().ravel().tolist())
            return {"loss": tf.constant(0.0)}

        self.train_step = train_step
        start = keras.callbacks.LambdaCallback(on_epoch_begin=lambda *_: epochs.append([]))
        self.fit(dataset, callbacks=[start], verbose=0, shuffle=False, **options)
        return epochs


@pytest.mark.versions
@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_fit_sees_every_row_in_every_epoch(tmp_path, extension):
    source = shards(tmp_path, [3, 40, 11], extension)
    dataset = read(source, ID, shuffle=True, batch_size=4, shard=(0, 2), split=(0, 0.8))
    epochs = Recorder().record(dataset, epochs=3)
    rows = [sum(epoch, []) for epoch in epochs]
    assert [len(epoch) for epoch in epochs] == [3, 3, 3]
    assert sorted(rows[0]) == sorted(rows[1]) == sorted(rows[2])
    assert rows[0] != rows[1] != rows[2]


@pytest.mark.versions
def test_fit_resumes_from_start_step(tmp_path):
    options = {"shuffle": True, "seed": 3, "epochs": None, "batch_size": 4}
    whole = Recorder().record(
        read(shards(tmp_path, [9, 9]), ID, **options), epochs=4, steps_per_epoch=3
    )
    rest = read(tmp_path, ID, start_step=6, **options)
    next(iter(rest))
    assert Recorder().record(rest, epochs=4, initial_epoch=2, steps_per_epoch=3) == whole[2:]


@pytest.mark.parametrize(("extension", "drop"), [("csv", False), ("parquet", True)])
def test_start_step_within_and_at_the_edges_of_buffers_and_epochs(tmp_path, extension, drop):
    shards(tmp_path, [7, 2, 5], extension)
    options = {"shuffle": True, "seed": 4, "epochs": 3, "batch_size": 3, "shuffle_buffer": 6}
    whole = batches(read(tmp_path, ID, drop_remainder=drop, **options))
    assert len(whole) == (12 if drop else 15)
    epoch = len(whole) // 3
    for step in 1, 2, epoch - 1, epoch, 2 * epoch + 3, 3 * epoch, 3 * epoch + 1:
        rest = read(tmp_path, ID, start_step=step, drop_remainder=drop, **options)
        assert batches(rest) == whole[step:]


@pytest.mark.parametrize(("format", "passes"), [(Csv, 2), (Parquet, 1)])
def test_start_step_does_not_read_finished_epochs(tmp_path, format, passes):
    opened = []

    class Counting(format):
        def chunks(self, file, keys):
            opened.append(file)
            return super().chunks(file, keys)

    source = shards(tmp_path, [8], format.__name__.lower())
    options = {"batch_size": 4, "epochs": 1000, "start_step": 1999, "format": Counting()}
    assert ids(read(source, ID, **options)) == [4, 5, 6, 7]
    assert len(opened) == passes


def test_length_is_known_where_metadata_tells_it(tmp_path):
    dataset = read(
        shards(tmp_path, [30, 20], "parquet"), ID, batch_size=8, split=(0, 0.56), epochs=2
    )
    assert len(dataset) == len(batches(dataset)) == 8
    assert read(tmp_path, ID, epochs=None).cardinality() == tf.data.INFINITE_CARDINALITY


def test_an_endless_stream_of_nothing_ends(tmp_path):
    assert ids(read(shards(tmp_path, [0]), ID, epochs=None)) == []


def test_splits_are_stable_disjoint_and_in_proportion(tmp_path):
    shards(tmp_path, [600, 400, *[1] * 20])
    training = ids(read(tmp_path, ID, split=(0, 0.8), shuffle=True))
    validation = ids(read(tmp_path, ID, split=(0.8, 1)))
    assert sorted(training + validation) == list(range(1020))
    assert abs(len(validation) - 204) < 8
    assert 0 < sum(id >= 1000 for id in validation) < 10
    assert np.mean(np.array(validation) % 2) == pytest.approx(0.5, abs=0.05)
    alone = [ids(read(tmp_path / "part-01.csv", ID, split=(0.8, 1), shard=(i, 2))) for i in (0, 1)]
    assert sorted(sum(alone, [])) == [id for id in validation if 600 <= id < 1000]


@pytest.mark.parametrize("lengths", [[11], [5, 6], [3, 0, 4, 2, 2]])
def test_shards_are_disjoint_and_complete_with_no_seed(tmp_path, lengths):
    shards(tmp_path, lengths)
    parts = [ids(read(tmp_path, ID, shard=(index, 3), shuffle=True)) for index in range(3)]
    assert sorted(sum(parts, [])) == list(range(11))
    assert all(parts)


@pytest.mark.versions
def test_input_fn_shards_and_divides_the_batch(tmp_path):
    input_fn = make_input_fn(shards(tmp_path, [12]), iter(ID), batch_size=8)
    assert batches(input_fn()) == [list(range(8)), [8, 9, 10, 11]]
    workers = [batches(input_fn(tf.distribute.InputContext(2, index, 2))) for index in range(2)]
    assert workers == [[[0, 2, 4, 6], [8, 10]], [[1, 3, 5, 7], [9, 11]]]
    strategy = tf.distribute.MirroredStrategy(["CPU:0"])
    assert len(list(strategy.distribute_datasets_from_function(input_fn))) == 2
    with pytest.raises(ValueError, match="no field 'idd'"):
        make_input_fn(tmp_path, [fc.numeric_column("idd")])


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"epochs": 0},
        {"shard": (2, 2)},
        {"shard": 1},
        {"split": (0.8, 0.2)},
        {"split": 0.8},
        {"start_step": 1, "shuffle": True},
        {"weight": "id"},
        {"where": "id > 1"},
        {"split_by": "id"},
        {"sample": {0: 0.5}},
        {"label": {}},
        {"label": 3},
        {"format": "csv"},
    ],
)
def test_bad_arguments_are_named(options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}`"):
        read(pa.table({"id": [1]}), ID, **options)
