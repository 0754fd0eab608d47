"""A layer in two stages: features to ids on the host, and ids to vectors anywhere."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from tfext._columns import as_given, lineage, parent_columns
from tfext._core import missing_feature
from tfext.layers import _packing
from tfext.layers._plan import Piece, Prepared

if TYPE_CHECKING:
    from tfext.layers._base import FeatureLayer


def check_splittable(layer: "FeatureLayer") -> None:
    if not layer._fuse:
        raise ValueError(f"Layer {layer.name!r} cannot be split with fuse=False. Leave it out.")
    for column in layer._raw.lineage:
        if column.encoder().vocabulary:
            raise ValueError(
                f"Layer {layer.name!r} cannot be split: column {column.name!r} admits ids in the "
                "training step, which the input pipeline runs ahead of. Give it a layer of its own."
            )
    looked_up = {source.name for group in layer._groups() for source in group.sources}
    columns = layer._columns.own
    parents = [parent for column in columns for parent in parent_columns(column)]
    for column in lineage([*(c for c in columns if c.name not in looked_up), *parents]):
        if layer._state._trains(as_given(column)):
            raise ValueError(
                f"Layer {layer.name!r} cannot be split: column {column.name!r} would run in the "
                "input pipeline, where its variables cannot train. Give it a layer of its own."
            )


def to_ids(layer: "FeatureLayer", features: Any, training: bool | None) -> dict[str, tf.Tensor]:
    """Everything that needs no table, as dense numbers whose first axis is the batch."""
    if training is None and (asking := [c for c in layer._raw.lineage if c.encoder().drops]):
        raise ValueError(
            f"Column {asking[0].name!r} gives other ids in training, and the input pipeline cannot "
            "tell when that is. Call to_ids(features, training=True) for the data to train on, "
            "and to_ids(features, training=False) for all other data."
        )
    packed: dict[str, tf.Tensor] = {}
    with layer._batch(layer._raw.select(features), training) as batch:
        prepared = layer._prepare(batch)
        for number, group in enumerate(layer._groups()):
            own = _packing.pack(batch.encode(group.sources), group)
            packed |= {f"{key}_{number}": value for key, value in own.items()}
        if prepared.pieces:
            packed["dense"] = tf.concat(layer._plan.in_order(prepared.pieces), 1)
    packed = {key: _as_bits(value) for key, value in packed.items()}
    if prepared.lengths is not None:
        leading = tf.stack([tf.size(prepared.lengths, tf.int64), prepared.steps])
        for key, value in packed.items():
            shape = tf.concat([leading, tf.shape(value, tf.int64)[1:]], 0)
            packed[key] = tf.ensure_shape(tf.reshape(value, shape), [None, None, value.shape[1]])
        packed["lengths"] = prepared.lengths
    return {layer._id_prefix() + key: value for key, value in packed.items()}


def select(layer: "FeatureLayer", ids: Any) -> dict[str, Any]:
    """This layer's part of a dict of ids."""
    keys = (
        [key for key in ids if key.startswith(layer._id_prefix())]
        if isinstance(ids, Mapping)
        else []
    )
    if not keys:
        raise ValueError(
            f"Layer {layer.name!r} is the second stage of a split, and got none of its ids. Map "
            "the features through the first stage, layer.split()[0]."
        )
    return {key: ids[key] for key in keys}


def from_ids(layer: "FeatureLayer", ids: Mapping[str, tf.Tensor]) -> Prepared:
    """The pieces of the layer's output, for what `to_ids` gave."""
    packed = {key.removeprefix(layer._id_prefix()): value for key, value in ids.items()}
    lengths, steps = packed.pop("lengths", None), None
    if lengths is not None:
        steps = tf.shape(next(iter(packed.values())), tf.int64)[1]
        packed = {key: _by_step(value) for key, value in packed.items()}
    pieces = []
    for number, group in enumerate(layer._groups()):
        if f"ids_{number}" not in packed:
            raise missing_feature(f"{layer._id_prefix()}ids_{number}", ids)
        own = {k.rpartition("_")[0]: v for k, v in packed.items() if k.endswith(f"_{number}")}
        if "weights" in own:
            own["weights"] = tf.bitcast(own["weights"], tf.float32)
        pieces.append(_packing.embed(own, group))
    looked_up = {name for piece in pieces for name in piece.names}
    if widths := {k: width for k, width in layer._plan.widths().items() if k not in looked_up}:
        dense = tf.bitcast(packed["dense"], tf.float32)
        pieces.append(Piece(list(widths), tf.reshape(dense, [-1, sum(widths.values())])))
    return Prepared(pieces, lengths, steps)


def _as_bits(value: tf.Tensor) -> tf.Tensor:
    """Floats travel as integers, which a model under a mixed policy does not halve."""
    return tf.bitcast(value, tf.int32) if value.dtype == tf.float32 else value


def _by_step(value: tf.Tensor) -> tf.Tensor:
    return tf.reshape(value, [-1, value.shape[2] or tf.shape(value)[2]])
