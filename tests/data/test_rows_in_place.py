"""Every row once and in its place, from a file to `predict`, and no empty row in training."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import tfext
from tests.data.files import text, write
from tfext import feature_column as fc
from tfext.data import read


@pytest.fixture(scope="module")
def model():
    return tfext.models.dnn([fc.numeric_column("x", default_value=-1)])


def scores(model, source):
    return tfext.predict(model, source)["score"].to_numpy()


@pytest.mark.parametrize("keys", ["x", "xy"])
def test_a_row_of_nulls_keeps_its_place(model, tmp_path, keys):
    frame = pd.DataFrame(dict.fromkeys(keys, [1.0, None, 3.0, 4.0]))
    frame.to_csv(tmp_path / "pandas.csv", index=False)
    pyarrow.csv.write_csv(pa.table(frame), tmp_path / "arrow.csv")
    np.testing.assert_allclose(scores(model, tmp_path), np.tile(scores(model, frame), 2), 1e-6)


def test_a_list_of_files_is_scored_in_its_order(model, tmp_path):
    months = [write(tmp_path, "csv", {"x": [n]}, name) for n, name in enumerate(["jan", "feb"])]
    assert tfext.predict(model, months, keep=["x"])["x"].to_pylist() == ["0", "1"]


def test_without_a_default_only_empty_rows_at_the_end_can_go(tmp_path):
    model = tfext.models.linear([fc.numeric_column("x")])
    (path := tmp_path / "rows.csv").write_text("x,y\n1,1\n2,0\n,\n,\n")
    assert len(scores(model, path)) == 2
    path.write_text("x,y\n1,1\n,\n2,0\n")
    with pytest.raises(ValueError, match="row 2: 'x'"):
        scores(model, path)


@pytest.mark.parametrize(
    "content", ["x,y\n1,1\n,\n2,0\n,\n,\n", 'y\n1\n""\n0\n""\n', "y\n1\n\n0\n\n"]
)
def test_empty_rows_do_not_stop_training(tmp_path, content):
    (path := tmp_path / "rows.csv").write_text(content)
    [(_, labels)] = read(path, [text(content[0])], label="y")
    assert labels.numpy().tolist() == [1, 0]


def test_totals_are_not_learned_from(tmp_path):
    numbers = [10, 11, 12, 13, 14] * 200
    path = write(tmp_path, "csv", {"shop": ["a"] * 1000 + ["Total"], "n": [*numbers, 12_000]})
    column = fc.adapt(fc.numeric_column("n", normalizer_fn=fc.Standardize()), path)
    assert column.normalizer_fn.variance == pytest.approx(np.var(numbers))
