from tests.layers.test_dense import hashed
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures


def cells(report, start):
    line = next(line for line in str(report).splitlines() if line.startswith(start))
    return [cell.strip() for cell in line.split("  ") if cell]


def test_slices_tables_and_memory():
    columns = [hashed("a", 1000, 4), hashed("b", 250_000, 4), fc.numeric_column("a2", 3)]
    report = DenseFeatures(columns).describe()
    assert cells(report, "a2") == ["a2", "Numeric", "0:3"]
    assert cells(report, "b_") == [
        "b_embedding",
        "Embedding(Hashed)",
        "7:11",
        "250,000 x 4 in table_0 from row 1,000",
        "4 MB",
    ]
    assert "1,004,000 weights, 4.02 MB" in str(report)
    assert cells(LinearFeatures(columns, 2).describe(), "a2")[3:] == [
        "3 x 2 in kernel from row 0",
        "24 B",
    ]


def test_names_stay_text():
    layer = DenseFeatures([hashed("<script>\x1b[2J")])
    assert "<script>" not in layer._repr_html_()
    assert "&lt;script&gt;" in layer._repr_html_()
    assert "\x1b" not in str(layer.describe())


def test_a_layer_that_is_frozen_after_its_build_says_so(monkeypatch):
    monkeypatch.setattr("tfext.layers._describe.native_obstacle", lambda *_: None)
    column = fc.embedding_column(fc.categorical_column_with_identity("k", 4), 2)
    layer = DenseFeatures([column])
    assert "frozen" not in str(layer.describe())
    layer.trainable = False
    assert "from row 0, frozen" in str(layer.describe())
    assert "since the table is frozen" in str(layer.describe())
