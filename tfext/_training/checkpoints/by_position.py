"""Checkpoints of a Keras model and its optimizer, whose variables go by their positions."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfext._tables import Table, shard_of, whole_shape
from tfext._training.checkpoints import shard_files
from tfext._training.checkpoints.saved_run import SavedRun, nested
from tfext._training.labels import head_models, head_variables, reset_head
from tfext.layers import (
    all_or_nothing,
    check_fingerprints,
    feature_layers,
    fingerprints,
    finish_load,
    plan_of,
)
from tfext.optimizers import parts_of, state_of


class Position(NamedTuple):
    """How far a run has come."""

    epoch: int = 0  # The whole epochs that are done.
    step: int = 0  # The further steps that are done.
    input_checksum: int = 0


class ByPosition:
    """A run of `fit`, as a `CheckpointFolder` saves and restores it.

    Args:
        model: A built model.
        features: The specs of its features, for `load` to build a model with sharded tables.

    Attributes:
        position: How far the run has come.
        is_final: Whether the weights are the run's result, which no moving average replaces.
    """

    prefix = "ckpt"

    def __init__(self, model: keras.Model, features: Any = None) -> None:
        self._model, self._features = model, features
        self.position, self.is_final = Position(), False
        # Inside a strategy's scope, all workers have to create a variable together.
        self._position = tf.Variable(list(self.position), dtype=tf.int64)

    def shards(self) -> dict[str, tf.Variable]:
        """The variables of which each worker holds other rows, by key."""
        return {key: each for key, each in self._variables().items() if shard_of(each)}

    def write_shards(self, path: str) -> None:
        """Writes this worker's rows of those. Every worker does so before the chief's `write`."""
        shard_files.write(path, self.shards())

    def write(self, path: str) -> None:
        """Writes all that the workers have in common. It needs none of the others."""
        layers = feature_layers(self._model)
        whole = {key: each for key, each in self._variables().items() if not shard_of(each)}
        self._position.assign(list(self.position))
        checkpoint = tf.train.Checkpoint(
            **nested(whole),
            position=self._position,
            meanings=[layer.saved_state.in_checkpoints for layer in layers],
            held=[layer.saved_state.held_objects() for layer in layers],
            notes=_Notes(self._notes()),
        )
        checkpoint.write(path)

    def restore(self, path: str) -> None:
        """Takes the run up where it was saved, or raises an error and changes nothing."""
        saved = SavedRun(path)
        check_rows(self._model, saved)
        position = Position(*saved.value("position").tolist())
        variables = saved.pair(saved.keys("model"), model_variables(self._model))
        variables |= saved.pair(saved.keys("optimizer"), self._model.optimizer.variables)
        saved.check_shards(variables)
        with all_or_nothing(self._model):
            restore_model(self._model, saved, variables)
        self.position, self.is_final = position, saved.notes.get("is_final", False)

    def _variables(self) -> dict[str, tf.Variable]:
        # Metrics are left out: reading them needs all workers, and the rest only one.
        groups = {
            "model": model_variables(self._model),
            "optimizer": self._model.optimizer.variables,
            "head": head_variables(self._model),
        }
        return {
            f"{name}/{position}": variable.value
            for name, group in groups.items()
            for position, variable in enumerate(group)
        }

    def _notes(self) -> dict[str, Any]:
        model, shards = self._model, self.shards()
        keys = {id(variable): key for key, variable in self._variables().items()}
        averages = () if self.is_final else _moving_averages(model)
        notes = {
            "workers": model.distribute_strategy.num_replicas_in_sync if shards else 0,
            "shapes": {key: whole_shape(variable) for key, variable in shards.items()},
            "meanings": fingerprints(model),
            "forms": [layer.plan.inputs.get_state() for layer in feature_layers(model)],
            "classes": [list(each.head.words.items()) for each in head_models(model)],
            "averages": {keys[id(each.value)]: keys[id(mean.value)] for each, mean in averages},
            "is_final": self.is_final,
        }
        if asks_for_shards(model):
            inputs = tf.nest.map_structure(
                lambda spec: keras.KerasTensor(spec.shape, spec.dtype.name), self._features
            )
            notes["inputs"] = keras.saving.serialize_keras_object(inputs)
            notes["tables"] = [
                {
                    "columns": [spec.name for spec in table.specs],
                    "keys": [keys[id(table.variable(suffix))] for suffix in table.suffixes],
                }
                for table in tables_of(model)
            ]
        return notes


class _Notes(tf.train.experimental.PythonState):
    """Takes JSON into a checkpoint."""

    def __init__(self, notes: Mapping[str, Any]) -> None:
        self._text = json.dumps(notes)

    def serialize(self) -> str:
        return self._text

    def deserialize(self, string_value: str) -> None:
        """`SavedRun` reads them before anything is restored."""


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
        each.head = each.head.with_classes(dict(words))
    saved.restore_shards(variables)  # Last, since there is no room for a copy to go back to.


def check_rows(model: keras.Model, saved: SavedRun) -> None:
    """Refuses columns whose rows had other meanings. That needs no weights, and so comes first."""
    described = saved.notes.get("meanings", {})
    check_fingerprints(described.get("rows", described), model)  # Version 2 has only the rows.


def model_variables(model: keras.Model) -> list[keras.Variable]:
    """The variables of the group "model": all but the scales of labels, which came later."""
    apart = set(map(id, head_variables(model)))
    return [variable for variable in model.variables if id(variable) not in apart]


def asks_for_shards(model: keras.Model) -> bool:
    """Whether any layer has `shard_tables=True`, with or without workers to share among."""
    return any(layer.shard_tables for layer in feature_layers(model))


def tables_of(model: keras.Model) -> list[Table]:
    """The tables of all feature layers, each once."""
    tables = [
        rows.table for layer in feature_layers(model) for rows in plan_of(layer).tables.values()
    ]
    return list({id(table.variable()): table for table in tables}.values())


def _moving_averages(model: keras.Model) -> Iterator[tuple[keras.Variable, keras.Variable]]:
    """Each weight that has one, with its moving average. Before the first step none has."""
    for part in parts_of(model.optimizer):
        if part.use_ema and part.iterations.numpy():
            for weight in model.trainable_weights:
                states = state_of(part, weight).values()
                yield from ((weight, s.variable) for s in states if s.initial_value is None)
