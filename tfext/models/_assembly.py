"""What the recipes share. A recipe is a function such as `dnn`, which returns a ready model."""

import dataclasses
import functools
import inspect
import re
import textwrap
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

import keras
import tensorflow as tf

from tfext._columns import EmbeddingColumn, FeatureColumn, as_list, convert, own, shared_table_of
from tfext._core import amount, fold, layer_widths, one_of, suggest, whole_number
from tfext.config import Config, ScopedSettings
from tfext.layers import DenseFeatures, LinearFeatures
from tfext.models._model import FeatureModel, Sizes, Tasks, sizes_of
from tfext.models._optimizer import DEFAULT_KINDS, SETTINGS, DefaultOptimizers, Rate
from tfext.models._ready import ReadyModel

HIDDEN_UNITS = (128, 64)
Activation: TypeAlias = str | Callable[[tf.Tensor], tf.Tensor] | None
_Recipe = TypeVar("_Recipe", bound=Callable[..., ReadyModel])
_Model = TypeVar("_Model", bound=ReadyModel)


class TrainingOptions(TypedDict, total=False):
    """The arguments that every recipe takes."""

    learning_rate: Rate | Mapping[str, Rate] | None
    config: Config | None
    shard_tables: bool


class Options(TrainingOptions, total=False):
    """The arguments of a recipe whose model learns from labels."""

    task: Tasks
    num_outputs: Sizes


# Each option's default, and its entry in a recipe's docstring.
_OPTIONS: dict[str, tuple[Any, str]] = {
    "task": (
        "binary",
        '"binary", "multiclass" or "regression"; or a dict of those by name, for a head each.',
    ),
    "num_outputs": (
        1,
        "The number of classes of a multiclass task, or of targets of a regression. With several "
        "tasks, a dict for those that have more than one.",
    ),
    "learning_rate": (
        None,
        "A number or a Keras schedule, in place of the optimizer's default. In a model with a wide "
        'and a deep part it is the deep one\'s, or else a dict with the keys "wide" and "deep".',
    ),
    "config": (None, "Gives the settings that are left at their defaults, by part and by column."),
    "shard_tables": (
        False,
        "Whether the workers of a cluster each hold a part of every large table.",
    ),
}


def recipe(function: _Recipe) -> _Recipe:
    """Spells out a recipe's `**options` in its signature and its docstring, and refuses others."""
    signature = inspect.signature(function)
    *named, rest = signature.parameters.values()
    [options] = typing.get_args(rest.annotation)
    names = [name for name in _OPTIONS if name in options.__annotations__]
    shared = [
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=_OPTIONS[n][0]) for n in names
    ]
    signature = signature.replace(parameters=named + shared)

    @functools.wraps(function)
    def checked(*args: Any, **kwargs: Any) -> ReadyModel:
        if unknown := kwargs.keys() - signature.parameters.keys():
            name = min(unknown)
            hint = suggest(name, signature.parameters, "arguments")
            raise TypeError(f"{function.__name__}() has no argument {name!r}. {hint}")
        return function(*args, **kwargs)

    wrapper = textwrap.TextWrapper(96, " " * 4, " " * 8)
    entries = "".join(wrapper.fill(f"{name}: {_OPTIONS[name][1]}") + "\n" for name in names)
    doc = inspect.cleandoc(function.__doc__ or "")
    checked.__doc__ = re.sub(r"Args:\n(?: .*\n)+", lambda args: args[0] + entries, doc, count=1)
    checked.__dict__["__signature__"] = signature
    return typing.cast(_Recipe, checked)


class Assembly:
    """Makes a recipe's layers, and of those a compiled model. A `Config` may change each setting.

    It reads the settings in the scopes `wide`, `deep`, `deep/<column>` and `<task>` below `name`.

    Args:
        name: The recipe's name.
        options: The recipe's `**options`.
        optimizer: The recipe's default optimizer for the deep part.
        learning_rate: The recipe's default rate for that optimizer.
    """

    def __init__(
        self,
        name: str,
        options: TrainingOptions,
        *,
        optimizer: str = DEFAULT_KINDS["deep"],
        learning_rate: float | None = None,
    ) -> None:
        given: dict[str, Any] = {key: default for key, (default, _) in _OPTIONS.items()}
        given.update(options)
        self._name, self._task = name, given["task"]
        self._sizes = sizes_of(self._task, given["num_outputs"])
        self._settings = ScopedSettings(given["config"], name)
        self._rates, self.shard_tables = given["learning_rate"], given["shard_tables"]
        self._kinds = DEFAULT_KINDS | {"deep": optimizer}
        self._recipe_rates = {("deep", optimizer): learning_rate}

    def setting(self, key: str, value: Any, default: Any, *check: Any, scope: str = "deep") -> Any:
        """A setting in `scope`, for which the recipe was given `value`."""
        is_default = type(value) is type(default) and value == default
        return self._settings.get((scope,), key, value, *check, is_default=is_default)

    def wide(self, columns: Iterable[FeatureColumn]) -> LinearFeatures:
        combiner = self._settings.get(("wide",), "sparse_combiner", "sum")
        units = sum(keras.tree.flatten(self._sizes))
        return LinearFeatures(columns, units, combiner, name="wide", shard_tables=self.shard_tables)

    def dense(self, name: str, columns: Iterable[FeatureColumn], **options: Any) -> DenseFeatures:
        return DenseFeatures(columns, name=name, shard_tables=self.shard_tables, **options)

    def resized(self, columns: Iterable[FeatureColumn], scope: str = "deep") -> list[FeatureColumn]:
        """The columns, with the dimensions that the `Config` gives their embeddings."""

        def resize(given: FeatureColumn) -> FeatureColumn:
            if type(column := convert(given)) is not EmbeddingColumn:
                return given
            scopes = scope, column.given_name or column.categorical_column.name
            old = column.dimension
            new = self._settings.get(scopes, "dimension", old, whole_number, is_default=False)
            return given if new == old else dataclasses.replace(column, dimension=new)

        return list(map(resize, as_list(columns)))

    def hidden(
        self,
        hidden_units: Sequence[int],
        activation: Activation,
        dropout: float,
        default: Sequence[int] = HIDDEN_UNITS,
        scope: str = "deep",
    ) -> keras.Model | None:
        """The fully connected layers. `default` is that of the recipe's `hidden_units`."""
        widths = self.setting("hidden_units", hidden_units, default, layer_widths, scope=scope)
        activation = self.setting("activation", activation, "relu", scope=scope)
        dropout = self.setting("dropout", dropout or 0.0, 0.0, amount, scope=scope)
        stack = []
        for units in widths:
            stack.append(keras.layers.Dense(units, activation))
            if dropout:
                stack.append(keras.layers.Dropout(dropout))
        name = "hidden" if scope == "deep" else f"{scope}_hidden"
        return keras.Sequential(stack, name=name) if stack else None

    def model(self, **parts: keras.Layer | None) -> FeatureModel:
        """A compiled model of these parts, which are `FeatureModel`'s arguments."""
        model = FeatureModel(**parts, task=self._task, num_outputs=self._sizes, name=self._name)
        return self.compiled(model, stacklevel=5)

    def compiled(self, model: _Model, stacklevel: int = 4) -> _Model:
        """`model`, compiled anew with the optimizers and loss weights that the settings give."""
        options = {}
        if isinstance(self._task, Mapping):
            options["loss_weights"] = {
                name: self._settings.get((name,), "loss_weight", 1.0, amount) for name in self._task
            }
        rates = self._rates if isinstance(self._rates, Mapping) else {model.sides[-1]: self._rates}
        if not rates.keys() <= set(model.sides):
            raise ValueError(
                f"`learning_rate` may have the keys {model.sides}, but has {list(rates)}."
            )
        optimizers = {side: self._optimizer(side, rates.get(side)) for side in model.sides}
        model.compile(DefaultOptimizers(optimizers), **options)
        self._settings.report_slips(stacklevel)
        return model

    def _optimizer(self, part: str, given: Rate | None) -> tuple[str, Rate]:
        kind = self._settings.get((part,), "optimizer", self._kinds[part], _optimizer_kind)
        default = self._recipe_rates.get((part, kind)) or SETTINGS[kind]["learning_rate"]
        rate = default if given is None else given
        rate = self._settings.get((part,), "learning_rate", rate, _rate, is_default=given is None)
        return kind, rate


def _rate(name: str, value: object) -> Rate:
    is_schedule = isinstance(value, keras.optimizers.schedules.LearningRateSchedule)
    return value if is_schedule else amount(name, value)


def _optimizer_kind(name: str, value: object) -> str:
    kind = {fold(kind): kind for kind in SETTINGS}.get(fold(str(value)), str(value))
    one_of(name, kind, list(SETTINGS))
    return kind


def starting_small(columns: Iterable[FeatureColumn]) -> list[FeatureColumn]:
    """The columns, with first values near zero for each new table that has no initializer.

    TensorFlow's default gives vectors of length 1. Most ids are rare, and would stay that noise.
    """

    def small(given: FeatureColumn) -> FeatureColumn:
        column, initializer = convert(given), keras.initializers.RandomUniform(-0.05, 0.05)
        if type(column) is EmbeddingColumn and column.trainable and column.initializer is None:
            return dataclasses.replace(column, initializer=initializer)
        table = shared_table_of(*own(given))
        if table and table.learns and table.initializer is None and not table.built:
            table.initializer = initializer  # In place, since other layers may share it later.
        return given

    return list(map(small, as_list(columns)))
