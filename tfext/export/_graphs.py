"""What is checked in, and added to, the graphs that TensorFlow writes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfext._compat import private
from tfext.export._methods import method_of
from tfext.export._shapes import Shape

GRAPH_FILE = "saved_model.pb"


def parsed(serialized: bytes) -> Any:
    return private("tensorflow.core.protobuf.saved_model_pb2", "SavedModel").FromString(serialized)


def check_servable(graph: tf.compat.v1.GraphDef) -> None:
    """Refuses a graph with ops that need Python or a GPU."""
    for node in [*graph.node, *(node for f in graph.library.function for node in f.node_def)]:
        if "PyFunc" in node.op:
            raise ValueError(
                f"The export calls Python in {node.name!r}, which a model server cannot. Replace "
                "tf.py_function and tf.numpy_function with TensorFlow ops."
            )
        if node.op.startswith(("Cudnn", "Nccl")):
            raise ValueError(
                f"The export holds the op {node.op} in {node.name!r}, which runs only on a GPU. If "
                "the model has a tf.function of its own around a recurrent layer, remove that "
                "decorator, or give the layer use_cudnn=False."
            )


def declare(folder: str, shapes: Mapping[str, Mapping[str, Shape]]) -> None:
    """Gives each signature its method, and tells clients the shapes of its inputs."""
    file = Path(folder, GRAPH_FILE)
    saved = parsed(file.read_bytes())
    for name, inputs in shapes.items():
        signature = saved.meta_graphs[0].signature_def[name]
        signature.method_name = method_of(name)
        for key, shape in inputs.items():
            signature.inputs[key].tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    file.write_bytes(saved.SerializeToString(deterministic=True))
