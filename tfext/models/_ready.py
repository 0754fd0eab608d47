"""What all ready models share: `compile` with defaults, `fit` on tables and files, and saving.

A ready model is one that a function of `tfext.models` returns.
"""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext import layers
from tfext._columns import FeatureColumn
from tfext._compat import Store, build_for, overriding, save_text
from tfext._core import plain_errors
from tfext._training import (
    Batch,
    ByTask,
    HeadModel,
    LabelSample,
    Loss,
    StepFunction,
    head_variables,
    many_steps_a_call,
    take_classes,
    with_ids_for_words,
)
from tfext.models._arguments import named_arguments, prepare_evaluate, prepare_fit, prepare_predict
from tfext.models._optimizer import DefaultOptimizers, WideAndDeepOptimizer
from tfext.models._summary import column_tables, layer_table, overview
from tfext.optimizers import parts_of, steps_taken

_CLASSES = "classes"  # A key among the model's own variables.


class ReadyModel(HeadModel):
    """Takes frames and files, has default optimizers, and saves all that training needs to go on.

    A subclass makes its layers, calls `_set_head_and_compile`, and has `logits` and `get_config`.
    """

    _defaults = DefaultOptimizers()
    train_function: Any
    test_function: Any

    @property
    def sides(self) -> list[str]:
        """Which of "wide" and "deep" it has. Each may have an optimizer of its own."""
        return ["deep"]

    def _wide_weights(self) -> list[keras.Variable]:
        return []

    @property
    def feature_columns(self) -> list[FeatureColumn]:
        """The columns of all its feature layers, each once, to pass to `tfext.data.read`."""
        return columns_in(self)

    def compile(self, optimizer: Any = None, loss: Loss = None, **options: Any) -> None:
        """Keras's `compile`, in which whatever is left out suits the task.

        Args:
            optimizer: One for the whole model, or a dict with the key "wide", "deep" or both. By
                default new ones as the model's function chose them, or else Ftrl for `wide` and
                Adagrad for the rest.
            loss: By default cross-entropy, or for regression the squared error.
            **options: Keras's other arguments. The default metrics follow sample weights; giving
                `metrics` or `weighted_metrics` replaces them. With several tasks, these two,
                `loss` and `loss_weights` are dicts that name the tasks to change.
        """
        if isinstance(optimizer, DefaultOptimizers):
            self._defaults, optimizer = optimizer, None
        if optimizer is None or (isinstance(optimizer, Mapping) and "class_name" not in optimizer):
            optimizer = self._optimizer_of_parts(optimizer or {})
        for part in parts_of(optimizer):
            if isinstance(part, WideAndDeepOptimizer):
                part.assign_wide(self._wide_weights())
        super().compile(optimizer, loss, **options)

    def _optimizer_of_parts(self, given: Mapping[str, Any]) -> Any:
        if not given.keys() <= set(self.sides):
            raise ValueError(f"`optimizer` may have the keys {self.sides}, but has {list(given)}.")
        parts = [given.get(side) or self._defaults.make(side) for side in self.sides]
        return WideAndDeepOptimizer(*parts) if len(parts) == 2 else parts[0]

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, which also takes frames, files and labels as they are.

        The first call finds each task's `classes`, or the centre and the scale of its label.

        Args:
            *args: Keras's arguments, by position.
            **kwargs: Keras's arguments, of which the ones below take more.
            x: Any source of `tfext.data.read`, a list of records, or what Keras takes. An array
                will do if the model reads one field, or fields named by their positions.
            y: A field's name, a column, or a label for each row of a table. With several tasks,
                a dict, a frame or a list of those.
            sample_weight: The same for the rows' weights, for all tasks or as a dict for some.
            class_weight: "balanced", a dict by class, or a list in the order of the classes; with
                several tasks, a dict of those. It multiplies `sample_weight`. Of a dataset that
                is not from `read`, "balanced" counts the first 32,768 rows or 1,024 batches.
            validation_data: As `x` if `y` names fields, or a tuple `(x, y[, sample_weight])`.
            validation_split: Holds out the last rows of a table, or `read`'s `split` of files.
        """
        given = named_arguments("fit", args, kwargs)
        with self._undone_if_refused(), plain_errors():
            given = prepare_fit(self, given)
            with (
                self._built_without_a_pass(given["x"]),
                many_steps_a_call(self, given.get("callbacks"), training=True),
            ):
                return super().fit(**given)

    @contextlib.contextmanager
    def _undone_if_refused(self) -> Iterator[None]:
        """If the block raises before the first step, the head gets its classes and scales back."""
        classes, steps = self.head.classes_by_task, steps_taken(self.optimizer)
        moments = [each.numpy() for each in head_variables(self)]
        try:
            yield
        except Exception:
            if steps_taken(self.optimizer) == steps:
                take_classes(self, classes)
                for variable, value in zip(head_variables(self), moments, strict=True):
                    variable.assign(value)
            raise

    def _built_without_a_pass(self, data: object) -> contextlib.AbstractContextManager[None]:
        """Builds from the spec, since under a strategy Keras would use up the first rows for it."""
        with self.distribute_strategy.scope():
            is_distributed = tf.distribute.has_strategy()
        if not (is_distributed and isinstance(data, tf.data.Dataset)):
            return contextlib.nullcontext()
        build_for(self, data.element_spec)
        return overriding(self, "_maybe_symbolic_build", lambda **_: None)

    def make_train_function(self, force: bool = False) -> object:
        before = self.train_function
        super().make_train_function(force)
        if self.train_function is not before:  # One that the user has put in stays as it is.
            self.train_function = StepFunction(self.train_function)
        return self.train_function

    def make_test_function(self, force: bool = False) -> object:
        before = self.test_function
        super().make_test_function(force)
        if self.test_function is not before:
            self.test_function = StepFunction(self.test_function)
        return self.test_function

    def train_on_batch(
        self, x: Batch, y: ByTask = None, sample_weight: ByTask = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Keras's `train_on_batch`. In the place of `fit`, the first batch gives the scales."""
        with plain_errors():
            LabelSample({}, y, sample_weight).teach_scale(self)
            y = with_ids_for_words(self, y)
            return super().train_on_batch(x, y, sample_weight, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`, which takes `x`, `y` and `sample_weight` as `fit` does."""
        given = named_arguments("evaluate", args, kwargs)
        with plain_errors():
            given = prepare_evaluate(self, given)
            with many_steps_a_call(self, given.get("callbacks"), training=False):
                return super().evaluate(**given)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, which takes `x` as `fit` does."""
        given = named_arguments("predict", args, kwargs)
        with plain_errors():
            return super().predict(**prepare_predict(self, given))

    # `save` is Keras's own. It calls these, and `layers/_patches/files.py` makes it atomic.

    def save_own_variables(self, store: Store) -> None:
        """Saves what Keras leaves out: dropout's state and the classes."""
        for number, variable in enumerate(self._random_states()):
            store[str(number)] = variable.numpy()
        if classes := self.head.classes_by_task:
            save_text(store, _CLASSES, json.dumps(list(classes.items())))

    def load_own_variables(self, store: Store) -> None:
        """Restores the state of dropout, unless the file has it for other layers."""
        keys = list(store.keys())
        classes = json.loads(bytes(np.asarray(store[_CLASSES]))) if _CLASSES in keys else []
        take_classes(self, dict(classes))
        states = self._random_states()
        if sum(key.isdigit() for key in keys) == len(states):
            for number, variable in enumerate(states):
                variable.assign(store[str(number)])

    def _random_states(self) -> list[keras.Variable]:
        """The variables that are neither weights nor metrics', such as dropout's seeds."""
        weights = set(map(id, self.weights + self.metrics_variables))
        return [variable for variable in self.variables if id(variable) not in weights]

    def get_compile_config(self) -> dict[str, Any]:
        defaults = keras.saving.serialize_keras_object(dict(self._defaults.chosen))
        more = {"optimizer_built": self.optimizer.built, "default_optimizers": defaults}
        return super().get_compile_config() | more

    def compile_from_config(self, config: dict[str, Any]) -> None:
        options = keras.saving.deserialize_keras_object(config)
        # Before its first step an optimizer has no state, and loading would warn of its lack.
        was_built = options.pop("optimizer_built", True)
        self._defaults = DefaultOptimizers(options.pop("default_optimizers", {}))
        self.compile(**options)
        if was_built:
            self.optimizer.build(self.trainable_variables)

    def export(
        self,
        filepath: str | os.PathLike[str],
        format: str = "tf_saved_model",
        verbose: bool | None = None,
        input_signature: Any = None,
        **kwargs: Any,
    ) -> None:
        """Keras's export, which needs an `input_signature`. Prefer `tfext.export_saved_model`."""
        if input_signature is None:
            raise ValueError(
                f"Keras cannot tell the features of model {self.name!r}. Export it with "
                "tfext.export_saved_model(model, path)."
            )
        super().export(filepath, format, verbose, input_signature, **kwargs)

    def summary(
        self,
        line_length: int | None = None,
        positions: Any = None,
        print_fn: Callable[[str], object] | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        """Prints the tasks, the columns and the layers. An option of layout gives Keras's table."""
        for table in overview(self), *column_tables(self):
            (print_fn or print)(f"{table}\n")
        if line_length or positions or args or kwargs:
            super().summary(line_length, positions, print_fn, *args, **kwargs)
        else:
            (print_fn or print)(str(layer_table(self)))

    def _repr_html_(self) -> str:
        tables = overview(self), *column_tables(self), layer_table(self)
        return "".join(table._repr_html_() for table in tables)


def columns_in(*parts: keras.Layer | None) -> list[FeatureColumn]:
    """The columns of the feature layers within these, each once."""
    found = [layer for part in parts if part for layer in layers.feature_layers(part)]
    return list(dict.fromkeys(column for layer in found for column in layer.feature_columns))
