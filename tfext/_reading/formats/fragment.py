"""`Fragment`: a file, a piece of one or a table, with the fields that its folders give."""

import dataclasses
import functools
import re
import urllib.parse
from collections.abc import Iterable, Sequence

import pyarrow as pa

from tfext._core import fold, show, some
from tfext._reading.formats.decoder import Bounds, Decoder, Piece
from tfext._reading.formats.errors import DataError, NoSuchField, error_context
from tfext._reading.formats.files import File
from tfext._reading.formats.format import Format
from tfext._reading.formats.notation import Notation

_FOLDER = re.compile(r"([^/\\=]+)=([^/\\]*)[/\\]")
_NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"


@dataclasses.dataclass(frozen=True, eq=False)
class Fragment:
    """Rows that can be read without any others. Its methods raise ValueError with its name.

    Attributes:
        name: What errors call it: a file's path, or the kind of a table.
        file: None for a table in memory.
        format: Likewise.
        size: In bytes.
        keys: All fields that are read from it, or from its folders.
        decoder: That of the whole file, which its pieces share.
        piece: Which part of the file it is; None for all of it.
        previous: The piece before it.
    """

    name: str
    file: File | None
    format: Format | None
    size: int
    keys: Sequence[str]
    decoder: Decoder
    piece: Piece | None = None
    previous: "Fragment | None" = dataclasses.field(default=None, repr=False)

    @property
    def is_file(self) -> bool:
        return self.file is not None

    @property
    def path(self) -> str:
        return self.name

    @property
    def folder_keys(self) -> list[str]:
        return [urllib.parse.unquote(key) for key, _ in _FOLDER.findall(self.name)]

    def folder_values(self, keys: Iterable[str]) -> dict[str, str | None]:
        return folder_values(self.name, keys)

    @functools.cached_property
    def supplied(self) -> dict[str, str | None]:
        """The fields that come from its folders, since the file itself lacks them."""
        values = self.folder_values(self.keys)
        with error_context(self.name):
            stored = self.decoder.stores(values) if values else []
        return {key: text for key, text in values.items() if key not in stored}

    @property
    def own_keys(self) -> list[str]:
        """The fields that are read from the file itself."""
        return [key for key in self.keys if key not in self.supplied]

    @property
    def folder_notation(self) -> Notation:
        return Notation(is_text=True, in_folder=True, missing=self.decoder.missing)

    def notation(self, key: str) -> Notation:
        """How the values of a field are written as text."""
        if key in self.supplied:
            return self.folder_notation
        with error_context(self.name):
            return self.decoder.notation()

    def schema(self) -> pa.Schema | None:
        """The stored type of each key, or None if the file is empty."""
        with error_context(self.name):
            try:
                stored = self.decoder.schema(self.own_keys)
            except NoSuchField as error:
                if not self.folder_keys:
                    raise
                given = some(map(show, self.folder_keys), 12)
                raise DataError(f"{error} Its folders give {given}.") from None
        supplied = [(key, pa.string()) for key in self.supplied]
        return None if stored is None else pa.schema([*stored, *supplied])

    def num_rows(self) -> int | None:
        """The number of rows, if that is known without reading them."""
        if self.piece:
            return self.piece.rows if self.piece.is_exact else None
        with error_context(self.name):
            return self.decoder.num_rows()

    def estimate_rows(self) -> float | None:
        """About the number of rows, from a small part of the file."""
        with error_context(self.name):
            return self.piece.rows if self.piece else self.decoder.estimate_rows()

    def footprint(self) -> tuple[int, dict[str, Bounds]]:
        """About the memory that reading takes, and the bounds of its first rows' values."""
        with error_context(self.name):
            return self.decoder.footprint(self.own_keys, self.piece)

    def split(self, count: int) -> list["Fragment"]:
        """At most `count` pieces in the file's order, or itself if it can only be read whole."""
        if self.piece or count < 2:
            return [self]
        file = self.file.pinned() if self.file else None
        with error_context(self.name):
            pieces = self.decoder.pieces(self.own_keys, count)
        fragments: list[Fragment] = []
        previous = None
        for piece in pieces:
            previous = dataclasses.replace(
                self, file=file, size=piece.size, piece=piece, previous=previous
            )
            fragments.append(previous)
        return fragments if len(fragments) > 1 else [self]

    @functools.cached_property
    def first_row(self) -> int:
        """The number of its first row in the file. The pieces before it may have to be read."""
        total, earlier = 0, self.previous
        while earlier:
            total, earlier = total + earlier.counted_rows, earlier.previous
        return total

    @functools.cached_property
    def counted_rows(self) -> int:
        """The number of rows, for which they are read if need be."""
        if (known := self.num_rows()) is not None:
            return known
        with error_context(self.name):
            blocks = self.decoder.blocks({}, self.piece)
            return sum(len(block.batch) for block in blocks)


def folder_values(path: str, keys: Iterable[str]) -> dict[str, str | None]:
    """The text that the innermost folder named `key=value` gives each key, if there is one."""
    texts = {fold(urllib.parse.unquote(key)): text for key, text in _FOLDER.findall(path)}
    found = {key: texts[fold(key)] for key in keys if fold(key) in texts}
    return {k: None if v == _NULL_FOLDER else urllib.parse.unquote(v) for k, v in found.items()}
