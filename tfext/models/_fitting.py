"""`fit`, `evaluate` and `predict` of a ready model, which take frames and files too."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import build_for, overriding
from tfext._core import is_pandas, is_table, plain_errors
from tfext._reading import labels_of
from tfext._training import (
    Batch,
    ByTask,
    HeadModel,
    head_variables,
    note_labels,
    take_classes,
)
from tfext.models._arguments import DATA, Arguments, by_name, check_data, validation_of
from tfext.models._class_weights import ClassWeights
from tfext.models._frame import Frame
from tfext.models._labels import Batches, labelled, with_ids_for_words
from tfext.models._rows import (
    LabelledRows,
    as_table,
    file_rows,
    is_files,
    is_scipy,
)
from tfext.optimizers import steps_taken

_BATCH_SIZE = 32  # As Keras has it. The losses that it reports for several tasks depend on this.
_PREDICTING_BATCH_SIZE = 512  # The scores are the same at any size, and small batches are slow.


class FitsFrames(HeadModel):
    """Hands Keras a dataset from `read` in the place of a frame or files, and the rest as it is."""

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
        given = by_name(super().fit, args, kwargs)
        with self._undone_if_refused(), plain_errors():
            given = self._for_fit(given)
            with self._built_without_a_pass(given["x"]):
                return super().fit(**given)

    def train_on_batch(
        self, x: Batch, y: ByTask = None, sample_weight: ByTask = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Keras's `train_on_batch`. In the place of `fit`, the first batch gives the scales."""
        with plain_errors():
            Batches({"x": {}, "y": y, "sample_weight": sample_weight}).learn_scale(self)
            y = with_ids_for_words(self, y)
            return super().train_on_batch(x, y, sample_weight, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`, which takes `x`, `y` and `sample_weight` as `fit` does."""
        given = by_name(super().evaluate, args, kwargs)
        with plain_errors():
            self._check(given)
            return super().evaluate(**self._for_scoring(given))

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, which takes `x` as `fit` does."""
        given = by_name(super().predict, args, kwargs)
        size = _BATCH_SIZE if given.get("steps") else _PREDICTING_BATCH_SIZE
        with plain_errors():
            return super().predict(**self._for_scoring(given, size))

    @contextlib.contextmanager
    def _undone_if_refused(self) -> Iterator[None]:
        """Labels that were refused before the first step teach nothing."""
        words, steps = self.head.words, steps_taken(self.optimizer)
        moments = [each.numpy() for each in head_variables(self)]
        try:
            yield
        except Exception:
            if steps_taken(self.optimizer) == steps:
                take_classes(self, words)
                for variable, value in zip(head_variables(self), moments, strict=True):
                    variable.assign(value)
            raise

    def _for_fit(self, given: Arguments) -> Arguments:
        """Learns what the labels teach, and returns the arguments for Keras's own `fit`."""
        self._check(given)
        is_new, held_out = not steps_taken(self.optimizer), validation_of(given)
        split = None
        if rows := self._rows(given, training=True):
            rows = labelled(self, rows, training=True, is_new=is_new)
            if (share := given.get("validation_split")) and held_out is None:
                rows, split = rows.hold_out(share)
            data = rows.dataset(
                batch_size=given.get("batch_size") or _BATCH_SIZE,
                shuffle=bool(given.get("shuffle", True)),
                epochs=None if given.get("steps_per_epoch") else 1,
            )
            given = _with_dataset(given, data) | {"validation_split": 0.0, "shuffle": False}
        else:
            note_labels(self, labels_of(given.get("x")), training=True)
        batches = Batches(given)
        batches.learn_scale(self)
        if is_new and not rows:
            batches.find_classes(self)

        def labels() -> Iterator[ByTask]:
            return (Batches({"x": rows.labels_alone()}) if rows else batches).labels()

        weights = ClassWeights(given.get("class_weight"), self.head, labels)
        return given | {
            **weights.arguments_for(batches.data),
            "y": with_ids_for_words(self, given.get("y")),
            "validation_data": self._for_validation(split or held_out, given),
        }

    def _for_validation(
        self, held_out: LabelledRows | Arguments | None, given: Arguments
    ) -> object:
        """Keras's `validation_data`."""
        if held_out is None:
            return None
        size = given.get("validation_batch_size") or given.get("batch_size") or _BATCH_SIZE
        if isinstance(held_out, LabelledRows):
            return held_out.dataset(batch_size=size)
        self._check(held_out, "validation_data")
        found = self._for_scoring(held_out, size)
        return found["x"] if found.get("y") is None else tuple(map(found.get, DATA))

    def _for_scoring(self, given: Arguments, size: int = _BATCH_SIZE) -> Arguments:
        """The arguments for Keras's own `evaluate` or `predict`, with a default batch size."""
        if (rows := self._rows(given, training=False)) is not None:
            rows = labelled(self, rows, training=False)
            return _with_dataset(given, rows.dataset(batch_size=given.get("batch_size") or size))
        note_labels(self, labels_of(given.get("x")), training=False)
        return given | {"y": with_ids_for_words(self, given["y"])} if "y" in given else given

    def _rows(self, given: Arguments, training: bool) -> LabelledRows | None:
        """The data among Keras's arguments, if it is for `read`."""
        x, y, weights = map(given.get, DATA)
        columns, tasks = self.feature_columns, list(self.head.tasks)
        if is_files(x):
            return file_rows(x, y, weights, columns, tasks)
        if not self._is_frame(x := as_table(x, columns) if self._reads_only_columns else x):
            if isinstance(y, str):
                raise ValueError(
                    f"`y` names the field {y!r}, so `x` must be a frame, a dict of arrays or a "
                    "path.\nBeside tensors, give the labels themselves."
                )
            return None
        frame = Frame(x, y, weights, columns, tasks)
        if training:
            frame.refuse_label_among_features()
        return frame.rows

    def _is_frame(self, x: object) -> bool:
        if not isinstance(x, Mapping):
            return is_table(x)
        if not all(isinstance(key, str) and _is_column(values) for key, values in x.items()):
            return False
        return self._reads_only_columns or not all(map(_is_numbers, x.values()))

    @property
    def _reads_only_columns(self) -> bool:
        """Someone else's `call` may read more than the columns, and Keras gives it all numbers."""
        methods = type(self).call, type(self).logits
        return all(method.__module__.startswith("tfext.") for method in methods)

    def _check(self, given: Arguments, argument: str = "x") -> None:
        check_data(given, argument, self.head.needs_labels, self._reads_only_columns)

    def _built_without_a_pass(self, data: object) -> contextlib.AbstractContextManager[None]:
        """Under a strategy Keras builds from a pass of its own, which would drop the first rows."""
        with self.distribute_strategy.scope():
            is_distributed = tf.distribute.has_strategy()
        if not (is_distributed and isinstance(data, tf.data.Dataset)):
            return contextlib.nullcontext()
        build_for(self, data.element_spec)
        return overriding(self, "_maybe_symbolic_build", lambda **_: None)


def _with_dataset(given: Arguments, dataset: tf.data.Dataset) -> Arguments:
    return {name: value for name, value in given.items() if name not in DATA} | {"x": dataset}


def _is_column(values: object) -> bool:
    """Whether Arrow takes it: not so a tensor, or a sparse matrix of SciPy's."""
    return not tf.is_tensor(values) and not is_scipy(values)


def _is_numbers(values: Any) -> bool:
    return (isinstance(values, np.ndarray) or is_pandas(values)) and values.dtype.kind in "biuf"
