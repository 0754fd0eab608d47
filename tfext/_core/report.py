"""What tfext shows in a terminal or a notebook: tables, and a progress bar."""

import dataclasses
import html
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

_BLOCKS = " ▁▂▃▄▅▆▇█"
_MAX_BARS = 20


@dataclasses.dataclass(frozen=True, repr=False)
class TextTable:
    """Cells are shown with `str`, and escaped unless they are a `Histogram`."""

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in [self.headers, *self.rows]]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = [
            "  ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True)).rstrip()
            for row in rows
        ]
        return "\n".join([printable(self.title), *lines, *map(printable, self.notes)])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[object]) -> str:
            style = "text-align:left;padding:2px 10px;white-space:pre-wrap"
            return "".join(
                ["<tr>", *(f'<{tag} style="{style}">{_html(c)}</{tag}>' for c in cells), "</tr>"]
            )

        body = "".join(line("td", row) for row in self.rows)
        notes = "".join(f'<p style="white-space:pre-wrap">{_html(note)}</p>' for note in self.notes)
        # The classes keep notebooks from typesetting a value such as "$1 to $5" as a formula.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{_html(self.title)}</b></p><table>'
            f"<thead>{line('th', self.headers)}</thead><tbody>{body}</tbody></table>{notes}</div>"
        )


@dataclasses.dataclass(frozen=True)
class Histogram:
    """A cell of small bars. A count above zero always shows."""

    counts: Sequence[int]

    def _heights(self, levels: int) -> list[int]:
        group = math.ceil(len(self.counts) / _MAX_BARS) or 1
        groups = [self.counts[at : at + group] for at in range(0, len(self.counts), group)]
        bars = [sum(counts) / len(counts) for counts in groups]
        return [math.ceil(levels * (bar / (max(bars) or 1))) for bar in bars]

    def __str__(self) -> str:
        return "".join(_BLOCKS[height] for height in self._heights(len(_BLOCKS) - 1))

    def _repr_html_(self) -> str:
        bars = "".join(
            f'<span style="width:5px;height:{height}px;background:#3b82c4"></span>'
            for height in self._heights(20)
        )
        return f'<span style="display:flex;gap:1px;align-items:flex-end">{bars}</span>'


def printable(cell: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _html(cell: object) -> str:
    return cell._repr_html_() if isinstance(cell, Histogram) else html.escape(printable(cell))


def progress_bar(title: str, progress: bool | None) -> Any:
    """With None for `progress`, it shows in terminals and notebooks."""
    from tqdm.auto import tqdm  # In a notebook it imports the widgets, or warns of their lack.

    hidden = None if progress is None else not progress
    return tqdm(desc=title, unit=" rows", unit_scale=True, disable=hidden)
