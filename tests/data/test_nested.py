"""Fields of structs by dotted name, vectors and extension types."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import pytest

from tests.data.files import collect, fault, integer, scalars, text, write
from tfext import feature_column as fc
from tfext._reading.formats import nested
from tfext.data import read
from tfext.layers import DenseFeatures

pytestmark = pytest.mark.versions


@pytest.fixture(params=["parquet", "DataFrame", "Table"])
def stored(request, tmp_path):
    makers = {"DataFrame": pd.DataFrame, "Table": pa.table}
    return makers.get(request.param, lambda columns: write(tmp_path, "parquet", columns))


def test_fields_of_structs_also_within_lists(stored):
    source = stored(
        {
            "User": [{"home": {"city": "Ulm"}, "tags": ["a", "b"]}, {"home": None}, None],
            "cart": [[{"id": 1, "price": 0.5}, None, {"id": 3, "price": 2.0}], [], None],
        }
    )
    cart = fc.weighted_categorical_column(integer("cart.id"), "cart.price")
    assert collect(read(source, [text("user.home.city"), text("user.tags"), cart])) == {
        "user.home.city": [["Ulm"], [""], [""]],
        "user.tags": [["a", "b"], ["", ""], ["", ""]],
        "cart.id": [[1, -1, 3], [-1] * 3, [-1] * 3],
        "cart.price": [[0.5, 0, 2], [0] * 3, [0] * 3],
    }
    with pytest.raises(ValueError, match="no field 'user.home.cty' .did you mean 'User.home.city'"):
        read(source, [text("user.home.cty")])
    with pytest.raises(ValueError, match="'cart' is a struct.*'cart.id', 'cart.price'"):
        read(source, [text("cart")])


def test_a_field_that_has_the_dotted_name_wins(stored):
    inner = {"b": 1, "c": {"d": 2}, "c.d": 3, "e": 4}
    source = stored({"a": [inner], "a.b": [5], "f.g": [{"h": 6}]})
    got = scalars(read(source, map(integer, ["a.b", "a.c.d", "a.e", "f.g.h"])))
    assert got == {"a.b": [5], "a.c.d": [3], "a.e": [4], "f.g.h": [6]}


def test_parquet_reads_no_other_leaf(tmp_path):
    kind = pa.map_(pa.string(), pa.string())
    rows = {"m": pa.array([[("k", "v")]], kind), "user": [{"bio": "x" * 99, "age": 7, "z": [1]}]}
    path = write(tmp_path, "parquet", rows | {"cart": [[{"note": "y", "id": 2}]]})
    data, group = bytearray(path.read_bytes()), pyarrow.parquet.read_metadata(path).row_group(0)
    for leaf in map(group.column, range(group.num_columns)):
        if not leaf.path_in_schema.endswith((".age", ".id")):
            start, size = leaf.dictionary_page_offset, leaf.total_compressed_size
            data[start : start + size] = b"\xff" * size
    path.write_bytes(data)
    got = scalars(read(path, [integer("user.age"), integer("cart.id")]))
    assert got == {"user.age": [7], "cart.id": [2]}
    assert "cannot be read" in fault(read(path, [text("user.bio")]))


def test_a_map_gives_its_keys_and_their_weights():
    kind = pa.map_(pa.string(), pa.float64())
    table = pa.table({"m": pa.array([[("z", 9)], [("a", 0.5), ("b", 2)], None], kind)})[1:]
    got = collect(read(table, [fc.weighted_categorical_column(text("m.key"), "m.value")]))
    assert got == {"m.key": [["a", "b"], ["", ""]], "m.value": [[0.5, 2], [0, 0]]}


def vector(dense, is_sparse):
    if not is_sparse:
        return {"type": 1, "size": None, "indices": None, "values": dense.tolist()}
    [indices] = dense.nonzero()
    return {"type": 0, "size": len(dense), "indices": indices, "values": dense[indices]}


def test_spark_vectors_equal_their_dense_numbers(stored, monkeypatch):
    monkeypatch.setattr(nested, "_MAX_VALUES", 20)
    random = np.random.default_rng(0)
    dense = random.integers(9, size=(40, 5)) * random.integers(2, size=(40, 5)) / 2
    source = stored({"v": [vector(row, random.random() < 0.7) for row in dense]})
    assert collect(read(source, [fc.numeric_column("v", 5)], shard=(1, 2))) == {
        "v": dense[1::2].tolist()
    }
    ids = fc.categorical_column_with_identity("v.indices", 5)
    bag = fc.indicator_column(fc.weighted_categorical_column(ids, "v.values"))
    [batch] = read(source, [bag])
    np.testing.assert_equal(DenseFeatures([bag])(batch).numpy(), dense)


def test_where_goes_by_the_part_of_a_vector_that_it_names(stored):
    vectors = [{"type": 0, "size": size, "indices": [1], "values": [1.0]} for size in (2, 5)]
    source = stored({"v": vectors, "id": [1, 2]})
    assert scalars(read(source, [integer("id")], where=pc.field("v", "size") == 5)) == {"id": [2]}


@pytest.mark.parametrize(
    ("size", "indices", "words"),
    [(2, [2], "index beyond its size"), (2, [0, 1], "more or fewer"), (2**30, [0], "v.indices")],
)
def test_a_bad_sparse_vector(size, indices, words):
    table = pa.table({"v": [{"type": 0, "size": size, "indices": indices, "values": [1.0]}]})
    assert words in fault(read(table, [fc.numeric_column("v", 2)]))


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_a_fixed_shape_tensor(tmp_path, axes):
    numbers = np.arange(48.0).reshape(2, 2, 3, 4)
    permutation = [axis - 1 for axis in axes[1:]]
    kind = pa.fixed_shape_tensor(pa.float64(), [2, 3, 4], permutation=permutation)
    storage = pa.FixedSizeListArray.from_arrays(pa.array(numbers.ravel()), 24)
    rows = {"x": pa.ExtensionArray.from_storage(kind, storage)}
    logical = numbers.transpose(axes)
    for source in pa.table(rows), write(tmp_path, "parquet", rows):
        got = collect(read(source, [fc.numeric_column("x", logical.shape[1:])]))
        assert got == {"x": logical.tolist()}


def test_extension_types_known_only_by_name(tmp_path):
    def field(name, kind):
        return pa.field(name, kind, metadata={"ARROW:extension:name": f"arrow.{name}"})

    schema = pa.schema([field("uuid", pa.binary(16)), field("bool8", pa.int8())])
    table = pa.table([[bytes(16), bytes(range(16)), None], [0, 2, None]], schema=schema)[1:]
    pyarrow.parquet.write_table(table, tmp_path / "rows.parquet")
    for source in table, tmp_path:
        assert scalars(read(source, [text("uuid"), text("bool8")])) == {
            "uuid": ["00010203-0405-0607-0809-0a0b0c0d0e0f", ""],
            "bool8": ["True", ""],
        }
