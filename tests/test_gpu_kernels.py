"""Every op on a variable has a GPU kernel, by the registry of the installed TensorFlow."""

import keras
import pytest
import tensorflow as tf
from tensorflow.python.framework import func_graph

from tests.gpu_kernels import build_lists_gpu_kernels, ops_without_gpu_kernel
from tests.optimizers.reference import ALL
from tfext import _tables, estimator, optimizers
from tfext import feature_column as fc
from tfext.layers import DenseFeatures, LinearFeatures

pytestmark = [
    pytest.mark.skipif(not build_lists_gpu_kernels(), reason="this build is for CPUs only"),
    pytest.mark.usefixtures("kernels_off"),  # As they are on a GPU.
    pytest.mark.filterwarnings("ignore:.* has to visit all"),
]
FEATURES = {"user": tf.constant([["a"]]), "tags": tf.constant([["b", "c"]])}
USER = fc.categorical_column_with_dynamic_vocabulary("user", 3, min_count=2)
TAGS = fc.categorical_column_with_hash_bucket("tags", 5)


def missing(function):
    return ops_without_gpu_kernel(tf.function(function, autograph=False).get_concrete_function())


@pytest.mark.versions
def test_the_check_can_fail():
    flags, rows = tf.Variable([True]), tf.constant([0], tf.int64)
    found = missing(lambda: flags.scatter_update(tf.IndexedSlices([False], rows)))
    assert found == {"ResourceScatterUpdate(int64, bool)"}


@pytest.mark.versions
def test_lookups_admissions_and_writes_of_each_kind_of_table():
    columns = [fc.embedding_column(USER, 8), fc.embedding_column(TAGS, 8)]
    layers = [DenseFeatures(columns), DenseFeatures(columns, fuse=False)]
    layers.append(LinearFeatures([USER, fc.crossed_column([USER, "tags"], 4)]))
    layers[0].build(None)
    tables = [rows.table for rows in layers[0].plan.tables.values()]
    tables += [_tables.QuantizedCopies(dtype)(tables[0]) for dtype in _tables.QUANTIZED]

    def work():
        with tf.GradientTape():
            outputs = [layer(FEATURES, training=True) for layer in layers]
        ids = tf.constant([1], tf.int64)
        for table in tables:
            for suffix in table.suffixes:
                variable = table.variable(suffix)
                _tables.write_rows(variable, ids, tf.gather(variable, ids))
        return outputs, [table.gather(ids) for table in tables]

    assert not missing(work)


@pytest.mark.versions
def test_the_step_of_each_optimizer_on_plain_and_dynamic_tables():
    layer = LinearFeatures([USER, TAGS])
    layer.build(None)
    tables = layer.trainable_weights[:2]
    sparse = [
        tf.IndexedSlices(tf.ones([1, 1]), tf.constant([0], tf.int64), tf.shape(t)) for t in tables
    ]
    kinds = [*ALL, optimizers.Adam]
    made = [kind() for kind in [*kinds, keras.optimizers.Ftrl, keras.optimizers.RMSprop]]
    made += [
        optimizers.LazyAdam(amsgrad=True, weight_decay=0.1, use_ema=True, clipnorm=1.0),
        keras.optimizers.SGD(momentum=0.9, gradient_accumulation_steps=2),
        keras.optimizers.LossScaleOptimizer(optimizers.Adagrad()),
    ]

    def work():
        for optimizer in made:
            optimizer.apply([*sparse, tf.ones([1])], layer.trainable_weights)

    assert not missing(work)


def test_the_step_of_an_estimator_with_each_old_optimizer(tmp_path, monkeypatch):
    """Every function that `train` traces is checked, whatever the Estimator is made of."""
    v1, graphs, trace = tf.compat.v1.train, [], func_graph.func_graph_from_py_func

    def traced(*args, **kwargs):
        graphs.append(graph := trace(*args, **kwargs))
        return graph

    def input_fn():
        return tf.data.Dataset.from_tensors(({"tags": FEATURES["tags"]}, [1.0]))

    monkeypatch.setattr(func_graph, "func_graph_from_py_func", traced)
    pairs = [
        ("Ftrl", "Adagrad"),
        ("Adam", keras.optimizers.Adam(amsgrad=True)),
        ("SGD", keras.optimizers.SGD(momentum=0.9)),
        ("RMSProp", keras.optimizers.RMSprop(momentum=0.5, centered=True)),
        (v1.MomentumOptimizer(0.1, 0.9), v1.AdadeltaOptimizer()),
        (v1.ProximalAdagradOptimizer(0.1), v1.ProximalGradientDescentOptimizer(0.1)),
    ]
    for number, (wide, deep) in enumerate(pairs):
        estimator.DNNLinearCombinedRegressor(
            tmp_path / str(number), [TAGS], wide, [fc.embedding_column(TAGS, 2)], deep, [1]
        ).train(input_fn)
    assert any("SparseApply" in op.type for graph in graphs for op in graph.get_operations())
    assert not ops_without_gpu_kernel(*graphs)
