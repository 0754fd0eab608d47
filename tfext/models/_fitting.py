"""`fit`, `evaluate` and `predict` of a ready model, which take frames and files too."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import build_for, overriding
from tfext._core import is_pandas, is_table, plain_errors, suggest
from tfext._reading import labels_of, reader_of
from tfext._training import (
    Batch,
    ByTask,
    HeadModel,
    head_variables,
    note_labels,
    take_classes,
)
from tfext.models._class_weights import ClassWeights
from tfext.models._frame import Frame
from tfext.models._labels import Batches, all_labels, labelled, with_ids_for_words
from tfext.models._rows import (
    Rows,
    as_table,
    file_rows,
    is_files,
    is_scipy,
    lists_fields,
    names_fields,
)
from tfext.optimizers import steps_taken

Arguments = dict[str, Any]  # Those of one of Keras's methods, by name.
_BATCH_SIZE = 32  # As Keras has it.
_SCORING_BATCH_SIZE = 512  # The scores are the same at any size, and small batches are slow.
_DATA = "x", "y", "sample_weight"
# What `read`, `tfext.fit` and scikit-learn's kind of models call Keras's arguments.
_SYNONYMS = {
    "X": "x",
    "label": "y",
    "weight": "sample_weight",
    "validation": "validation_data",
    "eval_set": "validation_data",
}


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
        given = _by_name(super().fit, args, kwargs)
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
        given = _by_name(super().evaluate, args, kwargs)
        with plain_errors():
            self._check_has_labels(given)
            return super().evaluate(**self._for_scoring(given))

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, which takes `x` as `fit` does."""
        given = _by_name(super().predict, args, kwargs)
        with plain_errors():
            return super().predict(**self._for_scoring(given))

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
        self._check_has_labels(given)
        is_new, held_out = not steps_taken(self.optimizer), _held_out(given)
        if (rows := self._rows(given, training=True)) is None:
            _check_unsplit(given)
            note_labels(self, labels_of(given.get("x")), training=True)
            batches = Batches(given)
            batches.learn_scale(self)
            if is_new:
                batches.find_classes(self)
            given = given | {"y": with_ids_for_words(self, given.get("y"))}
        else:
            rows = labelled(self, rows, training=True, is_new=is_new)
            if (share := given.get("validation_split")) and held_out is None:
                rows, held_out = rows.hold_out(share)
            data = rows.dataset(
                batch_size=given.get("batch_size") or _BATCH_SIZE,
                shuffle=bool(given.get("shuffle", True)),
                epochs=None if given.get("steps_per_epoch") else 1,
            )
            given = _with_dataset(given, data) | {"validation_split": 0.0, "shuffle": False}
            batches = Batches(given)
            batches.learn_scale(self)
        given = self._with_class_weights(given, batches, rows)
        return given | {"validation_data": self._for_validation(held_out, given)}

    def _with_class_weights(
        self, given: Arguments, batches: Batches, rows: Rows | None
    ) -> Arguments:
        """The arguments with the data to train on, which `class_weight` weighs where it can."""

        def labels() -> Iterable[ByTask]:
            reader = reader_of(rows.labels_alone()) if rows else None
            return all_labels(reader) if reader else batches.labels()

        if (chosen := given.get("class_weight")) is None or (
            isinstance(chosen, dict) and not chosen
        ):
            return given | {"x": batches.data}
        weights = ClassWeights(chosen, self.head, labels)
        if isinstance(data := batches.data, tf.data.Dataset):
            return given | {"x": data.map(weights.weigh), "class_weight": None}
        if isinstance(data, Iterator):
            return given | {"x": (weights.weigh(*batch) for batch in data), "class_weight": None}
        return given | {"x": data, "class_weight": weights.for_keras()}

    def _for_validation(self, held_out: Rows | Arguments | None, given: Arguments) -> object:
        """Keras's `validation_data`."""
        if held_out is None:
            return None
        size = given.get("validation_batch_size") or given.get("batch_size")
        options = {"batch_size": size, "steps": given.get("validation_steps")}
        if isinstance(held_out, Rows):
            return held_out.dataset(batch_size=_scoring_batch_size(options))
        self._check_has_labels(held_out, "validation_data")
        found = self._for_scoring(held_out | options)
        return found["x"] if found.get("y") is None else tuple(map(found.get, _DATA))

    def _for_scoring(self, given: Arguments) -> Arguments:
        """The arguments for Keras's own `evaluate` or `predict`."""
        if (rows := self._rows(given, training=False)) is not None:
            rows = labelled(self, rows, training=False)
            return _with_dataset(given, rows.dataset(batch_size=_scoring_batch_size(given)))
        note_labels(self, labels_of(given.get("x")), training=False)
        return given | {"y": with_ids_for_words(self, given["y"])} if "y" in given else given

    def _rows(self, given: Arguments, training: bool) -> Rows | None:
        """The data among Keras's arguments, if it is for `read`."""
        x, y, weights = map(given.get, _DATA)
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

    def _check_has_labels(self, given: Arguments, argument: str = "x") -> None:
        x, y = given.get("x"), given.get("y")
        if isinstance(x, tf.data.Dataset):
            if y is not None or given.get("sample_weight") is not None:
                raise ValueError(
                    "A dataset holds its own labels and weights, so `y` and `sample_weight` must "
                    "be left out.\nGive them to tfext.data.read, as `label` and `weight`."
                )
            if self.head.needs_labels and not isinstance(x.element_spec, tuple):
                raise ValueError(f"`{argument}` has no labels. Give tfext.data.read its `label`.")
            self._check_batches(x.element_spec, argument)
        elif y is None and self.head.needs_labels and (is_table(x) or is_files(x)):
            fix = "Give `y`" if argument == "x" else f"Give {argument}=(x, y), with `y` as"
            raise ValueError(
                f"Nothing says where the labels of `{argument}` are.\n{fix} the name of their "
                "field, or a label for each row."
            )

    def _check_batches(self, spec: Batch, argument: str) -> None:
        features, labels, _ = keras.utils.unpack_x_y_sample_weight(spec)
        if self._reads_only_columns and not isinstance(features, Mapping):
            raise ValueError(
                f"The features of `{argument}` have no names, and the model reads them by name.\n"
                "Put them in a dict, or make the dataset with tfext.data.read."
            )
        if isinstance(labels, tf.TensorSpec) and labels.shape.rank == 0:
            raise ValueError(f"`{argument}` gives single rows. Call its batch(32) first.")

    def _built_without_a_pass(self, data: object) -> contextlib.AbstractContextManager[None]:
        """Under a strategy Keras builds from a pass of its own, which would drop the first rows."""
        with self.distribute_strategy.scope():
            is_distributed = tf.distribute.has_strategy()
        if not (is_distributed and isinstance(data, tf.data.Dataset)):
            return contextlib.nullcontext()
        build_for(self, data.element_spec)
        return overriding(self, "_maybe_symbolic_build", lambda **_: None)


def _held_out(given: Arguments) -> Arguments | None:
    """`validation_data` as the arguments of `evaluate`. A source alone has the fields of `x`."""
    data = given.get("validation_data")
    if isinstance(data, list) and len(data) == 1 and isinstance(data[0], tuple):
        [data] = data  # As XGBoost's eval_set is written.
    if data is None or (isinstance(data, tuple | list) and not data):
        return None
    is_pair = isinstance(data, tuple) or (isinstance(data, list) and not is_files(data))
    if is_pair and not (isinstance(data, list) and len(data) > 3):
        return dict(zip(_DATA, keras.utils.unpack_x_y_sample_weight(data), strict=True))
    if not (is_pair or is_table(data) or is_files(data)):
        return {"x": data}
    y, weights = given.get("y"), given.get("sample_weight")
    if reader := reader_of(given.get("x")):
        labels, weight = labels_of(given["x"]), reader.spec.weight
        y, weights = labels.get(None, labels), weight and weight.given
    is_named = names_fields(y) or lists_fields(y, data)
    return {
        "x": data,
        "y": y if is_named else None,
        "sample_weight": weights if names_fields(weights) else None,
    }


def _check_unsplit(given: Arguments) -> None:
    is_split = given.get("validation_split") and given.get("validation_data") is None
    if is_split and isinstance(given.get("x"), tf.data.Dataset):
        raise ValueError(
            "`validation_split` cannot cut a dataset.\nGive `fit` the frame or the path itself, or "
            "make two datasets with read(split=(0, 0.8)) and read(split=(0.8, 1))."
        )


def _with_dataset(given: Arguments, dataset: tf.data.Dataset) -> Arguments:
    return {name: value for name, value in given.items() if name not in _DATA} | {"x": dataset}


def _scoring_batch_size(given: Arguments) -> int:
    return given.get("batch_size") or (_BATCH_SIZE if given.get("steps") else _SCORING_BATCH_SIZE)


def _is_column(values: object) -> bool:
    """Whether Arrow takes it: not so a tensor, or a sparse matrix of SciPy's."""
    return not tf.is_tensor(values) and not is_scipy(values)


def _is_numbers(values: Any) -> bool:
    return (isinstance(values, np.ndarray) or is_pandas(values)) and values.dtype.kind in "biuf"


def _by_name(method: Callable[..., Any], args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    signature = inspect.signature(method)
    names = [name for name, each in signature.parameters.items() if each.kind != each.VAR_KEYWORD]
    # `evaluate` has `**kwargs`, for a private argument that `fit` gives it.
    for name in sorted(name for name in kwargs.keys() - names if not name.startswith("_")):
        hint = suggest(_SYNONYMS.get(name, name), names, "arguments")
        if name == "learning_rate":
            hint = "Give it to the function that makes the model, or compile with an optimizer."
        raise TypeError(f"{method.__name__}() has no argument {name!r}. {hint}")
    signature.bind(*args, **kwargs)  # Refuses what Keras would.
    return dict(zip(names, args, strict=False)) | kwargs
