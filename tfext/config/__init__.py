"""Settings scoped by `tf.name_scope`."""

from tfext.config._config import Config
from tfext.config._record import Read, Record
from tfext.config._settings import ScopedSettings as ScopedSettings
from tfext.config._snapshot import Snapshot

# The other names are for the packages above.
__all__ = ["Config", "Read", "Record", "Snapshot"]
