"""What sharding does without a second process: owners, first values, `load` and `predict`."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfext
from tests.distribute import sharded_models as models
from tests.distribute.runs import assert_same_state, state
from tests.fixtures import write_sharded
from tfext import distribute
from tfext import feature_column as fc
from tfext._tables import Shard, sharded

ROWS, DIMENSION = 270_001, 8  # More than is made at once.


@pytest.mark.parametrize(("workers", "height"), [(2, 7), (3, 1000), (8, 8), (64, 10**10 + 1)])
def test_every_id_has_one_place(workers, height):
    ids = np.arange(max(0, height - 1000), height)
    shares = [Shard(rank, workers, height) for rank in range(workers)]
    owners, rows = map(np.asarray, shares[0].place(ids))
    assert rows.max() == shares[0].size - 1
    held = np.stack([share.ids(rows[0], share.size) for share in shares])
    np.testing.assert_array_equal(held[owners, rows - rows[0]], ids)


def test_the_owners_are_those_of_saved_checkpoints():
    owners, _ = Shard(0, 3, 10**12).place([0, 1, 2, 3, 4, 5, 6, 1000, 10**11])
    assert owners.numpy().tolist() == [0, 1, 2, 0, 1, 2, 1, 1, 0]


@pytest.mark.parametrize("workers", [2, 3, 8, 64])
def test_neither_the_most_frequent_ids_nor_multiples_pile_up(workers):
    def counts(ids):
        return np.bincount(Shard(0, workers, 2**40).place(ids)[0], minlength=workers)

    assert set(counts(np.arange(3 * workers))) == {3}
    for stride in 2, workers, 10, 1000, 1024, 100_000, 2**16, 2**20:
        assert counts(np.arange(500 * workers) * stride).max() < 500 * 1.2


def first_values(initializer, start=5, **options):
    """The table that three workers make between them."""
    ids = fc.categorical_column_with_identity("id", ROWS)
    part = fc.embedding_column(ids, DIMENSION, initializer=initializer, **options).lookup().spec
    table = np.full((ROWS, DIMENSION), np.nan, np.float32)
    for rank in range(3):
        for own, rows in sharded.initial_pieces(part, start, Shard(rank, 3, ROWS + 9)):
            assert len(own) <= ROWS // 3 + 1
            table[own.numpy() - start] = rows
    return table, part.initializer((ROWS, DIMENSION)).numpy()


@pytest.mark.versions
@pytest.mark.parametrize(
    "initializer",
    [
        None,
        keras.initializers.GlorotUniform(seed=1),
        keras.initializers.HeNormal,
        tf.random_uniform_initializer(1, 2, seed=0),
        tf.compat.v1.truncated_normal_initializer(stddev=0.1),
        tf.compat.v1.glorot_normal_initializer(),
    ],
)
def test_random_first_values_are_drawn_as_for_the_whole_and_repeat_no_row(initializer):
    table, whole = first_values(initializer)
    levels = [0.01, 0.25, 0.5, 0.75, 0.99]
    np.testing.assert_allclose(
        np.quantile(table, levels), np.quantile(whole, levels), atol=whole.std() / 50
    )
    assert len(np.unique(table[:, :2].copy().view(np.int64))) > ROWS - 5


@pytest.mark.parametrize(
    "make",
    [
        keras.initializers.Ones,
        tf.zeros_initializer,
        lambda: keras.initializers.Constant(3),
        lambda: keras.initializers.Constant(np.arange(ROWS * 8.0).reshape(ROWS, 8)),
        lambda: tf.constant_initializer(np.arange(ROWS * 8.0)),
    ],
)
def test_constant_first_values_are_those_of_the_whole(make):
    np.testing.assert_array_equal(*first_values(make()))


class Counting(keras.initializers.RandomNormal):
    def __call__(self, shape, dtype=None):
        return tf.cumsum(tf.ones(shape))


@pytest.mark.parametrize("initializer", [Counting(), keras.initializers.Orthogonal(), tf.ones])
def test_first_values_that_exist_only_whole_are_refused(initializer):
    with pytest.raises(ValueError, match="'id_embedding' cannot be sharded with its initializer"):
        first_values(initializer)
    with pytest.raises(ValueError, match="its ckpt_to_load_from.* set_table"):
        first_values(None, ckpt_to_load_from="old", tensor_name_in_ckpt="table")


def test_the_flag_changes_nothing_in_one_process(tmp_path):
    plain, flagged = models.ready(shard_tables=False), models.ready()
    assert_same_state(state(flagged), state(plain), tolerance=0)
    assert "shard_tables" not in plain.deep.get_config()
    flagged.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.wide.get_config()["shard_tables"] and loaded.deep.get_config()["shard_tables"]
    np.testing.assert_array_equal(loaded(models.everything()), plain(models.everything()))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    model, folder = models.sequential(), tmp_path_factory.mktemp("run")
    distribute.fit(model, models.input_fn, checkpoint_dir=folder, verbose=0)
    return model, folder


@pytest.mark.versions
def test_load_builds_the_model_and_gives_it_the_saved_weights(trained):
    model, folder = trained
    loaded = distribute.load(models.sequential, folder, optimizer=True)
    assert_same_state(state(loaded), state(model), tolerance=0)
    assert loaded.layers[0].plan.inputs.specs == model.layers[0].plan.inputs.specs != {}
    assert not distribute.load(models.sequential, folder).optimizer.built
    halved = distribute.load(models.sequential, folder, tables="float16")
    table = model.layers[0].get_table("item_embedding")
    np.testing.assert_array_equal(halved.layers[0].get_table("item_embedding"), np.float16(table))
    np.testing.assert_allclose(halved(models.everything()), model(models.everything()), atol=1e-3)


def test_a_model_with_smaller_tables_does_not_replace_a_keras_file(trained, tmp_path):
    (path := tmp_path / "model.keras").write_text("earlier")
    with pytest.raises(ValueError, match="'item_embedding' is int8.*export_saved_model"):
        distribute.load(models.sequential, trained[1], tables="int8").save(path)
    assert path.read_text() == "earlier"


def hashed():
    item = fc.embedding_column(fc.categorical_column_with_hash_bucket("item", models.ITEMS), 8)
    return keras.Sequential([tfext.layers.DenseFeatures([item]), keras.layers.Dense(1)])


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (hashed, {}, "'item_embedding.* gives its rows another meaning"),
        (hashed, {"tables": "int8"}, "'item_embedding.* gives its rows another meaning"),
        (lambda: keras.Sequential(models.sequential().layers[:1]), {}, "It has 3 variables"),
        (models.sequential, {"tables": "int4"}, "must be one of"),
        (models.sequential, {"tables": "int8", "optimizer": True}, "cannot train"),
    ],
)
def test_load_refuses(trained, make, options, message):
    with pytest.raises(ValueError, match=message):
        distribute.load(make, trained[1], **options)


def test_load_needs_a_function_and_a_checkpoint(trained, tmp_path):
    with pytest.raises(TypeError, match="a function that makes the model"):
        distribute.load(*trained)
    with pytest.raises(FileNotFoundError, match="holds no checkpoint"):
        distribute.load(models.sequential, tmp_path)


def test_predict_gives_the_models_outputs_beside_the_kept_features(trained):
    model, _ = trained
    scores, kept = distribute.predict(model, models.input_fn, keep=["row"])
    np.testing.assert_allclose(scores, model(models.everything()), atol=1e-6)
    np.testing.assert_array_equal(kept["row"], np.arange(models.ROWS))
    with pytest.raises(ValueError, match="'rows', which the dataset lacks.*'row'"):
        distribute.predict(model, models.input_fn, keep=["rows"])
    with pytest.raises(ValueError, match="never ends"):
        distribute.predict(model, lambda context: models.input_fn(context).repeat())


@pytest.mark.versions
def test_the_first_sharded_checkpoint_still_loads():
    model = distribute.load(write_sharded.make_model, write_sharded.PATH, optimizer=True)
    is_same = model.deep.get_table("id_embedding") == write_sharded.TABLE
    assert is_same.all(1).tolist() == [False] + [True] * 10
    assert model.optimizer.iterations.numpy() == 1


def test_another_thread_may_not_read_a_shard_while_the_workers_do():
    with sharded.collective_scope(), ThreadPoolExecutor(1) as pool:
        sharded._require_collective("The table")
        with pytest.raises(ValueError, match="cannot read it alone"):
            pool.submit(sharded._require_collective, "The table").result()
