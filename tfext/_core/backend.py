"""Keras has several backends, and our layers and optimizers need one of them."""

import keras


def require_tensorflow(owner: str) -> None:
    if keras.backend.backend() != "tensorflow":
        raise RuntimeError(
            f"{owner} runs on TensorFlow's own ops, but Keras's backend is "
            f"{keras.backend.backend()}. Set KERAS_BACKEND=tensorflow before importing Keras."
        )
