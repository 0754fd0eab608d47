"""Makes a model from a checkpoint of `fit`."""

import os
from collections.abc import Callable

import keras
import tensorflow as tf

from tfext._compat.models import all_layers, build_on
from tfext._core.arguments import one_of
from tfext._tables import (
    QUANTIZED,
    QuantizedTable,
    Table,
    TableFactory,
    fingerprints,
    quantized_tables,
)
from tfext.distribute import _notes
from tfext.distribute._saved import Saved, newest
from tfext.layers import plan_of, tables_from


def load(
    make_model: Callable[[], keras.Model],
    checkpoint_dir: str | os.PathLike[str],
    *,
    tables: str = "float32",
    optimizer: bool = False,
) -> keras.Model:
    """A model with the weights of the newest checkpoint that `fit` wrote.

    In one process it is an ordinary model, to call, save or export, however many workers trained
    it. Inside a strategy's scope, called by every worker, it is sharded as its layers ask.
    Sharded tables are read a piece at a time.

    Args:
        make_model: Makes the model as it was made for training, with new columns and layers.
        checkpoint_dir: The folder that `fit` was given.
        tables: With "float16" or "int8", the float32 tables are never made, and the model is
            only to score and export. The run must have had `shard_tables=True`.
        optimizer: Whether to restore the optimizer's state too.

    >>> columns = [fc.categorical_column_with_hash_bucket("page", 1000)]
    >>> def make_model():
    ...     return tfext.models.linear(columns, shard_tables=True)
    >>> input_fn = tfext.data.make_input_fn(pa.table({"page": ["a"], "y": [1]}), columns, label="y")
    >>> _ = tfext.distribute.fit(make_model(), input_fn, checkpoint_dir="run", verbose=0)
    >>> tfext.export_saved_model(tfext.distribute.load(make_model, "run", tables="int8"), "served")
    """
    if isinstance(make_model, keras.Layer) or not callable(make_model):
        raise TypeError(
            "make_model must be a function that makes the model, such as `lambda: "
            f"tfext.models.dnn(columns)`, but got a {type(make_model).__name__}."
        )
    one_of("tables", tables, ["float32", *QUANTIZED])
    if (saved := newest(os.fspath(checkpoint_dir))) is None:
        raise FileNotFoundError(f"{os.fspath(checkpoint_dir)!r} holds no checkpoint of fit.")
    if tables == "float32":
        model = make_model()
    elif optimizer:
        raise ValueError(f"A model with tables={tables!r} cannot train. Leave `optimizer` out.")
    elif tf.distribute.has_strategy():
        raise ValueError(f"tables={tables!r} is for one process. Load outside a strategy's scope.")
    else:
        with tables_from(_smaller(saved, tables)):
            model = make_model()
    with model.distribute_strategy.scope():
        _build(model, saved, optimizer)
    _restore(model, saved, tables, optimizer)
    return model


def _smaller(saved: Saved, tables: str) -> TableFactory:
    if not saved.notes:
        raise ValueError(
            f"{saved.path!r} is of a run without shard_tables=True. Load it as it is, and give "
            f"tables={tables!r} to export_saved_model."
        )
    known = {table["columns"][0] for table in saved.notes["tables"]}
    return quantized_tables(tables, known)


def _build(model: keras.Model, saved: Saved, optimizer: bool) -> None:
    if saved.notes and not all(layer.built for layer in all_layers(model)):
        build_on(model, keras.saving.deserialize_keras_object(saved.notes["inputs"]))
    if not model.built:
        raise ValueError(
            f"Model {model.name!r} has no weights yet. Have make_model call it on a batch."
        )
    forms = iter(saved.notes.get("forms", ()))  # An export feeds features as training did.
    for layer in _notes.feature_layers(model):
        plan_of(layer)
        layer.plan.inputs.set_state(next(forms, None))
    if optimizer and not model.compiled:
        raise ValueError("With optimizer=True, make_model must compile the model.")
    if optimizer and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)


def _restore(model: keras.Model, saved: Saved, tables: str, optimizer: bool) -> None:
    fingerprints.check(saved.notes.get("meanings", {}), _notes.meanings(model))
    smaller = [] if tables == "float32" else _smaller_tables(model, saved)
    apart = {id(table.variable(suffix)) for table, _ in smaller for suffix in table.suffixes}
    variables = saved.pair(
        [key for key in saved.keys("model") if not any(key in keys for _, keys in smaller)],
        [variable for variable in model.variables if id(variable.value) not in apart],
    )
    if optimizer:
        variables |= saved.pair(saved.keys("optimizer"), model.optimizer.variables)
    layers = _notes.feature_layers(model)
    meanings = [] if smaller else [layer._row_meanings for layer in layers]
    saved.restore(
        variables, meanings=meanings, held=[layer.saved_state.held_objects() for layer in layers]
    )
    for table, keys in smaller:
        for ids, rows in saved.rows(keys[0]):
            table.write(ids, rows)
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization) and layer.weights:
            layer.finalize_state()  # It computes with copies of its weights.


def _smaller_tables(model: keras.Model, saved: Saved) -> list[tuple[Table, list[str]]]:
    """Each with the keys of the variables that it stands for, the rows first."""
    tables, notes = _notes.tables_of(model), saved.notes["tables"]
    ours = [([part.name for part in t.specs], [t.height, t.dimension]) for t in tables]
    if ours != (theirs := [(each["columns"], saved.shapes[each["keys"][0]]) for each in notes]):
        raise saved.mismatch(f"Its tables are {theirs}, and the model's are {ours}.")
    pairs = zip(tables, notes, strict=True)
    return [(table, each["keys"]) for table, each in pairs if isinstance(table, QuantizedTable)]
