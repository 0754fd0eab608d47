"""tf.data's transformations, with functions that are quick to start.

Each new iterator has Grappler optimize each function with all that it calls, which for nested
datasets takes a third of a second. It leaves out a function that is marked as for one device.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from tfext._compat.names import private

Dataset: TypeAlias = tf.data.Dataset
_FUNCTIONS = "tensorflow.python.data.ops.structured_function"
_STRUCTURE = "tensorflow.python.data.util.structure"


def map_each(dataset: Dataset, function: Callable[..., Any]) -> Dataset:
    """`Dataset.map`, whose ops run one after another in the caller's thread."""
    f = _traced(function, dataset.element_spec)
    options = {"f": f.function, "preserve_cardinality": True, "use_inter_op_parallelism": False}
    return _transform(tf.raw_ops.MapDataset, dataset, f, f.output_structure, **options)


def flat_map(dataset: Dataset, function: Callable[..., Dataset]) -> Dataset:
    f = _traced(function, dataset.element_spec)
    spec = f.output_structure.element_spec
    return _transform(tf.raw_ops.FlatMapDataset, dataset, f, spec, f=f.function)


def interleave(dataset: Dataset, function: Callable[..., Dataset], cycle_length: int) -> Dataset:
    f = _traced(function, dataset.element_spec)
    spec = f.output_structure.element_spec
    options = {"f": f.function, "cycle_length": cycle_length, "block_length": 1}
    return _transform(tf.raw_ops.InterleaveDataset, dataset, f, spec, **options)


def take_while(dataset: Dataset, predicate: Callable[..., tf.Tensor]) -> Dataset:
    spec = dataset.element_spec
    f = _traced(predicate, spec)
    return _transform(tf.raw_ops.TakeWhileDataset, dataset, f, spec, predicate=f.function)


def unbatch(dataset: Dataset) -> Dataset:
    """`Dataset.unbatch` of a tuple of vectors, which traces no function."""
    spec = tuple(tf.TensorSpec([], each.dtype) for each in dataset.element_spec)
    return _transform(tf.raw_ops.UnbatchDataset, dataset, None, spec)


def rebatch(dataset: Dataset, size: int | tf.Tensor, drop_remainder: bool = False) -> Dataset:
    """`Dataset.rebatch` of a named tuple of vectors, or of one vector."""
    # TensorFlow's has this step too, so saved iterators name it.
    dataset = map_each(dataset, lambda batch: batch)
    options = {"batch_sizes": tf.cast(size, tf.int64), "drop_remainder": drop_remainder}
    return _transform(tf.raw_ops.RebatchDatasetV2, dataset, None, dataset.element_spec, **options)


def scan(dataset: Dataset, state: tf.Tensor, function: Callable[..., Any]) -> Dataset:
    """`Dataset.scan` with one tensor as the state, whose shape `function` must keep."""
    f = _traced(function, (tf.TensorSpec.from_tensor(state), dataset.element_spec))
    _, spec = f.output_structure
    options = {"f": f.function, "initial_state": [state], "preserve_cardinality": True}
    return _transform(tf.raw_ops.ScanDataset, dataset, f, spec, **options)


def _traced(function: Callable[..., Any], element_spec: object) -> Any:
    return private(_FUNCTIONS, "StructuredFunctionWrapper")(
        tf.autograph.experimental.do_not_convert(function),
        "tfext.data.read",
        input_structure=element_spec,
        defun_kwargs={"experimental_ints_on_device": True},
    )


def _transform(
    op: Callable[..., tf.Tensor], dataset: Dataset, traced: Any, spec: object, **options: object
) -> Dataset:
    if traced:
        options["other_arguments"] = traced.function.captured_inputs
    with tf.device("CPU:0"):
        variant = op(
            input_dataset=tf.data.experimental.to_variant(dataset),
            output_types=private(_STRUCTURE, "get_flat_tensor_types")(spec),
            output_shapes=private(_STRUCTURE, "get_flat_tensor_shapes")(spec),
            **options,
        )
    result = tf.data.experimental.from_variant(variant, spec)
    result.tfext_needs = dataset, traced  # Python owns the functions that they call.
    return result


def passed_on_from(dataset: Dataset) -> Dataset | None:
    """The dataset whose values this one only passes on, as `prefetch` and `cache` do, if any."""
    inputs = private(dataset, "_inputs")()
    return inputs[0] if len(inputs) == 1 and not private(dataset, "_functions")() else None
