import keras
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfext
from tests.export.cases import ITEMS, RANKED, USER, Ranker, called
from tests.serving import batch, examples
from tfext import feature_column as fc
from tfext.layers import DenseFeatures

Invalid = tf.errors.InvalidArgumentError


@pytest.mark.slow
@pytest.mark.parametrize("layout, fuse", [("dense", True), ("sparse", False), ("ragged", True)])
def test_scores_equal_those_of_the_repeated_form(layout, fuse, tmp_path):
    model = Ranker(fuse)
    expected = model(batch(RANKED, layout))
    tfext.export_saved_model(model, tmp_path, context=USER, keep=["id", "user"])
    served = tf.saved_model.load(tmp_path)
    by_tensors = served.signatures["serving_default"]
    by_examples = served.signatures["serving_examples"]
    for found in (
        by_tensors(**batch([USER], "dense"), **batch(ITEMS, "dense")),
        by_examples(context=examples([USER]), examples=examples(ITEMS)),
    ):
        assert_allclose(found["output_0"], expected, atol=1e-6)
        assert found["id"].numpy().tolist() == [[b"i1"], [b"i2"], [b"i3"]]
        assert found["user"].numpy().tolist() == [[b"ann"]] * 3
    assert_allclose(
        served.signatures["regression"](examples(RANKED))["outputs"], expected, atol=1e-6
    )
    new = USER | {"seen": [], "tags": [] if layout != "dense" else USER["tags"]}
    expected = model(batch([new | ITEMS[0], RANKED[1]], layout))[:1]
    found = by_examples(context=examples([new]), examples=examples(ITEMS[:1]))
    assert_allclose(found["output_0"], expected, atol=1e-6)


def rows_gathered(path, request):
    """How many rows of 8 numbers a server's session reads from its variables."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        found = tf.compat.v1.saved_model.load(session, ["serve"], str(path)).signature_def
        inputs, outputs = found["serving_default"].inputs, found["serving_default"].outputs
        options, notes = tf.compat.v1.RunOptions(trace_level=3), tf.compat.v1.RunMetadata()
        feeds = {inputs[key].name: value for key, value in request.items()}
        session.run(outputs["output_0"].name, feeds, options, notes)
    rows = {}
    for node in notes.step_stats.dev_stats[0].node_stats:
        if "= ResourceGather(" in node.timeline_label and node.output:
            rows[node.node_name] = node.output[0].tensor_description.shape.dim[0].size
    return sorted(rows.values())


@pytest.mark.versions
def test_context_is_looked_up_once_unless_the_model_changes_it(tmp_path):
    columns = [fc.embedding_column(fc.categorical_column_with_identity(k, 9), 8) for k in "abc"]
    inputs = {key: keras.Input((1,), dtype="int64", name=key) for key in "abc"}
    model = keras.Model(inputs, DenseFeatures(columns)(inputs | {"b": inputs["b"] + inputs["c"]}))
    tfext.export_saved_model(model, tmp_path, context=["a", "b"])
    request = {"a": [[1]], "b": [[2]], "c": [[0], [1], [2], [3], [4]]}
    assert rows_gathered(tmp_path, request) == [1, 2 * 5]

    served = tf.saved_model.load(tmp_path)
    whole = {key: tf.broadcast_to(tf.constant(v, tf.int64), [5, 1]) for key, v in request.items()}
    assert_allclose(served.signatures["serving_default"](**request)["output_0"], model(whole))
    with pytest.raises(Invalid, match=r"'a' has shape \[5, 1\].*send it once"):
        served.signatures["serving_default"](**whole)
    serve = served.signatures["serving_examples"]
    for context, candidate, words in [
        ([{"a": [1]}], {"b": [2], "c": [0]}, "'b' was sent in the wrong record.*`context`"),
        ([{"a": [1], "c": [0]}], {}, "'c' was sent in the wrong record.*`examples`"),
        ([{"a": [1]}] * 2, {"c": [0]}, r"'context' has shape \[2\]"),
    ]:
        with pytest.raises(Invalid, match=words):
            serve(context=examples(context), examples=examples([candidate]))


def test_refusals(tmp_path):
    tags = fc.weighted_categorical_column(fc.categorical_column_with_identity("tags", 3), "w")
    features = batch([{"tags": [1], "w": [2.0]}], "dense")
    model = called(features, DenseFeatures([fc.indicator_column(tags)]))
    for context, words in [
        (["tag"], "context names 'tag'.*Did you mean 'tags'"),
        ("tags", "'w' weighs 'tags'. Put both"),
        (["tags", "w"], "every feature"),
    ]:
        with pytest.raises(ValueError, match=words):
            tfext.export_saved_model(model, tmp_path / "served", context=context)
