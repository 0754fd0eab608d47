"""Gives fields within structs, Spark ML's vectors and Arrow's tensors as plain Arrow arrays."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfext._core import uuid_text
from tfext._reading.formats.arrays import is_list, lengths_of, lists_like, offsets_of
from tfext._reading.formats.errors import DataError, find_fields

# By the name of an extension type, which an older Arrow reads as the type that stores it.
_MEANINGS: dict[str, Callable[[pa.Array], pa.Array]] = {
    "arrow.uuid": uuid_text,
    "arrow.bool8": lambda values: values.cast(pa.bool_()),
}
_MEANINGLESS = ["pandas.period", "interval"]  # Their stored numbers would pass for values.
_NAME = b"ARROW:extension:name"
_VIEWS = {pa.string_view().id, pa.binary_view().id}
_MAX_VALUES = 1 << 22  # That sparse vectors may grow to at once.
_SPARSE = 0
VECTOR_PARTS = {
    "type": pa.int8(),
    "size": pa.int32(),
    "indices": pa.list_(pa.int32()),
    "values": pa.list_(pa.float64()),
}


class Member(NamedTuple):
    """A field, at any depth.

    Attributes:
        path: Its name, after those of the structs that hold it.
        leaves: The columns of a Parquet file that it needs.
        meaning: The extension type of its values, if any.
    """

    path: tuple[str, ...]
    leaves: range
    meaning: str

    @property
    def name(self) -> str:
        return ".".join(self.path)


def members_of(schema: pa.Schema, meanings: Mapping[int, str] | None = None) -> list[Member]:
    """All fields that a dotted name finds. Of `a.b` and a struct's `b`, that is the first.

    `meanings` names extension types that the schema does not show, by the number of their leaf.
    """
    found: list[Member] = []
    leaf = 0
    for field in schema:
        found += _members(field, (), leaf, meanings or {})
        leaf = found[-1].leaves.stop
    found.sort(key=lambda member: len(member.path))
    least_depths = {member.name: len(member.path) for member in reversed(found)}
    return [member for member in found if len(member.path) == least_depths[member.name]]


def _members(
    field: pa.Field, parents: tuple[str, ...], start: int, meanings: Mapping[int, str]
) -> list[Member]:
    """The members within a field whose first leaf is `start`, and last its own."""
    path = (*parents, field.name)
    kind, meaning = _innermost(field)
    if not kind.num_fields:
        return [Member(path, range(start, start + 1), meaning or meanings.get(start, ""))]
    parts: list[Member] = []
    stop = start
    for position in range(kind.num_fields):
        parts += _members(kind.field(position), path, stop, meanings)
        stop = parts[-1].leaves.stop
    whole = Member(path, range(start, stop), meaning)
    if pa.types.is_union(kind):
        return [whole]
    if meaning or _is_vector(kind):  # Each of its parts needs the others.
        parts = [part._replace(leaves=whole.leaves) for part in parts]
    return [*parts, whole]


def names_of(schema: pa.Schema) -> list[str]:
    """The dotted name of each field that is no struct, in the order of the schema."""

    def walk(field: pa.Field, name: str) -> Iterator[str]:
        kind = _innermost(field)[0]
        if not pa.types.is_struct(kind) or _is_vector(kind):
            yield name
        else:
            yield from (inner for each in kind for inner in walk(each, f"{name}.{each.name}"))

    return [name for field in schema for name in walk(field, field.name)]


class Projection:
    """Takes `keys` out of batches of `schema`, which need hold only the `members` of those."""

    def __init__(
        self, schema: pa.Schema, keys: Sequence[str], meanings: Mapping[int, str] | None = None
    ) -> None:
        everything = members_of(schema, meanings)
        positions = find_fields(keys, [member.name for member in everything])
        self.members = [everything[position] for position in positions]
        self._keys, self._tops = list(keys), [member.path[0] for member in self.members]
        self._extracted: list[int] = []  # The keys, by position, that are no plain columns.
        types = [schema.field(name).type for name in self._tops]
        for position, (key, member) in enumerate(zip(keys, self.members, strict=True)):
            if member.meaning in _MEANINGLESS:
                raise DataError(f"{key!r} has the type {member.meaning}. Convert it to text first.")
            if member.meaning or not _is_plain(types[position]):
                self._extracted.append(position)
                types[position] = _extract(pa.nulls(0, types[position]), member).type
        self.schema = pa.schema(zip(keys, types, strict=True))

    def __call__(self, batch: pa.RecordBatch) -> Iterable[pa.RecordBatch]:
        """The rows, in several batches where sparse vectors would make one too large."""
        columns = batch.select(self._tops).columns
        for position in self._extracted:
            try:
                columns[position] = _extract(columns[position], self.members[position])
            except _TooLarge:
                return self._in_halves(batch, self._keys[position])
        return [pa.record_batch(columns, names=self._keys) if columns else batch.select([])]

    def _in_halves(self, batch: pa.RecordBatch, key: str) -> Iterator[pa.RecordBatch]:
        if len(batch) == 1:
            raise DataError(
                f"{key!r} has a sparse vector of more than {_MAX_VALUES:,} numbers. Read "
                f"'{key}.indices' and '{key}.values' with a weighted_categorical_column."
            )
        yield from self(batch[: len(batch) // 2])
        yield from self(batch[len(batch) // 2 :])


def _is_sequence(kind: pa.DataType) -> bool:
    return is_list(kind) or isinstance(kind, pa.MapType | pa.ListViewType | pa.LargeListViewType)


def _is_encoded(kind: pa.DataType) -> bool:
    return pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind)


def _is_plain(kind: pa.DataType) -> bool:
    if type(kind) is pa.DataType:
        return kind.id not in _VIEWS
    while pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_dictionary(kind):
        if pa.types.is_dictionary(kind) and kind.value_type.num_fields:
            return False
        kind = kind.value_type
    return not (kind.num_fields or kind.id in _VIEWS or isinstance(kind, pa.BaseExtensionType))


def _innermost(field: pa.Field) -> tuple[pa.DataType, str]:
    """The type within a field's lists and encodings, and its innermost extension type's name."""
    kind, meaning = field.type, (field.metadata or {}).get(_NAME, b"").decode()
    if type(kind) is pa.DataType:  # A short cut, since a file may have thousands of such fields.
        return kind, meaning
    if isinstance(kind, pa.BaseExtensionType):
        kind, meaning = kind.storage_type, kind.extension_name
    if not (_is_sequence(kind) or _is_encoded(kind)):
        return kind, meaning
    inner = pa.field("", kind.value_type) if _is_encoded(kind) else kind.field(0)
    return _innermost(inner)


def _extract(array: pa.Array, member: Member, depth: int = 1) -> pa.Array:
    """The member of `array` that lies beyond `depth` names of its path, within the same lists."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _in_logical_order(_extract(array.storage, member, depth), kind)
    if pa.types.is_dictionary(kind):
        return _extract(array.dictionary, member, depth).take(array.indices)
    if pa.types.is_run_end_encoded(kind):
        rows = np.arange(array.offset, array.offset + len(array))
        runs = np.searchsorted(array.run_ends.to_numpy(), rows, "right")
        return _extract(array.values, member, depth).take(runs)
    if pa.types.is_map(kind):
        array = array.cast(pa.list_(kind.field(0)))
    if _is_sequence(kind):
        return lists_like(array, _extract(array.flatten(), member, depth))
    if _is_vector(kind):
        return _vector_part(array, *member.path[depth:])
    if depth < len(member.path):
        # Not by flatten(), which ends the process if the struct has nulls and holds a union.
        child = _extract(array.field(member.path[depth]), member, depth + 1)
        if not array.null_count:
            return child
        null = array.is_null().to_numpy(zero_copy_only=False)
        return child.take(pa.array(np.arange(len(array)), mask=null))
    if kind.id in _VIEWS:
        return _without_views(array)
    return _MEANINGS[member.meaning](array) if member.meaning in _MEANINGS else array


def _without_views(array: pa.Array) -> pa.Array:
    try:
        return array.cast(pa.binary())
    except pa.ArrowNotImplementedError:  # Before Arrow 18.
        return pa.array(array.to_pylist(), pa.binary())


class _TooLarge(Exception):
    """The vectors of a batch would take too much memory with their zeros filled in."""


def _is_vector(kind: pa.DataType) -> bool:
    if not pa.types.is_struct(kind) or {field.name for field in kind} != VECTOR_PARTS.keys():
        return False
    return pa.types.is_integer(kind["type"].type) and is_list(kind["values"].type)


def _vector_part(vectors: pa.Array, name: str = "") -> pa.Array:
    """The dense numbers of each vector, or the named part of its sparse form.

    Spark chooses between dense and sparse row by row, and stores no size or indices for the first.
    """
    kinds, sizes, indices, values = (
        pc.struct_field(vectors, k).cast(VECTOR_PARTS[k]) for k in VECTOR_PARTS
    )
    if name in ("type", "values"):
        return kinds if name == "type" else values
    is_sparse = pc.equal(kinds, _SPARSE).fill_null(False).to_numpy(zero_copy_only=False)
    if not (name or is_sparse.any()):
        return lists_like(values, values.flatten())
    counts = lengths_of(values)
    lengths = np.where(is_sparse, sizes.fill_null(0).to_numpy(), counts)
    if name == "size":
        return pa.array(lengths, pa.int32(), mask=kinds.is_null().to_numpy(zero_copy_only=False))
    rows = np.repeat(np.arange(len(counts)), counts)
    places = np.arange(len(rows)) - offsets_of(counts)[rows]
    indices = indices.filter(is_sparse)
    if (lengths_of(indices) != counts[is_sparse]).any():
        raise DataError("a sparse vector has more or fewer indices than values.")
    places[is_sparse[rows]] = indices.flatten().fill_null(-1).to_numpy()
    if ((places < 0) | (places >= lengths[rows])).any():
        raise DataError("a sparse vector has an index beyond its size.")
    if name:
        return lists_like(values, pa.array(places))
    if lengths[is_sparse].sum() > _MAX_VALUES:
        raise _TooLarge
    offsets, numbers = offsets_of(lengths), values.flatten()
    dense = np.zeros(offsets[-1], np.float64)
    dense[offsets[rows] + places] = numbers.to_numpy(zero_copy_only=False)
    return pa.ListArray.from_arrays(offsets, pa.array(dense))


def _in_logical_order(lists: pa.Array, kind: pa.DataType) -> pa.Array:
    """Undoes the permutation with which a fixed-shape tensor may be stored."""
    if not (isinstance(kind, pa.FixedShapeTensorType) and kind.permutation):
        return lists
    values, size = lists.flatten(), math.prod(kind.shape)
    order = np.arange(size).reshape(kind.shape).transpose(kind.permutation).ravel()
    return lists_like(
        lists, values.take((np.arange(0, len(values), size)[:, None] + order).ravel())
    )
