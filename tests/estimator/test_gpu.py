"""Every op of a training step that takes a variable has a GPU kernel."""

import keras
import pytest
import tensorflow as tf

from tests.gpu_kernels import build_lists_gpu_kernels, ops_without_gpu_kernel
from tfext import estimator
from tfext import feature_column as fc

pytestmark = [
    pytest.mark.skipif(not build_lists_gpu_kernels(), reason="this build is for CPUs only"),
    pytest.mark.usefixtures("kernels_off"),  # As they are on a GPU.
]
K, TF1 = keras.optimizers, tf.compat.v1.train
OPTIMIZERS = [
    *["Adagrad", "Adam", "Ftrl", "RMSProp", "SGD"],
    lambda: K.Adadelta(clipnorm=1),
    lambda: K.Adam(amsgrad=True),
    lambda: K.RMSprop(momentum=0.5, centered=True),
    lambda: K.SGD(momentum=0.5),
    lambda: TF1.MomentumOptimizer(0.1, 0.5),
    lambda: TF1.ProximalAdagradOptimizer(0.1),
    lambda: TF1.ProximalGradientDescentOptimizer(0.1),
]


@pytest.mark.slow
def test_each_old_rule_with_the_saving_and_restoring_of_its_state(tmp_path):
    job = fc.categorical_column_with_identity("job", 3)
    deep = [fc.embedding_column(job, 2), fc.embedding_column(job, 2, name="other")]
    with tf.Graph().as_default() as graph:
        for first, second in zip(OPTIMIZERS[::2], OPTIMIZERS[1::2], strict=True):
            model = estimator.DNNLinearCombinedClassifier(
                tmp_path, [job], first, deep, second, [2], dnn_dropout=0.1, batch_norm=True
            )
            spec = model.model_fn(
                {"job": tf.constant([1])}, tf.constant([1]), "train", model.config
            )
        spec.scaffold.saver.build()
    assert not ops_without_gpu_kernel(graph)
