"""`predict` of `tfext.distribute`."""

from collections.abc import Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfext._core import suggest, words
from tfext._tables import collective_scope
from tfext._training.loop import Batch, Outputs, widened
from tfext._training.scoring import score
from tfext._training.workers.cluster import InputFn, WorkerInput, check_workers_agree


def predict(model: keras.Model, input_fn: InputFn, *, keep: Sequence[str] = ()) -> Outputs:
    """What the model's `predict_step` gives for the rows of this worker's dataset, in order.

    Every worker makes the same call, and gets arrays for its own rows, which may be none.

    Args:
        model: A model that was created inside `strategy.scope()`.
        input_fn: As for `fit`. Its dataset must end, and needs no labels.
        keep: Features of a fixed shape, such as an id. With any, the result is a pair: the
            outputs, and a dict of these features.

    >>> columns = [fc.numeric_column("x")]
    >>> input_fn = tfext.data.make_input_fn(pa.table({"x": [1.0, 2.0]}), columns)
    >>> scores, kept = tfext.distribute.predict(tfext.models.linear(columns), input_fn, keep=["x"])
    >>> scores.tolist(), kept["x"].tolist()
    ([[0.5], [0.5]], [[1.0], [2.0]])
    """
    words("keep", keep)
    check_workers_agree(model, "predict")
    strategy = model.distribute_strategy
    data = WorkerInput(strategy, input_fn)
    if data.is_endless:
        raise ValueError("The dataset of input_fn never ends. Predict on one that does.")
    if not model.built:
        raise ValueError(f"Model {model.name!r} has no weights yet. Train or load it first.")
    _check_kept(keep, keras.utils.unpack_x_y_sample_weight(data.dataset.element_spec)[0])

    @tf.autograph.experimental.do_not_convert
    def on_replica(batch: Batch) -> Outputs:
        features = keras.utils.unpack_x_y_sample_weight(widened(batch))[0]
        with collective_scope():
            return score(model, features), {key: features[key] for key in keep}

    batches = data.batches()

    @tf.function(input_signature=[batches.element_spec], autograph=False)
    def step(batch: Batch) -> Outputs:
        return strategy.experimental_local_results(strategy.run(on_replica, args=(batch,)))

    results = [tf.nest.map_structure(np.asarray, own) for batch in batches for own in step(batch)]
    if not results:
        raise ValueError("input_fn gave no batches on any worker.")
    outputs, kept = tf.nest.map_structure(_joined, *results)
    return (outputs, kept) if keep else outputs


def _check_kept(keep: Sequence[str], specs: Batch) -> None:
    specs = specs if isinstance(specs, Mapping) else {}
    for key in keep:
        if key not in specs:
            raise ValueError(
                f"`keep` names {key!r}, which the dataset lacks. Give it to make_input_fn's own "
                f"`keep`. {suggest(key, specs, 'features')}"
            )
        if not isinstance(specs[key], tf.TensorSpec):
            raise ValueError(f"`keep` takes only dense features, and {key!r} is {specs[key]}.")


def _joined(*arrays: np.ndarray) -> np.ndarray:
    filled = [each for each in arrays if len(each)] or arrays[:1]
    if len(shapes := {each.shape[1:] for each in filled}) > 1:
        raise ValueError(
            f"Rows of the shapes {sorted(shapes)} cannot be joined. Give every output and kept "
            "feature one shape in all batches."
        )
    return np.concatenate(filled)
