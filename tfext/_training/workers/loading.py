"""Fills a model from a checkpoint of `fit`: for `load`, and for a run that resumes."""

import os
from collections.abc import Callable, Mapping

import keras
import tensorflow as tf

from tfext._compat import all_layers, build_on
from tfext._core import one_of
from tfext._tables import (
    QUANTIZED,
    QuantizedTable,
    Table,
    TableFactory,
    quantized_tables,
)
from tfext._training.checkpoints.folder import CheckpointFolder
from tfext._training.checkpoints.saved_run import SavedRun
from tfext._training.model import head_models, head_variables, reset_head, take_classes
from tfext.layers import (
    check_fingerprints,
    feature_layers,
    finish_load,
    plan_of,
    tables_from,
)
from tfext.optimizers import follow_weights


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
    Sharded tables are read a piece at a time. After training with `use_ema`, the weights are the
    moving averages, as they are when `fit` returns.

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
    if (saved := SavedRun.newest(CheckpointFolder(checkpoint_dir))) is None:
        raise FileNotFoundError(f"{os.fspath(checkpoint_dir)!r} holds no checkpoint of fit.")
    if tables == "float32":
        model = make_model()
    elif optimizer:
        raise ValueError(f"A model with tables={tables!r} cannot train. Leave `optimizer` out.")
    elif tf.distribute.has_strategy():
        raise ValueError(f"tables={tables!r} is for one process. Load outside a strategy's scope.")
    else:
        with tables_from(_quantizing(saved, tables)):
            model = make_model()
    with model.distribute_strategy.scope():
        _build(model, saved, optimizer)
    _restore(model, saved, tables, optimizer)
    return model


def _quantizing(saved: SavedRun, tables: str) -> TableFactory:
    if "tables" not in saved.notes:
        raise ValueError(
            f"{saved.path!r} is of a run without shard_tables=True. Load it as it is, and give "
            f"tables={tables!r} to export_saved_model."
        )
    known = {table["columns"][0] for table in saved.notes["tables"]}
    return quantized_tables(tables, known)


def _build(model: keras.Model, saved: SavedRun, optimizer: bool) -> None:
    if "inputs" in saved.notes and not all(layer.built for layer in all_layers(model)):
        build_on(model, keras.saving.deserialize_keras_object(saved.notes["inputs"]))
    if not model.built:
        raise ValueError(
            f"Model {model.name!r} has no weights yet. Have make_model call it on a batch."
        )
    for layer in feature_layers(model):
        plan_of(layer)
    if optimizer and not model.compiled:
        raise ValueError("With optimizer=True, make_model must compile the model.")
    if optimizer and not model.optimizer.built:
        model.optimizer.build(model.trainable_variables)


def _restore(model: keras.Model, saved: SavedRun, tables: str, optimizer: bool) -> None:
    check_rows(model, saved)
    quantized = [] if tables == "float32" else _quantized_tables(model, saved)
    apart = {id(table.variable(suffix)) for table, _ in quantized for suffix in table.suffixes}
    variables = saved.pair(
        [key for key in saved.keys("model") if not any(key in keys for _, keys in quantized)],
        [variable for variable in model_variables(model) if id(variable.value) not in apart],
    )
    if optimizer:
        variables |= saved.pair(saved.keys("optimizer"), model.optimizer.variables)
    restore_model(model, saved, variables, has_saved_layout=not quantized)
    averages = saved.notes.get("averages", {})
    for key in averages.keys() & variables.keys():
        variables[key].assign(saved.value(averages[key]))
    for table, [key, *_] in quantized:
        for ids, rows in saved.rows(averages.get(key, key)):
            table.write(ids, rows)
    if not optimizer:
        follow_weights(model.weights)


def _quantized_tables(model: keras.Model, saved: SavedRun) -> list[tuple[Table, list[str]]]:
    """Each quantized table, with the keys of the variables that it stands for, the rows first."""
    tables, notes = tables_of(model), saved.notes["tables"]
    ours = [([spec.name for spec in t.specs], [t.height, t.dimension]) for t in tables]
    if ours != (theirs := [(each["columns"], saved.shapes[each["keys"][0]]) for each in notes]):
        raise saved.mismatch(f"Its tables are {theirs}, and the model's are {ours}.")
    pairs = zip(tables, notes, strict=True)
    return [(table, each["keys"]) for table, each in pairs if isinstance(table, QuantizedTable)]


def restore_model(
    model: keras.Model,
    saved: SavedRun,
    variables: Mapping[str, tf.Variable],
    has_saved_layout: bool = True,
) -> None:
    """Restores these variables, and all that the model knows beside its variables.

    Args:
        model: The model.
        saved: The checkpoint.
        variables: By their keys in it.
        has_saved_layout: Whether the model's tables lie in the same variables as the saved ones.
    """
    layers, scales = feature_layers(model), saved.keys("head")
    held = [layer.saved_state.held_objects() for layer in layers]
    has_held = any(key.startswith("held/") for key in saved.shapes)  # Not in format version 1.
    if has_held and not any(held):
        raise saved.mismatch("It has the state of a custom column, and the model has none.")
    if scales:
        variables = {**variables, **saved.pair(scales, head_variables(model))}
    else:  # Format versions 1 and 2 have none.
        reset_head(model)
    layouts = [layer.saved_state.in_checkpoints for layer in layers] if has_saved_layout else []
    saved.restore_whole(variables, meanings=layouts, held=held if has_held else [])
    finish_load(model)
    check_fingerprints(saved.notes.get("meanings", {}), model)
    for layer, forms in zip(layers, saved.notes.get("forms", ()), strict=False):
        layer.plan.inputs.set_state(forms)
    for each, words in zip(head_models(model), saved.notes.get("classes", ()), strict=False):
        take_classes(each, dict(words))
    saved.restore_shards(variables)  # Last, since there is no room for a copy to go back to.


def check_rows(model: keras.Model, saved: SavedRun) -> None:
    """Refuses columns whose rows had other meanings. That needs no weights, and so comes first."""
    described = saved.notes.get("meanings", {})
    check_fingerprints(described.get("rows", described), model)  # Version 2 has only the rows.


def model_variables(model: keras.Model) -> list[keras.Variable]:
    """The variables of the group "model": all but the scales of labels, which came later."""
    apart = set(map(id, head_variables(model)))
    return [variable for variable in model.variables if id(variable) not in apart]


def tables_of(model: keras.Model) -> list[Table]:
    """The tables of all feature layers, each once."""
    tables = [
        rows.table for layer in feature_layers(model) for rows in plan_of(layer).tables.values()
    ]
    return list({id(table.variable()): table for table in tables}.values())
