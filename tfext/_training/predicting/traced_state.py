"""What a trace of a model depends on, beside the values of its variables."""

import re
import weakref
from collections.abc import Callable, Iterator

import keras

from tfext._compat import all_layers
from tfext.layers import feature_layers

# Keras's loops and its saving change these attributes, and no trace reads them.
_BOOKKEEPING = re.compile(
    r"history|(train|test)_function|stop_(training|evaluating)|_jit_compile|_self_\w+"
)
_LONGEST_SETTING = 100  # A longer list or dict is data, such as a vocabulary.


class TracedState:
    """The attributes of a model's layers at one time, and the forms that features are converted to.

    So it sees a new `compile`, layer, variable, method or setting, in a subclass of the user's too.
    """

    def __init__(self, model: keras.Model) -> None:
        self._values = list(map(_reference, _values_in(model)))
        self._conversions = _conversions(model)

    def matches(self, model: keras.Model) -> bool:
        now = list(_values_in(model))
        return (
            len(now) == len(self._values)
            and all(value is earlier() for value, earlier in zip(now, self._values, strict=True))
            and _conversions(model) == self._conversions
        )


def _values_in(model: keras.Model) -> Iterator[object]:
    yield type(model).predict_step
    for layer in all_layers(model):
        yield type(layer).call
        for name, value in list(vars(layer).items()):
            if _BOOKKEEPING.fullmatch(name):
                continue
            yield value
            if isinstance(value, list | dict) and 0 < len(value) <= _LONGEST_SETTING:
                yield from value.values() if isinstance(value, dict) else value


def _conversions(model: keras.Model) -> list[object]:
    return [layer.plan.inputs.conversions() for layer in feature_layers(model)]


def _reference(value: object) -> Callable[[], object]:
    """Weak where that can be, so that an optimizer that has been replaced is freed."""
    try:
        weak = weakref.ref(value)
    except TypeError:
        return lambda: value
    return lambda: weak if (alive := weak()) is None else alive  # None is a value too.
