"""The first Config of a process hooks the scopes."""

import pickle

import pytest

from tfext import Config

pytestmark = pytest.mark.versions

# Importing TensorFlow takes seconds, so each case gets a copy of one process, before any Config.
CASES = """
import asyncio, os, pickle, sys, traceback, warnings
import tensorflow as tf
v1 = tf.compat.v1

def methods():
    kinds = [tf.name_scope, v1.name_scope, v1.variable_scope]
    return [method for kind in kinds for method in (kind.__enter__, kind.__exit__)]

original = methods()
import keras, pytest, tfext
from tfext import Config
warnings.simplefilter("error", UserWarning)

def case(function):
    if not os.fork():
        try:
            function()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    assert os.wait()[1] == 0, function.__name__

@case
def import_wraps_nothing_and_configs_wrap_once():
    assert methods() == original
    Config(), Config()
    assert [method.__wrapped__ for method in methods()] == original

@case
def unpickled():
    c = pickle.loads(bytes.fromhex(os.environ["PICKLED"]))
    for name in "ab":
        with tf.name_scope(name):
            c["k"] += 1
    assert c["k"] == 1

@case
def in_nested_graphs():
    def branch():
        with tf.name_scope("x_1"):
            made.append(Config())
            seen.append(made[0].scope)
        seen.append(made[0].scope)
        return 1

    @tf.function(autograph=False)
    def traced(x):
        for _ in range(2):
            with v1.variable_scope("block"):
                pass
        with tf.name_scope("block"):  # The graph calls it block_2.
            tf.cond(x, branch, lambda: 0)
            seen.append(made[0].scope)
        seen.append(made[0].scope)

    made, seen = [], []
    with tf.name_scope("top"):
        traced(tf.constant(True))
    assert seen == ["top/block/x_1", "top/block", "top/block", "top"], seen

@case
def in_a_loop_on_a_tensor():
    def body(i):
        with tf.name_scope("step"):
            seen.append(Config().scope)
        seen.append(Config().scope)
        return [i + 1]

    @tf.function(autograph=False)
    def traced():
        with tf.name_scope("a"):
            tf.while_loop(lambda i: i < 2, body, [0])

    seen = []
    traced()
    assert (seen, Config().scope) == (["a/step", "a"], ""), seen

@case
def in_a_traced_layer():
    class Probe(keras.layers.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            seen.append(Config().scope)
            return x

    seen, model = [], keras.Sequential([keras.Input((1,)), Probe(name="probe")], name="net")
    tf.function(model)(tf.ones((1, 1)))
    assert seen == ["net/probe"], seen

@case
def under_an_absolute_name():
    module = tf.Module("net")
    with tf.name_scope("a"):
        with module.name_scope:
            c = Config()
            assert c.scope == "net"
        c["k"] = 1
        assert c.scope == "a"
    assert c == {}

@case
def in_a_task_that_has_a_scope_open():
    async def task():
        with tf.name_scope("a"), pytest.warns(UserWarning, match="has 'a' open"):
            Config()

    asyncio.run(task())

@case
def a_private_name_has_moved():
    del sys.modules["tensorflow.python.util.tf_stack"]._get_thread_key
    with pytest.raises(RuntimeError, match="tfext needs .*tf_stack._get_thread_key"):
        Config()["k"] = 1
"""


@pytest.mark.slow
def test_each_way_to_make_it(run_python):
    run_python(CASES, PICKLED=pickle.dumps(Config({"k": 1})).hex())


def test_it_may_be_made_inside_open_scopes_and_tensorflow_is_unchanged(run_python):
    run_python("""
import threading
import tensorflow as tf
from tfext import Config
v1 = tf.compat.v1

def names():
    seen = []
    for scope in [tf.name_scope, v1.name_scope, v1.variable_scope]:
        for name in ["a", "a", "b/c", "d/", ""]:
            with scope("top"), scope(name) as result:
                seen.append((type(result), getattr(result, "name", result)))
                seen.append(tf.get_current_name_scope())
    return seen

def behaviour():
    eager = names()
    with tf.Graph().as_default():
        return eager, names()

def worker():
    with tf.name_scope("worker"):
        opened.set()
        made.wait()
        c["w"] = 1
        from_worker.append(c.scope)
    from_worker.append("w" in c)

before, from_worker = behaviour(), []
opened, made = threading.Event(), threading.Event()
thread = threading.Thread(target=worker, daemon=True)
thread.start()
opened.wait()
with tf.name_scope("a"):
    with tf.name_scope("b"):
        with tf.Graph().as_default(), tf.name_scope("g"):
            c = Config()
            c["in_g"] = 1
            assert c.scope == "a/b/g"
        c["in_b"] = 1
        traced = []
        tf.function(lambda: traced.append((c.scope, c.to_dict())))()
        assert traced == [("a/b", {"in_b": 1})], traced
    with tf.name_scope("b"):
        assert (c.scope, c) == ("a/b", {})
    c["in_a"] = 1
assert (c.scope, c) == ("", {})
made.set()
thread.join()
assert from_worker == ["worker", False], from_worker
assert behaviour() == before
""")
