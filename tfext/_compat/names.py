"""Looks up, wraps and patches names that TensorFlow and Keras do not promise to keep."""

import contextlib
import functools
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import keras
import tensorflow as tf

Original: TypeAlias = Callable[..., Any]  # The function that a wrapper stands in for.


def private(owner: object, attribute: str) -> Any:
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


def wrap(owner: object, attribute: str, wrapper: Callable[..., object]) -> None:
    """Replaces a function or method by `wrapper`, which gets the original before its arguments."""
    original = private(owner, attribute)

    @functools.wraps(original)
    def wrapped(*args: object, **kwargs: object) -> object:
        return wrapper(original, *args, **kwargs)

    setattr(pkgutil.resolve_name(owner) if isinstance(owner, str) else owner, attribute, wrapped)


class Patch(NamedTuple):
    """A change to a class or module of Keras or TensorFlow. `layers/_patches` lists them all."""

    owner: type | str
    attribute: str
    replacement: Callable[..., object] | property  # A function wraps the original, as in `wrap`.


def install(patches: Iterable[Patch]) -> None:
    """Applies each patch, once in a process. It fails if a name is gone."""
    for patch in patches:
        _install(patch)


@functools.cache
def _install(patch: Patch) -> None:
    if isinstance(patch.replacement, property):
        private(patch.owner, patch.attribute)
        setattr(patch.owner, patch.attribute, patch.replacement)
    else:
        wrap(patch.owner, patch.attribute, patch.replacement)


@contextlib.contextmanager
def overriding(owner: object, name: str, value: object) -> Iterator[None]:
    """Gives one object another attribute or method meanwhile, unseen by Keras's tracking."""
    attributes = vars(owner)
    before = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(before)
