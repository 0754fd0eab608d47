"""Looks up and wraps names that TensorFlow and Keras do not promise to keep."""

import collections
import contextlib
import functools
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf


def private(owner: Any, attribute: str) -> Any:
    """An attribute of an object, or of the module that a string names. It must be there."""
    try:
        return getattr(pkgutil.resolve_name(owner) if isinstance(owner, str) else owner, attribute)
    except (ImportError, AttributeError) as error:
        name = owner if isinstance(owner, str) else getattr(owner, "__name__", type(owner).__name__)
        raise RuntimeError(
            f"tfext needs {name}.{attribute}, which TensorFlow {tf.__version__} with Keras "
            f"{keras.version()} does not have. Upgrade tfext, or install a release of them that "
            "its README lists as tested."
        ) from error


def wrap(owner: Any, attribute: str, wrapper: Callable[..., Any]) -> None:
    """Replaces a function or method by `wrapper`, which gets the original before its arguments."""
    original = private(owner, attribute)

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    setattr(pkgutil.resolve_name(owner) if isinstance(owner, str) else owner, attribute, wrapped)


@contextlib.contextmanager
def fresh_layer_names() -> Iterator[None]:
    """Numbers Keras 3's layers anew for a while, so that each graph has the same variable names."""
    state, key = private("keras.src.backend.common", "global_state"), "object_name_uids"
    earlier = state.get_global_attribute(key)
    state.set_global_attribute(key, collections.defaultdict(int))
    try:
        yield
    finally:
        state.set_global_attribute(key, earlier)
