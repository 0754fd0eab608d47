"""An `input_fn`: how it is called, how its result becomes a dataset, and what it parses."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow as tf

from tfext._columns import FeatureColumn, NumericColumn
from tfext._compat import eager_mode, private
from tfext._training import NamedCheckpoint
from tfext.estimator._config import RunConfig
from tfext.estimator._conventions import InputFn, ModeKeys
from tfext.estimator._hooks import Hook
from tfext.estimator._warm_start import WarmStartSettings
from tfext.feature_column import make_parse_example_spec, numeric_column

_RULE = "input_fn must give a dict of features, or a pair of that and the labels"


@dataclasses.dataclass(frozen=True)
class Call:
    """What a call of `train`, `evaluate` or `predict` works on.

    Attributes:
        read: Calls the `input_fn` in the current graph, with a worker's context if it gets one.
            The result is a dataset, or the tensors of a batch.
        checkpoint: Without one, the model has the `warm_start`'s weights or else its first ones.
    """

    mode: str
    read: InputFn
    hooks: Sequence[Hook]
    checkpoint: NamedCheckpoint | None
    warm_start: WarmStartSettings | None
    config: RunConfig

    def dataset(self, context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        """Batches of features, with labels unless it is to predict, for use without a Session."""
        read = self.read if context is None else functools.partial(self.read, context)
        dataset = _as_dataset(read, self.config.tf_random_seed)
        spec = dataset.element_spec
        is_pair = isinstance(spec, tuple) and len(spec) == 2
        check_features(spec[0] if is_pair else spec)
        if self.mode == ModeKeys.PREDICT:
            options = tf.data.Options()  # A generator may make a row only after the last answer.
            options.experimental_optimization.inject_prefetch = False
            return (dataset.map(lambda x, _: x) if is_pair else dataset).with_options(options)
        if not is_pair:
            raise ValueError(
                f"In mode {self.mode!r}, input_fn must give pairs of features and labels."
            )
        return dataset


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Runs ops at once, also in a program that runs graphs, and leaves its graph fit for use."""
    with eager_mode():
        try:
            yield
        finally:
            _forget_eager_tables(tf.compat.v1.get_default_graph())


def _forget_eager_tables(graph: tf.Graph) -> None:
    """A table that is made eagerly lists None as its initializer, which a Session cannot run."""
    initializers = graph.get_collection_ref(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS)
    initializers[:] = [each for each in initializers if each is not None]


def check_features(features: object) -> None:
    """Refuses what a canned Estimator cannot take as features."""
    if not isinstance(features, Mapping):
        raise ValueError(
            f"{_RULE}, but gave {features}. Weights go among the features, under the key that is "
            "given as weight_column."
        )


def _as_dataset(function: InputFn, seed: int | None) -> tf.data.Dataset:
    """Tries the ways in which an input_fn may be written. Only the last reads any data."""
    with contextlib.suppress(Exception):
        if (dataset := _traced(function, seed)) is not None:
            return dataset
    new, default = tf.Graph(), tf.compat.v1.get_default_graph()
    new.seed = seed
    try:
        return _in_session(function, new)
    except Exception as error:
        failure = error
    if default.get_operations():  # Up to TensorFlow 1.12, it could use a dataset made outside it.
        with contextlib.suppress(Exception):
            return _in_session(function, default)
    # It may need eager execution. If it is at fault, it fails here too.
    if not isinstance(dataset := function(), tf.data.Dataset):
        raise failure
    return dataset


def _traced(function: InputFn, seed: int | None) -> tf.data.Dataset | None:
    """The dataset that the function makes under this seed, if it makes one."""
    results = []

    def record() -> None:
        tf.compat.v1.get_default_graph().seed = seed
        results.append(function())

    wrapped = tf.compat.v1.wrap_function(record, [])
    if not isinstance(made := results[0], tf.data.Dataset):
        return None
    if initializers := wrapped.graph.get_collection(tf.compat.v1.GraphKeys.TABLE_INITIALIZERS):
        wrapped.prune([], initializers)()
    if not tf.is_symbolic_tensor(variant := tf.data.experimental.to_variant(made)):
        return made
    dataset = tf.data.experimental.from_variant(wrapped.prune([], variant)(), made.element_spec)
    dataset.tfext_keeps = wrapped, made  # They own the Python functions that the graph calls.
    return dataset


def _in_session(function: InputFn, graph: tf.Graph) -> tf.data.Dataset:
    """TensorFlow 1's way: the function returns tensors, which hold the next batch in each run."""
    is_new = not graph.get_operations()
    with graph.as_default():
        result = function()
        if isinstance(result, tf.data.Dataset) and not is_new:
            result = tf.compat.v1.data.make_one_shot_iterator(result).get_next()
        result = _tensors(result)
        specs = tf.nest.map_structure(tf.type_spec_from_value, result)
        flat = tf.nest.flatten(result, expand_composites=True)
    is_constant = not any(op.op_def.is_stateful for op in graph.get_operations())

    def batches() -> Generator[list[np.ndarray], None, None]:
        _forget_eager_tables(graph)
        with graph.as_default():
            session = tf.compat.v1.train.MonitoredSession()
        private(graph, "_unsafe_unfinalize")()  # The program may go on building its own graph.
        with session:  # Which takes the end of an iterator or a queue for its own.
            while not session.should_stop():
                yield session.run(flat)

    def take(_: tf.Tensor) -> object:
        values = tf.numpy_function(stream.__next__, [], [each.dtype for each in flat])
        shaped = [tf.ensure_shape(v, each.shape) for v, each in zip(values, flat, strict=True)]
        return tf.nest.pack_sequence_as(specs, shaped, expand_composites=True)

    # TensorFlow 1's map ends at a StopIteration. from_generator would retune the allocator.
    stream = batches()
    dataset = tf.compat.v1.data.Dataset.from_tensors(0).repeat().map(take)
    if not is_constant:
        return dataset
    with contextlib.closing(stream):  # One run is all that its Session is needed for.
        return tf.data.Dataset.from_tensors(next(iter(dataset))).repeat()


def _tensors(result: object) -> object:
    """What an input_fn has returned, as tensors and without labels that are None."""
    if isinstance(result, tuple | list) and result and isinstance(result[0], Mapping):
        given = [_tensors(each) for each in result if each is not None]
        return tuple(given) if len(given) > 1 else given[0]
    if isinstance(result, Mapping):
        return {key: _tensors(value) for key, value in result.items()}
    if result is None or isinstance(result, tuple | tf.data.Dataset):
        raise ValueError(f"{_RULE}, but gave {result!r}.")
    return result if tf.is_tensor(result) else tf.convert_to_tensor(result)


def classifier_parse_example_spec(
    feature_columns: Iterable[FeatureColumn],
    label_key: str,
    label_dtype: tf.DType = tf.int64,
    label_default: object = None,
    weight_column: str | NumericColumn | None = None,
) -> dict[str, tf.io.FixedLenFeature | tf.io.VarLenFeature]:
    """What `tf.io.parse_example` needs to read a classifier's training data.

    Args:
        feature_columns: All of the model's columns.
        label_key: The label's key in the examples.
        label_dtype: Its type.
        label_default: The label of examples without one; by default they are an error.
        weight_column: As given to the Estimator.

    >>> list(tfext.estimator.classifier_parse_example_spec([fc.numeric_column("x")], "y"))
    ['x', 'y']
    """
    return regressor_parse_example_spec(
        feature_columns, label_key, label_dtype, label_default, 1, weight_column
    )


def regressor_parse_example_spec(
    feature_columns: Iterable[FeatureColumn],
    label_key: str,
    label_dtype: tf.DType = tf.float32,
    label_default: object = None,
    label_dimension: int = 1,
    weight_column: str | NumericColumn | None = None,
) -> dict[str, tf.io.FixedLenFeature | tf.io.VarLenFeature]:
    """What `tf.io.parse_example` needs to read a regressor's training data.

    Args:
        feature_columns: All of the model's columns.
        label_key: The label's key in the examples.
        label_dtype: Its type.
        label_default: The label of examples without one; by default they are an error.
        label_dimension: How many numbers each label has.
        weight_column: As given to the Estimator.

    >>> tfext.estimator.regressor_parse_example_spec([fc.numeric_column("x")], "y")["y"].dtype
    tf.float32
    """
    spec = make_parse_example_spec(feature_columns)
    added = [(label_key, tf.io.FixedLenFeature((label_dimension,), label_dtype, label_default))]
    if weight_column is not None:
        column = numeric_column(weight_column) if isinstance(weight_column, str) else weight_column
        added += column.parse_example_spec.items()
    for key, feature in added:
        if key in spec:
            raise ValueError(f"{key!r} cannot be two of a feature, the label and the weights.")
        spec[key] = feature
    return spec
