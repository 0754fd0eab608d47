"""The export, from a model to a folder."""

import os
import tempfile
from collections.abc import Iterable

import keras
import tensorflow as tf

from tfext._compat import all_layers, without_gpu_ops
from tfext._core import features_in, form_of, one_of
from tfext._examples import Dtypes
from tfext._tables import QUANTIZED
from tfext.export import _warm_up
from tfext.export._files import check_servable, declare, drafted
from tfext.export._interface import interface_of, served_features
from tfext.export._model import TracedModel
from tfext.export._resources import captured_by
from tfext.export._rows import rows_function
from tfext.export._signatures import Signatures
from tfext.layers import InputSpec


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
    shown = None
    if like is not None:
        shown = {key: InputSpec(*form_of(each)) for key, each in features_in(like).items()}
    with drafted(path) as draft, tempfile.TemporaryDirectory() as scratch:
        with without_gpu_ops(model):
            traced = TracedModel(model, *served_features(model, shown), tables)
            dtypes = example_dtypes or {}
            interface = interface_of(traced.features, shown, context, keep, dtypes, keep_empty)
            signatures = Signatures(traced, interface).all()
            score_rows, description = rows_function(model, traced)
        functions = {name: each.function for name, each in signatures.items()}
        check_servable(functions["serving_default"].graph.as_graph_def())
        held = [value for layer in all_layers(model) for value in vars(layer).values()]
        everything = [*functions.values(), *filter(None, [score_rows])]
        root = captured_by(everything, held + traced.lookup_tables, scratch)
        root.score_rows = score_rows
        tf.saved_model.save(root, draft, functions)
        declare(draft, {name: each.shapes for name, each in signatures.items()})
        description.write(draft)
        if like is not None:
            _warm_up.write(draft, interface, signatures)
