"""A user's own format, through every function that takes a source."""

import gzip
import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import tfext
from tests.data.files import fault, ids, integer, scalars
from tfext import feature_column as fc
from tfext.data import Csv, Format, read

ID = [integer("id")]
ROWS = [
    {"id": n, "trip": {"km": n % 7 + 0.5}, "City": ["Ulm", "Bonn", None][n % 3]} for n in range(60)
]


class JsonLines(Format):
    def schema(self, file):
        return next((batch.schema for batch in self.chunks(file, [])), None)

    def chunks(self, file, keys):
        with file.open() as data:
            rows = [json.loads(line) for line in data.read().splitlines()]
        for start in range(0, len(rows), 8):
            yield pa.RecordBatch.from_pylist(rows[start : start + 8])


@pytest.fixture
def lake(tmp_path):
    for day, rows in enumerate([[], ROWS[:30], ROWS[30:]]):
        (tmp_path / f"day={day}").mkdir()
        text = "".join(f"{json.dumps(row)}\n" for row in rows)
        (tmp_path / f"day={day}/rows.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    return tmp_path


def test_read_infer_and_predict_give_what_the_same_table_gives(lake):
    table = pa.Table.from_pylist([row | {"day": 1 + row["id"] // 30} for row in ROWS])
    format = JsonLines()
    columns = fc.infer(lake, exclude=["id"], format=format)
    assert [each.name for each in columns] == [
        each.name for each in fc.infer(table, exclude=["id"])
    ]
    model = tfext.models.dnn(columns)
    scores = tfext.predict(model, lake, keep=["id"], format=format)
    assert scores["id"].to_pylist() == list(range(60))
    np.testing.assert_allclose(scores["score"], tfext.predict(model, table)["score"], rtol=1e-6)
    assert np.ptp(scores["score"].to_numpy()) > 0

    where = (pc.field("day") > 1) & (pc.field("city") == "Ulm") & (pc.field("trip", "km") > 1)
    got = ids(read(lake, ID, format=format, where=where, shuffle=True))
    assert sorted(got) == [n for n in range(30, 60, 3) if n % 7]
    assert len(list(read(lake, [fc.numeric_column("day")], format=format, batch_size=1))) == 60


def test_a_built_in_format_can_be_extended_and_called(tmp_path):
    class Doubled(Csv):
        def chunks(self, file, keys):
            return [*super().chunks(file, keys)] * 2

        def num_rows(self, file):
            return 4

    (tmp_path / "rows.csv").write_text("id;x\n1;a\n;\n2;b\n")
    dataset = read(tmp_path, ID, format=Doubled(), batch_size=1)
    assert (len(dataset), ids(dataset)) == (4, [1, 2, 1, 2])


def test_the_options_of_an_extended_format_still_count(tmp_path):
    class Doubled(Csv):
        def chunks(self, file, keys):
            return [*super().chunks(file, keys)] * 2

    (tmp_path / "rows.csv").write_text("id;x\n1;1.234\n2;-999\n")
    format = Doubled(decimal=",", thousands=".", missing=["-999"])
    got = scalars(read(tmp_path, [fc.numeric_column("x", default_value=0)], format=format))
    assert got == {"x": [1234, 0, 1234, 0]}


def test_errors_name_the_file(lake):
    class Rows(JsonLines):
        def chunks(self, file, keys):
            return ROWS if keys else super().chunks(file, keys)

    assert "Rows.chunks must yield pyarrow.RecordBatch" in fault(read(lake, ID, format=Rows()))
    with pytest.raises(ValueError, match="rows.jsonl.gz: has no field 'ids' .did you mean 'id'"):
        read(lake, [integer("ids")], format=JsonLines())
    with pytest.raises(ValueError, match="an instance"):
        read(lake, ID, format=JsonLines)
    (lake / "day=2/rows.jsonl.gz").write_bytes(gzip.compress(b"{"))
    assert "day=2/rows.jsonl.gz: Expecting" in fault(read(lake, ID, format=JsonLines()))


def test_a_file_stays_in_one_thread_while_it_is_shuffled(lake):
    class Bound(JsonLines):  # As one is that reads through a cursor of SQLite.
        def chunks(self, file, keys):
            thread = threading.current_thread()
            for batch in super().chunks(file, keys):
                assert threading.current_thread() is thread
                yield batch

    dataset = read(lake, ID, format=Bound(), shuffle=True, shuffle_buffer=8, batch_size=4)
    assert sorted(ids(dataset)) == list(range(60))
