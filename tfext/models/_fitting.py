"""`fit`, `evaluate` and `predict` of a ready model: on frames too, and learning the labels."""

import contextlib
import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfext._compat import build_for, overriding
from tfext._core import is_pandas, is_table, suggest
from tfext._reading import labels_of
from tfext._training import (
    Batch,
    ByTask,
    HeadModel,
    first_targets,
    further_targets,
    head_variables,
    lacks_label_scale,
    learn_label_scale,
    note_labels,
    take_classes,
)
from tfext.models._frame import Frame
from tfext.optimizers import steps_taken

_BATCH_SIZE = 32  # As Keras has it.
Arguments = dict[str, Any]  # Those of one of Keras's methods, by name.


class FitsFrames(HeadModel):
    """Hands Keras a dataset from `read` in the place of a frame, and anything else as it is."""

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, whose `x` may be a DataFrame, an Arrow table or a dict of arrays.

        Then `y` has a label for each row, in the same order, or is a field's name. Labels that are
        words become classes, in sorted order. With several tasks, `y` is a dict or a frame.

        The first call learns the centre and the scale of each regression task's label.
        """
        given = _by_name(super().fit, args, kwargs)
        head, steps, lacks_scale = self.head, steps_taken(self.optimizer), lacks_label_scale(self)
        moments = [each.numpy() for each in head_variables(self)]
        try:
            given = self._with_datasets(given, is_new=not steps)
            if not lacks_scale:
                return super().fit(**given)
            given = self._with_scale_learned(given)
            with self._built_without_a_pass(given["x"]):
                return super().fit(**given)
        except Exception:
            if steps_taken(self.optimizer) == steps:  # Labels that were refused teach nothing.
                take_classes(self, head.words)
                for variable, value in zip(head_variables(self), moments, strict=True):
                    variable.assign(value)
            raise

    def train_on_batch(
        self, x: Batch, y: ByTask = None, sample_weight: ByTask = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Keras's `train_on_batch`. In the place of `fit`, the first batch gives the scales."""
        if lacks_label_scale(self):
            learn_label_scale(self, [(y, sample_weight)])
        return super().train_on_batch(x, y, sample_weight, *args, **kwargs)

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`, which takes frames as `fit` does."""
        return super().evaluate(**self._with_dataset(_by_name(super().evaluate, args, kwargs)))

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, which takes frames as `fit` does."""
        return super().predict(**self._with_dataset(_by_name(super().predict, args, kwargs)))

    def _with_datasets(self, given: Arguments, is_new: bool) -> Arguments:
        """The arguments of `fit`, with datasets for the frames."""
        size, held_out = given.get("batch_size") or _BATCH_SIZE, given.get("validation_data")
        if self._is_frame(given.get("x")):
            frame = self._take_frame(given, finds_classes=is_new)
            frame.refuse_label_among_features()
            note_labels(self, frame.labels, training=True)
            if (share := given.pop("validation_split", 0)) and held_out is None:
                frame, held_out = _split(frame, share)
            given |= {"x": frame.dataset(size, bool(given.get("shuffle", True))), "shuffle": False}
        else:
            self._note_labels_of(given.get("x"), training=True)
        self._note_labels_of(held_out, training=False)
        if isinstance(held_out, tuple | list) and held_out and self._is_frame(held_out[0]):
            values = keras.utils.unpack_x_y_sample_weight(held_out)
            held_out = self._take_frame(dict(zip(["x", "y", "sample_weight"], values, strict=True)))
        if isinstance(held_out, Frame):
            held_out = held_out.dataset(given.get("validation_batch_size") or size)
        class_weight = self._with_class_ids(given.get("class_weight"))
        return given | {"validation_data": held_out, "class_weight": class_weight}

    def _with_dataset(self, given: Arguments) -> Arguments:
        """The arguments of `evaluate` or `predict`, with a dataset for a frame."""
        if not self._is_frame(given.get("x")):
            self._note_labels_of(given.get("x"), training=False)
            return given
        dataset = self._take_frame(given).dataset(given.get("batch_size") or _BATCH_SIZE)
        return given | {"x": dataset}

    def _note_labels_of(self, data: object, training: bool) -> None:
        if isinstance(data, tf.data.Dataset):
            note_labels(self, labels_of(data), training)

    def _with_scale_learned(self, given: Arguments) -> Arguments:
        """Learns the labels' scales, and returns arguments of `fit` that still have all rows."""
        data = given.get("x")
        if given.get("y") is not None or isinstance(data, Mapping | None):
            targets = [(given.get("y"), given.get("sample_weight"))]
        else:
            steps = (given.get("steps_per_epoch") or math.inf) * max(given.get("epochs", 1), 1)
            targets, data = first_targets(data, steps=steps)
        learn_label_scale(self, targets, lambda: further_targets(given.get("x")))
        return given | {"x": data}

    def _built_without_a_pass(self, data: object) -> contextlib.AbstractContextManager[None]:
        """Under a strategy Keras builds from a pass of its own, which would drop the first rows."""
        with self.distribute_strategy.scope():
            is_distributed = tf.distribute.has_strategy()
        if not (is_distributed and isinstance(data, tf.data.Dataset)):
            return contextlib.nullcontext()
        build_for(self, data.element_spec)
        return overriding(self, "_maybe_symbolic_build", lambda **_: None)

    def _with_class_ids(self, class_weight: Any) -> Any:
        """Keras's `class_weight`, whose keys may be words."""
        if not isinstance(class_weight, Mapping) or None not in self.head.words:
            return class_weight
        ids = {word: number for number, word in enumerate(self.head.words[None])}
        for word in class_weight:
            if isinstance(word, str) and word not in ids:
                hint = suggest(word, ids, "classes")
                raise ValueError(f"`class_weight` names {word!r}, which is no class. {hint}")
        return {ids.get(key, key): weight for key, weight in class_weight.items()}

    def _take_frame(self, given: Arguments, finds_classes: bool = False) -> Frame:
        """Takes the data out of Keras's arguments."""
        x, y, weights = (given.pop(name, None) for name in ("x", "y", "sample_weight"))
        frame = Frame(x, y, weights, self.feature_columns, self.head, finds_classes)
        note_labels(self, frame.labels, training=False)
        return frame

    def _is_frame(self, x: object) -> bool:
        if not isinstance(x, Mapping):
            return is_table(x)
        if not all(isinstance(key, str) and _is_column(values) for key, values in x.items()):
            return False
        # Someone else's `call` may read more than the columns do, and Keras gives it all numbers.
        methods = type(self).call, type(self).logits
        is_ours = all(method.__module__.startswith("tfext.") for method in methods)
        return is_ours or not all(map(_is_numbers, x.values()))


def _is_column(values: object) -> bool:
    """Whether Arrow takes it: not so a tensor, or a sparse matrix of SciPy's."""
    return not tf.is_tensor(values) and not type(values).__module__.startswith("scipy.")


def _is_numbers(values: Any) -> bool:
    return (isinstance(values, np.ndarray) or is_pandas(values)) and values.dtype.kind in "biuf"


def _by_name(method: Callable[..., Any], args: tuple[Any, ...], kwargs: Arguments) -> Arguments:
    signature = inspect.signature(method)
    signature.bind(*args, **kwargs)  # Refuses what Keras would.
    return dict(zip(signature.parameters, args, strict=False)) | kwargs


def _split(frame: Frame, share: float) -> tuple[Frame, Frame]:
    """As in Keras, the last rows are held out, before any shuffling."""
    count = math.floor(len(frame) * (1 - share))
    if not 0 < count < len(frame):
        raise ValueError(
            f"validation_split={share} leaves {count:,} of {len(frame):,} rows to train on. Both "
            "sides need some."
        )
    return frame.part(0, count), frame.part(count, len(frame))
