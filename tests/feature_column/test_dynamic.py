"""The dynamic vocabulary against a plain dict, and wherever a categorical column can stand."""

import collections
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.conftest import ROOT
from tests.export.cases import nodes_of
from tests.fixtures.write_dynamic_2 import on_day
from tests.serving import examples
from tfext import feature_column as fc
from tfext._tables import id_map
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

dynamic = fc.categorical_column_with_dynamic_vocabulary


class Dict:
    """The manual's rules, a key at a time. An entry is its count and when it was last seen."""

    def __init__(self, capacity, min_count, evict):
        self.capacity, self.min_count = capacity, min_count
        self.rank = (lambda entry: entry) if evict == "least_often" else (lambda entry: entry[1])
        self.held, self.waiting, self.clock, self.evictions = {}, {}, 0, 0

    def make_room(self, entries, new, rank, spared=()):
        new = dict(list(new.items())[: self.capacity - len(spared)])
        excess = max(len(entries) + len(new) - self.capacity, 0)
        for key in sorted(entries.keys() - spared, key=lambda key: rank(entries[key]))[:excess]:
            del entries[key]
        entries.update(new)
        return excess

    def train(self, keys):
        last = {key: self.clock + at for at, key in enumerate(keys)}
        self.clock += len(keys)
        ready, strangers, in_use = {}, {}, self.held.keys() & last.keys()
        for key, count in collections.Counter(keys).items():
            entry = count + (self.held.get(key) or self.waiting.get(key, [0]))[0], last[key]
            if key in self.held:
                self.held[key] = entry
            elif entry[0] >= self.min_count and len(ready) + len(in_use) < self.capacity:
                self.waiting.pop(key, None)
                ready[key] = entry
            else:
                (self.waiting if key in self.waiting else strangers)[key] = entry
        if self.min_count > 1:
            self.make_room(self.waiting, strangers, lambda entry: entry[1])
        self.evictions += self.make_room(self.held, ready, self.rank, in_use)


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
    monkeypatch.setattr(id_map, "_MAX_ROOTS", 4)  # A tree of several levels.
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


def threes(column, **options):
    return fc.embedding_column(column, 2, initializer=keras.initializers.Constant(3), **options)


def train(layer, optimizer, *calls, traced=False):
    """A step of the user's own loop, with a call for each name. The n-th has the gradient n."""

    def step():
        with tf.GradientTape() as tape:
            outputs = [n * layer(users(name), training=True) for n, name in enumerate(calls, 1)]
        gradients = tape.gradient(outputs, layer.trainable_weights)
        if optimizer:
            optimizer.apply(gradients, layer.trainable_weights)
        else:
            layer.trainable_weights[0].value.scatter_sub(gradients[0])

    (tf.function(step, autograph=False) if traced else step)()


def scores(layer, *names):
    return layer(users(*names)).numpy()[:, 0].tolist()


@pytest.mark.filterwarnings("ignore:.* has to visit all")
@pytest.mark.parametrize(
    ("fuse", "optimizer"),
    [
        (True, lambda: tfext.optimizers.Adagrad(0.5)),
        (False, lambda: tfext.optimizers.Ftrl(0.5)),
        (True, lambda: tfext.optimizers.RowwiseAdagrad(0.5, gradient_accumulation_steps=2)),
        (False, lambda: keras.optimizers.Adagrad(0.5)),
        (True, lambda: keras.optimizers.RMSprop(0.5, momentum=0.5, centered=True)),
        (True, lambda: keras.optimizers.SGD(0.1, momentum=0.9, clipnorm=9.0)),
    ],
)
def test_a_new_key_in_an_evicted_row_trains_as_the_first_did(fuse, optimizer):
    layer, optimizer = DenseFeatures([threes(dynamic("user", 1))], fuse=fuse), optimizer()
    results = []
    for name in "ann", "bo":
        for _ in range(2):
            train(layer, optimizer, name)
        results.append(scores(layer, name, "stranger"))
    assert_allclose(*results)
    assert results[0][0] != results[0][1] == 3
    assert scores(layer, "ann") == [3]


@pytest.mark.versions
@pytest.mark.filterwarnings("ignore:.* has to visit all")
@pytest.mark.parametrize("kind", [tfext.optimizers.LazyAdam, keras.optimizers.Adam])
def test_a_new_key_inherits_no_average_momentum_or_pending_gradient(kind):
    model = keras.Sequential([DenseFeatures([threes(dynamic("user", 1))])])
    model.compile(kind(0.5, use_ema=True, gradient_accumulation_steps=2), "mse")
    for name, label in [("ann", 0.0)] * 5 + [("bo", 3.0)] * 3:
        model.train_on_batch(users(name), tf.fill([1, 2], label))
    model.optimizer.finalize_variable_values(model.trainable_weights)
    assert_allclose(scores(model, "bo"), 3, 1e-6)


@pytest.mark.parametrize(
    ("evict", "has_optimizer", "traced"),
    [
        ("least_recent", True, False),
        ("least_often", False, False),
        pytest.param("least_often", True, True, marks=pytest.mark.versions),
        ("least_recent", False, True),
    ],
)
def test_a_second_call_takes_no_row_that_the_step_uses(evict, has_optimizer, traced):
    layer = DenseFeatures([threes(dynamic("user", 1, evict=evict))])
    optimizer = keras.optimizers.SGD(1.0) if has_optimizer else None
    train(layer, optimizer, "positive", "negative", traced=traced)
    assert scores(layer, "positive", "negative", "stranger") == [3 - 1, 3 - 2, 3 - 2]
    train(layer, optimizer, "next", traced=traced)
    assert scores(layer, "next", "positive") == [3 - 1, 3 - 2]


def test_rows_stay_in_use_over_several_tapes_and_in_calls_that_do_not_admit():
    layer, optimizer = DenseFeatures([threes(dynamic("user", 1))]), keras.optimizers.SGD(1.0)
    train(layer, optimizer, "ann")
    gradients = []
    for name, training in ("ann", False), ("bo", True):
        with tf.GradientTape() as tape:
            output = layer(users(name), training=training)
        gradients.append(tf.convert_to_tensor(tape.gradient(output, layer.trainable_weights[0])))
    optimizer.apply([sum(gradients)], layer.trainable_weights)
    assert scores(layer, "ann", "bo") == [3 - 2, 3 - 1]


@pytest.mark.parametrize("reader", ["indicator", "frozen column", "frozen variable"])
def test_no_key_is_evicted_from_under_weights_that_cannot_be_reset(reader):
    user = dynamic("user", 1)
    columns = [threes(user, trainable=reader != "frozen column")]
    layer = DenseFeatures(columns + ([fc.indicator_column(user)] if reader == "indicator" else []))
    layer.set_table(columns[0], [[7, 7], [0, 0]])
    if reader == "frozen variable":
        layer.trainable_weights[0].trainable = False
    for name in "ann", "bo":
        layer(users(name), training=True)
    assert scores(layer, "ann", "bo") == [7, 0]
    assert "It evicts none, since the weights of user_" in " ".join(str(layer.describe()).split())


def test_a_shared_table_that_another_layer_froze_stays_as_it_is():
    first, second = fc.shared_embeddings([dynamic("user", 1), dynamic("friend", 1)], 2)
    layer, frozen = DenseFeatures([first]), DenseFeatures([second])
    layer(users("ann"), training=True)
    frozen.build(None)
    frozen.trainable, before = False, scores(layer, "ann", "bo")
    layer(users("bo"), training=True)
    assert scores(layer, "ann", "bo") == before


@pytest.mark.filterwarnings()
def test_a_new_key_inherits_no_weight_of_a_cross():
    def make(capacity):
        user = dynamic("user", capacity)
        cross = fc.crossed_column([user, fc.categorical_column_with_identity("day", 2)], 1000)
        return keras.Sequential([LinearFeatures([cross, fc.indicator_column(user)])])

    model = make(2)
    model(on_day("ann", "bo"), training=True)
    model.layers[0].set_table("day_X_user", np.arange(1000)[:, None])
    first = set(model(on_day("ann", "bo", "stranger")).numpy().ravel())
    model(on_day("cy", "di"), training=True)
    heirs = model(on_day("cy", "di")).numpy().ravel()
    assert len(first | set(heirs)) == 5
    model(on_day("cy"), training=True)
    copy = make(2)
    copy(on_day("ann"))
    tfext.warm_start(copy, model)
    assert_array_equal(copy(on_day("cy", "di")).numpy().ravel(), heirs)


def test_a_cross_of_format_version_2_keeps_its_scores_as_other_keys_come():
    folder = ROOT / "tests/fixtures/format_2"
    model = keras.saving.load_model(folder / "dynamic.keras")
    ann, bo, cy = json.loads((folder / "dynamic.json").read_text())
    assert_allclose(model(on_day("ann", "bo", "cy"))[:, 0], [ann, bo, cy], 1e-6)
    model(on_day("cy", "di"), training=True)
    assert_allclose(model(on_day("bo", "cy"))[:, 0], [ann, cy], 1e-6)


def test_a_stranger_scores_as_the_average_key():
    rng = np.random.default_rng(0)
    ids = rng.integers(20, size=(200, 32))
    rows = tf.data.Dataset.from_tensor_slices(({"user": ids}, (ids < 6).astype("float32")))
    column = fc.embedding_column(dynamic("user", 50, dtype=tf.int64), 1)
    model = keras.Sequential([DenseFeatures([column]), keras.layers.Activation("sigmoid")])
    model.layers[0].set_table(column, np.full((51, 1), 2.0))
    model.compile(tfext.optimizers.Adagrad(2.0), "binary_crossentropy", steps_per_execution=200)
    model.fit(rows, verbose=0, shuffle=False)
    liked, disliked, stranger = model({"user": tf.constant([0, 19, 99])}).numpy().ravel()
    assert liked > 0.9 and disliked < 0.1
    assert abs(stranger - 0.3) < 0.12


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


def test_evaluation_and_serving_admit_nothing(trained, tmp_path):
    rows, before = [*DAYS, batch("new", 70, [71])], trained.get_weights()
    expected = np.concatenate([trained.predict_on_batch(tensors(row)) for row in rows])
    trained.test_on_batch(tensors(rows[-1]), tf.ones([1, 12]))
    for weight, earlier in zip(trained.get_weights(), before, strict=True):
        assert_array_equal(weight, earlier)
    tfext.export_saved_model(trained, tmp_path / "served")
    # A server needs no tfext: `tf.raw_ops` lists none of the ops that were loaded.
    assert {node.op for node in nodes_of(tmp_path / "served")} <= set(dir(tf.raw_ops))
    served = tf.saved_model.load(tmp_path / "served")
    for _ in range(2):
        found = served.signatures["serving_examples"](examples(rows))["output_0"]
        assert_allclose(found, expected, atol=1e-6)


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


@pytest.mark.parametrize("wrap", [lambda ids: fc.embedding_column(ids, 2), fc.indicator_column])
def test_a_tensorflow_1_graph_is_refused_with_the_column_and_the_fix(wrap):
    with tf.Graph().as_default(), pytest.raises(ValueError, match="'k' has a dynamic.*eagerly"):
        DenseFeatures([wrap(dynamic("k", 1))])({"k": tf.constant(["a"])})
