"""The export, from a model to a folder."""

import contextlib
import functools
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from google.protobuf.message import DecodeError

from tfext._compat import all_layers, private, without_gpu_ops
from tfext._core import atomic_write, features_in, files_in, form_of, one_of, read_bytes, real_path
from tfext._examples import Dtypes
from tfext._tables import QUANTIZED
from tfext._training import DESCRIPTION_FILE, GRAPH_FILE
from tfext.export._features import served_features
from tfext.export._model import TracedModel
from tfext.export._requests import Requests
from tfext.export._resources import module_to_save
from tfext.export._signatures import Signature, function_for_predict, signatures_of
from tfext.export._warm_up import WARM_UP_FILE, has_our_warm_up, write_warm_up
from tfext.layers import InputSpec

_SAVED = re.compile(r"(saved_model|fingerprint)\.pb|variables/variables\.(index|data-\d+-of-\d+)")


def export_saved_model(
    model: keras.Model,
    path: str | os.PathLike[str],
    *,
    like: object = None,
    example_dtypes: Dtypes | None = None,
    keep_empty: bool = False,
    context: Iterable[str] = (),
    keep: Iterable[str] = (),
    tables: str = "float32",
) -> None:
    """Writes a SavedModel that needs neither tfext nor any vocabulary file.

    Its signature "serving_default" takes one padded tensor per feature, and "serving_examples"
    takes `examples`, serialized `tf.Example`s. Both hand each feature to the model as it arrived
    in training (dense, sparse or ragged, and in that dtype), so both predict what the model did.
    Outputs keep their keys, or are named "output_0" and so on. Where the model allows them, there
    are also "classification", "regression" and, for a server that pads, "serving_with_lengths".
    `tfext.predict` takes the folder in the place of the model.

    >>> model = keras.Sequential([tfext.layers.DenseFeatures([fc.numeric_column("km")])])
    >>> _ = model({"km": tf.constant([[1.0]])})
    >>> tfext.export_saved_model(model, "served/1")
    >>> served = tf.saved_model.load("served/1")
    >>> served.signatures["serving_default"](km=[[2.5]])["output_0"].numpy()
    array([[2.5]], dtype=float32)

    Args:
        model: A Sequential, functional or subclassed Keras 3 model over a dict of features.
        path: The folder to write, which may be a URI such as `s3://bucket/shop/1`. An earlier
            export there is replaced, and files that were added to it stay.
        like: A batched dataset or one batch, to show how features arrive. None of its values
            is read. With it, the export also gets warm-up requests, of a made-up row. A subclassed
            model needs it if it reads features that no column reads.
        example_dtypes: `tf.int64` or `tf.float32` for each key that the `tf.Example`s store in
            another type than its column's. Values are converted where nothing is lost.
        keep_empty: Makes "" and -1 in a `tf.Example` values for a cross or a custom column. They
            are so without it if they were in training, unless that was before tfext 0.4.
        context: The features that a request sends once, as one row beside those of its candidates.
            "serving_examples" takes them as one more `tf.Example`, named `context`.
        keep: The features to return beside the outputs. One that the model does not read has the
            type that `like` or `example_dtypes` gives it, and is otherwise a string.
        tables: "float16" halves the tables. "int8", with a scale for each row, nearly quarters
            them. The model itself stays as it is.

    Raises:
        ValueError: The model has no weights yet or needs Python or a GPU, or `path` holds
            something other than an earlier export.
    """
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"Expected a Keras 3 model, but got a {kind}.")
    if not model.built:
        raise ValueError(f"Model {model.name!r} is not built. Train, load or call it first.")
    one_of("tables", tables, ["float32", *QUANTIZED])
    forms = None
    if like is not None:
        forms = {key: InputSpec(*form_of(each)) for key, each in features_in(like).items()}
    with draft_folder(path) as draft, tempfile.TemporaryDirectory() as scratch:
        with without_gpu_ops(model):
            offered, optional = served_features(model, forms)
            traced = TracedModel(model, offered, optional, tables)
            requests = Requests(
                traced.features, forms, example_dtypes or {}, keep_empty, context, keep
            )
            signatures = signatures_of(model, traced, requests)
            score_rows, description = function_for_predict(model, traced)
        functions = {name: each.function for name, each in signatures.items()}
        check_servable(functions["serving_default"].graph.as_graph_def())
        attributes = [value for layer in all_layers(model) for value in vars(layer).values()]
        saved = [each for each in (*functions.values(), score_rows) if each is not None]
        root = module_to_save(saved, attributes + traced.lookup_tables, scratch)
        root.score_rows = score_rows
        tf.saved_model.save(root, draft, functions)
        _declare_methods_and_shapes(draft, signatures)
        description.write(draft)
        if like is not None:
            write_warm_up(draft, requests, signatures)


@contextlib.contextmanager
def draft_folder(path: str | os.PathLike[str]) -> Iterator[str]:
    """Gives a new local folder for a SavedModel, whose files go to `path` if the block succeeds.

    They replace only the files of an earlier export.
    """
    name = os.fsdecode(path).rstrip("/")
    if not name:
        raise ValueError("path is empty. Name the folder to write, such as 'served/1'.")
    path = real_path(name)
    graphs = (GRAPH_FILE, f"{GRAPH_FILE}txt")  # A server loads nothing until it sees one.
    replaces = functools.partial(_earlier_files, path)
    with atomic_write(path, replaces=replaces, last=graphs) as draft:
        yield draft
        if WARM_UP_FILE in files_in(path) and not has_our_warm_up(path):
            Path(draft, WARM_UP_FILE).unlink(missing_ok=True)  # The user's own serve better.


def _earlier_files(path: str, files: set[str]) -> set[str]:
    """The files that an earlier export wrote. Refuses a folder that holds no such export."""
    assets = _assets(path) if GRAPH_FILE in files else None
    if assets is None:
        raise ValueError(
            f"{path!r} exists and is not a SavedModel that export_saved_model wrote. "
            f"Export to a new folder, such as {path + '/1'!r}."
        )
    ours = {name for name in files if _SAVED.fullmatch(name) or name in assets}
    ours |= files & {DESCRIPTION_FILE}
    if WARM_UP_FILE in files and has_our_warm_up(path):
        ours.add(WARM_UP_FILE)
    return ours


def _assets(path: str) -> set[str] | None:
    """The assets of the graph in a folder, if export_saved_model wrote it."""
    with contextlib.suppress(DecodeError):
        for graph in _parsed(read_bytes(f"{path}/{GRAPH_FILE}")).meta_graphs:
            if {"serving_default", "serving_examples"} <= graph.signature_def.keys():
                return {f"assets/{asset.filename}" for asset in graph.asset_file_def}
    return None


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


def _declare_methods_and_shapes(folder: str, signatures: Mapping[str, Signature]) -> None:
    """Gives each saved signature its method, and tells clients the shapes of its inputs."""
    file = Path(folder, GRAPH_FILE)
    saved = _parsed(file.read_bytes())
    for name, signature in signatures.items():
        declared = saved.meta_graphs[0].signature_def[name]
        declared.method_name = signature.method
        for key, shape in signature.shapes.items():
            declared.inputs[key].tensor_shape.CopyFrom(tf.TensorShape(shape).as_proto())
    file.write_bytes(saved.SerializeToString(deterministic=True))


def _parsed(serialized: bytes) -> Any:
    return private("tensorflow.core.protobuf.saved_model_pb2", "SavedModel").FromString(serialized)
