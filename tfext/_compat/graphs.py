"""Where code is running: in which graph, under whose tape, and with whose behaviour."""

import contextlib
import functools
import inspect
import random
import threading
import traceback
from collections.abc import Iterator

import tensorflow as tf

from tfext._compat.names import private

_RECORD = "tensorflow.python.eager.record"


@contextlib.contextmanager
def v2_behavior() -> Iterator[None]:
    """Undoes `disable_v2_behavior()` for the block, except that a graph stays a graph."""
    v1 = tf.compat.v1
    switches = {
        "v2_tensorshape": isinstance(tf.TensorShape([1])[0], int),
        "resource_variables": v1.resource_variables_enabled(),
        "control_flow_v2": v1.control_flow_v2_enabled(),
        "tensor_equality": private(tf.Tensor, "_USE_EQUALITY"),
    }
    with contextlib.ExitStack() as stack:
        for name, is_on in switches.items():
            if not is_on:
                private(v1, f"enable_{name}")()
                stack.callback(private(v1, f"disable_{name}"))
        yield


def eager_mode() -> contextlib.AbstractContextManager[None]:
    """A block whose ops run at once, also inside a graph or after `disable_eager_execution()`."""
    return private("tensorflow.python.eager.context", "eager_mode")()


@contextlib.contextmanager
def optimizing_once() -> Iterator[None]:
    """Grappler takes one round over what this thread calls. Its second takes as long again."""
    contexts = "tensorflow.python.eager.context"
    context = private(contexts, "context")()
    before = context.function_call_options
    config = tf.compat.v1.ConfigProto.FromString(before.config_proto_serialized)
    config.graph_options.rewrite_options.meta_optimizer_iterations = 1
    options = private(contexts, "FunctionCallOptions")
    context.function_call_options = options(before.executor_type, config)
    try:
        yield
    finally:
        context.function_call_options = before


def enclosing_graphs() -> Iterator[tuple[tf.Graph, bool]]:
    """The graph being traced and those around it, each with whether only branches lie between."""
    graph, is_same_function = tf.compat.v1.get_default_graph(), True
    while isinstance(graph, tf.__internal__.FuncGraph):
        yield graph, is_same_function
        is_same_function &= is_control_flow(graph)
        graph = private(graph, "outer_graph")
    yield graph, is_same_function


def is_control_flow(graph: tf.Graph) -> bool:
    """Whether the graph is a branch or a loop's body."""
    return isinstance(graph, tf.__internal__.FuncGraph) and private(graph, "is_control_flow_graph")


def compiling_with_xla() -> bool:
    """Whether the code being traced is part of a `jit_compile=True` function."""
    return private("tensorflow:__internal__", "get_enclosing_xla_context")() is not None


def is_saving() -> bool:
    return private("tensorflow.python.saved_model.save_context", "in_save_context")()


def is_recording_gradients() -> bool:
    """Whether any tape is open, so that a gradient may be taken of what is done now."""
    return private(_RECORD, "could_possibly_record")() and not is_saving()


def is_watched(tensor: tf.Tensor) -> bool:
    return private(_RECORD, "should_record_backprop")([tensor])


def is_differentiated(variable: tf.Variable) -> bool:
    """Whether the function being traced takes this variable's gradient. Counts as a read of it."""
    private("tensorflow.python.ops.resource_variable_ops", "variable_accessed")(variable)
    return is_watched(variable.handle) and has_own_tape()


def has_own_tape() -> bool:
    """Whether the function being traced has opened a `GradientTape`, and uses no forward mode.

    A caller's tape does not count: the trace will be used again without it, even for an export.
    Forward mode cannot pass through an op whose gradient is sparse.
    """
    _check_search()
    return _finds_own_tape()


def _finds_own_tape() -> bool:
    """TensorFlow does not say where a tape was opened, so this looks for one on the stack."""
    tracer = private("tensorflow.python.framework.func_graph", "func_graph_from_py_func").__code__
    is_own, found = True, False
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        is_own &= frame.f_code is not tracer
        for value in list(frame.f_locals.values()):
            if issubclass(type(value), tf.autodiff.ForwardAccumulator):
                if private(value, "_recording"):
                    return False
            elif is_own and issubclass(type(value), tf.GradientTape):
                found |= private(value, "_recording")
    return found


@functools.cache
def _check_search() -> None:
    """Fails loudly if TensorFlow's stack no longer tells a function's tape from a caller's."""
    answers = []

    def traced() -> None:
        answers.append(_finds_own_tape())
        own = tf.GradientTape()
        with own:
            answers.append(_finds_own_tape())

    def call() -> None:
        callers = tf.GradientTape()
        with callers:
            tf.function(traced, autograph=False).get_concrete_function()

    thread = threading.Thread(target=call)  # Whose stack has none of the user's tapes.
    thread.start()
    thread.join()
    if answers != [False, True]:
        raise RuntimeError(
            f"tfext cannot tell which function opened a GradientTape in TensorFlow "
            f"{tf.__version__}. Upgrade tfext, or install a release that its README lists."
        )


def needs_gradient(op: tf.Operation, position: int) -> bool:
    """Whether an op's gradient function may be asked for one of its inputs."""
    return position not in (getattr(op, "skip_input_indices", None) or ())


@contextlib.contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Seeds initializers and random ops, and leaves the process's own seeds as they were."""
    with contextlib.ExitStack() as stack:
        if seed is not None:
            stack.callback(random.setstate, random.getstate())
            random.seed(seed)
        if seed is not None and tf.executing_eagerly():  # A graph has a seed of its own.
            context = private("tensorflow.python.eager.context", "context")()
            stack.callback(setattr, context, "_rng", vars(context).get("_rng"))
            stack.callback(tf.random.set_seed, private(context, "_seed"))
            tf.random.set_seed(seed)
        yield
