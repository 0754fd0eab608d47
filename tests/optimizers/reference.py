"""The optimizers in plain NumPy, one row at a time, and helpers that the tests share."""

import numpy as np
import tensorflow as tf

from tfext import optimizers

ALL = [optimizers.LazyAdam, optimizers.Adagrad, optimizers.RowwiseAdagrad, optimizers.Ftrl]


def slices(values, ids, shape, id_dtype="int64"):
    return tf.IndexedSlices(tf.constant(values), tf.constant(ids, id_dtype), tf.constant(shape))


def lazy_adam(w, g, state, rate, step, beta_1=0.9, beta_2=0.999, epsilon=1e-7, amsgrad=False):
    state["m"] = beta_1 * state.get("m", 0) + (1 - beta_1) * g
    state["v"] = beta_2 * state.get("v", 0) + (1 - beta_2) * g**2
    state["top"] = np.maximum(state.get("top", 0), state["v"])
    scale = np.sqrt(state["top" if amsgrad else "v"]) + epsilon
    return w - rate * np.sqrt(1 - beta_2**step) / (1 - beta_1**step) * state["m"] / scale


def adagrad(w, g, state, rate, step, initial_accumulator_value=0.1, epsilon=1e-7):
    state["n"] = state.get("n", initial_accumulator_value) + g**2
    return w - rate * g / np.sqrt(state["n"] + epsilon)


def rowwise_adagrad(w, g, state, rate, step, initial_accumulator_value=0.1, epsilon=1e-7):
    state["n"] = state.get("n", initial_accumulator_value) + np.mean(g**2)
    return w - rate * g / np.sqrt(state["n"] + epsilon)


def ftrl(
    w,
    g,
    state,
    rate,
    step,
    learning_rate_power=-0.5,
    initial_accumulator_value=0.1,
    l1_regularization_strength=0.0,
    l2_regularization_strength=0.0,
    l2_shrinkage_regularization_strength=0.0,
    beta=0.0,
):
    """Algorithm 1 of McMahan et al., "Ad Click Prediction: a View from the Trenches"."""
    l1, power = l1_regularization_strength, -learning_rate_power
    before = state.get("n", initial_accumulator_value)
    n = state["n"] = before + g**2
    sigma = (n**power - before**power) / rate
    shrunk = g + 2 * l2_shrinkage_regularization_strength * w
    z = state["z"] = state.get("z", 0) + shrunk - sigma * w
    solution = (np.sign(z) * l1 - z) / ((beta + n**power) / rate + 2 * l2_regularization_strength)
    return np.where(np.abs(z) <= l1, 0, solution)


def ftrl_from_weights(w, g, state, rate, step, **options):
    """The same, from the state that gives the present weights by the paper's equation."""
    l1, l2 = (options.get(f"{name}_regularization_strength", 0) for name in ("l1", "l2"))
    n = state.get("n", options.get("initial_accumulator_value", 0.1))
    inverse = (options.get("beta", 0) + n ** -options.get("learning_rate_power", -0.5)) / rate
    exact = -w * (inverse + 2 * l2) - np.sign(w) * l1
    state["z"] = np.where(w == 0, np.clip(state.get("z", 0), -l1, l1), exact)
    return ftrl(w, g, state, rate, step, **options)


RULES = dict(zip(ALL, [lazy_adam, adagrad, rowwise_adagrad, ftrl_from_weights], strict=True))


class Reference:
    """Holds copies of some arrays, and trains them as an optimizer of this kind should."""

    def __init__(self, kind, arrays, learning_rate, **options):
        self.rule, self.rate = RULES[kind], learning_rate
        self.arrays = [np.array(array, np.float64) for array in arrays]
        self.decay = options.pop("weight_decay", 0)
        self.scale = options.pop("loss_scale_factor", 1)
        names = ["clipnorm", "global_clipnorm", "clipvalue"]
        self.limits = [options.pop(name, np.inf) for name in names]
        self.options, self.states, self.step = options, {}, 0

    def apply(self, gradients):
        rate = float(self.rate(self.step)) if callable(self.rate) else self.rate
        self.step += 1
        dense = self.clip([tf.convert_to_tensor(each).numpy() / self.scale for each in gradients])
        for index, (array, gradient) in enumerate(zip(self.arrays, gradients, strict=True)):
            is_sparse = isinstance(gradient, tf.IndexedSlices)
            for row in set(gradient.indices.numpy()) if is_sparse else np.ndindex(array.shape[:1]):
                state = self.states.setdefault((index, *np.ravel(row)), {})
                decayed = array[row] * (1 - rate * self.decay)
                array[row] = self.rule(
                    decayed, dense[index][row], state, rate, self.step, **self.options
                )

    def clip(self, gradients):
        each_limit, global_limit, value_limit = self.limits
        norms = [np.sqrt(np.sum(each**2)) for each in gradients]
        total = np.linalg.norm(norms)
        return [
            np.clip(each, -value_limit, value_limit)
            / max(1, norm / each_limit, total / global_limit)
            for each, norm in zip(gradients, norms, strict=True)
        ]
