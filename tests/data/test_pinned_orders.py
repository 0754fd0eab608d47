"""Seeded orders, shards, resumes and splits, as digests of what tfext 0.3.0 gave.

Users repeat runs and compare models by these, so a digest is never written anew.
"""

import gzip
import hashlib
import itertools

import fastavro
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.data.files import integer, write
from tfext.data import read

SHUFFLED = {"shuffle": True, "seed": 7}
SMALL_BUFFER = {**SHUFFLED, "shuffle_buffer": 40}
RESUMED = {"epochs": 3, "start_step": 17}
BY_USER = {"split": (0.3, 0.8), "split_by": "user"}
SAMPLED = {"label": "y", "sample": {0: 0.4}, "seed": 5}
CASES = {
    "csv in turns": ("csv", {"cycle_length": 2, "block_length": 3}),
    "csv": ("csv", {**SHUFFLED, "epochs": 2}),
    "csv resumed": ("csv", {**SMALL_BUFFER, **RESUMED}),
    "csv in two lanes": ("csv", {**SMALL_BUFFER, "cycle_length": 2, "drop_remainder": True}),
    "csv in blocks": ("csv", {**SMALL_BUFFER, "block_length": 4}),
    "csv shard of files": ("csv", {**SMALL_BUFFER, "shard": (1, 2)}),
    "csv shard of rows": ("csv", {**SMALL_BUFFER, "shard": (2, 5)}),
    "csv by user": ("csv", {**SMALL_BUFFER, **BY_USER}),
    "csv sampled": ("csv", SAMPLED),
    "gzip": ("csv.gz", SMALL_BUFFER),
    "avro": ("avro", {**SMALL_BUFFER, **BY_USER}),
    "parquet within the buffer": ("parquet", {**SHUFFLED, **RESUMED}),
    "parquet by two keys": ("parquet", {"split": (0, 0.5), "split_by": ["y", "user"]}),
    "parquet of one row group": ("pq", {**SMALL_BUFFER, "epochs": 2}),
    "tfrecord": ("tfrecord", {**SMALL_BUFFER, "epochs": 2}),
    "tfrecord resumed": ("tfrecord", {**SMALL_BUFFER, **RESUMED, "shard": (2, 5)}),
    "tfrecord by user": ("tfrecord", {**SMALL_BUFFER, **BY_USER}),
    "table within the buffer": ("table", {**SHUFFLED, **RESUMED, "shard": (1, 2)}),
    "table split": ("table", {"split": (0.8, 1)}),
    "table by user": ("table", {**SHUFFLED, **BY_USER}),
    "table sampled": ("table", SAMPLED),
}
DIGESTS = {
    "csv in turns": "dc5124e37e61",
    "csv": "86e3cb5538a4",
    "csv resumed": "a6be83d117a4",
    "csv in two lanes": "e9caa384ea80",
    "csv in blocks": "69950f7f0783",
    "csv shard of files": "eaee2678b8f6",
    "csv shard of rows": "4b187bcc1a73",
    "csv by user": "a03aedbd5cb1",
    "csv sampled": "f77d308a7450",
    "gzip": "a9a4eb8c63f6",
    "avro": "0a88b84ff2e1",
    "parquet within the buffer": "4427bca869f3",
    "parquet by two keys": "adbe97661913",
    "parquet of one row group": "71a7aa77799d",
    "tfrecord": "0201f126c529",
    "tfrecord resumed": "4f53cda18c2b",
    "tfrecord by user": "d6325cc82b25",
    "table within the buffer": "4fb6d7044ed7",
    "table split": "83399967e7a5",
    "table by user": "c10be22638ee",
    "table sampled": "66af1b2df9a6",
}


def rows(start, stop):
    ids = list(range(start, stop))
    return {"id": ids, "user": [f"u{id % 23}" for id in ids], "y": [id % 3 // 2 for id in ids]}


def write_sources(root):
    sources = {"table": pa.table(rows(0, 200))}
    for extension in "csv", "csv.gz", "avro", "parquet", "pq", "tfrecord":
        sources[extension] = folder = root / extension
        folder.mkdir()
        for number, edges in enumerate(itertools.pairwise([0, 90, 110, 200])):
            table, path = pa.table(rows(*edges)), folder / f"part-{number}.{extension}"
            if extension == "pq":
                pyarrow.parquet.write_table(table, path)
            elif extension == "avro":
                types = {"id": "long", "user": "string", "y": "long"}
                fields = [{"name": name, "type": kind} for name, kind in types.items()]
                with open(path, "wb") as file:
                    schema = {"type": "record", "name": "row", "fields": fields}
                    fastavro.writer(file, schema, table.to_pylist())
            elif extension == "csv.gz":
                path.write_bytes(gzip.compress((root / "csv" / path.stem).read_bytes()))
            else:
                write(folder, extension, rows(*edges), path.stem)
    return sources


def digest(source, options):
    dataset = read(source, [integer("id")], batch_size=8, **options)
    elements = (each[0] if "label" in options else each for each in dataset.as_numpy_iterator())
    order = [features["id"].ravel().tolist() for features in elements]
    return hashlib.sha256(repr(order).encode()).hexdigest()[:12]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    return write_sources(tmp_path_factory.mktemp("pinned"))


@pytest.mark.parametrize("case", CASES)
def test_the_rows_and_their_order_are_those_of_the_release(sources, case):
    kind, options = CASES[case]
    assert digest(sources[kind], options) == DIGESTS[case]
