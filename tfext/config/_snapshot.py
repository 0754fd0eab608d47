"""Settings frozen at one moment."""

from typing import Any, NoReturn


class Snapshot(dict[str, Any]):
    """What `Config.snapshot` returns: a dict that refuses changes.

    Being a dict, it goes into a layer's `get_config` as it is, and comes back from a saved model as
    a plain dict. The values themselves are not copied.

    >>> c = tfext.Config({"units": 64})
    >>> settings = c.snapshot()
    >>> c["units"] = 8
    >>> settings
    {'units': 64}
    """

    def __new__(cls, *values: Any) -> Any:
        # `tf.nest` rebuilds a dict by filling an empty one of its type, so that one is plain.
        return super().__new__(cls) if values else {}

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("A snapshot is frozen. Change the Config and take another, or use dict().")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)
