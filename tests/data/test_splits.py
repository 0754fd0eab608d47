"""A row's side of a split depends on the contents alone."""

import gzip

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.data.files import WRITERS, integer, shards, write
from tfext import feature_column as fc
from tfext._reading import Selection, scan
from tfext.data import read

ID = [integer("id")]


def held_out(source, keys=("id",)):
    chunks = scan(source, keys, selection=Selection(split=(0.8, 1)))
    return sorted(int(id) for chunk in chunks for id in chunk.batch["id"].to_pylist())


@pytest.mark.parametrize("length", [40, 500])
def test_a_table_splits_alike_under_any_name_and_in_any_form(tmp_path, length):
    rows = {"x": [n % 7 for n in range(length)], "id": list(range(length))}
    side = held_out(pa.table(rows))
    assert len(side) == pytest.approx(length / 5, abs=3)
    (folder := tmp_path / "run=2").mkdir()
    train = write(tmp_path, "csv", rows, "train")
    (packed := tmp_path / "train.csv.gz").write_bytes(gzip.compress(train.read_bytes()))
    frame = pd.read_csv(train)
    forms = [train, packed, write(folder, "csv", rows, "train (1)"), frame, frame.assign(x=0, z=1)]
    for form in [*forms, *(write(tmp_path, extension, rows) for extension in WRITERS)]:
        assert held_out(form) == held_out(form, ["x", "id"]) == side


def test_renaming_reordering_and_adding_files_moves_no_row(tmp_path):
    files = sorted(shards(tmp_path, [400, 3, 500, 20, 20]).iterdir())
    side = held_out(files[:-1])
    renamed = [path.rename(tmp_path / f"{9 - n} (1).csv") for n, path in enumerate(files)]
    assert held_out(renamed[-2::-1]) == side == [id for id in held_out(tmp_path) if id < 923]
    assert held_out(renamed[2]) == [id for id in side if 403 <= id < 903]


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_a_side_with_no_rows_is_an_error_at_the_call(tmp_path, extension):
    path = write(tmp_path, extension, {"id": [0, 1, 2], "land": ["de"] * 3})
    with pytest.raises(ValueError, match=r"No row falls in `split`=\(0.999, 1.0\)"):
        read(path, ID, split=(0.999, 1))
    with pytest.raises(ValueError, match="more values in `split_by`"):
        [read(path, ID, split=side, split_by="land") for side in [(0, 0.5), (0.5, 1)]]
    with pytest.raises(ValueError, match="No row that meets `where`"):
        read(path, ID, split=(0, 0.9), where=pc.field("id") > 5)
    column = fc.categorical_column_with_vocabulary_list("land", fc.Vocabulary())
    with pytest.raises(ValueError, match="No row falls"):
        fc.adapt(column, path, split=(0.999, 1))
    assert list(read(path, ID, split=(0, 0.9), shard=(4, 5))) == []  # Only this shard has none.
