"""`fit`, `evaluate` and `predict` on DataFrames, Arrow tables and dicts of arrays."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import ResumingModel
from tfext._reading.formats.table import is_table
from tfext.models._classes import Classes
from tfext.models._rows import Rows

_BATCH_SIZE = 32  # As Keras has it.


class TakesFrames(ResumingModel):
    """Hands Keras a dataset from `read` in the place of a frame, and anything else as it is."""

    _classes: Classes

    @property
    def classes(self) -> Any:
        """The word of each class, once `fit` has had labels as text; with several tasks, a dict."""
        return self._classes.words.get(None, dict(self._classes.words) or None)

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Keras's `fit`, whose `x` may be a DataFrame, an Arrow table or a dict of arrays.

        Then `y` has a label for each row, in the same order, or is a field's name. Labels that are
        words become classes, in sorted order. With several tasks, `y` is a dict or a frame.
        """
        known, steps = dict(self._classes.words), self._steps_taken()
        try:
            return super().fit(**self._for_fit(_by_name(super().fit, args, kwargs), not steps))
        except Exception:
            if self._steps_taken() == steps:  # Labels that were refused fix no classes.
                self._classes.words = known
            raise

    def _steps_taken(self) -> int:
        return int(self.optimizer.iterations.numpy())

    def _for_fit(self, given: dict[str, Any], is_new: bool) -> dict[str, Any]:
        size, held_out = given.get("batch_size") or _BATCH_SIZE, given.get("validation_data")
        if self._is_frame(given.get("x")):
            rows = self._rows(given, learns=is_new)
            if (share := given.pop("validation_split", 0)) and held_out is None:
                rows, held_out = _split(rows, share)
            given |= {"x": rows.dataset(size, bool(given.get("shuffle", True))), "shuffle": False}
        if isinstance(held_out, tuple | list) and held_out and self._is_frame(held_out[0]):
            values = keras.utils.unpack_x_y_sample_weight(held_out)
            held_out = self._rows(dict(zip(["x", "y", "sample_weight"], values, strict=True)))
        if isinstance(held_out, Rows):
            held_out = held_out.dataset(given.get("validation_batch_size") or size)
        class_weight = self._classes.with_ids(given.get("class_weight"))
        return given | {"validation_data": held_out, "class_weight": class_weight}

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `evaluate`, which takes frames as `fit` does."""
        return super().evaluate(**self._with_dataset(_by_name(super().evaluate, args, kwargs)))

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """Keras's `predict`, which takes frames as `fit` does."""
        return super().predict(**self._with_dataset(_by_name(super().predict, args, kwargs)))

    def _with_dataset(self, given: dict[str, Any]) -> dict[str, Any]:
        if not self._is_frame(given.get("x")):
            return given
        dataset = self._rows(given).dataset(given.get("batch_size") or _BATCH_SIZE)
        return given | {"x": dataset}

    def _rows(self, given: dict[str, Any], learns: bool = False) -> Rows:
        """Takes the data out of Keras's arguments."""
        x, y, weights = (given.pop(name, None) for name in ("x", "y", "sample_weight"))
        return Rows(x, y, weights, self.feature_columns, self._classes, learns)

    def _is_frame(self, x: Any) -> bool:
        if not isinstance(x, Mapping):
            return is_table(x)
        if any(
            tf.is_tensor(v) or hasattr(v, "tocoo") or not isinstance(k, str) for k, v in x.items()
        ):
            return False
        # Someone else's `call` may read more than the columns do, and Keras gives it all numbers.
        are_numbers = all(
            getattr(getattr(v, "dtype", 0), "kind", "O") in "biuf" for v in x.values()
        )
        return not are_numbers or type(self).call.__module__.startswith("tfext.")


def _by_name(method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = inspect.signature(method)
    signature.bind(*args, **kwargs)  # Refuses what Keras would.
    return dict(zip(signature.parameters, args, strict=False)) | kwargs


def _split(rows: Rows, share: float) -> tuple[Rows, Rows]:
    """As in Keras, the last rows are held out, before any shuffling."""
    count = math.floor(len(rows) * (1 - share))
    if not 0 < count < len(rows):
        raise ValueError(
            f"validation_split={share} leaves {count:,} of {len(rows):,} rows to train on. Both "
            "sides need some."
        )
    return rows.part(0, count), rows.part(count, len(rows))
