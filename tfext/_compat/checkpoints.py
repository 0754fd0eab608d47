"""Makes `tf.train.Checkpoint` see the layers of a Sequential model over a dict of features."""

from typing import Any

import keras

from tfext._compat.models import all_layers


def track_sequential_layers(kind: type) -> None:
    """Puts into checkpoints the layers of any Sequential model that holds a layer of this kind.

    A checkpoint reaches a Sequential's layers only through the functional model inside it, which
    Keras does not make for a dict of inputs. It would then hold none of the weights, in silence.
    Other models are not affected.
    """
    children = getattr(keras.Sequential, "_trackable_children", None)
    if children is None:  # Keras is on another backend, which the layers report.
        return

    def with_layers(self: keras.Sequential, save_type: Any = "checkpoint", **kwargs: Any) -> Any:
        found = children(self, save_type, **kwargs)
        if (
            save_type == "checkpoint"
            and self._functional is None
            and any(isinstance(layer, kind) for layer in all_layers(self))
        ):
            # These names are part of the saved format.
            found |= {f"layer-{number}": layer for number, layer in enumerate(self.layers)}
        return found

    keras.Sequential._trackable_children = with_layers
