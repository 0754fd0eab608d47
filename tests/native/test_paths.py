"""Training gives the same with the kernels as on built-in ops, and nothing else ever holds them."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import tfext
from tests.layers.test_parity import LAYOUTS, output_and_gradients
from tests.optimizers.test_updates import OWN_OPTIONS, check_against_numpy
from tests.random_columns import Scenario
from tfext import feature_column as fc
from tfext import optimizers
from tfext._native import library
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures

FEATURES = {
    "user": tf.constant([["ann"], ["bo"], [""], ["ann"]]),
    "tags": tf.constant([["a", "b", "a"], ["c", "", ""], ["", "", ""], ["b", "d", ""]]),
    "share": tf.constant([[1, 2, 0.5], [3, 0, 0], [0, 0, 0], [-1, 2, 0]]),
    "age": tf.constant([[0.5], [1.0], [-1.0], [2.0]]),
}
LABELS = tf.constant([[1.0], [0.0], [0.0], [1.0]])


def make_layer(**options):
    start = {"initializer": keras.initializers.RandomNormal(stddev=0.5, seed=1)}
    user, tags = (fc.categorical_column_with_hash_bucket(key, 11) for key in ("user", "tags"))
    columns = [
        fc.numeric_column("age"),
        fc.embedding_column(user, 8, **start),
        fc.embedding_column(fc.weighted_categorical_column(tags, "share"), 3, **start, **options),
    ]
    return DenseFeatures(columns)


def make_model(optimizer):
    top = keras.layers.Dense(1, kernel_initializer=keras.initializers.RandomNormal(seed=2))
    model = keras.Sequential([make_layer(), top])
    model.compile(optimizer, "mse")
    return model


@pytest.fixture
def on_both_paths(monkeypatch):
    """Calls `work` with the kernels and then without, and compares what it returns."""

    def compare(work, tolerance=1e-6):
        called, real = [], library.library()

        class Spy:
            def __getattr__(self, name):
                called.append(name)
                return getattr(real, name)

        monkeypatch.setattr("tfext._native.ops.library", Spy)
        native, used = work(), set(called)
        called.clear()
        monkeypatch.setenv("TFEXT_KERNELS", "off")
        flat = (tf.nest.flatten(each, expand_composites=True) for each in (native, work()))
        for ours, plain in zip(*flat, strict=True):
            assert_allclose(ours, plain, tolerance, tolerance)
        assert not called
        return used

    return compare


def regardless_of_order(gradient):
    """The sum of a row's slices and that of their squares, which is what an optimizer may use."""
    if not isinstance(gradient, tf.IndexedSlices):
        return gradient
    squares = tf.IndexedSlices(gradient.values**2, gradient.indices, gradient.dense_shape)
    return np.unique(gradient.indices), *map(tf.convert_to_tensor, (gradient, squares))


@pytest.mark.parametrize(
    "seed",  # The first three are one of each kind of layer.
    [0, pytest.param(1, marks=pytest.mark.versions), 2]
    + [pytest.param(seed, marks=pytest.mark.slow) for seed in (3, 4, 8)],
)
def test_outputs_and_the_slices_of_gradients_are_the_same(seed, on_both_paths):
    kind = [DenseFeatures, LinearFeatures, SequenceFeatures][seed % 3]
    scenario = Scenario(seed, LAYOUTS[1 + seed % 2 if kind is SequenceFeatures else seed % 4])
    makers = {
        DenseFeatures: [scenario.dense] * 8,
        LinearFeatures: [scenario.categorical, scenario.dense] * 3,
        SequenceFeatures: [scenario.sequence] * 6,
    }
    layer = kind([make()(fc) for make in makers[kind]])
    layer.build(None)
    for weight in layer.weights:
        weight.assign(scenario.rng.normal(size=weight.shape))

    def work():
        output, gradients = output_and_gradients(
            layer, scenario.features, layer.trainable_weights, graph=True
        )
        return output, list(map(regardless_of_order, gradients))

    assert "TfextLookup" in on_both_paths(work, 1e-5)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        pytest.param(
            lambda: optimizers.LazyAdam(0.1, weight_decay=0.1), marks=pytest.mark.versions
        ),
        lambda: optimizers.Adagrad(0.1, clipnorm=0.01),
        lambda: optimizers.RowwiseAdagrad(0.1, gradient_accumulation_steps=2),
        lambda: keras.optimizers.LossScaleOptimizer(optimizers.Ftrl(0.1)),
        lambda: keras.optimizers.Adam(0.1),  # Which minds whether a row is named once or twice.
    ],
)
@pytest.mark.filterwarnings("ignore:.* has to visit all")
def test_fit_reaches_the_same_weights_and_state(make_optimizer, on_both_paths):
    def work():
        model = make_model(make_optimizer())
        model.fit(tf.data.Dataset.from_tensors((FEATURES, LABELS)).repeat(4), verbose=0)
        return [variable.numpy() for variable in [*model.weights, *model.optimizer.variables]]

    assert {"TfextHash", "TfextLookup"} <= on_both_paths(work, 1e-5)


@pytest.mark.parametrize(("kind", "options"), OWN_OPTIONS)
def test_each_rule_matches_numpy(kind, options):
    check_against_numpy(kind, options | {"weight_decay": 0.3}, tf.function, counts=(30, 30, 30))


def test_a_plain_step_never_lays_out_the_gradient():
    if not library.reaches_variables():
        pytest.skip("this TensorFlow lets no kernel write rows")
    model = make_model(optimizers.Adagrad())
    graph = tf.function(model.train_step).get_concrete_function((FEATURES, LABELS)).graph
    needed, todo = set(), [*graph.control_outputs, *(output.op for output in graph.outputs)]
    while todo:
        needed.add(op := todo.pop())
        todo += {*op.control_inputs, *(each.op for each in op.inputs)} - needed
    kinds = {op.type for op in needed}
    assert "TfextAdagrad" in kinds
    assert not kinds & {"TfextGradient", "Unique", "ResourceGather", "SparseTensorDenseMatMul"}


def test_a_gradient_that_the_user_has_changed_is_what_is_applied(on_both_paths):
    def work():
        layer, optimizer = make_layer(), optimizers.Adagrad(0.5)
        layer.build(None)

        @tf.function(autograph=False)
        def step():
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum(layer(FEATURES) ** 2)
            first, second = tape.gradient(loss, layer.weights)
            moved = tf.IndexedSlices(first.values, (first.indices + 1) % 11)
            scaled = tf.IndexedSlices(second.values * 0.1, second.indices)
            optimizer.apply([moved, scaled], layer.weights)

        step()
        return layer.get_weights()

    assert "TfextLookup" in on_both_paths(work)


@pytest.mark.versions
def test_gradients_of_inputs_and_of_gradients_are_the_same(on_both_paths):
    layer = make_layer(combiner="sqrtn")
    layer.build(None)

    def gradients(share, age):
        with tf.GradientTape() as outer:
            with tf.GradientTape(persistent=True) as inner:
                inner.watch([share, age])
                output = layer(FEATURES | {"share": share, "age": age})
                loss, by_row = tf.reduce_sum(tf.sin(output)), tf.reduce_sum(output**2, 1)
            first = inner.gradient(loss, [share, age, *layer.weights])
            penalty = sum(tf.reduce_sum(tf.convert_to_tensor(each) ** 2) for each in first)
        second = outer.gradient(penalty, layer.weights)
        jacobian = inner.jacobian(by_row, age)
        return [tf.convert_to_tensor(each) for each in [*first, *second, jacobian]]

    def work():
        return tf.function(gradients, autograph=False)(FEATURES["share"], FEATURES["age"])

    assert "TfextLookup" in on_both_paths(work, 1e-5)


def test_the_gradient_of_weights_is_from_before_an_update(on_both_paths):
    def work():
        layer, optimizer = make_layer(combiner="sum"), optimizers.Adagrad(1.0)
        layer.build(None)

        @tf.function(autograph=False)
        def step(share):
            with tf.GradientTape(persistent=True) as tape:
                tape.watch(share)
                loss = tf.reduce_sum(layer(FEATURES | {"share": share}) ** 2)
            optimizer.apply(tape.gradient(loss, layer.weights), layer.weights)
            return tf.convert_to_tensor(tape.gradient(loss, share))

        return step(FEATURES["share"])

    assert "TfextLookup" in on_both_paths(work)


def test_a_tape_outside_the_function_reaches_the_weights_of_ids(on_both_paths):
    layer = make_layer(combiner="sum")
    layer.build(None)

    def penalty(share):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(FEATURES | {"share": share}) ** 2)
        return loss + sum(tf.reduce_sum(g.values**2) for g in tape.gradient(loss, layer.weights))

    def work():
        traced = tf.function(penalty, autograph=False).get_concrete_function(FEATURES["share"])
        with tf.GradientTape() as tape:
            tape.watch(FEATURES["share"])
            value = traced(FEATURES["share"])
        return tf.convert_to_tensor(tape.gradient(value, FEATURES["share"]))

    assert "TfextLookup" in on_both_paths(work, 1e-5)


@pytest.mark.versions
def test_forward_mode_and_a_callers_tape_keep_to_built_in_ops(on_both_paths):
    layer = make_layer()
    layer.build(None)

    def forward(age):
        with tf.GradientTape() as tape, tf.autodiff.ForwardAccumulator(age, age) as along:
            output = layer(FEATURES | {"age": age}) ** 2
        return along.jvp(output), tape.gradient(output, layer.weights[0])

    def work():
        with tf.GradientTape() as tape:
            output = tf.function(lambda: layer(FEATURES))()
        gradient = tape.gradient(output, layer.weights[0])
        return gradient, tf.function(forward, autograph=False)(FEATURES["age"])

    assert not on_both_paths(work)


@pytest.mark.parametrize("dtype", [tf.float16, tf.float64])
def test_slices_of_another_dtype_are_cast(dtype):
    table, optimizer = keras.Variable(tf.ones([2, 1])), optimizers.Adagrad(1.0, 12.0, 0.0)
    gradient = tf.IndexedSlices(tf.ones([2, 1], dtype), tf.constant([1, 1]))
    tf.function(lambda: optimizer.apply([gradient], [table]))()
    assert_allclose(table, [[1], [0.5]], 1e-6)


@pytest.mark.versions
def test_a_value_that_was_read_before_a_step_stays_as_it_was():
    model = make_model(optimizers.LazyAdam(0.1))
    model.train_on_batch(FEATURES, LABELS)
    values = [variable.value for variable in [*model.weights, *model.optimizer.variables[2:]]]
    read = [value.read_value_no_copy() for value in values]
    copies = [np.array(value) for value in read]
    model.train_on_batch(FEATURES, LABELS)
    for value, held, copied in zip(values, read, copies, strict=True):
        assert_array_equal(held, copied)
        assert (value.numpy() != copied).any()


@pytest.mark.versions
def test_a_saved_function_has_built_in_ops_even_if_it_trains(tmp_path):
    model, module = make_model(optimizers.Adagrad()), tf.Module()
    module.train = tf.function(lambda: model.train_step((FEATURES, LABELS)))
    graph = module.train.get_concrete_function().graph
    assert "TfextLookup" in {op.type for op in graph.get_operations()}
    module.held = [each.value for each in model.weights + model.optimizer.variables]
    module.held += [each.value for each in model.metrics_variables]
    tf.saved_model.save(module, tmp_path / "module")
    tfext.export_saved_model(model, tmp_path / "export")
    for name in "module", "export":
        assert b"Tfext" not in (tmp_path / name / "saved_model.pb").read_bytes()


def test_a_subclass_with_a_rule_of_its_own_keeps_it():
    class Halving(optimizers.Adagrad):
        def _rule(self, gradient, rate, weights, *slots):
            return -weights / 2, *slots

    table, optimizer = keras.Variable(tf.ones([3, 1])), Halving()
    gradient = tf.IndexedSlices(tf.ones([2, 1]), tf.constant([1, 1]))
    tf.function(lambda: optimizer.apply([gradient], [table]))()
    assert_array_equal(table, [[1], [0.5], [1]])


@pytest.mark.parametrize("index", [-1, 3, 2**32 + 1])
def test_a_slice_outside_the_table_is_an_error(index):
    table, optimizer = keras.Variable(tf.ones([3, 1])), optimizers.Adagrad()
    gradient = tf.IndexedSlices(tf.ones([2, 1]), tf.constant([0, index], tf.int64))
    with pytest.raises(tf.errors.InvalidArgumentError, match="outside the table's rows"):
        tf.function(lambda: optimizer.apply([gradient], [table]))()
    assert_array_equal(table, np.ones((3, 1)))


def test_describe_says_which_path_and_why(monkeypatch):
    assert "Lookups train on the native kernels" in str(make_layer().describe())
    mixed = " ".join(str(make_layer(max_norm=1.0).describe()).split())
    assert "of user_embedding train on the native kernels" in mixed
    assert "of tags_weighted_by_share_embedding train on TensorFlow's own ops, since" in mixed
    monkeypatch.setenv("TFEXT_KERNELS", "OFF")
    assert "on TensorFlow's own ops, since TFEXT_KERNELS is 'OFF'" in str(make_layer().describe())
    monkeypatch.setenv("TFEXT_KERNELS", "of")
    with pytest.raises(ValueError, match="TFEXT_KERNELS must be 'on' or 'off', but is 'of'"):
        make_layer().describe()


@pytest.mark.parametrize(("content", "reason"), [(None, "C++ compiler"), (b"junk", "do not load")])
def test_training_goes_on_without_the_library(content, reason, tmp_path, monkeypatch):
    if content:
        (tmp_path / "kernels.so").write_bytes(content)
    monkeypatch.setattr(library, "_FILE", tmp_path / "kernels.so")
    monkeypatch.setattr(library, "_load", library._load.__wrapped__)
    model = make_model(optimizers.Adagrad(0.1))
    first, second = (model.train_on_batch(FEATURES, LABELS) for _ in range(2))
    assert second < first
    assert reason in " ".join(str(model.layers[0].describe()).split())


@pytest.mark.versions
def test_threads_that_train_other_rows_lose_no_update():
    layer = LinearFeatures([fc.categorical_column_with_identity("k", 1_000_000)])
    layer.build(None)
    table, steps, is_done = layer.weights[0], 500, threading.Event()
    optimizer = optimizers.Adagrad(2.0**20, initial_accumulator_value=2.0**40)  # Steps of 1.
    optimizer.build([table])

    @tf.function(autograph=False)
    def train(row):
        with tf.GradientTape() as tape:
            loss = -layer({"k": row})
        optimizer.apply(tape.gradient(loss, [table]), [table])

    def train_often(row):
        for _ in range(steps):
            traced(tf.constant([row]))

    def read():
        held = []
        while not is_done.is_set():
            held[:] = [table.value.read_value()]  # A step has to copy what someone holds.
            time.sleep(1e-4)

    traced = train.get_concrete_function(tf.constant([0]))
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(read)
        try:
            list(pool.map(train_often, [1, 999_999]))
        finally:
            is_done.set()
        reader.result()
    assert_allclose(table.numpy()[[1, -1], 0], steps, 1e-5)


FORKED = """
import multiprocessing
import tfext

def train():
    from tests.native import test_paths  # Only now, since TensorFlow's own threads survive no fork.

    test_paths.test_threads_that_train_other_rows_lose_no_update()

child = multiprocessing.get_context("fork").Process(target=train, daemon=True)
child.start()
child.join(300)
print(child.exitcode)
"""


@pytest.mark.slow
def test_threads_in_a_forked_process_do_not_crash_it(run_python):
    assert run_python(FORKED).split() == ["0"]
