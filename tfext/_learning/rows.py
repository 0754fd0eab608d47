"""One pass over any source as Arrow rows, and the values in those.

A field's cells are an Arrow array with one value or one list for each row, and null for none.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import tensorflow as tf

from tfext._columns import (
    DerivedFeature,
    FeatureTransformationCache,
    Key,
    KeyedColumn,
    NumericColumn,
    as_numbers,
    as_rows,
    category_input,
    raw_key,
)
from tfext._core import ABSENT_ID, Feature, Field, as_tensor, densify, is_present, progress_bar
from tfext._reading import (
    Chunk,
    Format,
    Notation,
    Problems,
    Selection,
    binary_array,
    convert_cells,
    element_type,
    is_text,
    lengths_of,
    offsets_of,
    scan,
    windows,
)

Features: TypeAlias = tf.data.Dataset | Mapping[str, object]
_Batch = TypeVar("_Batch", Chunk, "CellsByKey")
_ROWS = 16_384
_PROBES = 1, 16  # Words show among the first few values, and trying all as numbers is slow.


def one_pass(
    batches: Iterable[_Batch],
    teams: Sequence[Sequence[Callable[[_Batch], None]]],
    title: str,
    progress: bool | None,
) -> int:
    """Gives each batch to every function, while the next one is read. Returns the number of rows.

    The teams run side by side, and the functions of one team in turn.
    """

    def give(batch: _Batch, team: Sequence[Callable[[_Batch], None]]) -> None:
        for add in team:
            add(batch)

    count = 0
    running: list[Future[None]] = []
    with ThreadPoolExecutor(pa.cpu_count()) as pool, progress_bar(title, progress) as bar:
        for batch in batches:
            for each in running:
                each.result()
            # In the caller's context, since a user's normalizer may read a Config by its scopes.
            running = [pool.submit(copy_context().run, give, batch, team) for team in teams]
            count += len(batch.batch)
            bar.update(len(batch.batch))
        for each in running:
            each.result()
    return count


def rows_of(
    source: object, fields: Mapping[str, Field], format: Format | None, selection: Selection
) -> Iterator[pa.RecordBatch]:
    """The rows that `read` would give, with null for what is absent."""
    if not isinstance(source, tf.data.Dataset | Mapping):
        return scan(source, list(fields), format, selection).values(fields)
    if format is not None or selection.is_given:
        raise ValueError(
            "`format`, `where`, `split`, `sample`, `shard` and `skip_bad_rows` are for files "
            "and tables. Leave them out, and pass only the rows that you mean."
        )
    return _from_features(source, fields)


def in_windows(batches: Iterator[pa.RecordBatch]) -> Iterator["CellsByKey"]:
    """Batches of one size, so that no result depends on how the source is cut."""
    return map(CellsByKey, windows(batches, _ROWS, _ROWS))


class CellsByKey:
    """The cells of some rows, by key. A derived feature's are as the model's own ops compute them.

    Features that derive from one field share that work, such as the parsing of a time.
    """

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch
        self._coded: dict[str, tuple[pa.DictionaryArray, np.ndarray]] = {}
        self._caches: dict[str, FeatureTransformationCache] = {}

    def __getitem__(self, key: Key) -> pa.Array:
        if isinstance(key, str):
            return self.batch[key]
        raw = self.batch[key.key]
        if key.key not in self._caches:  # So that each distinct value is parsed once.
            values, owners = categories(raw)
            coded = pc.dictionary_encode(values)
            distinct = tf.expand_dims(constant(coded.dictionary), 1)
            self._coded[key.key] = coded, owners
            self._caches[key.key] = FeatureTransformationCache({key.key: distinct})
        coded, owners = self._coded[key.key]
        lists = _derived(key, self._caches[key.key], len(coded.dictionary)).take(coded.indices)
        if len(coded) == len(raw) and not pa.types.is_list(raw.type):
            return lists
        lengths = np.bincount(owners, lengths_of(lists), len(raw)).astype(np.int32)
        return pa.ListArray.from_arrays(offsets_of(lengths), lists.flatten())


def _derived(feature: DerivedFeature, cache: FeatureTransformationCache, count: int) -> pa.Array:
    """The list of derived values for each of the `count` raw ones in the cache."""
    try:
        derived = cache.get(feature, None)
    except tf.errors.InvalidArgumentError as error:
        raise ValueError(error.message.rpartition("]\n")[2]) from None
    if isinstance(derived, tf.SparseTensor):
        lengths = np.bincount(derived.indices.numpy()[:, 0], minlength=count)
        found = derived.values.numpy()
    else:
        present = is_present(derived).numpy()[:, 0]
        lengths, found = present.astype(np.int32), derived.numpy()[present, 0]
    kind = pa.binary() if derived.dtype == tf.string else None
    return pa.ListArray.from_arrays(offsets_of(lengths), pa.array(found, kind))


def _from_features(source: Features, fields: Mapping[str, Field]) -> Iterator[pa.RecordBatch]:
    """Converts many batches of tensors at a time, since each conversion has a fixed cost."""
    held: list[dict[str, Feature]] = []
    count = 0
    for features in _elements(source):
        held.append(_select(features, fields))
        count += _num_rows(held[-1])
        if count >= _ROWS:
            yield _to_arrow(held, fields)
            held, count = [], 0
    if count:
        yield _to_arrow(held, fields)


def _elements(source: Features) -> Iterator[Mapping[str, object]]:
    if isinstance(source, Mapping):
        yield source
        return
    if int(source.cardinality()) == tf.data.INFINITE_CARDINALITY:
        raise ValueError("The dataset never ends. Leave out repeat(), or limit it with take().")
    for element in source:
        features = element[0] if isinstance(element, tuple) else element
        if not isinstance(features, Mapping):
            raise ValueError(
                "The dataset must yield dicts of features, or tuples that start with one, but "
                f"yields {source.element_spec}."
            )
        yield features


def _select(features: Mapping[str, object], fields: Mapping[str, Field]) -> dict[str, Feature]:
    tensors = dict(features)
    for key in fields.keys() & tensors.keys():
        tensors[key] = as_tensor(key, tensors[key], fields[key])
    cache = FeatureTransformationCache(tensors)
    return {key: cache.get(key, None) for key in fields}


def _num_rows(features: Mapping[str, Feature]) -> int:
    sizes = {key: feature.shape[0] for key, feature in features.items()}
    if len(set(sizes.values())) > 1:
        raise ValueError(f"The features differ in their number of rows: {sizes}.")
    return max(sizes.values())


def _to_arrow(batches: list[dict[str, Feature]], fields: Mapping[str, Field]) -> pa.RecordBatch:
    def column(key: str, field: Field) -> pa.Array:
        runs = itertools.groupby((batch[key] for batch in batches), lambda x: tuple(x.shape)[1:])
        return pa.concat_arrays([_cells(_joined(list(run)), field) for _, run in runs])

    return pa.record_batch({key: column(key, field) for key, field in fields.items()})


def _joined(parts: list[Feature]) -> Feature:
    is_sparse = isinstance(parts[0], tf.SparseTensor)
    return tf.sparse.concat(0, parts) if is_sparse else tf.concat(parts, 0)


def _flat(values: tf.Tensor) -> pa.Array:
    if values.dtype != tf.string:
        return pa.array(values.numpy().ravel())
    # As one buffer, since a Python object for each string would take most of the time.
    values = tf.reshape(values, [-1])
    lengths = tf.strings.length(values).numpy()
    return binary_array(tf.strings.reduce_join(values, 0).numpy(), offsets_of(lengths))


def _cells(feature: Feature, field: Field) -> pa.Array:
    """A batch of one feature, with a list for each row."""
    if field.is_time or field.parsed:
        pass  # Text or numbers, as a file may hold them.
    elif field.dtype != tf.string and (field.dtype.is_floating or field.shape is not None):
        feature = as_numbers(field.key, field.dtype, feature)
    elif not (field.sparse and feature.dtype.is_integer):  # A cross takes integers as well.
        category_input(field.key, field.dtype, feature)
    if field.shape is not None and isinstance(feature, tf.SparseTensor):
        with_nan = Field(field.key, tf.float64, field.shape, math.nan)
        feature = densify(with_nan, tf.cast(feature, tf.float64))
    if isinstance(feature, tf.SparseTensor):
        feature = tf.sparse.reorder(feature)
        values = feature.values
        lengths = np.bincount(feature.indices.numpy()[:, 0], minlength=feature.shape[0])
    else:
        width = math.prod(feature.shape[1:] if field.shape is None else field.shape)
        values = as_rows(field.key, feature, width)
        lengths = np.full(feature.shape[0], width)
    problems: Problems = {}
    lists = pa.ListArray.from_arrays(offsets_of(lengths), _flat(values))
    cells = convert_cells(lists, field, Notation(), problems)
    if problems:
        raise ValueError(f"Feature {problems[min(problems)]}")
    return cells


def field_of(column: KeyedColumn | NumericColumn, fields: Mapping[str, Field]) -> Field:
    """What describes the cells of a column's key."""
    return column.statistics().derived or fields[raw_key(column.key)]


def constant(values: pa.Array) -> tf.Tensor:
    dtype = tf.string if values.type == pa.binary() else None
    return tf.constant(values.to_numpy(zero_copy_only=False), dtype)


def categories(cells: pa.Array, keep_absent_id: bool = False) -> tuple[pa.Array, np.ndarray]:
    """The strings or integers that are present, and the row of each."""
    values, rows = cells, np.arange(len(cells))
    if pa.types.is_list(cells.type):
        values, rows = cells.flatten(), np.repeat(rows, lengths_of(cells))
    present = values.is_valid()
    if pa.types.is_signed_integer(values.type) and not keep_absent_id:
        present = pc.not_equal(values, ABSENT_ID).fill_null(False)
    if present.false_count:
        return values.filter(present), rows[present.to_numpy(zero_copy_only=False)]
    return values, rows


def numbers_or_none(key: str, cells: pa.Array, notation: Notation) -> pa.Array | None:
    """Single values as a float64 column reads them, unless one of them is no number."""
    tries = [cells]
    if is_text(element_type(cells.type)):
        present = cells.drop_null()
        tries = [*(present[:count] for count in _PROBES), cells]
    for values in tries:
        problems: Problems = {}
        found = convert_cells(values, Field(key, tf.float64, None), notation, problems)
        if problems:
            return None
    return found


def numbers(cells: pa.Array, name: str, width: int, field: Field) -> np.ndarray:
    """`[rows, width]` float64 with NaN for what is missing, or a sequence's `[steps, width]`."""
    is_list = pa.types.is_list(cells.type)
    values = (cells.flatten() if is_list else cells).to_numpy(zero_copy_only=False).astype(float)
    if not is_list and field.shape is not None:
        return values[:, None]
    lengths = lengths_of(cells) if is_list else np.ones(len(cells), int)
    unit, most = ("step", np.inf) if field.shape is None else ("row", width)
    if (uneven := lengths[(lengths % width != 0) | (lengths > most)]).size:
        raise ValueError(
            f"Column {name!r} has {width} values per {unit}, but a row has {uneven[0]} in all. "
            "Correct the data or the column's shape."
        )
    values = values.reshape(-1, width)
    if field.shape is None:
        return values[~np.isnan(values).all(1)]  # Padding.
    filled = np.full((len(cells), width), np.nan)
    filled[lengths > 0] = values
    return filled


def filled_numbers(cells: pa.Array, name: str, width: int, field: Field) -> np.ndarray:
    """The cells' `numbers`, with the field's default for what is missing, as in the model."""
    values = numbers(cells, name, width, field)
    return np.where(np.isnan(values), field.default_numbers, values)
