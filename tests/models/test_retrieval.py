"""The loss of `two_tower`, and its index."""

import collections

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.layers.test_interactions import softmax_losses
from tests.models.recommenders import CATALOGUE, ITEMS, events, make
from tfext import feature_column as fc


def simple(*query, **options):
    """A model whose columns do not read the item's id."""
    columns = [fc.numeric_column("x", 2), *query], [fc.numeric_column("y", 2)]
    return tfext.models.two_tower(*columns, item_id="id", dimension=3, **options)


def vectors(count, seed=0):
    return np.random.default_rng(seed).normal(size=(count, 2)).astype("float32")


@pytest.mark.versions
def test_the_loss_follows_rewards_weights_and_a_short_last_batch():
    ids, rng = [2**62 + n for n in [0, 1, 0, 2, 3, 0, 1]], np.random.default_rng(0)
    rows = {"x": vectors(7), "y": vectors(7, 1), "id": ids}
    model, (rewards, weights) = simple(learning_rate=0.0), rng.random((2, 7))
    queries, items = model.query_tower({"x": rows["x"]}), model.item_tower({"y": rows["y"]})
    losses = [
        softmax_losses(
            *(x[a:b] for x in (queries.numpy(), items.numpy(), ids)), collections.Counter(ids[:b])
        )
        for a, b in [(0, 5), (5, 7)]
    ]
    logs = model.fit(rows, rewards, sample_weight=weights, batch_size=5, shuffle=False, verbose=0)
    assert_allclose(logs.history["loss"], np.mean(np.hstack(losses) * rewards * weights), rtol=1e-4)


def test_the_scores_are_the_logs_of_the_items_chances():
    """Without the correction, a query that tells nothing would score all items alike."""
    keras.utils.set_random_seed(0)
    chances = np.array([0.6, 0.25, 0.1, 0.04, 0.01])
    rows = {"item": np.random.default_rng(0).choice(5, 12_800, p=chances), "x": np.ones(12_800)}
    item = fc.embedding_column(fc.categorical_column_with_identity("item", 5), 4)
    rate = keras.optimizers.schedules.CosineDecay(0.01, 800)
    options = {"item_id": item, "dimension": 2, "temperature": None, "learning_rate": rate}
    model = tfext.models.two_tower([fc.numeric_column("x")], [item], **options)
    model.fit(rows, batch_size=16, verbose=0)
    found = tf.nn.softmax(model({"item": np.arange(5), "x": np.ones(5)})[:, 0])
    assert_allclose(found, chances, rtol=0.3)


def test_what_cannot_be_learned_from_is_refused():
    model, batch = simple(), {"x": vectors(2), "y": vectors(2), "id": tf.constant(["a", "b"])}
    for change, rewards, message in [
        ({"id": tf.constant(["a", ""])}, None, "A row has 0 values of 'id'"),
        ({"id": tf.ragged.constant([[1], [2, 3]])}, None, "A row has 2 values of 'id'"),
        ({"id": tf.constant([1.0, 2.0])}, None, "'id' is float32"),
        ({}, tf.constant([1.0, -1.0]), "a reward of at least 0"),
    ]:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
            model.compute_loss(batch | change, rewards)
    with pytest.raises(ValueError, match="Leave `metrics` out"):
        model.compile(metrics=["auc"])
    with pytest.raises(ValueError, match="A query column reads 'id'"):
        simple(fc.numeric_column("id"))


def best_by_sorting(model, queries, items, ids, excluded, k):
    scores = model.query_tower(queries).numpy() @ model.item_tower(items).numpy().T
    best = [
        [(ids[at], row[at]) for at in np.argsort(-row) if ids[at] not in without]
        for row, without in zip(scores, excluded, strict=True)
    ]
    none = ("" if isinstance(ids[0], str) else -1), -np.inf
    best = [(each + [none] * k)[:k] for each in best]
    return [[each[0] for each in row] for row in best], [[each[1] for each in row] for row in best]


def found_by(index, queries):
    table = tfext.predict(index, queries).to_pylist()
    return (
        [[row[f"{key}_{n}"] for n in range(index.k)] for row in table] for key in ("id", "score")
    )


@pytest.mark.versions
@pytest.mark.parametrize(
    ("ids", "k"),
    [([2**63 - 1 - n for n in range(6)], 4), (["007", "7", "é", "a b", "x" * 99, "."], 9)],
)
def test_the_index_is_exact_and_leaves_out_what_it_is_told(ids, k, monkeypatch, tmp_path):
    monkeypatch.setattr("tfext.models._index._SCORES_AT_ONCE", 12)
    model, items = simple(), {"y": vectors(6), "id": ids}
    twice = {"y": np.tile(items["y"], (2, 1)), "id": ids * 2}
    model.index(twice, k=k, exclude="seen").save(tmp_path / "index.keras")
    index = keras.saving.load_model(tmp_path / "index.keras")
    unknown = type(ids[0])(5)
    queries = {
        "x": vectors(5, 1),
        "seen": [[], ids[:4], [unknown, ids[2], None, ids[2]], ids, ids[5:]],
    }
    expected = best_by_sorting(
        model, {"x": queries["x"]}, {"y": items["y"]}, ids, queries["seen"], index.k
    )
    found_ids, found_scores = found_by(index, queries)
    assert index.k == min(k, 6) and found_ids == expected[0]
    assert_allclose(found_scores, expected[1], atol=1e-5)


def test_training_on_leaves_an_index_as_it_was():
    model, rows = make("two_tower", hidden_units=[8], dropout=0.5), events()[:40]
    [batch] = tfext.data.read(rows, model.feature_columns)
    index = model.index(CATALOGUE, k=12)
    before = index(batch)
    own = before["score"].numpy()[before["id"].numpy() == batch["item"].numpy()]
    assert_allclose(own, model(batch)[:, 0], atol=1e-5)
    model.train_step(batch)
    assert_array_equal(index(batch)["score"], before["score"])
    assert not np.allclose(model.index(CATALOGUE, k=12)(batch)["score"], before["score"])


def test_ids_in_a_csv_file_have_the_type_that_the_model_reads(tmp_path):
    (tmp_path / "items.csv").write_text(f"id,title\n{2**60 + 1},Up\n7,007\n")
    item = fc.embedding_column(fc.categorical_column_with_hash_bucket("id", 99, tf.int64), 2)
    seen = fc.embedding_column(fc.categorical_column_with_hash_bucket("seen", 99), 2)
    model, query = (
        tfext.models.two_tower([seen], [item], item_id="id"),
        {"seen": tf.constant(["7"])},
    )
    index = model.index(tmp_path / "items.csv", k=2, exclude="seen")
    assert index(query)["id"].numpy().tolist() == [[2**60 + 1, -1]]
    titles = model.index(tmp_path / "items.csv", id="title")(query)["id"]
    assert set(titles.numpy()[0]) == {b"Up", b"007"}


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        (["a", None], "Row 2 of `items`: 'id' is null"),
        ([-1, 4], "Row 1 of `items`: 'id' is null"),
        ([1.0, 2.5], "Row 2 of `items`: 'id' has the value 2.5"),
        (["a", "a"], "The item 'a' comes again in row 2"),
        (pa.array([], pa.int64()), "`items` has no rows"),
    ],
)
def test_items_that_cannot_be_indexed(ids, message):
    items = pa.table({"y": [[1.0, 0.0], [0.0, 1.0]]})[: len(ids)].append_column("id", [ids])
    with pytest.raises(ValueError, match=message):
        simple().index(items)


@pytest.mark.slow
@pytest.mark.parametrize("tables", ["float32", "int8"])
def test_an_exported_index(tables, tmp_path):
    model, rows = make("two_tower"), events()[:20]
    model.fit(events(), verbose=0)
    index = model.index(CATALOGUE, k=10, exclude="item_history")
    tfext.export_saved_model(index, tmp_path / "index", tables=tables)
    [batch] = tfext.data.read(rows, index.feature_columns)
    served = tf.saved_model.load(str(tmp_path / "index"))
    found, expected = served.signatures["serving_default"](**batch), index.predict(rows, verbose=0)
    assert_allclose(found["score"], expected["score"], atol=1e-5 if tables == "float32" else 0.1)
    for row, seen in zip(found["id"].numpy(), rows["item_history"].to_pylist(), strict=True):
        left = {each.encode() for each in ITEMS if each not in seen}
        assert set(row) - {b""} <= left and len(set(row) - {b""}) == min(10, len(left))
    if tables == "float32":
        assert_array_equal(found["id"], expected["id"])
