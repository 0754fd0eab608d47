import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tensorflow as tf

from tfext import Config

pytestmark = pytest.mark.versions

v1 = tf.compat.v1


def eagerly(function):
    function()


def in_function(function):
    tf.function(function)()


def in_map(function):
    def mapped(x):
        function()
        return x

    tf.data.Dataset.range(1).map(mapped)


def in_cond(function):
    def branch():
        function()
        return 1

    tf.function(lambda x: tf.cond(x, branch, lambda: 0))(tf.constant(True))


def in_graph(function):
    with tf.Graph().as_default():
        function()


@pytest.fixture(params=[eagerly, in_function, in_map, in_cond, in_graph])
def run(request):
    """Runs a function in one of TensorFlow's modes, inside an eagerly opened scope `outer`."""

    def run(function):
        results = []
        with tf.name_scope("outer"):
            request.param(lambda: results.append(function()))
        return results[-1]

    return run


@pytest.mark.parametrize("scope", [tf.name_scope, v1.name_scope, v1.variable_scope])
def test_every_visit_is_fresh_and_has_the_same_path(run, scope):
    c = Config({"k": 0})

    def visit():
        seen = []
        for name in ["block1", "block1", "block10"]:
            with scope(name), scope("conv"):
                seen.append((c.scope, c["k"]))
                c["k"] = 1
        return seen

    assert run(visit) == [("outer/block1/conv", 0)] * 2 + [("outer/block10/conv", 0)]


def test_an_exception_ends_the_scope():
    c = Config()
    with pytest.raises(ZeroDivisionError), tf.name_scope("a"), tf.name_scope("b"):
        c["k"] = 1
        c["k"] /= 0
    with tf.name_scope("a"), tf.name_scope("b"):
        assert not c


def test_a_scope_that_fails_to_open_is_not_counted():
    with tf.Graph().as_default(), pytest.raises(ValueError, match="not a valid"):
        tf.name_scope("a b").__enter__()
    assert Config().scope == ""


def test_one_scope_object_may_be_nested_in_itself():
    c, scope = Config(), tf.name_scope("a/b")
    with scope:
        c["k"] = 1
        with scope:
            c["k"] = 2
            assert c.scope == "a/b/a/b"
        assert (c.scope, c["k"]) == ("a/b", 1)
    assert (c.scope, c) == ("", {})


def test_scopes_entered_by_hand_count(run):
    c = Config()

    def enter():
        scope = tf.name_scope("a")
        scope.__enter__()
        with contextlib.ExitStack() as stack:
            stack.enter_context(tf.name_scope("b"))
            inside = c.scope
        scope.__exit__(None, None, None)
        return inside, c.scope

    assert run(enter) == ("outer/a/b", "outer")


def test_init_scope_stays_in_the_same_scope(run):
    c = Config()

    def lift():
        with tf.name_scope("a"):
            with tf.init_scope():
                c["set_in"] = c.scope
            return c["set_in"]

    assert run(lift) == "outer/a"


def test_tensorflows_own_scopes_do_not_count():
    c = Config()
    with tf.name_scope("a"):
        assert tf.Variable(lambda: c.scope, name="v") == "a"


def test_absolute_names_set_the_path_and_keep_the_values(run):
    c = Config()

    def reopen():
        with tf.name_scope("a"):
            pass
        with tf.name_scope("a") as name:  # A graph calls this one a_1.
            c["k"] = 1
            seen = []
            for absolute in [name, "x/y/", ""]:
                with tf.name_scope("b"), tf.name_scope(absolute):
                    seen.append((c.scope, c["k"]))
                    c["k"] = 2
            return seen

    assert run(reopen) == [("outer/a", 1), ("x/y", 1), ("", 1)]


def test_variable_scopes_in_their_other_forms(run):
    c = Config()

    def old_code():
        with v1.variable_scope("a") as first:
            pass
        with v1.variable_scope(None, default_name="a"):
            seen = [c.scope]
            with v1.variable_scope(v1.get_variable_scope(), reuse=True):
                c["k"] = 1
                seen.append(c.scope)
            with v1.variable_scope("b", auxiliary_name_scope=False):
                seen.append(c.scope)
            seen.append("k" in c)
        with v1.variable_scope(first, reuse=True):
            return [*seen, c.scope]

    assert run(old_code) == ["outer/a", "outer/a", "outer/a/b", False, "outer/a"]


def test_a_module_has_the_path_that_its_variables_have(run):
    c = Config(overrides="net/head/k=1")

    class Head(tf.Module):
        @tf.Module.with_name_scope
        def __call__(self):
            c["temporary"] = True
            return c.scope, c["k"]

    with tf.name_scope("net"):
        head = Head()
    assert run(lambda: (head(), "temporary" in c)) == (("net/head", 1), False)


def test_threads_have_their_own_scopes_over_one_root():
    c, all_have_set = Config(), threading.Barrier(4, timeout=30)

    def work(number):
        c[f"root{number}"] = number
        with tf.name_scope("same"):
            c["k"] = number
            all_have_set.wait()
            return c.scope, c["k"], "main" in c, len(c)

    with tf.name_scope("same"), ThreadPoolExecutor(4) as pool:
        c["main"] = True
        assert list(pool.map(work, range(4))) == [("same", n, False, 5) for n in range(4)]
    assert c == {f"root{n}": n for n in range(4)}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("wrap", [lambda function: function, tf.function], ids=["eager", "traced"])
def test_scopes_inside_an_if_or_loop_on_a_tensor_do_not_leak(wrap):
    def total(x, c):
        for _ in tf.data.Dataset.range(3):
            with tf.name_scope("a"):
                c["k"] *= 2
                c["activation"] = tf.abs
                x += c["activation"](c["k"])
        if x > 0:
            with tf.name_scope("b"):
                c["k"] = 100
                x += c["k"]
        return x

    c = Config({"k": 2})
    assert wrap(total)(tf.constant(0), c) == 112
    assert repr(c.to_dict()) == "{'k': 2}"


def test_setting_that_depends_on_a_tensor_warns():
    c = Config({"k": 1})

    @tf.function
    def choose(x):
        if x > 0:
            c["k"] = 2
        return c["k"]

    with pytest.warns(UserWarning, match="test_scopes.py:.* sets 'k' in an `if` or loop"):
        assert choose(tf.constant(-1)) == 2


def test_a_trace_keeps_what_it_read():
    c = Config({"k": 1})
    traced = tf.function(lambda: tf.constant(c["k"]))
    assert traced() == 1
    c["k"] = 2
    assert traced() == 1


def test_a_config_passed_as_an_argument_retraces_when_it_differs():
    @tf.function
    def scaled(x, c):
        with tf.name_scope("inner"):
            return x * c["k"] * c["factor"]

    c, x = Config({"k": 1, "factor": tf.constant(1)}, overrides="b/inner/k=3"), tf.constant(1)
    seen = [scaled(x, c), scaled(x, c)]
    with tf.name_scope("a"):
        c["k"] = 2
        seen.append(scaled(x, c))
    with tf.name_scope("b"):
        seen.append(scaled(x, c))
    seen.append(scaled(x, c))
    assert scaled.experimental_get_tracing_count() == 3
    c.override("inner/k=4", "typo=1")
    assert [*seen, scaled(x, c)] == [1, 1, 2, 3, 1, 4]
    assert c.unused_overrides() == ["typo"]


def test_a_config_passed_on_through_traced_functions_acts_as_itself():
    @tf.function
    def inner(c):
        with tf.name_scope("inner"):
            c["new"] = c.get("k") + 1
            del c["k"]
            return c == {"new": 2}, "k" in c, len(c), dict(**c)["new"]

    answers = tf.function(lambda c: inner(c))(Config({"k": 1}))
    assert [answer.numpy() for answer in answers] == [True, False, 1, 2]


@pytest.mark.filterwarnings("error::UserWarning")
def test_functions_may_have_the_names_that_autograph_gives_its_own():
    c = Config({"k": 0, "read": 5})

    def set_state_size(size):
        c["k"] += size

    @tf.autograph.experimental.do_not_convert
    def ldu(function):
        return function(10)

    @tf.function
    def traced():
        def set_state(size):
            c["k"] += size
            return c["read"]

        set_state_size(1)
        total = ldu(set_state) + ldu(lambda _: c["read"])
        for value in map(set_state, [100]):  # AutoGraph's own loop calls it.
            total += value
        for _ in range(2):
            c["k"] += 1000
        return total

    assert (traced(), c["k"]) == (15, 2111)
