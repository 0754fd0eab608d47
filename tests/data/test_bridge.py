"""TensorFlow's threads free no garbage, which may hold an iterator that waits for them."""

import gc
import threading
import weakref

import pytest
import tensorflow as tf

from tfext._reading.pipeline.bridge import map_in_python


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.mark.versions
def test_garbage_is_left_for_the_threads_of_python():
    freed_in, callers = [], []

    def collect(_):
        weakref.finalize(Cycle(), lambda: freed_in.append(threading.get_ident()))
        gc.collect()
        callers.append(threading.get_ident())
        return [[]]

    pairs = tf.data.Dataset.from_tensors((0,))
    assert len(list(map_in_python(pairs, collect, width=0).prefetch(1))) == 1
    gc.collect()
    assert len(freed_in) == len(callers) == 1
    assert freed_in != callers
