"""A picture of the order that `interleave` yields."""

from collections.abc import Iterable, Sequence
from typing import Any

from tfext._reading.mixing.interleave import schedule

_MAX_ELEMENTS = 5_000
_MAX_NUMBERED = 80
_MAX_IN_LEGEND = 20


def plot_interleave(
    lengths: Iterable[int],
    cycle_length: int,
    block_length: int = 1,
    *,
    names: Sequence[str] | None = None,
    ax: Any = None,
) -> Any:
    """Draws `interleave_order`, with one lane per cycle slot and one colour per source.

    Each box is an element. Up to 80 elements, a box shows its position in its source; up to 20
    sources, a legend names them. More than 5,000 elements are refused. Needs matplotlib.

    Args:
        lengths: The number of elements of each source.
        cycle_length: As in `interleave`.
        block_length: As in `interleave`.
        names: What the legend calls each source, shown as plain text.
        ax: The matplotlib axes to draw on, by default those of a new figure.

    Returns:
        The axes.

    >>> tfext.data.plot_interleave([3, 1, 2], cycle_length=2).figure.savefig("order.png")
    """
    try:
        from matplotlib import colormaps, patches, pyplot, ticker
    except ImportError as error:
        raise ImportError("plot_interleave needs matplotlib: pip install matplotlib") from error

    lengths = list(lengths)
    names = [f"source {i}" for i in range(len(lengths))] if names is None else names
    if len(names) != len(lengths):
        raise ValueError(f"`names` has {len(names)} entries for {len(lengths)} sources.")
    if sum(lengths) > _MAX_ELEMENTS:
        raise ValueError(
            f"plot_interleave draws at most {_MAX_ELEMENTS:,} elements, and `lengths` adds up to "
            f"{sum(lengths):,}. Divide `lengths` and `block_length` by the same number."
        )
    steps = list(schedule(lengths, cycle_length, block_length))
    lanes = max((step.slot for step in steps), default=0) + 1
    if ax is None:
        size = min(max(7, 1 + 0.3 * len(steps)), 16), min(1.7 + 0.4 * lanes, 12)
        ax = pyplot.figure(figsize=size, layout="constrained").add_subplot()

    # Strong hues first, then their pale partners; beyond those, an even spread of hues.
    count = len(lengths)
    colours = [
        colormaps["tab20"](2 * i % 20 + i // 10) if count <= 20 else colormaps["turbo"](i / count)
        for i in range(count)
    ]
    numbered = len(steps) <= _MAX_NUMBERED
    width = 0.92 if numbered else 1
    for index, (slot, source, position) in enumerate(steps):
        corner = index - width / 2, slot - 0.4
        ax.add_artist(patches.Rectangle(corner, width, 0.8, facecolor=colours[source]))
        if numbered:
            ink = "white" if sum(colours[source][:3]) < 1.6 else "black"
            ax.text(index, slot, position, ha="center", va="center", color=ink, fontsize=9)

    ax.set(xlim=(-0.6, max(len(steps), 1) - 0.4), ylim=(lanes - 0.5, -0.5))
    ax.set(xlabel="position in the output", ylabel="cycle slot")
    ax.set_title(f"cycle_length={cycle_length}, block_length={block_length}", loc="left")
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    if 0 < count <= _MAX_IN_LEGEND:
        legend = ax.legend(
            [patches.Patch(facecolor=colour) for colour in colours],
            [""] * count,
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            ncols=-(-count // (lanes + 4)),
            frameon=False,
        )
        # Set afterwards, since a label may start with `_` or hold `$`.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=str(name), parse_math=False, usetex=False)
    return ax
