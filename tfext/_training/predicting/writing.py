"""Writes scores as Parquet or CSV: a whole file or none, in which no text is a formula unasked."""

import itertools
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tfext._core import (
    atomic_write,
    file_system,
    if_else,
    is_table,
    one_of,
    real_path,
    show,
    time_text,
)
from tfext._reading import Scan, compression_of, element_type, is_text, list_files

_NAME = r"(?i).*\.(?:parquet|parq|pq|(csv|tsv)(?:\.gz|\.bz2|\.zst)?)"
_FIRST_WITH_EXPONENT = 1e10  # As Arrow writes floats.
_FORMULA = r"^(?:[\t\r]|\s*[-+=@])"
_HARMLESS = r"^(?:[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|-)$"


class Destination:
    """The file that `predict` writes. It is checked at once, so no mistake waits for the end.

    Args:
        to: Its path.
        source: What is scored, which it must not replace.
        formulas: What becomes of text in CSV that a spreadsheet would take for a formula.
    """

    def __init__(self, to: str | os.PathLike[str], source: object, formulas: str) -> None:
        one_of("formulas", formulas, ["refuse", "keep", "escape"])
        self._path, self._formulas = os.fsdecode(to), formulas
        named = re.fullmatch(_NAME, self._path, re.DOTALL)
        if not named:
            raise ValueError(
                "`to` must end in .parquet, .csv or .tsv; the last two may be followed by .gz, "
                f".bz2 or .zst. Received: to={self._path!r}"
            )
        self._separator = named[1] and {"csv": ",", "tsv": "\t"}[named[1].lower()]
        path = real_path(self._path)
        earlier = file_system(path).entry(path)
        if earlier and earlier.is_folder:
            raise ValueError(f"{self._path} is a folder. Name a file to write.")
        read = [] if is_table(source) or not earlier else list_files(source)
        if any(real_path(each) == path for each, _ in read):
            raise ValueError(
                f"{self._path} is one of the files to score. Write the scores elsewhere."
            )

    def check_kept(self, scan: Scan, kept: Iterable[str]) -> None:
        """Reads the kept text alone, which is quick, so that no last row's formula undoes all."""
        if not self._separator or self._formulas != "refuse":
            return
        texts = [key for key in kept if is_text(element_type(scan.stored.field(key).type))]
        if not texts:
            return
        for batch in scan.stored_values(texts):
            for key in texts:
                _refuse_formulas(repr(key), batch[key])

    def write(self, batches: Iterator[pa.RecordBatch], kept: Collection[str]) -> None:
        """Writes one or more batches, of whose columns these are kept fields."""
        with atomic_write(self._path) as draft:
            if self._separator:
                self._write_csv(draft, batches, kept)
                return
            first = next(batches)
            with pyarrow.parquet.ParquetWriter(draft, first.schema) as writer:
                for batch in itertools.chain([first], batches):
                    writer.write_batch(batch)

    def _write_csv(
        self, path: str, batches: Iterable[pa.RecordBatch], kept: Collection[str]
    ) -> None:
        compression = compression_of(self._path)
        with pa.output_stream(path, None if compression == "none" else compression) as file:
            for number, batch in enumerate(batches):
                names = batch.schema.names
                columns = [
                    self._for_csv(repr(name), with_all_digits(cells) if name in kept else cells)
                    for name, cells in zip(names, batch.columns, strict=True)
                ]
                header = self._for_csv("The header", pa.array(names)).to_pylist()
                options = pyarrow.csv.WriteOptions(
                    include_header=number == 0, delimiter=self._separator
                )
                pyarrow.csv.write_csv(pa.record_batch(columns, header), file, options)

    def _for_csv(self, subject: str, cells: pa.Array) -> pa.Array:
        """Lists as JSON, durations as seconds, and formulas as was asked."""
        if pa.types.is_duration(cells.type):
            return time_text(cells)
        if not (is_text(cells.type) or cells.type.num_fields):
            return cells
        text = _as_text(subject, cells)
        if self._formulas == "refuse":
            _refuse_formulas(subject, text)
        elif self._formulas == "escape":
            # Text that starts with ' gets another, or two ids could become one.
            is_escaped = pc.or_(_is_formula(text), pc.starts_with(text, "'"))
            return if_else(is_escaped, pc.binary_join_element_wise("'", text, ""), text)
        return text


def _refuse_formulas(subject: str, cells: pa.Array) -> None:
    """Raises if there is text that CSV cannot hold unchanged without it being a formula."""
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if not is_text(cells.type):
        return
    text = _as_text(subject, cells)
    formulas = text.filter(_is_formula(text))
    if len(formulas):
        raise ValueError(
            f"{subject} holds text such as {show(formulas[0].as_py())}, which a spreadsheet would "
            'run as a formula. Write a .parquet file; or pass formulas="keep" to write it as it '
            """is, for a program to read; or formulas="escape" to put a ' before it."""
        )


def _is_formula(text: pa.Array) -> pa.Array:
    starts_as_one = pc.match_substring_regex(text, _FORMULA)
    if not starts_as_one.true_count:
        return starts_as_one
    return pc.and_not(starts_as_one, pc.match_substring_regex(text, _HARMLESS))


def _as_text(subject: str, cells: pa.Array) -> pa.Array:
    def plain(value: object) -> str:
        return value.decode() if isinstance(value, bytes) else str(value)

    try:
        if is_text(cells.type):
            return cells.cast(pa.string())
        rows = cells.to_pylist()
        texts = [
            None if r is None else json.dumps(r, ensure_ascii=False, default=plain) for r in rows
        ]
        return pa.array(texts, pa.string())
    except (pa.ArrowInvalid, UnicodeDecodeError):
        raise ValueError(f"{subject} holds bytes that are no UTF-8 text. Write Parquet.") from None


def with_all_digits(cells: pa.Array) -> pa.Array:
    """Floats as text if any is a whole number that would be written with an exponent.

    pandas makes floats of the ids beside a missing value.
    """
    if not pa.types.is_floating(cells.type):
        return cells
    numbers = cells.cast(pa.float64())
    is_large = pc.and_(
        pc.greater_equal(pc.abs(numbers), _FIRST_WITH_EXPONENT), pc.is_finite(numbers)
    )
    is_large = pc.and_(is_large, pc.equal(numbers, pc.floor(numbers))).fill_null(False)
    if not is_large.true_count:
        return cells
    digits = pa.array([f"{number:.0f}" for number in numbers.filter(is_large).to_pylist()])
    return pc.replace_with_mask(cells.cast(pa.string()), is_large, digits)
