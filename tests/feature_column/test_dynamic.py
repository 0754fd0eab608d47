"""The dynamic vocabulary against a plain dict, and wherever a categorical column can stand."""

import collections
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.serving import examples
from tfext import feature_column as fc
from tfext._tables import roster
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

dynamic = fc.categorical_column_with_dynamic_vocabulary
pytestmark = pytest.mark.filterwarnings("ignore:In Keras 3.16.0")


class Dict:
    """The manual's rules, a key at a time. An entry is its count and when it was last seen."""

    def __init__(self, capacity, min_count, evict):
        self.capacity, self.min_count = capacity, min_count
        self.rank = (lambda entry: entry) if evict == "least_often" else (lambda entry: entry[1])
        self.held, self.waiting, self.clock, self.evictions = {}, {}, 0, 0

    def make_room(self, entries, new, rank):
        new = dict(list(new.items())[: self.capacity])
        excess = max(len(entries) + len(new) - self.capacity, 0)
        for key in sorted(entries, key=lambda key: rank(entries[key]))[:excess]:
            del entries[key]
        entries.update(new)
        return excess

    def train(self, keys):
        last = {key: self.clock + at for at, key in enumerate(keys)}
        self.clock += len(keys)
        ready, strangers = {}, {}
        for key, count in collections.Counter(keys).items():
            entry = count + (self.held.get(key) or self.waiting.get(key, [0]))[0], last[key]
            if key in self.held:
                self.held[key] = entry
            elif entry[0] >= self.min_count:
                self.waiting.pop(key, None)
                ready[key] = entry
            else:
                (self.waiting if key in self.waiting else strangers)[key] = entry
        self.make_room(self.waiting, strangers, lambda entry: entry[1])
        self.evictions += self.make_room(self.held, ready, self.rank)


@pytest.mark.parametrize(
    ("capacity", "min_count", "evict"),
    [
        (1, 1, "least_recent"),
        (40, 2, "least_often"),
        pytest.param(300, 3, "least_recent", marks=pytest.mark.versions),
        (300, 1, "least_often"),
    ],
)
def test_it_holds_the_keys_that_a_dict_does(capacity, min_count, evict, monkeypatch):
    monkeypatch.setattr(roster, "_MAX_ROOTS", 4)  # A tree of several levels.
    column = dynamic("k", capacity, dtype=tf.int64, min_count=min_count, evict=evict)
    layer, model = LinearFeatures([column]), Dict(capacity, min_count, evict)
    train = tf.function(lambda k: layer({"k": k}, training=True), [tf.TensorSpec([None], tf.int64)])
    rng, universe, before = np.random.default_rng(capacity), np.arange(-2, 900), {}
    universe = universe[universe != -1]
    for _ in range(40):
        keys = universe[rng.zipf(1.1, rng.choice([0, 5, 200, 700])) % len(universe)]
        train(np.append(keys, -1))
        model.train(keys.tolist())
        layer.set_table("k", np.arange(capacity + 1)[:, None])
        rows = dict(zip(universe, layer({"k": universe}).numpy()[:, 0], strict=True))
        held = {key: row for key, row in rows.items() if row < capacity}
        assert held.keys() == model.held.keys()
        assert len(set(held.values())) == len(held)
        assert all(before.get(key, row) == row for key, row in held.items())
        before = held
    assert model.evictions
    counts = f"{len(held)} of {capacity} rows in use, {len(held) + model.evictions:,} admitted"
    assert f"k: {counts}, {model.evictions:,} evicted." in str(layer.describe())


def users(*names):
    return {"user": tf.constant(names)[:, None]}


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda: tfext.optimizers.Adagrad(0.5),
        lambda: tfext.optimizers.Ftrl(0.5),
        lambda: keras.optimizers.Adagrad(0.5),
        lambda: keras.optimizers.SGD(0.1, momentum=0.9, clipnorm=9.0),
    ],
)
@pytest.mark.parametrize("fuse", [True, False])
def test_a_new_key_in_an_evicted_row_trains_as_the_first_did(fuse, optimizer):
    vector = fc.embedding_column(dynamic("user", 1), 2, initializer=keras.initializers.Constant(3))
    model = keras.Sequential([DenseFeatures([vector], fuse=fuse)])
    model.compile(optimizer(), "mse")
    results = []
    for name in "ann", "bo":
        for _ in range(2):
            model.train_on_batch(users(name), tf.ones([1, 2]))
        results.append(model(users(name, "stranger")).numpy())
    assert_allclose(*results)
    assert results[0][0, 0] != results[0][1, 0] == 3
    assert_array_equal(model(users("ann")), [[3, 3]])


def test_it_takes_a_derived_key_a_name_and_dropout():
    words = dynamic(fc.tokens("text"), 2, dropout=0.5, name="words")
    layer, text = DenseFeatures([fc.indicator_column(words)]), {"text": ["Red shoe, red"] * 400}
    tf.random.set_seed(0)
    assert_allclose(layer(text, training=True).numpy().mean(0), [1, 0.5, 1.5], atol=0.15)
    assert_array_equal(layer(text, output_mode="dict")["words_indicator"][0], [2, 1, 0])


def everywhere():
    keras.utils.set_random_seed(0)
    user, item = dynamic("user", 4), dynamic("item", 3, dtype=tf.int64)
    seen = fc.sequence_categorical_column_with_dynamic_vocabulary("seen", 3, dtype=tf.int64)
    offered, history = fc.shared_embeddings([item, seen], 2)
    deep = [offered, fc.embedding_column(fc.weighted_categorical_column(user, "w"), 2)]
    wide = [user, fc.crossed_column([user, "item"], 5)]
    inputs = fc.make_inputs([*deep, history, *wide])
    steps = keras.ops.sum(SequenceFeatures([history])(inputs)[0], 1)
    parts = [
        DenseFeatures([*deep, fc.indicator_column(user)])(inputs),
        steps,
        LinearFeatures(wide)(inputs),
    ]
    model = keras.Model(inputs, keras.ops.concatenate(parts, 1))
    model.compile(tfext.optimizers.LazyAdam(0.1), "mse")
    return model


def batch(name, item, seen):
    return {"user": [name], "w": [1.0], "item": [item], "seen": seen}


def tensors(row):
    dtypes = {"item": tf.int64, "seen": tf.int64}
    return {key: tf.constant([values], dtypes.get(key)) for key, values in row.items()}


SLOWER_ROUTES = ["weights.h5", "checkpoint", "warm_start", "training"]
DAYS = [batch(f"u{n % 5}", n % 4, [n % 3, 9]) for n in range(8)]


@pytest.fixture(scope="module")
def trained():
    model = everywhere()
    for row in DAYS[:6]:
        model.train_on_batch(tensors(row), tf.ones([1, 12]))
    return model


def test_shared_columns_have_one_vocabulary(trained):
    output = trained(tensors(batch("u0", 9, [9]))).numpy()[0]
    assert_array_equal(output[:2], output[9:11])
    assert (output[:2] != trained(tensors(batch("u0", 77, [9])))[0, :2]).numpy().all()


@pytest.mark.parametrize(
    "route", ["keras", *(pytest.param(each, marks=pytest.mark.slow) for each in SLOWER_ROUTES)]
)
def test_the_mapping_survives(route, trained, tmp_path):
    if route not in ("keras", "training"):
        copy = everywhere()
        copy.train_on_batch(tensors(batch("other", 55, [56])), tf.ones([1, 12]))
    if route == "keras":
        trained.save(tmp_path / "m.keras")
        copy = keras.models.load_model(tmp_path / "m.keras")
    elif route == "weights.h5":
        trained.save_weights(tmp_path / "m.weights.h5")
        copy.load_weights(tmp_path / "m.weights.h5")
    elif route == "checkpoint":
        path = tf.train.Checkpoint(model=trained).write(f"{tmp_path}/m")
        tf.train.Checkpoint(model=copy).read(path).expect_partial()
    elif route == "warm_start":
        tfext.warm_start(copy, trained)
    else:  # A seeded run repeats.
        copy = everywhere()
        for row in DAYS[:6]:
            copy.train_on_batch(tensors(row), tf.ones([1, 12]))
    for row in [*DAYS, batch("other", 55, [56])]:
        assert_array_equal(copy(tensors(row)), trained(tensors(row)))


@pytest.mark.slow
@pytest.mark.versions
def test_evaluation_and_serving_admit_nothing(trained, tmp_path, run_python):
    rows, before = [*DAYS, batch("new", 70, [71])], trained.get_weights()
    expected = np.concatenate([trained.predict_on_batch(tensors(row)) for row in rows])
    trained.test_on_batch(tensors(rows[-1]), tf.ones([1, 12]))
    for weight, earlier in zip(trained.get_weights(), before, strict=True):
        assert_array_equal(weight, earlier)
    tfext.export_saved_model(trained, tmp_path / "served")
    printed = run_python(f"""
import sys
sys.modules["tfext"] = None
import tensorflow as tf
served = tf.saved_model.load("served")
records = tf.constant({examples(rows).numpy().tolist()})
serve = lambda: served.signatures["serving_examples"](records)
print([serve()["output_0"].numpy().tolist() for _ in range(2)])
""")
    assert_allclose(json.loads(printed), [expected] * 2, atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dynamic("k", 0), "capacity must be a whole number"),
        (lambda: dynamic("k", 1, evict="random"), "evict.*least_often"),
        (lambda: dynamic("k", 1, min_count=2**20), "min_count must be below"),
        (
            lambda: fc.shared_embeddings([dynamic("a", 1), dynamic("b", 1, min_count=2)], 2),
            "cannot share",
        ),
        (lambda: LinearFeatures([dynamic("k", 1)]).split(), "'k' admits ids in the training step"),
        (lambda: fc.linear_model({"k": ["a"]}, [dynamic("k", 1)]), "Use DenseFeatures"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()
