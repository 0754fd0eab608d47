"""The patches of `compile`, and of the loops that it prepares: `fit`, `evaluate` and `predict`."""

import functools
import weakref
from collections.abc import Iterable, Iterator

import keras
import tensorflow as tf

from tfext._compat import (
    Batches,
    IteratorFunction,
    Original,
    build_metrics_at_once,
    concat_outputs,
    has_shards,
    overriding,
    private,
    wrap,
)
from tfext.layers._base import feature_layers, has_feature_layer
from tfext.layers._plan import Plan
from tfext.optimizers import adopt

# By model and by the name of its function: its plans, and their conversions when it was made.
_MADE = weakref.WeakKeyDictionary[keras.Model, dict[str, tuple[list[Plan], list[object]]]]()
_FETCHING_FIRST = weakref.WeakSet[keras.Model]()
_LOOPING: list[keras.Model] = []  # The models in `fit`, `evaluate` or `predict`, innermost last.


def compile_for_columns(
    compile: Original, model: keras.Model, *args: object, **kwargs: object
) -> None:
    """Changes this one model's step, and its optimizer."""
    compile(model, *args, **kwargs)
    if has_feature_layer(model):
        adopt(model.optimizer)
        build_metrics_at_once(model)
        if model not in _FETCHING_FIRST:
            _FETCHING_FIRST.add(model)
            wrap(model, "_make_function", functools.partial(_fetch_first, model))


def _fetch_first(model: keras.Model, make: Original, step: Original) -> Original:
    """Lets nothing of a step run until its batch has come.

    Keras learns that a dataset has ended from a step whose fetch fails. The ops that need no batch
    may have run by then, and so counted a step, decayed the weights or drawn random numbers.
    """
    on_batches = make(step)  # Takes an iterator of tf.data's, or any other batches.
    if model.run_eagerly:
        return on_batches

    @IteratorFunction
    def on_next(batches: Batches) -> object:
        batch = batches.get_next()
        parts = [
            part for part in tf.nest.flatten(batch, expand_composites=True) if part is not None
        ]
        # Through an op of its own, since a call ignores a dependency on one of its inputs.
        with tf.control_dependencies([tf.group(parts[:1])]):
            return on_batches([batch])

    def run(batches: object) -> object:
        # With more steps in a call, Keras itself asks whether there is a batch.
        is_one_step = isinstance(batches, Batches) and model.steps_per_execution == 1
        return on_next(batches) if is_one_step else on_batches(batches)

    return run


def build_from_one_replica(
    build: Original,
    model: keras.Model,
    iterator: Iterable[tuple] | None = None,
    data_batch: object = None,
) -> None:
    """Lets a model `fit` and `evaluate` under MirroredStrategy.

    To learn the shapes of a batch, Keras averages it over the replicas, which strings and sparse
    tensors do not survive.
    """
    strategy = model.distribute_strategy
    if iterator is not None and strategy.num_replicas_in_sync > 1 and has_feature_layer(model):
        *_, batches = next(iter(iterator))
        iterator, data_batch = None, strategy.experimental_local_results(next(batches))[0]
    build(model, iterator=iterator, data_batch=data_batch)


def fit_without_shuffling(
    fit: Original, model: keras.Model, *args: object, **kwargs: object
) -> object:
    """Keras warns that it ignores `shuffle=True` for a stream, though that is its own default."""
    is_stream = isinstance(args[0] if args else kwargs.get("x"), tf.data.Dataset | Iterator)
    if is_stream and len(args) <= 1 and has_feature_layer(model):
        kwargs.setdefault("shuffle", False)
    return fit(model, *args, **kwargs)


def note_loop(loop: Original, model: keras.Model, *args: object, **kwargs: object) -> object:
    """Tells `warn_if_cut_short` whose epoch it is, which Keras's iterator does not know."""
    _LOOPING.append(model)
    try:
        return loop(model, *args, **kwargs)
    finally:
        _LOOPING.remove(model)


def warn_if_cut_short(warn: Original, epoch: object) -> None:
    """Before 3.16, Keras warns that the input ran out whenever it finds where a dataset ends."""
    is_empty = private(epoch, "_steps_seen") <= 1
    is_ours = any(map(has_feature_layer, _LOOPING[-1:]))
    if is_empty or private(epoch, "steps_per_epoch") or not is_ours:
        warn(epoch)


def retrace_if_stale(make: Original, model: keras.Model, force: bool = False) -> object:
    """Training or loading may have told a layer to convert features that it took as they came."""
    made, name = _MADE.setdefault(model, {}), make.__name__
    if force or name not in made:
        plans, before = [layer.plan for layer in feature_layers(model)], None
    else:
        plans, before = made[name]
    now: list[object] = [plan.inputs.conversions() for plan in plans]
    made[name] = plans, now
    return make(model, force or before not in (None, now))


def predict_batch_by_batch(make: Original, model: keras.Model, force: bool = False) -> object:
    """Makes a predict function of one batch a call, or Keras would trace the model for each."""
    is_made = model.predict_function is not None and not force
    if is_made or model.steps_per_execution == 1 or not has_feature_layer(model):
        return make(model, force)
    with overriding(model, "steps_per_execution", 1):
        make(model, force)
    on_one = model.predict_function

    def on_each(batches: list[object]) -> object:
        outputs = [on_one([batch]) for batch in batches]
        if len(outputs) == 1:
            return outputs[0]
        return keras.tree.map_structure(lambda *each: concat_outputs(list(each)), *outputs)

    model.predict_function = on_each
    return on_each


def refuse_shards(loop: Original, model: keras.Model, *args: object, **kwargs: object) -> object:
    """On one worker alone Keras's loops would wait for the others, even before the first call."""
    if has_shards(model):
        ours = {"train_on_batch": "fit", "test_on_batch": "evaluate"}.get(
            loop.__name__, loop.__name__
        )
        raise ValueError(
            f"Model {model.name!r} has sharded tables, which Keras's {loop.__name__} cannot read. "
            f"Call tfext.distribute.{ours}(model, input_fn) on every worker."
        )
    return loop(model, *args, **kwargs)
