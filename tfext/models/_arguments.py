"""From the arguments of a ready model's `fit`, `evaluate` and `predict` to those of Keras's own.

A frame or files become a dataset from `read`. Anything else goes to Keras as it is.
"""

import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._core import is_pandas, is_table, suggest
from tfext._reading import labels_of, reader_of
from tfext._training import (
    ByTask,
    HeadModel,
    LabelSample,
    check_and_take_classes,
    prepare_labels,
    with_ids_for_words,
)
from tfext.models._class_weights import ClassWeights
from tfext.models._rows import (
    LabelledRows,
    LabelledTable,
    as_table,
    file_rows,
    is_files,
    is_scipy,
    lists_fields,
    names_fields,
)
from tfext.optimizers import steps_taken

Arguments = dict[str, Any]  # Those that a user has given one of the three methods, by name.
_SIGNATURES = {
    "fit": inspect.signature(keras.Model.fit),
    "evaluate": inspect.signature(keras.Model.evaluate),
    "predict": inspect.signature(keras.Model.predict),
}
_DATA = "x", "y", "sample_weight"
_BATCH_SIZE = 32  # As Keras has it. The losses that it reports for several tasks depend on this.
_PREDICTING_BATCH_SIZE = 512  # The scores are the same at any size, and small batches are slow.
# What `read`, `tfext.fit` and scikit-learn's kind of models call Keras's arguments.
_SYNONYMS = {
    "X": "x",
    "label": "y",
    "weight": "sample_weight",
    "validation": "validation_data",
    "eval_set": "validation_data",
}


def named_arguments(method: str, args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    """The arguments of a call of Keras's `method`, all by name. Raises for any that it lacks."""
    _self, *parameters = _SIGNATURES[method].parameters.values()
    names = [each.name for each in parameters if each.kind != each.VAR_KEYWORD]
    # `evaluate` has `**kwargs`, for a private argument that `fit` gives it.
    if unknown := [name for name in kwargs.keys() - names if not name.startswith("_")]:
        name = min(unknown)
        hint = suggest(_SYNONYMS.get(name, name), names, "arguments")
        if name == "learning_rate":
            hint = "Give it to the function that makes the model, or compile with an optimizer."
        raise TypeError(f"{method}() has no argument {name!r}. {hint}")
    _SIGNATURES[method].bind(None, *args, **kwargs)  # Refuses what Keras would.
    return dict(zip(names, args, strict=False)) | kwargs


def prepare_fit(model: HeadModel, given: Arguments) -> Arguments:
    """Teaches the model its classes and its labels' scales, and returns the arguments of `fit`."""
    _check_data(model, given)
    is_new = not steps_taken(model.optimizer)
    held_out: LabelledRows | Arguments | None = _validation_arguments(given)
    # For a table or files, this also counts the labels and gives the model its classes.
    if rows := _rows_for_read(model, given, training=True, is_new=is_new):
        if (share := given.get("validation_split")) and held_out is None:
            rows, held_out = rows.hold_out(share)
        data = rows.dataset(
            batch_size=given.get("batch_size") or _BATCH_SIZE,
            shuffle=bool(given.get("shuffle", True)),
            epochs=None if given.get("steps_per_epoch") else 1,
        )
        given = _with_dataset(given, data) | {"validation_split": 0.0, "shuffle": False}
    steps = (given.get("steps_per_epoch") or math.inf) * max(given.get("epochs", 1), 1)
    sample = LabelSample(given["x"], given.get("y"), given.get("sample_weight"), steps)
    sample.teach_scale(model)
    if is_new and not rows:
        sample.teach_classes(model)

    def labels() -> Iterator[ByTask]:
        return (LabelSample(rows.labels_alone()) if rows else sample).labels()

    weights = ClassWeights(given.get("class_weight"), model.head, labels)
    return given | {
        **weights.arguments_for(sample.data),
        "y": with_ids_for_words(model, given.get("y")),
        "validation_data": _validation_data(model, held_out, given),
    }


def prepare_evaluate(model: HeadModel, given: Arguments) -> Arguments:
    _check_data(model, given)
    return _prepare_scoring(model, given, _BATCH_SIZE)


def prepare_predict(model: HeadModel, given: Arguments) -> Arguments:
    batch_size = _BATCH_SIZE if given.get("steps") else _PREDICTING_BATCH_SIZE
    return _prepare_scoring(model, given, batch_size)


def _prepare_scoring(model: HeadModel, given: Arguments, batch_size: int) -> Arguments:
    if rows := _rows_for_read(model, given, training=False):
        return _with_dataset(given, rows.dataset(batch_size=given.get("batch_size") or batch_size))
    if "y" in given:
        return given | {"y": with_ids_for_words(model, given["y"])}
    return given


def _check_data(model: HeadModel, given: Arguments, argument: str = "x") -> None:
    """Raises for data on which Keras would fail within a graph. `argument` is what gave it."""
    x, y, weights = map(given.get, _DATA)
    needs_labels = model.head.needs_labels
    if x is None:
        raise ValueError(f"`{argument}` is None. Give a frame, a path or a dataset.")
    if y is None and needs_labels and (is_table(x) or is_files(x) or isinstance(x, list)):
        fix = "Give `y`" if argument == "x" else f"Give {argument}=(x, y), with `y` as"
        raise ValueError(
            f"Nothing says where the labels of `{argument}` are.\n{fix} the name of their field, "
            "or a label for each row."
        )
    if not isinstance(x, tf.data.Dataset):
        return
    features, labels, _ = keras.utils.unpack_x_y_sample_weight(x.element_spec)
    if y is not None or weights is not None:
        raise ValueError(
            "A dataset holds its own labels and weights, so `y` and `sample_weight` must be left "
            "out.\nGive them to tfext.data.read, as `label` and `weight`."
        )
    if labels is None and needs_labels:
        raise ValueError(f"`{argument}` has no labels. Give tfext.data.read its `label`.")
    if _reads_only_columns(model) and not isinstance(features, Mapping):
        raise ValueError(
            f"The features of `{argument}` have no names, and the model reads them by name.\n"
            "Put them in a dict, or make the dataset with tfext.data.read."
        )
    if isinstance(labels, tf.TensorSpec) and labels.shape.rank == 0:
        raise ValueError(f"`{argument}` gives single rows. Call its batch(32) first.")
    if given.get("validation_split") and given.get("validation_data") is None:
        raise ValueError(
            "`validation_split` cannot cut a dataset.\nGive `fit` the frame or the path itself, or "
            "make two datasets with read(split=(0, 0.8)) and read(split=(0.8, 1))."
        )


def _reads_only_columns(model: HeadModel) -> bool:
    """False if the user has overridden `call` or `logits`, which may then read any feature."""
    methods = type(model).call, type(model).logits
    return all(method.__module__.startswith("tfext.") for method in methods)


def _rows_for_read(
    model: HeadModel, given: Arguments, *, training: bool, is_new: bool = False
) -> LabelledRows | None:
    """The rows of a table or of files, or None for other data.

    Either way it checks the labels and, in training, gives the model its classes.
    """
    x, y, weights = map(given.get, _DATA)
    columns, tasks = model.feature_columns, list(model.head.tasks)
    if is_files(x):
        rows = file_rows(x, y, weights, columns, tasks)
    elif (table := _table_for_read(model, x)) is not None:
        labelled = LabelledTable(table, y, weights, columns, tasks)
        if training:
            labelled.refuse_label_among_features()
        rows = labelled.rows
    elif isinstance(y, str):
        raise ValueError(
            f"`y` names the field {y!r}, so `x` must be a frame, a dict of arrays or a "
            "path.\nBeside tensors, give the labels themselves."
        )
    else:
        check_and_take_classes(model, labels_of(x), training)
        return None
    labels = prepare_labels(model, rows.labels, rows.count, training=training, is_new=is_new)
    return dataclasses.replace(rows, labels=labels)


def _table_for_read(model: HeadModel, x: object) -> object:
    """`x` as a table for `read`, or None if Keras should have it."""
    if _reads_only_columns(model):
        x = as_table(x, model.feature_columns)
    if not isinstance(x, Mapping):
        return x if is_table(x) else None
    if not all(isinstance(key, str) and _is_column(values) for key, values in x.items()):
        return None
    return x if _reads_only_columns(model) or not all(map(_is_numbers, x.values())) else None


def _is_column(values: object) -> bool:
    """Whether Arrow takes the values: not so a tensor, or a sparse matrix of SciPy's."""
    return not tf.is_tensor(values) and not is_scipy(values)


def _is_numbers(values: Any) -> bool:
    return (isinstance(values, np.ndarray) or is_pandas(values)) and values.dtype.kind in "biuf"


def _with_dataset(given: Arguments, dataset: tf.data.Dataset) -> Arguments:
    return {name: value for name, value in given.items() if name not in _DATA} | {"x": dataset}


def _validation_arguments(given: Arguments) -> Arguments | None:
    """`validation_data` as the arguments of `evaluate`. A source alone has the fields of `x`."""
    data = given.get("validation_data")
    if isinstance(data, list) and len(data) == 1 and isinstance(data[0], tuple):
        [data] = data  # As XGBoost's eval_set is written.
    if data is None:
        return None
    if isinstance(data, tuple) or (isinstance(data, list) and len(data) < 4 and not is_files(data)):
        return dict(zip(_DATA, keras.utils.unpack_x_y_sample_weight(data), strict=True))
    if not (isinstance(data, list) or is_table(data) or is_files(data)):
        return {"x": data}
    y, weights = given.get("y"), given.get("sample_weight")
    if reader := reader_of(given.get("x")):
        labels, weight = labels_of(given["x"]), reader.spec.weight
        y, weights = labels.get(None, labels), weight and weight.given
    return {
        "x": data,
        "y": y if names_fields(y) or lists_fields(y, data) else None,
        "sample_weight": weights if names_fields(weights) else None,
    }


def _validation_data(
    model: HeadModel, held_out: LabelledRows | Arguments | None, given: Arguments
) -> object:
    if held_out is None:
        return None
    size = given.get("validation_batch_size") or given.get("batch_size") or _BATCH_SIZE
    if isinstance(held_out, LabelledRows):
        return held_out.dataset(batch_size=size)
    _check_data(model, held_out, "validation_data")
    found = _prepare_scoring(model, held_out, size)
    return found["x"] if found.get("y") is None else tuple(map(found.get, _DATA))
