"""Finds, without a GPU, the ops of a graph that could not run on a variable that lives on one.

TensorFlow moves other ops to the CPU by itself, but one that takes a variable must run beside it.
"""

import functools

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

# Their resources are no variables, and are on the CPU anyway.
NOT_ON_VARIABLES = (
    "LookupTable",
    "InitializeTable",
    "Iterator",
    "MultiDeviceIterator",
    "Collective",
)


@functools.cache
def gpu_kernels(op):
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [kernel for kernel in registered if kernel.device_type in ("GPU", "DEFAULT")]


def build_lists_gpu_kernels():
    return any(kernel.device_type == "GPU" for kernel in gpu_kernels("ResourceGather"))


def ops_without_gpu_kernel(*traced):
    """Each such op of some concrete functions or graphs, with its types."""
    graphs = [getattr(each, "graph", each).as_graph_def() for each in traced]
    nodes = [node for graph in graphs for node in graph.node]
    nodes += [node for graph in graphs for each in graph.library.function for node in each.node_def]
    on_variables = [node for node in nodes if takes_variable(node.op)]
    assert on_variables
    return {describe(node) for node in on_variables if not has_gpu_kernel(node)}


def takes_variable(op):
    definition = op_def_registry.get(op)
    inputs = definition.input_arg if definition and not op.startswith(NOT_ON_VARIABLES) else []
    return any(each.type == tf.resource.as_datatype_enum for each in inputs)


def has_gpu_kernel(node):
    return any(
        all(node.attr[c.name].type in c.allowed_values.list.type for c in kernel.constraint)
        for kernel in gpu_kernels(node.op)
    )


def describe(node):
    types = [tf.as_dtype(each.type).name for _, each in sorted(node.attr.items()) if each.type]
    return f"{node.op}({', '.join(types)})"
