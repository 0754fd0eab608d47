"""Single updates against NumPy and against Keras's optimizers."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.optimizers.reference import ALL, Reference, slices
from tfext.optimizers import Adagrad, Adam, Ftrl, LazyAdam, RowwiseAdagrad

OF_KERAS = {
    LazyAdam: keras.optimizers.Adam,
    Adagrad: keras.optimizers.Adagrad,
    Ftrl: keras.optimizers.Ftrl,
}
SCHEDULE = keras.optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)
OWN_OPTIONS = [
    (LazyAdam, {"beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.1}),
    (LazyAdam, {"beta_2": 0.5, "amsgrad": True}),
    (Adagrad, {"initial_accumulator_value": 0.0, "epsilon": 0.5}),
    (RowwiseAdagrad, {"initial_accumulator_value": 2.0, "epsilon": 0.5}),
    (Ftrl, {"l1_regularization_strength": 1.0, "l2_regularization_strength": 0.5, "beta": 0.3}),
    (Ftrl, {"learning_rate_power": -0.3, "l2_shrinkage_regularization_strength": 0.2}),
    (Ftrl, {"learning_rate_power": 0.0}),
]
SHARED_OPTIONS = [
    {},
    {"learning_rate": SCHEDULE, "weight_decay": 0.3},
    {"clipnorm": 2.0},
    {"global_clipnorm": 2.0, "loss_scale_factor": 4.0},
    {"clipvalue": 0.7},
]
CASES = OWN_OPTIONS + [(kind, options) for kind in ALL for options in SHARED_OPTIONS]
TABLES = [(12, 4), (12, 1), (12,), (12, 2, 3)]
OTHERS = [(3, 2), (3,), ()]


def describe(value):
    return value.__name__ if isinstance(value, type) else "-".join(value)


def normal(rng, shape, dtype="float32"):
    return np.asarray(rng.normal(size=shape), dtype)


def random_gradients(rng, count, dtype="float32"):
    """Sparse ones for TABLES, which never name the first or last row, and dense ones for OTHERS."""
    sparse = [
        slices(normal(rng, (count, *shape[1:]), dtype), rng.integers(1, 11, count), shape, id_dtype)
        for shape, id_dtype in zip(TABLES, ["int64", "int32"] * 2, strict=True)
    ]
    return sparse + [tf.constant(normal(rng, shape, dtype)) for shape in OTHERS]


def check_against_numpy(kind, options, wrap=None, counts=(9, 0, 1, 30, 5), dtype="float32"):
    rng = np.random.default_rng(0)
    options = {"learning_rate": 0.1, **options}
    initial = [normal(rng, shape, dtype) for shape in TABLES + OTHERS]
    variables = [keras.Variable(array, dtype=dtype) for array in initial]
    optimizer, reference = kind(**options), Reference(kind, initial, **options)

    def step(gradients):
        optimizer.apply(gradients, variables)

    run = wrap(step) if wrap else step
    for count in counts:
        gradients = random_gradients(rng, count, dtype)
        run(gradients)
        reference.apply(gradients)
    tolerance = 1e-5 if dtype == "float32" else 1e-7
    for variable, expected in zip(variables, reference.arrays, strict=True):
        np.testing.assert_allclose(variable.numpy(), expected, rtol=tolerance, atol=tolerance)
    for variable, array in zip(variables[: len(TABLES)], initial, strict=False):
        assert variable.numpy()[[0, -1]].tobytes() == array[[0, -1]].tobytes()


@pytest.mark.parametrize(("kind", "options"), CASES, ids=describe)
def test_matches_numpy(kind, options):
    check_against_numpy(kind, options)


@pytest.mark.parametrize("kind", ALL)
def test_matches_numpy_in_float64(kind):
    check_against_numpy(kind, {"weight_decay": 0.1}, dtype="float64")


@pytest.mark.parametrize(("kind", "options"), list(zip(ALL, SHARED_OPTIONS[1:], strict=True)))
def test_one_graph_serves_any_number_of_rows(kind, options):
    rows = [tf.IndexedSlicesSpec(None, "float32", ids, "int32") for ids in ["int64", "int32"] * 2]
    signature = [rows + [tf.TensorSpec(shape) for shape in OTHERS]]
    check_against_numpy(kind, options, tf.function(input_signature=signature, autograph=False))


@pytest.mark.parametrize(("kind", "options"), list(zip(ALL, SHARED_OPTIONS[:0:-1], strict=True)))
@pytest.mark.slow
def test_matches_numpy_under_xla(kind, options):
    compiled = tf.function(jit_compile=True, autograph=False)
    check_against_numpy(kind, options, compiled, counts=(9, 9, 9))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_first_and_last_rows_can_be_updated(jit_compile):
    table = tf.Variable(tf.zeros([3, 1]))
    optimizer = Adagrad(1.0, initial_accumulator_value=16.0, epsilon=0.0)
    step = tf.function(lambda rows: optimizer.apply([rows], [table]), jit_compile=jit_compile)
    step(slices(np.zeros((0, 1), "float32"), [], [3, 1]))
    step(slices([[1.0], [-3.0], [2.0]], [2, 0, 2], [3, 1]))
    np.testing.assert_allclose(table.numpy(), [[0.6], [0], [-0.6]], atol=1e-6)


WHOLE_TABLE_OPTIONS = [
    {"gradient_accumulation_steps": 2, "clipnorm": 1.0, "weight_decay": 0.1},
    {"use_ema": True, "ema_momentum": 0.5, "ema_overwrite_frequency": 2},
]


# Keras's Ftrl recomputes each weight, which undoes weight decay and rescales it with a schedule.
LIKE_KERAS = [case for case in CASES if case[0] in OF_KERAS and case != (Ftrl, SHARED_OPTIONS[1])]


@pytest.mark.parametrize(
    ("kind", "options"),
    LIKE_KERAS
    + [pytest.param(LazyAdam, o, marks=pytest.mark.versions) for o in WHOLE_TABLE_OPTIONS],
    ids=describe,
)
def test_equals_keras_on_dense_gradients(kind, options):
    rng = np.random.default_rng(1)
    options = {"learning_rate": 0.1, **options}
    initial = [np.zeros(s, "float32") if kind is Ftrl else normal(rng, s) for s in OTHERS]
    steps = [[tf.constant(normal(rng, shape)) for shape in OTHERS] for _ in range(6)]

    def train(optimizer):
        variables = [keras.Variable(array) for array in initial]
        for gradients in steps:
            optimizer.apply(gradients, variables)
        return np.concatenate([np.ravel(variable.numpy()) for variable in variables])

    np.testing.assert_allclose(
        train(kind(**options)), train(OF_KERAS[kind](**options)), rtol=1e-6, atol=1e-6
    )


@pytest.mark.parametrize(
    ("kind", "theirs"),
    [*OF_KERAS.items(), (RowwiseAdagrad, OF_KERAS[Adagrad]), (Adam, OF_KERAS[LazyAdam])],
)
def test_takes_the_arguments_of_keras(kind, theirs):
    assert inspect.signature(kind) == inspect.signature(theirs)
    assert kind(name="same").get_config() == theirs(name="same").get_config()


@pytest.mark.parametrize("kind", ALL)
def test_untouched_rows_keep_their_state(kind):
    table, optimizer = keras.Variable(np.ones((3, 2), "float32")), kind(0.1, weight_decay=0.5)
    optimizer.apply([slices([[1.0, 2.0]] * 3, [0, 1, 2], [3, 2])], [table])
    arrays = [table, *(each for each in optimizer.variables if each.ndim)]
    before = [each.numpy() for each in arrays]
    optimizer.apply([slices([[1.0, 2.0]], [1], [3, 2])], [table])
    for array, old in zip(arrays, before, strict=True):
        assert (array.numpy() != old).any(axis=1).tolist() == [False, True, False]


def test_tables_can_be_excluded_from_weight_decay():
    tables = [keras.Variable(np.ones((2, 1), "float32"), name=name) for name in ["kept", "other"]]
    optimizer = Adagrad(0.5, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["kept"])
    optimizer.apply([slices([[0.0]], [1], [2, 1])] * 2, tables)
    assert [table.numpy().ravel().tolist() for table in tables] == [[1, 1], [1, 0.75]]


def test_a_missing_gradient_skips_its_variable():
    tables = [keras.Variable(np.ones((2, 1), "float32")) for _ in range(2)]
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        LazyAdam(0.5).apply([None, slices([[1.0]], [1], [2, 1])], tables)
    np.testing.assert_allclose([each.numpy().ravel() for each in tables], [[1, 1], [1, 0.5]], 1e-4)


def test_rowwise_adagrad_keeps_one_number_a_row():
    optimizer = RowwiseAdagrad()
    optimizer.build([keras.Variable(np.zeros((50, 4, 2), "float32"))])
    assert sum(each.numpy().size for each in optimizer.variables if each.ndim) == 50


def test_ftrl_keeps_loaded_weights_without_a_feature_layer():
    table, kernel = (keras.Variable([[3.0], [-2.0]]) for _ in range(2))
    Ftrl(0.1).apply([slices([[0.0], [0.0]], [0, 1], [2, 1]), tf.zeros([2, 1])], [table, kernel])
    np.testing.assert_allclose([table.numpy(), kernel.numpy()], [[[3], [-2]]] * 2, 1e-6)


def test_ftrl_from_an_empty_accumulator_survives_a_zero_gradient():
    table = keras.Variable(np.zeros((2, 1), "float32"))
    optimizer = Ftrl(0.5, initial_accumulator_value=0.0)
    optimizer.apply([slices([[0.0], [2.0]], [0, 1], [2, 1])], [table])
    assert table.numpy().tolist() == [[0], [-0.5]]


@pytest.mark.parametrize(
    ("kind", "jit_compile"), [(k, False) for k in [*ALL, Adam]] + [(Ftrl, True)]
)
def test_a_step_at_rate_zero_moves_no_weight(kind, jit_compile):
    rng = np.random.default_rng(0)
    initial = [normal(rng, shape) for shape in TABLES + OTHERS]
    variables = [keras.Variable(array) for array in initial]
    warm_up = keras.optimizers.schedules.PolynomialDecay(0.0, 1, end_learning_rate=0.1)
    optimizer = kind(warm_up, weight_decay=0.1)
    optimizer.build(variables)
    step = tf.function(optimizer.apply, jit_compile=True) if jit_compile else optimizer.apply
    step(random_gradients(rng, 9))
    for variable, array in zip(variables, initial, strict=True):
        np.testing.assert_array_equal(variable.numpy(), array)
    step(gradients := random_gradients(rng, 9))
    assert all(np.isfinite(each.numpy()).all() for each in variables + optimizer.variables)
    if kind is Ftrl:  # Whose state is left alone too, so that this step is like a first one.
        reference = Reference(Ftrl, initial, 0.1, weight_decay=0.1)
        reference.apply(gradients)
        for variable, expected in zip(variables, reference.arrays, strict=True):
            np.testing.assert_allclose(variable.numpy(), expected, rtol=1e-5, atol=1e-5)
