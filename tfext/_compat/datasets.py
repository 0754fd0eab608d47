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
    options = {"preserve_cardinality": True, "use_inter_op_parallelism": False}
    return _transform(tf.raw_ops.MapDataset, dataset, function, False, **options)


def flat_map(dataset: Dataset, function: Callable[..., Dataset]) -> Dataset:
    return _transform(tf.raw_ops.FlatMapDataset, dataset, function, True)


def interleave(dataset: Dataset, function: Callable[..., Dataset], cycle_length: int) -> Dataset:
    lengths = {"cycle_length": cycle_length, "block_length": 1}
    return _transform(tf.raw_ops.InterleaveDataset, dataset, function, True, **lengths)


def _transform(
    op: Callable[..., tf.Tensor],
    dataset: Dataset,
    function: Callable[..., Any],
    flattens: bool,
    **options: object,
) -> Dataset:
    traced = private(_FUNCTIONS, "StructuredFunctionWrapper")(
        tf.autograph.experimental.do_not_convert(function),
        "tfext.data.read",
        dataset=dataset,
        defun_kwargs={"experimental_ints_on_device": True},
    )
    spec = traced.output_structure.element_spec if flattens else traced.output_structure
    with tf.device("CPU:0"):
        variant = op(
            input_dataset=tf.data.experimental.to_variant(dataset),
            other_arguments=traced.function.captured_inputs,
            f=traced.function,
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
