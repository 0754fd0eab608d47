"""The values that a `tfext.Config` returns, and the rules of its scopes.

## Scopes

`tf.name_scope("a/b")` opens `a` and then `b`. A scope is fresh each time it is entered, and keeps
its name where a graph renames it to `a_1`. An absolute name such as "a/b/", or a `tf.Module`'s
scope, replaces the path, but outer values stay visible. TensorFlow's own scopes, as in `tf.cond`,
add nothing. `del c[key]` hides a key until the current scope ends.

Keras opens a scope with a layer's name around `build`, and another around `call`. The model's name
is not always in the path, so name your layers and start such an override with `*/`.

Setting a value in a traced function happens while tracing, in both branches of an `if`, and perhaps
twice. So put a change such as `c["units"] *= 2` in a scope that the function opens.

## Threads, tasks and generators

- A thread starts at the root. So do the replicas of a `MirroredStrategy`, a `tf.py_function` in a
  pipeline and a `from_generator` source: hand them a snapshot.
- An asyncio task starts in the scopes that were open where it was made, other than an async
  generator's.
- A generator's scopes are hidden while it is paused. To open a scope for its caller, it needs
  `@contextlib.contextmanager`.

The first Config of a process starts to watch TensorFlow's scopes, and changes none of their
results. Make it before any task or generator opens a scope.

## Overrides and the record

In an override, `true`, `false`, `none`, `null`, `inf` and `nan` work in any letter case, and quotes
force a string. Nothing is evaluated, so `2*3` is text. A leading `--` is ignored, and a backslash
makes `*`, `=` or `/` part of a name. A JSON file may have comments and a last comma.

Anything that hands out a value or tests for it counts as a read; printing and listing keys do not.
Each read writes a literal out as text, so read a long list once, outside the training loop.
"""

from tfext.config._config import Config, Snapshot
from tfext.config._record import Read, Record
from tfext.config._settings import ScopedSettings as ScopedSettings

# The other names are for the packages above.
__all__ = ["Config", "Read", "Record", "Snapshot"]
