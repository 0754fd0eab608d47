"""`Scorer`: what to read for a model or an export, and the traced function that scores it."""

import functools
import math
import os
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import NoneType
from typing import TypeAlias

import keras
import pyarrow as pa
import tensorflow as tf

from tfext._columns import FeatureColumn, as_list, fields, numeric_column
from tfext._compat import all_layers
from tfext._core import (
    AnyFeature,
    Feature,
    Field,
    as_mask,
    as_ragged,
    exists,
    local_copy,
    names_in,
    real_path,
)
from tfext._reading import Packer
from tfext._training.heads.base import TaskHead
from tfext._training.predicting.exported import GRAPH_FILE, ExportedFields
from tfext._training.scoring import (
    columns_of_model,
    declared_inputs,
    score,
    table_outputs,
    tasks_of,
)
from tfext.layers import feature_layers

ModelOrPath: TypeAlias = keras.Model | str | os.PathLike[str]
OutputsOf: TypeAlias = Callable[[dict[str, Feature]], dict[str, tf.Tensor]]

# A model holds its own scorer. A trace may refer to its model, which a table of all models' traces
# would so keep alive.
_ATTRIBUTE = "_tfext_scorer"
_KEPT_TRACES = 4
# Keras's loops and its saving change these attributes of a model, and no trace reads them.
_BOOKKEEPING = re.compile(
    rf"history|(train|test)_function|stop_(training|evaluating)|_jit_compile|_self_\w+|{_ATTRIBUTE}"
)
_LONGEST_SETTING = 100  # A longer list or dict is data, such as a vocabulary.


def scorer_of(model: ModelOrPath, columns: Iterable[FeatureColumn] = ()) -> "Scorer":
    """The scorer of a model that also reads these columns, of a `.keras` file, or of an export."""
    if isinstance(model, str | os.PathLike):
        name = os.fsdecode(model)
        path = real_path(name).rstrip("/")
        if exists(f"{path}/{GRAPH_FILE}"):
            return _export_scorer(path, name)
        model = _load_model(path, name)
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"Expected a Keras 3 model or the path of a saved one, but got a {kind}.")
    if not model.built:
        raise ValueError(f"Model {model.name!r} is not built. Train, load or call it first.")
    columns = as_list(columns)
    scorer = vars(model).get(_ATTRIBUTE)
    if scorer is None or not scorer.is_current(model, columns):
        scorer = vars(model)[_ATTRIBUTE] = _model_scorer(model, columns)
    return scorer


def _load_model(path: str, name: str) -> keras.Model:
    """Loads a `.keras` file, which the user knows by `name`."""
    if not exists(path):
        raise FileNotFoundError(f"There is no model at {name!r}. The model comes first.")
    if name.rstrip("/").lower().endswith(".keras"):
        with local_copy(path, "model.keras") as file:
            return keras.saving.load_model(file)
    fix = "Give one of those, or the model itself, and then the rows to score."
    if versions := [each for each in names_in(path) if exists(f"{path}/{each}/{GRAPH_FILE}")]:
        newest = max(versions, key=lambda version: (len(version), version))
        fix = f"Name an export in it, such as {name.rstrip('/') + '/' + newest!r}."
    raise ValueError(f"{name!r} is neither a .keras file nor the folder of an export. {fix}")


class Scorer:
    """A model or an export, which is traced once for each schema of the rows that it scores.

    Attributes:
        fields: The features that its columns read, by key.
        inputs: The dtypes of other features, which it takes as they are stored.
        tasks: The head of each task of a ready model. A lone task goes by None.
        model: The Keras model, which an export lacks.
        activations: The activations of an export's outputs, which no trace of it shows.
    """

    def __init__(
        self,
        outputs_of: OutputsOf,
        fields: dict[str, Field],
        inputs: dict[str, tf.DType],
        tasks: Mapping[str | None, TaskHead],
        *,
        model: keras.Model | None = None,
        more_columns: list[FeatureColumn] | None = None,
        activations: dict[str, str | None] | None = None,
    ) -> None:
        self.fields, self.inputs, self.tasks = fields, inputs, tasks
        self.model, self.activations = model, activations
        self.runs_eagerly = model is not None and model.run_eagerly
        self._outputs_of, self._more_columns = outputs_of, more_columns
        self._traces: dict[tuple[pa.DataType, ...], Trace] = {}
        self._state: _ModelState | None = None  # As the latest trace left it.

    def trace(self, features: Mapping[str, Field], schema: pa.Schema) -> "Trace":
        """The trace for rows that hold its features in these types, which say which are lists."""
        types = tuple(schema.field(key).type for key in features)
        found = self._traces.get(types)
        if found is None:
            found = Trace(self._outputs_of, Packer(features, schema), self.runs_eagerly)
            # A new dict, since another thread may be reading the old one.
            self._traces = dict([*self._traces.items(), (types, found)][-_KEPT_TRACES:])
            if self.model is not None:
                self._state = _ModelState(self.model)
        return found

    def is_current(self, model: keras.Model, more_columns: list[FeatureColumn]) -> bool:
        """Whether its traces still give this model's numbers."""
        is_same = model is self.model and more_columns == self._more_columns
        return is_same and self._state is not None and self._state.matches(model)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A pickle or a deep copy of a model has None in its place."""
        return NoneType, ()


def _model_scorer(model: keras.Model, more_columns: list[FeatureColumn]) -> Scorer:
    columns = columns_of_model(model) + more_columns
    if not columns:
        raise ValueError(f"Model {model.name!r} has no feature layer. Give its `columns`.")
    read, inputs = fields(columns), {}
    unread = {key: each for key, each in declared_inputs(model).items() if key not in read}
    for key, declared in unread.items():
        dtype, shape = tf.as_dtype(declared.dtype), declared.shape[1:]
        dtype = tf.int64 if dtype.is_bool else dtype  # A reader gives no booleans.
        if dtype != tf.string and None not in shape:
            read |= fields([numeric_column(key, shape or (1,), dtype=dtype)])
        elif declared.sparse or declared.ragged:  # The model would take padding for values.
            read[key] = Field(key, dtype, None, sparse=True)
        else:
            inputs[key] = dtype

    def outputs(features: dict[str, Feature]) -> dict[str, tf.Tensor]:
        features = features | {k: _as_declared(features[k], each) for k, each in unread.items()}
        try:
            return table_outputs(score(model, features))
        except KeyError as error:
            raise ValueError(
                f"Model {model.name!r} may read a feature that no column reads. Give `columns` "
                "for those, as in columns=[numeric_column('age')]."
            ) from error

    return Scorer(outputs, read, inputs, tasks_of(model), model=model, more_columns=more_columns)


def _as_declared(feature: Feature, declared: keras.KerasTensor) -> AnyFeature:
    """A feature that no column reads, as the booleans or the ragged tensor that its input takes."""
    if not isinstance(feature, tf.SparseTensor):
        is_mask = declared.dtype == "bool" and None in declared.shape[1:]
        return as_mask(feature) if is_mask else feature
    if declared.dtype == "bool":
        feature = feature.with_values(as_mask(feature.values))
    return as_ragged(feature) if declared.ragged else feature


def _export_scorer(path: str, name: str) -> Scorer:
    with local_copy(path, "export") as folder:
        saved = ExportedFields.read(folder, name)
        outputs = functools.partial(saved.score, tf.saved_model.load(folder))
    read = {key: field for key, field in saved.fields.items() if key not in saved.as_stored}
    inputs = {key: saved.fields[key].dtype for key in saved.as_stored}
    return Scorer(outputs, read, inputs, saved.tasks, activations=saved.activations)


class Trace:
    """Scores a batch that its `packer` has packed, and gives `[rows, width]` by name.

    Attributes:
        width: How many numbers it gives a row, or 0 if it runs eagerly.
    """

    def __init__(self, outputs_of: OutputsOf, packer: Packer, runs_eagerly: bool) -> None:
        self.packer, self._outputs_of, self._runs_eagerly = packer, outputs_of, runs_eagerly
        self.width = 0 if runs_eagerly else sum(each.shape[1] for each in self.outputs.values())

    def __call__(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        return self._run(packed) if self._runs_eagerly else self._function(packed)

    @property
    def outputs(self) -> dict[str, tf.Tensor]:
        """The symbolic outputs, which tell their types, widths and activations."""
        return self._function.structured_outputs

    @functools.cached_property
    def _function(self) -> tf.types.experimental.ConcreteFunction:
        spec = tf.TensorSpec([self.packer.width], tf.string)
        return tf.function(self._run, autograph=False).get_concrete_function(spec)

    def _run(self, packed: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = self._outputs_of(self.packer.unpack(tf.unstack(packed)))
        return {name: _as_rows(name, value) for name, value in outputs.items()}


def _as_rows(name: str, value: object) -> tf.Tensor:
    if not isinstance(value, tf.Tensor) or not value.shape.rank or None in value.shape[1:]:
        raise ValueError(
            f"The output {name!r} is {value!r:.100}. `predict` needs dense outputs with the same "
            "number of values for every row."
        )
    return value if value.shape.rank == 2 else tf.reshape(value, [-1, math.prod(value.shape[1:])])


class _ModelState:
    """What a trace of a model depends on, beside the values of its variables.

    That is the attributes of its layers, and the forms that features are converted to. So it sees
    a new `compile`, layer, variable, method or setting, in a subclass of the user's too.
    """

    def __init__(self, model: keras.Model) -> None:
        self._references = list(map(_reference, _attributes(model)))
        self._conversions = _conversions(model)

    def matches(self, model: keras.Model) -> bool:
        now = list(_attributes(model))
        return (
            len(now) == len(self._references)
            and all(value is then() for value, then in zip(now, self._references, strict=True))
            and _conversions(model) == self._conversions
        )


def _attributes(model: keras.Model) -> Iterator[object]:
    yield type(model).predict_step
    for layer in all_layers(model):
        yield type(layer).call
        for name, value in list(vars(layer).items()):
            if _BOOKKEEPING.fullmatch(name):
                continue
            yield value
            if isinstance(value, list | dict) and 0 < len(value) <= _LONGEST_SETTING:
                yield from value.values() if isinstance(value, dict) else value


def _conversions(model: keras.Model) -> list[object]:
    return [layer.plan.inputs.conversions() for layer in feature_layers(model)]


def _reference(value: object) -> Callable[[], object]:
    """A function that gives the value back: weak if possible, so an old optimizer is freed."""
    try:
        weak = weakref.ref(value)
    except TypeError:
        return lambda: value

    def follow() -> object:
        alive = weak()
        return weak if alive is None else alive  # Not None, which an attribute may now hold.

    return follow
