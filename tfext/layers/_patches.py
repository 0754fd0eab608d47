"""What Keras and TensorFlow would do wrong with a feature layer's inputs and masks.

Each fault lies outside the layer, so each is mended by wrapping a function, on first need.
"""

import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from tfext._compat import enclosing_graphs, private, wrap
from tfext._core import Field, absent, densify
from tfext.layers._plan import Plan

Original: TypeAlias = Callable[..., Any]
Plans: TypeAlias = Callable[[keras.Layer], list[Plan]]  # Those of the feature layers inside it.

# By model and by the name of its function: its plans, and their conversions when it was made.
_MADE: weakref.WeakKeyDictionary[keras.Model, dict[str, Any]] = weakref.WeakKeyDictionary()
_GRAPHS_WITH_MASKS: weakref.WeakSet[tf.Graph] = weakref.WeakSet()


@functools.cache
def patch_inputs(plans: Plans) -> None:
    """For any feature layer. It acts only on models that hold one."""
    functional = private("keras.src.models.functional", "Functional")
    wrap(functional, "_convert_inputs_to_tensors", functools.partial(_keep_gaps, plans))
    for name in "predict_function", "test_function":
        owner = next(kind for kind in keras.Model.__mro__ if f"make_{name}" in vars(kind))
        wrap(owner, f"make_{name}", functools.partial(_retrace_if_stale, plans, name))


def _keep_gaps(plans: Plans, convert: Original, model: keras.Model, given: list[Any]) -> list[Any]:
    """Keras fills a sparse batch with zeros for a plain `keras.Input`, and zero is an id."""
    converted = convert(model, given)
    for at, (batch, declared) in enumerate(zip(given, model.inputs, strict=False)):
        if not isinstance(batch, tf.SparseTensor) or declared.sparse or batch.dtype == tf.string:
            continue
        reads = list(_reads(plans, model, declared))
        fields = [field for field, _ in reads if field is not None]
        if fields and all(field is not None and is_direct for field, is_direct in reads):
            converted[at] = _for_columns(fields, tf.cast(batch, declared.dtype))
        elif any(field.categorical for field in fields):
            raise ValueError(
                f"Input {declared.name!r} gets sparse ids, and Keras would turn their gaps into "
                "id 0. Declare it with keras.Input(..., sparse=True), or pad the ids with -1."
            )
    return converted


def _reads(
    plans: Plans, model: keras.Model, declared: keras.KerasTensor
) -> Iterator[tuple[Field | None, bool]]:
    """The fields as which an input is read, each with whether it arrives there unchanged.

    None stands for a layer without columns that reads the input itself.
    """
    derived = {id(declared)}
    for _, nodes in sorted(private(model, "_nodes_by_depth").items(), reverse=True):
        for node in nodes:
            arguments = keras.tree.flatten_with_path([node.arguments.args, node.arguments.kwargs])
            read = [(path[-1], each) for path, each in arguments if id(each) in derived]
            is_layer = isinstance(node.operation, keras.Layer)
            inside = plans(node.operation) if read and is_layer else []
            for key, each in read:
                known = [plan.raw.fields for plan in inside]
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


def _retrace_if_stale(
    plans: Plans, name: str, make: Original, model: keras.Model, force: bool = False
) -> Any:
    """Training or loading may have told a layer to convert features that it took as they came."""
    made = _MADE.setdefault(model, {})
    is_new = force or name not in made
    inside, before = (plans(model), None) if is_new else made[name]
    made[name] = inside, [plan.inputs.conversions() for plan in inside]
    return make(model, force or (not is_new and before != made[name][1]))


@functools.cache
def patch_empty_sparse_batches() -> None:
    """For a layer under several replicas, of which some get no row of a small last batch."""
    wrap(tf.SparseTensorSpec, "_from_compatible_tensor_list", _allow_no_rows)


def _allow_no_rows(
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


@functools.cache
def patch_recurrent_layers() -> None:
    """For `SequenceFeatures`, whose masks these layers read."""
    for kind in keras.layers.LSTM, keras.layers.GRU:
        wrap(kind, "inner_loop", _without_cudnn)
    if tuple(map(int, keras.version().split(".")[:2])) >= (3, 16):
        # 3.16.0 has them use a mask and then drop it, so that the next layer reads the padding.
        for kind in keras.layers.RNN, keras.layers.Bidirectional, keras.layers.TimeDistributed:
            kind.supports_masking = property(_passes_masks, keras.Layer.supports_masking.fset)


def _passes_masks(layer: keras.Layer) -> bool:
    return True


def note_mask() -> None:
    """Says that the graph being traced has a mask in which a row may have no step."""
    if not tf.executing_eagerly():  # Where Keras itself turns from cuDNN for such a batch.
        _GRAPHS_WITH_MASKS.add(tf.compat.v1.get_default_graph())


def _without_cudnn(
    loop: Original,
    layer: keras.layers.RNN,
    sequences: tf.Tensor,
    initial_state: Any,
    mask: Any,
    training: bool = False,
) -> Any:
    """cuDNN refuses a row without steps, and gives padded steps other values than a CPU does."""
    graphs = (graph for graph, _ in enclosing_graphs())
    if mask is None or layer.use_cudnn != "auto" or _GRAPHS_WITH_MASKS.isdisjoint(graphs):
        return loop(layer, sequences, initial_state, mask, training)
    mask = keras.tree.flatten(mask)[0]
    return keras.layers.RNN.inner_loop(layer, sequences, initial_state, mask, training)
