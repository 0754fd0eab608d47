"""The arguments of Keras's `fit`, `evaluate` and `predict`: their names, and slips in them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._core import is_table, suggest
from tfext._reading import labels_of, reader_of
from tfext.models._rows import is_files, lists_fields, names_fields

Arguments = dict[str, Any]  # Those of one of the three, by name.
DATA = "x", "y", "sample_weight"
# What `read`, `tfext.fit` and scikit-learn's kind of models call Keras's arguments.
_SYNONYMS = {
    "X": "x",
    "label": "y",
    "weight": "sample_weight",
    "validation": "validation_data",
    "eval_set": "validation_data",
}


def by_name(method: Callable[..., Any], args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    """The arguments of a call of `method`, which has to take them."""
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


def validation_of(given: Arguments) -> Arguments | None:
    """`validation_data` as the arguments of `evaluate`. A source alone has the fields of `x`."""
    data = given.get("validation_data")
    if isinstance(data, list) and len(data) == 1 and isinstance(data[0], tuple):
        [data] = data  # As XGBoost's eval_set is written.
    if data is None:
        return None
    if isinstance(data, tuple) or (isinstance(data, list) and len(data) < 4 and not is_files(data)):
        return dict(zip(DATA, keras.utils.unpack_x_y_sample_weight(data), strict=True))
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


def check_data(given: Arguments, argument: str, needs_labels: bool, needs_names: bool) -> None:
    """Raises for data on which Keras would fail within a graph. `argument` is what gave it."""
    x, y, weights = map(given.get, DATA)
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
    if needs_names and not isinstance(features, Mapping):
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
