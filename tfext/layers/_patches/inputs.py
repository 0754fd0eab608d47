"""The patches for what Keras and TensorFlow do wrong with a model's inputs and masks."""

import weakref
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import (
    Original,
    enclosing_graphs,
    private,
)
from tfext._core import Feature, Field, absent, densify
from tfext.layers._base import feature_layers, has_feature_layer

_GRAPHS_WITH_MASKS: weakref.WeakSet[tf.Graph] = weakref.WeakSet()


def ignore_extra_keys(standardize: Original, model: keras.Model, inputs: object) -> object:
    """Lets a functional model have features to spare, as Keras 3.16 does.

    Earlier versions pair a dict's values with the inputs by position, so that one extra key feeds
    every later feature to its neighbour (keras-team/keras 23258).
    """
    declared = private(model, "_inputs_struct")
    if not (isinstance(inputs, dict) and isinstance(declared, dict)):
        return standardize(model, inputs)
    if inputs.keys() > declared.keys() and has_feature_layer(model):
        inputs = {key: inputs[key] for key in declared}
    return standardize(model, inputs)


def allow_unread_inputs(
    connect: Original, model: keras.Model, *args: object, **kwargs: object
) -> None:
    """Lets a functional model have an input that no column reads, as Keras 3.16 does."""
    try:
        connect(model, *args, **kwargs)
    except ValueError as error:  # This check comes last, so the model is complete.
        if str(error) != "`inputs` not connected to `outputs`" or not has_feature_layer(model):
            raise


def keep_for_columns(convert: Original, model: keras.Model, given: list[object]) -> list[object]:
    """Keeps from Keras's conversion the batches that only feature layers can convert."""
    pairs = enumerate(zip(given, model.inputs, strict=False))
    kept = {at: x for at, (batch, to) in pairs if (x := _kept(model, to, batch)) is not None}
    stand_ins = {at: tf.zeros([0], model.inputs[at].dtype) for at in kept}
    converted = convert(model, [stand_ins.get(at, batch) for at, batch in enumerate(given)])
    return [kept.get(at, batch) for at, batch in enumerate(converted)]


def _kept(model: keras.Model, declared: keras.KerasTensor, batch: Any) -> Feature | None:
    """What the columns get in place of Keras's form of a batch, or None if that form is right.

    Keras cannot cast between numbers and text, which a cross or a derived feature takes alike. And
    for a plain `keras.Input` it fills a sparse batch with zeros, which are ids.
    """
    if not tf.is_tensor(batch):
        return None
    is_other_kind = (batch.dtype == tf.string) != (declared.dtype == "string")
    is_sparse = isinstance(batch, tf.SparseTensor) and batch.dtype != tf.string
    if not (is_other_kind or (is_sparse and not declared.sparse)):
        return None
    reads = list(_reads(model, declared))
    fields = [field for field, _ in reads if field is not None]
    if fields and all(field is not None and is_direct for field, is_direct in reads):
        return batch if is_other_kind else _for_columns(fields, tf.cast(batch, declared.dtype))
    if not is_other_kind and any(field.categorical for field in fields):
        raise ValueError(
            f"Input {declared.name!r} gets sparse ids, and Keras would turn their gaps into "
            "id 0. Declare it with keras.Input(..., sparse=True), or pad the ids with -1."
        )
    return None


def _reads(model: keras.Model, declared: keras.KerasTensor) -> Iterator[tuple[Field | None, bool]]:
    """The fields as which an input is read, each with whether it arrives there unchanged.

    None stands for a layer without columns that reads the input itself.
    """
    derived = {id(declared)}
    for _, nodes in sorted(private(model, "_nodes_by_depth").items(), reverse=True):
        for node in nodes:
            arguments = keras.tree.flatten_with_path([node.arguments.args, node.arguments.kwargs])
            read = [(path[-1], each) for path, each in arguments if id(each) in derived]
            is_layer = isinstance(node.operation, keras.Layer)
            inside = feature_layers(node.operation) if read and is_layer else []
            for key, each in read:
                known = [layer.plan.raw.fields for layer in inside]
                names = [key] if isinstance(key, str) else [declared.name]
                fields = [found[name] for found in known for name in names if name in found]
                yield from ((field, each is declared) for field in fields)
                if each is declared and not fields:
                    yield None, True
            if read and not inside:
                derived.update(map(id, node.outputs))


def _for_columns(fields: list[Field], batch: tf.SparseTensor) -> tf.Tensor | tf.SparseTensor:
    """A cross goes on getting a dense batch, whose ids differ from those of a sparse one."""
    if not any(field.crossed for field in fields):
        return batch
    if numbers := [field for field in fields if field.shape is not None]:
        return densify(numbers[0], batch)
    return tf.sparse.to_dense(tf.sparse.reorder(batch), absent(batch.dtype))


def allow_no_rows(
    unpack: Original, spec: tf.SparseTensorSpec, tensors: list[tf.Tensor]
) -> tf.SparseTensor:
    """A dataset carries a sparse batch row by row, and TensorFlow cannot put no rows together."""
    rank = spec.shape.rank
    if rank is None or rank < 2 or spec.shape.as_list()[0]:
        return unpack(spec, tensors)

    def one_empty_row() -> tf.Tensor:
        indices, shape = tf.zeros([0, rank - 1], tf.int64), tf.zeros([rank - 1], tf.int64)
        row = tf.SparseTensor(indices, tf.zeros([0], spec.dtype), shape)
        return tf.io.serialize_sparse(row, tf.variant)[None]

    has_rows = tf.size(tensors[0]) > 0
    batch = unpack(spec, [tf.cond(has_rows, lambda: tensors[0], one_empty_row)])
    rows, *others = tf.unstack(batch.dense_shape, rank)
    sizes = [
        found if size is None else size
        for size, found in zip(spec.shape.as_list()[1:], others, strict=True)
    ]
    shape = tf.stack([rows * tf.cast(has_rows, tf.int64), *sizes])
    return tf.SparseTensor(batch.indices, batch.values, shape)


def passes_masks(layer: keras.Layer) -> bool:
    """Keras 3.16.0 has recurrent layers drop their mask, so that the next one reads the padding."""
    return True


def note_mask() -> None:
    """Says that the graph being traced has a mask in which a row may have no step."""
    if not tf.executing_eagerly():  # Where Keras itself turns from cuDNN for such a batch.
        _GRAPHS_WITH_MASKS.add(tf.compat.v1.get_default_graph())


def without_cudnn(
    loop: Original,
    layer: keras.layers.RNN,
    sequences: tf.Tensor,
    initial_state: object,
    mask: object,
    training: bool = False,
) -> object:
    """cuDNN refuses a row without steps, and gives padded steps other values than a CPU does."""
    graphs = (graph for graph, _ in enclosing_graphs())
    if mask is None or layer.use_cudnn != "auto" or _GRAPHS_WITH_MASKS.isdisjoint(graphs):
        return loop(layer, sequences, initial_state, mask, training)
    mask = keras.tree.flatten(mask)[0]
    return keras.layers.RNN.inner_loop(layer, sequences, initial_state, mask, training)
