"""The discover stage: from a source, as users give it, to its fragments."""

import os
import re
from collections.abc import Sequence

from tfext._core import fold
from tfext._reading.formats import table
from tfext._reading.formats.avro import Avro
from tfext._reading.formats.csv import Csv
from tfext._reading.formats.errors import error_context
from tfext._reading.formats.files import File
from tfext._reading.formats.format import Format, decoder_of
from tfext._reading.formats.fragment import Fragment, folder_values
from tfext._reading.formats.listing import list_files
from tfext._reading.formats.parquet import Parquet
from tfext._reading.formats.tfrecord import TFRecord

_FORMATS: dict[str, Format] = {
    **dict.fromkeys(["csv", "tsv", "tab", "psv", "txt"], Csv()),
    **dict.fromkeys(["parquet", "parq", "pq"], Parquet()),
    **dict.fromkeys(["tfrecord", "tfrecords", "tfrec", "tfr"], TFRecord()),
    "avro": Avro(),
}


def discover(source: object, keys: Sequence[str], format: Format | None = None) -> list[Fragment]:
    """A fragment for each file of `source`, or one for a table, from which `keys` will be read."""
    if not isinstance(format, Format | None):
        raise ValueError(
            "`format` must be tfext.data.Csv(...), Parquet(), TFRecord(...), Avro() or an instance "
            f"of your own tfext.data.Format. Received: format={format!r}"
        )
    keys = list(dict.fromkeys(keys))
    if not table.is_table(source):
        return [_of_file(path, size, keys, format) for path, size in list_files(source)]
    if format is not None:
        raise ValueError("`format` describes files, and `source` is a table in memory.")
    name = f"the {type(source).__name__}"
    with error_context(name):
        decoder = table.TableDecoder(table.select(source, keys))
    return [Fragment(name, None, None, 1, keys, decoder)]


def field_names(source: object, format: Format | None, unwanted: Sequence[str]) -> list[str]:
    """The keys of the first file that has any, and of its folders, or those of a table.

    Columns of a table that are `unwanted` are named but not looked into, so they may hold anything.
    """
    if table.is_table(source):
        passed = set(map(fold, unwanted))
        names = table.column_names(source)
        [fragment] = discover(source, [name for name in names if fold(name) not in passed], format)
        return fragment.decoder.field_names() + [name for name in names if fold(name) in passed]
    fragments = discover(source, [], format)
    for fragment in fragments:
        with error_context(fragment.name):
            names = fragment.decoder.field_names() if fragment.size else []
        if names:
            known = set(map(fold, names))
            return names + [k for k in dict.fromkeys(fragment.folder_keys) if fold(k) not in known]
    raise all_empty(fragments)


def all_empty(fragments: Sequence[Fragment]) -> ValueError:
    others = ", and so is every other file" if len(fragments) > 1 else ""
    return ValueError(f"{fragments[0].name} is empty{others}.")


def _of_file(path: str, size: int, keys: list[str], format: Format | None) -> Fragment:
    file, format = File(path), format or _format_of(path)
    in_folders = folder_values(path, keys) if "=" in path else {}
    stored = [key for key in keys if key not in in_folders] if in_folders else keys
    return Fragment(path, file, format, size, keys, decoder_of(format, file, stored))


def _format_of(path: str) -> Format:
    # The last telling word, so that train.csv.gz and train.tfrecord-00000-of-00002 both work.
    for word in reversed(re.findall("[a-z]+", os.path.basename(path).lower())):
        if word in _FORMATS:
            return _FORMATS[word]
    raise ValueError(
        f"The name of {path} does not tell its format. Pass format=tfext.data.Csv(), Parquet(), "
        "TFRecord() or Avro(), or a glob that leaves this file out."
    )
