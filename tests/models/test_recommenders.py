"""What `dcn`, `din` and `two_tower` share with the other ready models, and what `din` adds."""

import functools

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfext
from tests.models.recommenders import CATALOGUE, ITEMS, events, label_of, make
from tfext import feature_column as fc

NAMES = ["dcn", "din", "two_tower"]
SOME = events().sort_by("at").take([0, 1, *range(50, 600, 50)])  # Histories of all lengths.
each_model = pytest.mark.parametrize("name", NAMES)


@functools.cache
def trained(name):
    """Shared by the tests, which leave it as it is."""
    keras.utils.set_random_seed(0)
    model = make(name, learning_rate=0.02)
    model.fit(events(), label_of(name), batch_size=64, epochs=8, verbose=0)
    return model


def batch_of(rows, model):
    [batch] = tfext.data.read(rows, model.feature_columns, batch_size=len(rows))
    return batch


def scores(model, rows):
    return model(batch_of(rows, model)).numpy()[:, 0]


def with_each_item(rows):
    pairs = [row | item for row in rows.to_pylist() for item in CATALOGUE.to_pylist()]
    return pa.Table.from_pylist(pairs, rows.schema)


def padded(row):
    """One row's features as a request has them, with a step of padding at each end."""
    stars = [np.nan if each is None else each for each in row["stars_history"]]
    return {
        "user": tf.constant([[row["user"]]], tf.int64),
        "item": tf.constant([[row["item"]]]),
        "price": tf.constant([[row["price"]]]),
        "item_history": tf.constant([["", *row["item_history"], ""]]),
        "stars_history": tf.constant([[0, *stars, np.nan]], tf.float32),
    }


@each_model
def test_it_learns_what_each_user_likes(name):
    rows = events(seed=1)[:100]
    best = scores(trained(name), with_each_item(rows)).reshape(100, -1).argmax(1)
    assert np.mean(best % 3 == rows["user"].to_numpy() % 3) > 0.8


@each_model
def test_neither_the_route_nor_padding_nor_other_rows_change_a_score(name, tmp_path):
    model, rows = trained(name), SOME
    assert {0, 5} <= {len(each) for each in rows["item_history"].to_pylist()}
    assert [None] in [each[-1:] for each in rows["stars_history"].to_pylist()]
    alone = [model(padded(row)).numpy().item() for row in rows.to_pylist()]
    pq.write_table(rows, tmp_path / "rows.parquet")
    assert_allclose(scores(model, rows), alone, atol=1e-5)
    from_file = tfext.predict(model, tmp_path / "rows.parquet", batch_size=5)
    assert_allclose(from_file["score"], alone, atol=1e-5)


@pytest.mark.versions
@each_model
def test_a_saved_model_has_its_loss_and_its_optimizer(name, tmp_path):
    rows, losses = events()[:50], []
    trained(name).save(tmp_path / "m.keras")
    loaded, second = keras.saving.load_model(tmp_path / "m.keras"), make(name, learning_rate=0.02)
    second.load_weights(tmp_path / "m.keras")
    for model in trained(name), loaded, second:
        batch = batch_of(rows, model)
        labels = tf.constant(rows["liked"].to_numpy(), tf.float32)
        losses.append(model.compute_loss(batch, labels, model(batch), training=False))
        assert model.optimizer.iterations.numpy() == 80
    assert_allclose(losses, losses[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in NAMES), ("dcn", {"cross_rank": 3})]
)
def test_a_warm_start_follows_new_items_and_a_new_column(name, options):
    old, rows = make(name, **options) if options else trained(name), events()[:50]
    new = make(name, ["new", *ITEMS[::-1]], [fc.numeric_column("at")], **options)
    report = tfext.warm_start(new, old)
    assert (report["item_shared_embedding"].kept, report["item_shared_embedding"].new) == (12, 1)
    assert_allclose(scores(new, rows), scores(old, rows), atol=1e-5)
    if name == "two_tower":
        assert_allclose(new.negatives.counts, old.negatives.counts)


@pytest.mark.slow
@each_model
@pytest.mark.parametrize(("tables", "tolerance"), [("float32", 1e-5), ("int8", 0.1)])
def test_an_export_scores_candidates_for_one_context(name, tables, tolerance, tmp_path):
    model = trained(name)
    context = ["user", "item_history", *["stars_history"] * (name == "din")]
    tfext.export_saved_model(model, tmp_path / "m", context=context, tables=tables)
    served = tf.saved_model.load(str(tmp_path / "m"))
    candidates = {
        key: tf.constant(values)[:, None] for key, values in CATALOGUE.to_pydict().items()
    }
    expected = scores(model, with_each_item(SOME)).reshape(len(SOME), -1)
    for row, own in zip(SOME.to_pylist(), expected, strict=True):
        request = {key: padded(row)[key] for key in context} | candidates
        found = served.signatures["serving_default"](**request)["output_0"][:, 0]
        assert_allclose(found, own, atol=tolerance)


@pytest.mark.slow
def test_they_load_in_a_fresh_process(tmp_path, run_python):
    models = {name: trained(name) for name in NAMES}
    models["index"] = models["two_tower"].index(CATALOGUE, k=1, exclude="item_history")
    pq.write_table(events()[:9], tmp_path / "rows.parquet")
    for name, model in models.items():
        model.save(tmp_path / f"{name}.keras")
    run_python(
        f"import keras, tfext\nfor name in {list(models)}:\n"
        "    model = keras.saving.load_model(f'{name}.keras')\n"
        "    tfext.predict(model, 'rows.parquet', to=f'{name}.parquet')"
    )
    for name, model in models.items():
        expected = tfext.predict(model, events()[:9])["score"]
        assert_allclose(pq.read_table(tmp_path / f"{name}.parquet")["score"], expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dcn", "din"])
def test_several_tasks(name):
    keras.utils.set_random_seed(0)
    model = make(name, task={"liked": "binary", "stars": "regression"}, learning_rate=0.02)
    labels = {"liked": "liked", "stars": "stars"}
    logs = model.fit(events(), labels, batch_size=64, epochs=10, verbose=0).history
    assert logs["liked_auc"][-1] > 0.9 and logs["stars_mae"][-1] < 0.2


@pytest.mark.slow
@each_model
def test_mixed_precision(name):
    keras.config.set_dtype_policy("mixed_float16")
    try:
        model = make(name)
    finally:
        keras.config.set_dtype_policy("float32")
    losses = model.fit(events(), label_of(name), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0] and scores(model, events()).dtype == np.float32


@pytest.mark.filterwarnings("ignore:The override .*query")
def test_a_config_reaches_their_own_settings():
    overrides = ["*/cross_layers=3", "*/cross_rank=2", "*/attention_units=5", "*/counters=99"]
    overrides += ["*/query/hidden_units=[7]", "*/query/user/dimension=2", "*/temperature=None"]
    config = tfext.Config({"learning_rate": 0.5}, overrides=overrides)
    dcn, din, towers = (make(name, config=config) for name in NAMES)
    assert (
        dcn.hidden.get_layer("cross").kernels.shape == (3, 13, 2) and din.body.attention.units == 5
    )
    assert towers.query_tower.stack.layers[0].kernel.shape == (6, 7)
    assert (len(towers.item_tower.stack.layers), towers.item_tower.length) == (1, None)
    assert towers.negatives.counters == 99
    assert [float(each.optimizer.learning_rate) for each in (dcn, din, towers)] == [0.5] * 3


def test_only_new_tables_without_an_initializer_start_small():
    a, b, c, d = (fc.categorical_column_with_identity(key, 50) for key in "abcd")
    own, new, in_use = (
        fc.embedding_column(b, 2, initializer=tf.ones),
        *(fc.shared_embeddings([each], 2)[0] for each in (c, d)),
    )
    earlier = tfext.layers.DenseFeatures([in_use]).get_table(in_use)
    tables = tfext.models.dcn([fc.embedding_column(a, 2), own, new, in_use]).deep.get_tables()
    largest = [np.abs(each).max() for each in tables.values()]
    assert max(largest[0], largest[2]) <= 0.05 and largest[1] == 1
    assert_allclose(tables[in_use.name], earlier)


def pair(key, dimension):
    sequence = fc.sequence_categorical_column_with_identity(f"{key}s", 5)
    return fc.shared_embeddings([sequence, fc.categorical_column_with_identity(key, 5)], dimension)


def test_din_pairs_by_position_whatever_the_names_and_lengths():
    (zs, z), (bs, b) = pair("z", 2), pair("b", 3)
    model = tfext.models.din(
        [z], history=[zs, bs, fc.sequence_numeric_column("a")], candidate=[z, b]
    )
    model.body.attention.weigh.set_weights([np.zeros((32, 1)), np.zeros(1)])
    of_z, of_b = (model.body.candidate.get_table(column) for column in (z, b))
    rows = pa.table({"z": [1, 0], "b": [2, 0], "zs": [[3], [0] * 4], "bs": [[4, 0], []]})
    rows = rows.append_column("a", [[[6.0, 2.0, 50.0], [1.0]]])
    item, interest = np.hstack([of_z[1], of_b[2]]), np.hstack([of_z[3], of_b[4] + of_b[0], 8]) / 2
    for some in rows[:1], rows:
        found = model.body(batch_of(some, model))[0]
        assert_allclose(found, np.hstack([item, interest, item * interest[:5]]), atol=1e-6)
    assert model.deep is None


def test_din_refuses_columns_that_cannot_pair():
    (zs, z), (bs, b) = pair("z", 2), pair("b", 3)
    for history, candidate, message in [
        ([bs, zs], [z, b], "'bs_shared_embedding' in `history` pairs with 'z_shared_embedding'"),
        ([zs], [z, b], "They have 2 and 1"),
        ([zs], [], "They have 0 and 1"),
        ([z], [zs], "is a sequence"),
    ]:
        with pytest.raises(ValueError, match=message):
            tfext.models.din([], history=history, candidate=candidate)
