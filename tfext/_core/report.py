"""What tfext shows in a terminal or a notebook: tables, plots, and a progress bar."""

import dataclasses
import html
import math
import unicodedata
from collections.abc import Sequence
from typing import Any

_BLOCKS = " ▁▂▃▄▅▆▇█"
_MAX_BARS = 20
_COLOUR = "#3b82c4"
_AXIS_CHARACTERS, _AXIS_PIXELS = 16, 180


@dataclasses.dataclass(frozen=True, repr=False)
class TextTable:
    """Cells are shown with `str`, and escaped unless they are a `Histogram` or an `Interval`.

    Its `sections` follow it. Only a notebook shows the plots among those.
    """

    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[object]]
    notes: Sequence[str] = ()
    sections: Sequence["TextTable | Plot"] = dataclasses.field(default=(), kw_only=True)

    def __repr__(self) -> str:
        rows = [[printable(cell) for cell in row] for row in [self.headers, *self.rows]]
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        rows.insert(1, ["-" * width for width in widths])
        lines = [
            "  ".join(c + " " * (w - _width(c)) for c, w in zip(row, widths, strict=True)).rstrip()
            for row in rows
        ]
        own = "\n".join([printable(self.title), *lines, *map(printable, self.notes)])
        return "\n\n".join([own, *(repr(x) for x in self.sections if isinstance(x, TextTable))])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[object]) -> str:
            style = "text-align:left;padding:2px 10px;white-space:pre-wrap"
            return "".join(
                ["<tr>", *(f'<{tag} style="{style}">{_html(c)}</{tag}>' for c in cells), "</tr>"]
            )

        body = "".join(line("td", row) for row in self.rows)
        notes = "".join(f'<p style="white-space:pre-wrap">{_html(note)}</p>' for note in self.notes)
        notes += "".join(section._repr_html_() for section in self.sections)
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
            f'<span style="width:5px;height:{height}px;background:{_COLOUR}"></span>'
            for height in self._heights(20)
        )
        return f'<span style="display:flex;gap:1px;align-items:flex-end">{bars}</span>'


@dataclasses.dataclass(frozen=True)
class Interval:
    """A cell with a dot or a bar at `value` and a line around it, on its table's axis."""

    value: float
    low: float  # NaN for none, as is `high`.
    high: float
    left: float
    right: float
    is_bar: bool = False  # It starts at 0.

    def _places(self, width: int) -> list[int]:
        """The places of 0, the value and the bounds in a bar of this width."""
        bounds = [self.value if math.isnan(each) else each for each in (self.low, self.high)]
        scale = width / (self.right - self.left or 1)
        return [round((each - self.left) * scale) for each in (0, self.value, *bounds)]

    def __str__(self) -> str:
        zero, value, low, high = self._places(_AXIS_CHARACTERS)
        if self.is_bar:
            return "█" * (value - zero)
        return " " * low + "─" * (value - low) + "•" + "─" * (high - value)

    def _repr_html_(self) -> str:
        zero, value, low, high = (place + 4 for place in self._places(_AXIS_PIXELS))
        mark = f'<circle cx="{value}" cy="7" r="3.5"/>'
        if self.is_bar:
            mark = f'<rect x="{min(zero, value)}" y="1" width="{abs(value - zero)}" height="12"/>'
        return _svg(_AXIS_PIXELS + 8, 14, mark + _line(low, 7, high, 7))


@dataclasses.dataclass(frozen=True)
class Plot:
    """Points `(x, y, low, high)` against the diagonal, on which y would equal x."""

    title: str
    x_name: str
    y_name: str
    points: Sequence[tuple[float, float, float, float]]

    def _repr_html_(self) -> str:
        numbers = [each for point in self.points for each in point if math.isfinite(each)]
        least, most = min(numbers), max(numbers)

        def x(value: float) -> float:
            return 80 + 240 * (value - least) / (most - least or 1)

        def y(value: float) -> float:
            return 330 - x(value)

        def text(left: float, top: float, anchor: str, words: str) -> str:
            place = f'x="{left:.0f}" y="{top:.0f}" text-anchor="{anchor}"'
            return f'<text {place} font-size="11" fill="currentColor">{_html(words)}</text>'

        shapes = [_line(72, 10, 72, 258), _line(72, 258, 320, 258), _line(80, 250, 320, 10, 0.3)]
        for tick in least, (least + most) / 2, most:
            shown = f"{tick:.3g}" if abs(tick) < 1000 else f"{tick:,.0f}"
            shapes += [text(x(tick), 272, "middle", shown), text(68, y(tick) + 4, "end", shown)]
        shapes += [text(200, 288, "middle", self.x_name), text(78, 16, "start", self.y_name)]
        for across, up, low, high in self.points:
            shapes.append(f'<circle cx="{x(across):.1f}" cy="{y(up):.1f}" r="3.5"/>')
            if math.isfinite(high - low):
                shapes.append(_line(x(across), y(low), x(across), y(high)))
        return f"<p><b>{_html(self.title)}</b></p>{_svg(360, 294, ''.join(shapes))}"


def _svg(width: int, height: int, shapes: str) -> str:
    return f'<svg width="{width}" height="{height}" fill="{_COLOUR}">{shapes}</svg>'


def _line(x1: float, y1: float, x2: float, y2: float, opacity: float = 0.8) -> str:
    ends = f'x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"'
    return f'<line {ends} stroke="currentColor" opacity="{opacity}"/>'


def significant(value: float, like: float | None = None, sign: str = "") -> str:
    """`value` with the decimals that show four digits of `like`, or of itself. "+" is a `sign`."""
    size = abs(like or value) or 0.1
    if not 1e-6 <= size < 1e12:
        return f"{value:{sign}.3e}"
    digits = 3 if size < 0.1 else 4
    decimals = digits - 1 - math.floor(math.log10(size))
    return f"{value:{sign},.{max(decimals, 0)}f}"


def printable(cell: object) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(cell))


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)


def _html(cell: object) -> str:
    if isinstance(cell, Histogram | Interval):
        return cell._repr_html_()
    return html.escape(printable(cell))


def progress_bar(title: str, progress: bool | None) -> Any:
    """A bar that counts rows. With None for `progress`, it shows in terminals and notebooks."""
    from tqdm.auto import tqdm  # In a notebook it imports the widgets, or warns of their lack.

    hidden = None if progress is None else not progress
    return tqdm(desc=title, unit=" rows", unit_scale=True, disable=hidden)
