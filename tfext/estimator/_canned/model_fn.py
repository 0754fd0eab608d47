"""A canned Estimator's `model_fn`: for exports, and for all that needs a Session."""

import collections
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import tensorflow as tf
from tensorflow.compat import v1

from tfext._compat import v2_behavior
from tfext._training import NamedTensor, save_named
from tfext.estimator._canned.model import MakeNetwork
from tfext.estimator._canned.state import CannedState
from tfext.estimator._config import RunConfig
from tfext.estimator._conventions import Features, Labels, ModeKeys
from tfext.estimator._heads import Head
from tfext.estimator._input import check_features
from tfext.estimator._spec import EstimatorSpec, ModelFn, training_step
from tfext.estimator._warm_start import WarmStartSettings, first_values
from tfext.migrate import open_checkpoint

_Values: TypeAlias = Sequence[tuple[NamedTensor, np.ndarray | tf.Tensor]]


def model_fn_for(make: MakeNetwork, head: Head, head_scope: str) -> ModelFn:
    """`head_scope` starts the names of the head's tensors, by which hooks may fetch them."""

    def model_fn(features: Features, labels: Labels, mode: str, config: RunConfig) -> EstimatorSpec:
        check_features(features)
        step, trains = v1.train.get_or_create_global_step(), mode == ModeKeys.TRAIN
        earlier = set(map(id, v1.global_variables()))
        with v2_behavior():
            seed = config.tf_random_seed if config else None
            state = CannedState(make, head.logits_dimension, seed, step, trains)
            logits = state.network(features, training=trains)
        saver = _NamedSaver(state, [v for v in v1.global_variables() if id(v) not in earlier])
        v1.add_to_collection(v1.GraphKeys.SAVERS, saver)

        def train_op_fn(loss: tf.Tensor) -> tf.Operation:
            return training_step(loss, state.variables, state.apply)

        def init_fn(scaffold: v1.train.Scaffold, session: v1.Session) -> None:
            if saver.warm_start:
                _load(session, first_values(saver.warm_start, state.weights))

        with v1.name_scope(head_scope):
            spec = head.create_estimator_spec(
                features=features, mode=mode, logits=logits, labels=labels, train_op_fn=train_op_fn
            )
        return spec._replace(scaffold=v1.train.Scaffold(init_fn=init_fn, saver=saver))

    return model_fn


def set_warm_start(spec: EstimatorSpec, settings: WarmStartSettings | None) -> None:
    """Says which weights the spec of a canned `model_fn` takes if there is no checkpoint."""
    if isinstance(spec.scaffold.saver, _NamedSaver):
        spec.scaffold.saver.warm_start = settings


class _NamedSaver(v1.train.Saver):
    """Saves the model under the old names, and any other variable of the graph under its own."""

    saver_def: v1.train.SaverDef | None
    warm_start: WarmStartSettings | None = None

    def __init__(self, state: CannedState, own_variables: Sequence[tf.Variable]) -> None:
        super().__init__(defer_build=True)
        self._state, self._own_variables = state, own_variables

    def build(self) -> None:
        """Makes the ops, which an export holds too. It comes last, to see the hooks' variables."""
        if self.saver_def is None:
            known = set(map(id, [*self._own_variables, self._state.step]))
            others = [each for each in v1.global_variables() if id(each) not in known]
            self._others = [NamedTensor(each.op.name, each) for each in others]
            with v2_behavior():
                self.saver_def = _saver_def(
                    self._state.saved + self._others, self._state.recorded()
                )
        super().build()

    def save(self, sess: v1.Session, *args: object, **kwargs: object) -> str:
        self.build()
        return super().save(sess, *args, **kwargs)

    def restore(self, sess: v1.Session, save_path: str) -> None:
        """Unlike the ops, this knows TensorFlow's other names, and checks the columns."""
        self.build()
        others = [each._replace(optional=not each.variable.trainable) for each in self._others]
        values = open_checkpoint(save_path).match(self._state.restored + others, self._state.advice)
        variables = [*self._own_variables, *(each.variable for each in others)]
        sess.run([variable.initializer for variable in variables])
        _load(sess, values)


def _saver_def(weights: Sequence[NamedTensor], recorded: dict[str, object]) -> v1.train.SaverDef:
    prefix = v1.placeholder_with_default("model", [], "save/Const")
    with tf.control_dependencies([save_named(prefix, weights, recorded)]):
        saved = tf.identity(prefix)
    weights = sorted(weights, key=lambda weight: weight.rows.start if weight.rows else 0)
    values = tf.raw_ops.RestoreV2(
        prefix=prefix,
        tensor_names=[weight.name for weight in weights],
        shape_and_slices=[""] * len(weights),
        dtypes=[weight.variable.dtype.base_dtype for weight in weights],
    )
    assignments = [
        variable.assign(tf.concat([value for _, value in parts], 0), read_value=False)
        for variable, parts in _by_variable(list(zip(weights, values, strict=True)))
    ]
    return v1.train.SaverDef(
        filename_tensor_name=prefix.name,
        save_tensor_name=saved.name,
        restore_op_name=tf.group(assignments).name,
        version=v1.train.SaverDef.V2,
    )


def _load(session: v1.Session, values: _Values) -> None:
    """Writes through each variable's initializer, since the graph may take no further ops."""
    for variable, parts in _by_variable(values):
        first, whole = parts[0]
        if first.rows is not None:
            whole = np.array(session.run(variable))
            for weight, rows in parts:
                assert weight.rows is not None
                whole[weight.rows.start : weight.rows.stop] = rows
        session.run(variable.initializer, {variable.initializer.inputs[1]: whole})


def _by_variable(values: _Values) -> list[tuple[tf.Variable, _Values]]:
    groups = collections.defaultdict(list)
    for weight, value in values:
        groups[id(weight.variable)].append((weight, value))
    return [(parts[0][0].variable, parts) for parts in groups.values()]
