"""A source of rows: its files, and the types that they store."""

import contextlib
import warnings
from collections.abc import Sequence

import pyarrow as pa

from tfext._reading.formats import Format, Fragment, all_empty, discover, element_type
from tfext._reading.pipeline.where import Where

_MAX_ASKED_FILES = 32


class Source:
    """The files or the table that `keys` are read from.

    Attributes:
        fragments: All but those whose folders rule out a match of `where`.
        has_several_files: Whether it has, those included.
        first: The first fragment that is not empty.
        stored: The types that it stores or, for a field that it lacks, that a later one does.
    """

    def __init__(
        self, source: object, keys: Sequence[str], format: Format | None, where: Where | None
    ) -> None:
        self.fragments = everything = discover(source, keys, format)
        self.has_several_files = len({fragment.name for fragment in everything}) > 1
        if where:
            self.fragments = where.prune(everything)
            if not self.fragments:
                warnings.warn(f"`where` matches no folder of {source!s:.200}.", stacklevel=4)
        self.first, self.stored = _first(self.fragments or everything)
        self._complete()

    def _complete(self) -> None:
        """Takes the types that the first file does not tell from others, the newest first."""
        for fragment in self.fragments[: 0 : -(len(self.fragments) // _MAX_ASKED_FILES + 1)]:
            untold = [field.name for field in self.stored if element_type(field.type) == pa.null()]
            if not untold:
                return
            with contextlib.suppress(ValueError):  # Reported when reading reaches this file.
                if later := fragment.schema():
                    self.stored = pa.schema(
                        later.field(f.name) if f.name in untold else f for f in self.stored
                    )


def _first(fragments: list[Fragment]) -> tuple[Fragment, pa.Schema]:
    for fragment in fragments:
        if (stored := fragment.schema()) is not None:
            return fragment, stored
    raise all_empty(fragments)
