"""A network with its step and its optimizers, all under the names that checkpoints give them."""

import copy
import re
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import IndicatorColumn, convert
from tfext._compat import Gradient, eager_mode, private, seeded, v2_behavior
from tfext._training import NamedCheckpoint, NamedTensor
from tfext.estimator._canned.model import MakeNetwork, MakeOptimizer, Tower, column_settings
from tfext.estimator._canned.rules import OldOptimizer, Settings, old_rule
from tfext.estimator._heads import Optimizer
from tfext.estimator._warm_start import WarmStartSettings, first_values
from tfext.optimizers import state_of

_TO_TRAIN = (
    "To go on, give the columns, sizes and kind of optimizer that wrote it. To change them, give a "
    "new model_dir, and this one as warm_start_from."
)
_TO_SCORE = "Make it with the columns and sizes of the one that wrote the checkpoint."


class CannedState:
    """All variables of a canned Estimator, newly initialized.

    Attributes:
        weights: The network's, under their old names.
        variables: What the optimizers train.
        saved: What a checkpoint holds of it.
        restored: What takes values from a checkpoint.
        advice: What to do about a checkpoint that does not fit.
    """

    def __init__(
        self, make: MakeNetwork, units: int, seed: int | None, step: tf.Variable, trains: bool
    ) -> None:
        with seeded(seed):
            self.network, self.step = make(units, step), step
        towers = self.network.towers()
        self.weights = [each for tower in towers for each in tower.weights]
        self._updaters = _updaters_for(towers, step) if trains else []
        self.variables = [each for updater in self._updaters for each in updater.variables]
        slots = [each for updater in self._updaters for each in updater.state]
        # The settings go with the step, which a warm start does not take: it may change them.
        progress = NamedTensor("global_step", step, settings=column_settings(self.network))
        self.saved = [*self.weights, progress, *slots]
        counters = [each for updater in self._updaters for each in updater.counters]
        self.restored = self.saved + [NamedTensor("global_step", each) for each in counters]
        self.advice = _TO_TRAIN if trains else _TO_SCORE

    @v2_behavior()
    def start(
        self, checkpoint: NamedCheckpoint | None, warm_start: WarmStartSettings | None
    ) -> None:
        """Takes all from the checkpoint or else from any warm start, without a Session."""
        if checkpoint:
            checkpoint.restore(self.restored, self.advice)
        elif warm_start:
            for weight, values in first_values(warm_start, self.weights):
                weight.write(values)

    def apply(self, gradients: Sequence[Gradient | None]) -> None:
        """Updates the weights from the gradients of `variables`."""
        left = iter(gradients)
        for updater in self._updaters:
            updater.apply([next(left) for _ in updater.variables])

    def recorded(self) -> dict[str, object]:
        """What only TensorFlow's Estimators read. A second optimizer had a count of its own."""
        found = {f"{updater.scope}/iter": self.step for updater in self._updaters[1:]}
        for updater in self._updaters:
            found |= updater.recorded
        return found


class Updater:
    """Applies an optimizer to one tower, and names its state as an Estimator did.

    Attributes:
        variables: What it trains.
        state: What a checkpoint must hold for it to go on.
        counters: Its own counts of the steps, which are restored from the global step.
        recorded: Settings for a checkpoint, which only TensorFlow's Estimators read.
    """

    def __init__(self, tower: Tower, name: str, taken: Sequence[str]) -> None:
        self._name, self._tower = name, tower
        self.scope = f"training/{name}" + ("_1" if f"training/{name}" in taken else "")
        self.variables = [weight.value for weight in tower.trainable]
        self.state: list[NamedTensor] = []
        self.counters: list[tf.Variable] = []
        self.recorded: dict[str, np.float32] = {}

    def apply(self, gradients: Sequence[Gradient | None]) -> None:
        raise NotImplementedError

    def _parts_of(self, variable: tf.Variable) -> list[NamedTensor]:
        return [weight for weight in self._tower.weights if weight.variable is variable]

    def _keep(self, variable: tf.Variable, slot: tf.Variable, name: str, number: int) -> None:
        """Adds a slot to the state, in the parts that its variable has."""
        for part in self._parts_of(variable):
            by_keras = rf"training(_\d+)?/{self._name}(_\d+)?/{part.pattern}/{name}"
            ending = f"_{number}" if number else ""
            by_tf1 = rf"{part.pattern}(/t_0|/part_0)?/(?i:{self._name}){ending}"
            self.state.append(
                NamedTensor(
                    f"{self.scope}/{part.name}/{name}",
                    slot,
                    part.rows,
                    alias=f"{by_keras}|{by_tf1}",
                    optional=part.name in self._tower.shared,  # TensorFlow 2 never trained it.
                )
            )

    def _record(self, settings: Settings, names: Sequence[str]) -> None:
        values = {name: settings.get(name, 0) for name in names}
        values |= {"learning_rate": settings.rate, "decay": settings.get("initial_decay", 0)}
        for name, value in values.items():
            if not callable(value) and not tf.is_symbolic_tensor(value):
                self.recorded[f"{self.scope}/{name}"] = np.float32(value)

    def _old_gradients(
        self, gradients: Sequence[Gradient | None]
    ) -> list[tuple[Gradient, keras.Variable]]:
        """The gradient of an indicator column was dense, so all its rows took part in each step."""
        pairs = []
        for gradient, weight in zip(gradients, self._tower.trainable, strict=True):
            parts = self._parts_of(weight.value)
            always = [p.ids() for p in parts if isinstance(convert(p.column), IndicatorColumn)]
            if always and isinstance(gradient, tf.IndexedSlices):
                ids = tf.cast(tf.concat(always, 0), gradient.indices.dtype)
                zeros = tf.zeros([tf.size(ids), weight.shape[1]])
                rows = tf.concat([tf.reshape(gradient.values, [-1, weight.shape[1]]), zeros], 0)
                ids = tf.concat([tf.reshape(gradient.indices, [-1]), ids], 0)
                gradient = tf.IndexedSlices(rows, ids, gradient.dense_shape)
            if gradient is not None:
                pairs.append((gradient, weight))
        return pairs


class _Keras3(Updater):
    """Runs an optimizer of Keras 3 as it is."""

    def __init__(
        self, tower: Tower, name: str, taken: Sequence[str], optimizer: keras.Optimizer
    ) -> None:
        super().__init__(tower, name, taken)
        self._optimizer = optimizer
        optimizer.build(tower.trainable)
        self.counters = [optimizer.variables[0].value]
        kept = set()
        for weight in tower.trainable:
            slots = [state.variable for state in state_of(optimizer, weight).values()]
            prefix = re.sub("[/:]", "_", weight.path) + "_"
            for number, slot in enumerate(s for s in slots if s.shape[:1] == weight.shape[:1]):
                self._keep(weight.value, slot.value, slot.name.removeprefix(prefix), number)
                kept.add(id(slot))
        for number, other in enumerate(optimizer.variables):
            if id(other) not in kept and other.name not in ("iteration", "learning_rate"):
                self.state.append(NamedTensor(f"{self.scope}/{number}", other.value))

    def apply(self, gradients: Sequence[Gradient | None]) -> None:
        self._optimizer.apply(gradients, self._tower.trainable)


class _OldRule(_Keras3):
    """Runs one of the old rules, on the gradients that TensorFlow would have given it."""

    def __init__(self, tower: Tower, taken: Sequence[str], optimizer: OldOptimizer) -> None:
        super().__init__(tower, optimizer.name, taken, optimizer)
        self._record(optimizer.settings, optimizer.recorded)

    def apply(self, gradients: Sequence[Gradient | None]) -> None:
        self._optimizer.apply_gradients(self._old_gradients(gradients))


class _Legacy(Updater):
    """Runs a copy of an optimizer of TensorFlow 1 or a legacy one, which has no rule here."""

    def __init__(self, tower: Tower, taken: Sequence[str], settings: Settings) -> None:
        self._clip_norm = settings.get("global_clipnorm") if settings.is_tf1 else None
        # Its state goes into these containers. The global step, if it holds that, stays shared.
        self._optimizer = optimizer = copy.copy(settings.optimizer)
        for key, held in vars(optimizer).items():
            if type(held) in (dict, list):
                vars(optimizer)[key] = copy.copy(held)
        super().__init__(tower, private(optimizer, "_name"), taken)
        arguments = vars(optimizer).get("_hyper", vars(optimizer))
        for key in arguments.keys() & {"learning_rate", "_learning_rate", "_lr"}:
            arguments[key] = settings.rate
        if settings.is_tf1:
            private(optimizer, "_create_slots")(self.variables)
            names = list(private(optimizer, "_slots"))
        else:
            private(optimizer, "_create_all_weights")(self.variables)
            names, self.counters = optimizer.get_slot_names(), [optimizer.iterations]
            self._record(settings, list(settings.hyperparameters))
        kept = set(map(id, self.counters))
        for variable in self.variables:
            for number, name in enumerate(names):
                slot = optimizer.get_slot(variable, name)
                self._keep(variable, slot, name, number)
                kept.add(id(slot))
        for other in optimizer.variables():
            if id(other) not in kept:
                name = other.name.removesuffix(":0").rpartition("/")[2]
                self.state.append(NamedTensor(f"{self.scope}/{name}", other, alias=re.escape(name)))

    def apply(self, gradients: Sequence[Gradient | None]) -> None:
        found, weights = zip(*self._old_gradients(gradients), strict=True)
        if self._clip_norm:
            found, _ = tf.clip_by_global_norm(found, self._clip_norm)
        self._optimizer.apply_gradients(zip(found, [w.value for w in weights], strict=True))


def _updaters_for(towers: Sequence[Tower], step: tf.Variable) -> list[Updater]:
    """A new optimizer for each tower, with its state."""
    updaters: list[Updater] = []
    for tower in towers:
        settings = _settings_of(tower.optimizer, step)
        taken = [updater.scope for updater in updaters]
        if rule := old_rule(settings):
            updaters.append(_OldRule(tower, taken, rule(settings)))
        elif isinstance(settings.optimizer, keras.Optimizer):
            name = type(settings.optimizer).__name__
            updaters.append(_Keras3(tower, name, taken, _unbuilt_copy(settings)))
        else:
            updaters.append(_Legacy(tower, taken, settings))
    return updaters


def check_optimizer(optimizer: object) -> None:
    """Refuses what is no optimizer, and options that an Estimator could not honour."""
    kinds = {kind.__name__ for kind in type(optimizer).__mro__}
    if not kinds & {"Optimizer", "OptimizerV2"}:
        raise ValueError(f"optimizer must be a name, an optimizer or a function: {optimizer!r}")
    settings = Settings(optimizer)
    is_keras_3 = isinstance(optimizer, keras.Optimizer)
    if old_rule(settings) or settings.is_tf1 or (is_keras_3 and not settings.get("use_ema")):
        return
    if "OptimizerV2" not in kinds or settings.get("clipnorm"):
        raise ValueError(
            f"An Estimator cannot train with this {type(optimizer).__name__}. Give an optimizer of "
            "keras.optimizers or tfext.optimizers, without use_ema."
        )


def _settings_of(make: MakeOptimizer, step: tf.Variable) -> Settings:
    optimizer = _called_at(step, make)
    check_optimizer(optimizer)
    settings = Settings(optimizer)
    if isinstance(settings.rate, tf.Tensor) and tf.executing_eagerly():
        # The function may have computed it from the step, which only a graph does anew each time.
        settings.rate = lambda: Settings(_called_at(step, make)).rate
    return settings


def _unbuilt_copy(settings: Settings) -> keras.Optimizer:
    """The user's optimizer stays as it is, so that it can serve several Estimators."""
    given = settings.optimizer
    if tf.is_symbolic_tensor(given.variables[0].value.handle):  # It was made for this graph.
        return given
    with eager_mode():
        config = given.get_config()
    if callable(settings.rate):
        config["learning_rate"] = settings.rate
    return type(given)(**config)


def _called_at(step: tf.Variable, make: MakeOptimizer) -> Optimizer:
    """The function may ask TensorFlow 1 for the global step, to decay its rate by it."""
    known = tf.compat.v1.get_collection_ref(tf.compat.v1.GraphKeys.GLOBAL_STEP)
    earlier = list(known)
    known[:] = [step]
    try:
        return make()
    finally:
        known[:] = earlier
