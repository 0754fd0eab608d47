"""The features that a layer is called with: selected, checked, and in the form that training had.

TensorFlow's ids depend on more than a record's values. A cross hashes 7 otherwise than "7", hashes
dense inputs after sparse ones, and takes padding for values. A sparse "" or -1 is a value, and a
dense one is none. Trained tables depend on all that, so the first training step settles each
feature's form, and a feature that later comes in another is converted.
"""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import (
    Column,
    CrossInput,
    Features,
    LayerCache,
    as_given,
    is_built_in,
    is_column,
    own,
    raw_keys,
)
from tfext._compat import UnsavedVariables, is_recording_gradients
from tfext._core import (
    ABSENT_ID,
    Feature,
    Field,
    absent,
    as_sparse,
    as_tensor,
    columns_of,
    fill_defaults,
    form_of,
    guard,
    guard_values,
    is_present,
    is_serving,
    is_table,
    merge,
    missing_feature,
    noinline,
)

# Keras sorts a dict's keys and records them as JSON, so a column travels under its number.
_SUPPLIED = "\0column "


class RawFeatures:
    """Knows which keys a list of columns reads, and in which dtypes."""

    def __init__(self, lineage: list[Column]) -> None:
        self._lineage = lineage
        self._keys = {key for column in self._lineage for key in raw_keys(column)}
        # Unlike a reader, a layer can serve columns that disagree about a feature.
        read = [field for column in self._lineage if raw_keys(column) for field in column.fields()]
        self.fields = merge(read, strict=False)
        # Someone else's column may read features that it does not declare, or rows of its own.
        self._is_closed = all(is_built_in(column) for column in self._lineage)
        self.by_row = sorted({key for c in self._lineage if is_built_in(c) for key in raw_keys(c)})
        self._to_fill: list[Field] = []
        for key in sorted({k for c in self._lineage if not is_built_in(c) for k in raw_keys(c)}):
            with contextlib.suppress(ValueError):  # Its columns disagree, so no reader serves it.
                agreed = merge(field for field in read if field.key == key).values()
                self._to_fill += [field for field in agreed if field.default_value is not None]

    def fill_defaults(self, features: Features, cache: LayerCache) -> None:
        """Gives someone else's columns their defaults for missing values, as a reader does."""
        for field in self._to_fill:
            if field.key in features and isinstance(given := cache.get(field.key, None), tf.Tensor):
                cache.put(field.key, *fill_defaults([field], [given]))

    def select(self, features: Features) -> Features:
        """The features that the columns read, as tensors."""
        if not (isinstance(features, Mapping) or is_table(features)):
            raise ValueError(
                f"Expected a dict of features with the keys {sorted(self._keys)}, but got "
                f"{type(features).__name__}."
            )
        given = features if isinstance(features, Mapping) else dict(columns_of(features))
        selected = {}
        for key, value in given.items():
            if is_column(key) and (column := own(key)[0]) in self._lineage:
                selected[f"{_SUPPLIED}{self._lineage.index(column)}"] = self._tensor(key, value)
            elif key in self._keys or (isinstance(key, str) and self._may_be_read(value)):
                selected[key] = self._tensor(key, value)
        missing = self._keys - selected.keys()
        if missing and self._is_closed and not any(key.startswith(_SUPPLIED) for key in selected):
            raise missing_feature(min(missing), given)
        return selected

    def _may_be_read(self, value: object) -> bool:
        return not self._is_closed and (tf.is_tensor(value) or isinstance(value, keras.KerasTensor))

    def _tensor(self, key: Any, value: Any) -> Any:
        field = self.fields.get(key)
        if not isinstance(value, keras.KerasTensor):
            value = as_tensor(key, value, field)
        arrived = tf.as_dtype(value.dtype)
        if arrived in (tf.float16, tf.bfloat16) and field and field.dtype != arrived:
            raise ValueError(
                f"Feature {key!r} arrived as {arrived.name}, which has already lost precision. "
                "Under a mixed policy, Sequential and subclassed models cast their inputs: set "
                "model.autocast = False on the outer model. (A float32 dtype_policy would turn "
                f"loss scaling off.) If the data is {arrived.name}, say so in the column's dtype."
            )
        return value

    def unwrap(self, selected: Features) -> Features:
        """`selected`, with columns as keys again."""
        columns = {f"{_SUPPLIED}{at}": as_given(column) for at, column in enumerate(self._lineage)}
        return {columns.get(key, key): value for key, value in selected.items()}


class InputSpec(NamedTuple):
    """The form in which a layer gets one feature. A blank is "" or -1."""

    layout: str  # "dense", "sparse" or "ragged".
    dtype: str
    row: list[int | None]  # One row's shape, with None for an open size.
    has_blanks: bool = False  # Training met blanks among the entries of a sparse or ragged batch.
    has_empty_rows: bool = False  # Beside those, it met rows with no entry.
    has_minus_one: bool = False  # A cross met the text "-1", as which `read` gives that integer.

    @property
    def blank_is_value(self) -> bool:
        """Whether a row of nothing but padding has to stand for one blank entry."""
        return self.has_blanks and not self.has_empty_rows

    @property
    def kind(self) -> str:
        dtype = tf.as_dtype(self.dtype)
        if dtype == tf.string:
            return "text"
        if dtype.is_bool:
            return "bool"
        return "integer" if dtype.is_integer else "float"

    @property
    def code(self) -> int:
        """A positive number that is equal for forms which a cross hashes alike."""
        kinds = ["text", "bool", "integer", "float"]
        return 1 + 2 * kinds.index(self.kind) + (self.layout == "dense")

    @property
    def width(self) -> int | None:
        """How many values each row of a dense batch has, if that is fixed and they are one list."""
        if self.layout != "dense" or len(self.row) > 1:
            return None
        return self.row[0] if self.row else 1


class InputMemory:
    """The forms of a layer's features. A layer that has not trained takes them as they come."""

    def __init__(self, fields: Mapping[str, Field]) -> None:
        self.remembers = True  # False takes features as they come for good, as TensorFlow did.
        self._fields = fields
        self._crossed = sorted(key for key, field in fields.items() if field.crossed)
        self._listed = sorted(k for k, f in fields.items() if f.categorical and f.shape is None)
        self._forms: dict[str, InputSpec] = {}  # Those of training, or else of the first call.
        self._is_trained = False
        self._is_mixed = False  # Whether calls have differed in their forms.
        # What graphs write and read. "met" counts the batches behind each of a key's three flags.
        # "codes" has the `code` of each crossed key in training, and zeros before that.
        self.variables = UnsavedVariables(met=(len(self._listed), 3), codes=(len(self._crossed),))

    @property
    def specs(self) -> dict[str, InputSpec]:
        met = dict(zip(self._listed, (self.variables.read("met") > 0).tolist(), strict=True))
        return {key: InputSpec(*form[:3], *met.get(key, ())) for key, form in self._forms.items()}

    def get_state(self) -> dict[str, Any]:
        """All that is remembered, as JSON values."""
        specs = {key: list(spec) for key, spec in self.specs.items()}
        return {"specs": specs, "trained": self._is_trained}

    def set_state(self, state: Mapping[str, Any] | None) -> None:
        """Takes over what `get_state` gave. None is for weights that say nothing of it."""
        if state is None:
            state = {key: form[:3] for key, form in self._forms.items()}
        if not isinstance(state.get("trained"), bool):  # Format version 2 had just the forms.
            state = {"specs": state, "trained": False}
        specs = {k: InputSpec(*spec) for k, spec in state["specs"].items() if k in self._fields}
        self._forms, self._is_trained = specs, state["trained"]
        met = [specs[key][3:] if key in specs else (False,) * 3 for key in self._listed]
        self.variables.write("met", np.reshape(met, (-1, 3)))
        self._write_codes()

    def conversions(self) -> dict[str, InputSpec]:
        """The forms that other ones are converted to. A change outdates the earlier traces."""
        specs = self.specs if self._is_trained else {}
        return {k: spec for k, spec in specs.items() if k in self._crossed or spec.blank_is_value}

    def align(self, features: Features, cache: LayerCache) -> list[tf.Tensor | tf.Operation]:
        """Notes a batch's forms, and gives the cache the features as training had them.

        Returns the ops that have to run with the batch.
        """
        given = {key: InputSpec(*form_of(features[key])) for key in self._fields if key in features}
        is_active = self.remembers and self.variables.exist
        if is_serving():
            self._convert(given, cache)
            return []
        trains = cache.training is True or (cache.training is None and is_recording_gradients())
        if is_active and trains:
            self._note_training(given)
        elif trains or not self._forms:
            self._forms = given
        else:
            self._is_mixed |= bool(self._differing(given))
        self._convert(given, cache)
        ops = self._count(given, cache) if is_active and trains else []
        if is_active and self._crossed and tf.inside_function():
            ops.append(self._unless_stale(given))
        return ops

    def settle(self) -> None:
        """Notes that the layer trains on ids that were made of the features of its calls so far."""
        if self.remembers and self._forms and not (self._is_trained or self._is_mixed):
            self._note_training(self._forms)

    def _differing(self, given: Mapping[str, InputSpec]) -> list[str]:
        """The keys that come in another form than the one that is remembered."""
        return [key for key, form in given.items() if form.code != self._forms.get(key, form).code]

    def _note_training(self, given: dict[str, InputSpec]) -> None:
        """A crossed key keeps its first form, though not a width that turns out to vary."""
        settled = self._forms if self._is_trained else {}
        self._forms, self._is_trained = settled | given, True
        for key in settled.keys() & given.keys() & set(self._crossed):
            first = self._forms[key] = settled[key]
            if first.code == given[key].code and first.width != given[key].width:
                self._forms[key] = first._replace(row=[None] * max(len(first.row), 1))
        if self._forms.keys() != settled.keys():
            self._write_codes()

    def _codes(self, forms: Mapping[str, InputSpec]) -> list[int]:
        return [forms[key].code if key in forms else 0 for key in self._crossed]

    def _write_codes(self) -> None:
        self.variables.write("codes", self._codes(self._forms if self._is_trained else {}))

    def _count(
        self, given: Mapping[str, InputSpec], cache: LayerCache
    ) -> list[tf.Tensor | tf.Operation]:
        """Adds what a training batch holds to "met"."""
        batches = {
            at: cache.get(key, None)
            for at, key in enumerate(self._listed)
            if key in given
            and given[key].code == self._forms[key].code
            and given[key].kind in ("text", "integer")
        }
        lists = {at: x for at, x in batches.items() if isinstance(x, tf.SparseTensor)}
        texts = {
            at: x.values if at in lists else x
            for at, x in batches.items()
            if x.dtype == tf.string and self._listed[at] in self._crossed
        }
        if not (lists or texts):
            return []
        met = self.variables["met"]

        def scattered(flags: dict[tuple[int, int], tf.Tensor]) -> tf.Tensor:
            return tf.scatter_nd(list(flags), tf.cast(list(flags.values()), tf.float32), met.shape)

        def blanks() -> tf.Tensor:
            flags = {(at, 0): ~tf.reduce_all(is_present(x.values)) for at, x in lists.items()}
            flags |= {(at, 1): tf.reduce_any(_counts_by_row(x) < 1) for at, x in lists.items()}
            return scattered(flags)

        found = []
        if lists:  # Most data has no blank, which is quick to see. Then empty rows do not matter.
            matters = _any_blank([x.values for x in lists.values()]) | tf.reduce_any(met[:, 0] > 0)
            found.append(tf.cond(matters, noinline(blanks), lambda: tf.zeros(met.shape)))
        if texts:
            minus_ones = {(at, 2): tf.reduce_any(tf.equal(x, "-1")) for at, x in texts.items()}
            found.append(scattered(minus_ones))
        return [met.assign_add(tf.add_n(found), read_value=False)]

    def _convert(self, given: Mapping[str, InputSpec], cache: LayerCache) -> None:
        if not (self.remembers and self._is_trained):
            return
        changed = set(self._differing(given))
        for key in given.keys() & self._forms.keys() & set(self._crossed):
            if self._forms[key].width not in (None, given[key].width):
                changed.add(key)
        specs = self.specs if changed else {}
        for key in sorted(changed):
            trained, feature = specs[key], cache.get(key, None)
            if trained.blank_is_value and given[key].layout == "dense" and feature.shape.rank == 2:
                feature = with_blank_rows(feature)
                cache.put(key, feature)
            field = self._fields[key]
            has_ids = field.categorical and given[key].kind in ("text", "integer")
            if has_ids and trained.layout == "dense" and isinstance(feature, tf.SparseTensor):
                with_ids = field.without_absent(feature)  # In training, a blank had no id.
                if key in self._listed:
                    cache.put(key, with_ids)
                else:  # To its numeric column, -1 is a number.
                    cache.for_categories[key] = with_ids
            if field.crossed:
                cache.for_crosses[key] = _for_crosses(key, feature, trained)

    def _unless_stale(self, given: Mapping[str, InputSpec]) -> tf.Tensor:
        """Fails if, after this graph was traced, the layer has come to expect other forms."""
        assumed = tf.constant(self._codes(self._forms if self._is_trained else given), tf.float32)
        actual = tf.convert_to_tensor(self.variables["codes"])
        stale = (actual * assumed > 0) & tf.not_equal(actual, assumed)

        def message() -> list[str | tf.Tensor]:
            return [
                "This function was traced before the layer learned in which form a cross reads '",
                tf.gather(self._crossed, tf.where(stale)[0, 0]),
                "'. Make the tf.function anew, or compile the model again.",
            ]

        return guard(assumed, tf.reduce_any(stale), message)


def _any_blank(values: list[tf.Tensor]) -> tf.Tensor:
    lengths = [tf.strings.length(each) for each in values if each.dtype == tf.string]
    integers = [tf.cast(each, tf.int64) for each in values if each.dtype != tf.string]
    found = [tf.reduce_min(tf.concat(lengths, 0)) < 1] if lengths else []
    if integers:
        found.append(tf.reduce_any(tf.equal(tf.concat(integers, 0), ABSENT_ID)))
    return tf.reduce_any(found)


def _counts_by_row(batch: tf.SparseTensor) -> tf.Tensor:
    rows = batch.indices[:, 0]
    return tf.math.unsorted_segment_sum(tf.ones_like(rows), rows, batch.dense_shape[0])


def with_blank_rows(dense: tf.Tensor) -> tf.SparseTensor:
    """The values of a dense batch, and one blank in each row that has none."""
    present = is_present(dense)
    dense = tf.pad(dense, [[0, 0], [0, 1]], constant_values=absent(dense.dtype))
    is_empty = ~tf.reduce_any(present, 1, keepdims=True)
    is_first = tf.equal(tf.range(tf.shape(dense)[1]), 0)
    sparse = as_sparse(dense, tf.pad(present, [[0, 0], [0, 1]]) | (is_empty & is_first))
    width = tf.maximum(sparse.dense_shape[1] - 1, 1)
    return tf.SparseTensor(sparse.indices, sparse.values, [sparse.dense_shape[0], width])


def _for_crosses(key: str, feature: Feature, trained: InputSpec) -> CrossInput:
    """A raw key's values in the type that training had, with or without its padding."""
    was_dense = trained.layout == "dense"
    if isinstance(feature, tf.SparseTensor):
        sparse = feature.with_values(_as_kind(key, feature.values, trained))
    else:
        values = _as_kind(key, feature, trained)
        if was_dense and trained.width in (None, values.shape[1]):
            return CrossInput(values, True)
        sparse = as_sparse(values)
    if not was_dense:
        if isinstance(feature, tf.SparseTensor) and not trained.has_blanks:
            sparse = tf.sparse.retain(sparse, is_present(sparse.values))
        return CrossInput(sparse, False)
    # Each row is padded to the width that training had, whatever the other rows of its batch.
    counts = _counts_by_row(sparse)
    width = trained.width or 1
    pads = tf.where(tf.range(width, dtype=tf.int64) >= counts[:, None])
    pads += tf.stack([tf.constant(0, tf.int64), sparse.dense_shape[1]])
    values = tf.concat([sparse.values, tf.fill(tf.shape(pads)[:1], absent(sparse.dtype))], 0)
    padded = tf.SparseTensor(
        tf.concat([sparse.indices, pads], 0), values, sparse.dense_shape + [0, width]
    )
    return CrossInput(tf.sparse.reorder(padded), True)


def _as_kind(key: str, values: tf.Tensor, trained: InputSpec) -> tf.Tensor:
    """Values as the text or the numbers that a cross hashed in training. Blanks stay blank."""
    kind = trained.kind
    if values.dtype == tf.string:
        return values if kind == "text" else _parsed(key, values, kind)
    if values.dtype.is_bool:
        if kind == "text":
            raise ValueError(
                f"A cross was trained on feature {key!r} as text, and now gets booleans, which "
                "text spells in many ways. Give the text that training had."
            )
        return tf.cast(values, tf.int64)
    if kind == "float":
        return values
    if trained.has_minus_one and values.dtype.is_integer:
        return tf.as_string(values)
    present = is_present(values)
    integers = tf.where(present, tf.cast(values, tf.int64), absent(tf.int64))
    if kind != "text":
        return integers
    if values.dtype.is_floating:
        inexact = present & tf.not_equal(tf.cast(integers, values.dtype), values)
        integers = _unless(key, integers, inexact, values, "text")
    return tf.where(present, tf.as_string(integers), "")


def _parsed(key: str, given: tf.Tensor, kind: str) -> tf.Tensor:
    text, present = given, is_present(given)
    if kind == "bool":
        text = tf.strings.regex_replace(text, "(?i)^true$", "1")
        text = tf.strings.regex_replace(text, "(?i)^false$", "0")
    pattern = r"-?\d*\.?\d+([eE][-+]?\d+)?" if kind == "float" else r"-?\d+(\.0*)?"
    is_other = present & ~tf.strings.regex_full_match(text, pattern)
    text = _unless(key, text, is_other, given, "numbers")
    if kind == "float":
        return tf.strings.to_number(tf.where(present, text, "nan"), tf.float64)
    digits = tf.strings.regex_replace(text, r"\.0*$", "")
    return tf.strings.to_number(tf.where(present, digits, str(ABSENT_ID)), tf.int64)


def _unless(key: str, result: tf.Tensor, bad: tf.Tensor, given: tf.Tensor, kind: str) -> tf.Tensor:
    start = f"A cross was trained on feature {key!r} as {kind}, and now gets the value '"
    fix = "', which training cannot have met. Give the feature in the type that training had."
    return guard_values(result, bad, given, start, fix)
