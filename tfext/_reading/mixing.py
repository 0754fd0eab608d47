"""`interleave` and `mix`, which take from any datasets in turn, and the order that they yield."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import tensorflow as tf

from tfext._core import one_of, whole_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_ELEMENTS = 5_000
_MAX_NUMBERED = 80
_MAX_IN_LEGEND = 20


def interleave(
    dataset: tf.data.Dataset,
    map_func: Callable[..., tf.data.Dataset],
    cycle_length: int = tf.data.AUTOTUNE,
    block_length: int = 1,
    num_parallel_calls: int | None = None,
    deterministic: bool = True,
) -> tf.data.Dataset:
    """Maps each element to a dataset, and takes from several of those in turn.

    Args:
        dataset: The elements to map, such as file names.
        map_func: Turns one element into a dataset, called a source.
        cycle_length: How many sources take turns. `AUTOTUNE` is the number of cores, so
            give a number where the order must be the same on every machine.
        block_length: How many elements a source gives in its turn.
        num_parallel_calls: How many sources are read ahead at once: at most `cycle_length`,
            `AUTOTUNE`, or None to read in the caller's thread. Reading ahead also starts the next
            `2 * cycle_length` sources.
        deterministic: True keeps the order of `interleave_order` for any parallelism. False lets
            a ready source overtake a slow one; no element is lost or repeated.

    Raises:
        ValueError: A length is not positive, or `num_parallel_calls` exceeds `cycle_length`.

    >>> twice = lambda x: tf.data.Dataset.from_tensors(x).repeat(2)
    >>> [int(x) for x in tfext.data.interleave(tf.data.Dataset.range(3), twice, cycle_length=2)]
    [0, 1, 0, 1, 2, 2]
    """
    if not isinstance(dataset, tf.data.Dataset):
        raise TypeError(
            f"`dataset` must be a tf.data.Dataset. Received a {type(dataset).__name__}; "
            "tf.data.Dataset.from_tensor_slices makes one from a list."
        )
    slots = _slot_count(cycle_length)
    block_length = whole_number("block_length", block_length)
    if num_parallel_calls is None:
        return dataset.interleave(map_func, slots, block_length)
    if num_parallel_calls != tf.data.AUTOTUNE:
        num_parallel_calls = whole_number("num_parallel_calls", num_parallel_calls)
        if num_parallel_calls > slots and cycle_length != tf.data.AUTOTUNE:
            raise ValueError(
                "`num_parallel_calls` must be at most `cycle_length`, or tf.data.AUTOTUNE. "
                f"Received: num_parallel_calls={num_parallel_calls}, cycle_length={cycle_length}"
            )
        num_parallel_calls = min(num_parallel_calls, slots)
    return dataset.interleave(map_func, slots, block_length, num_parallel_calls, deterministic)


def interleave_order(
    lengths: Iterable[int], cycle_length: int, block_length: int = 1
) -> list[tuple[int, int]]:
    """Returns the `(source, position)` of each element that `interleave` yields, in order.

    A source keeps its slot until a turn finds it empty. That ends the turn, and the next source
    starts on the slot's following turn.

    Args:
        lengths: The number of elements of each source.
        cycle_length: As in `interleave`.
        block_length: As in `interleave`.

    >>> tfext.data.interleave_order([3, 1, 2], cycle_length=2)
    [(0, 0), (1, 0), (0, 1), (0, 2), (2, 0), (2, 1)]
    """
    return [(source, at) for _, source, at in _schedule(lengths, cycle_length, block_length)]


def plot_interleave(
    lengths: Iterable[int],
    cycle_length: int,
    block_length: int = 1,
    *,
    names: Sequence[str] | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draws `interleave_order`, with one row per cycle slot and one colour per source.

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
    steps = list(_schedule(lengths, cycle_length, block_length))
    slots = max((slot for slot, _, _ in steps), default=0) + 1
    if ax is None:
        size = min(max(7, 1 + 0.3 * len(steps)), 16), min(1.7 + 0.4 * slots, 12)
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
            ax.text(index, slot, str(position), ha="center", va="center", color=ink, fontsize=9)

    ax.set(xlim=(-0.6, max(len(steps), 1) - 0.4), ylim=(slots - 0.5, -0.5))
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
            ncols=-(-count // (slots + 4)),
            frameon=False,
        )
        # Set afterwards, since a label may start with `_` or hold `$`.
        for text, name in zip(legend.get_texts(), names, strict=True):
            text.set(text=str(name), parse_math=False, usetex=False)
    return ax


def mix(
    datasets: Iterable[tf.data.Dataset],
    weights: Iterable[float] | None = None,
    *,
    on_exhausted: str = "stop",
    seed: int | None = None,
) -> tf.data.Dataset:
    """Takes elements from several datasets in proportion to their weights.

    Without a seed nothing is random: until a source runs out, every prefix holds each source's
    exact share to within less than one element. Each source keeps its own order.

    Args:
        datasets: Datasets whose elements have the same structure and types.
        weights: One number per dataset, in any scale; equal by default. A dataset of weight 0
            is never read.
        on_exhausted: What happens when it is the turn of a source that has run out. `"stop"` ends
            the mix. `"continue"` goes on without it until all have run out. `"repeat"` starts it
            again, so that the mix is endless; a source with no element at all is passed over.
        seed: If given, each element's source is drawn at random, the same way in every iteration.

    >>> zeros, ones = (tf.data.Dataset.from_tensors(x).repeat() for x in (0, 1))
    >>> [int(x) for x in tfext.data.mix([zeros, ones], [2, 1]).take(6)]
    [0, 1, 0, 0, 1, 0]
    """
    if isinstance(datasets, tf.data.Dataset):
        raise TypeError("`datasets` must be a list of datasets. Received a single dataset.")
    datasets = list(datasets)
    if not datasets or not all(isinstance(dataset, tf.data.Dataset) for dataset in datasets):
        kinds = [type(dataset).__name__ for dataset in datasets]
        raise ValueError(f"`datasets` must hold one or more tf.data.Dataset. Received: {kinds}")
    weights = [1.0] * len(datasets) if weights is None else [float(weight) for weight in weights]
    if len(weights) != len(datasets):
        raise ValueError(f"`weights` has {len(weights)} entries for {len(datasets)} datasets.")
    if not all(0 <= weight < math.inf for weight in weights) or not any(weights):
        raise ValueError(
            f"`weights` must be finite, not negative and not all 0. Received: weights={weights}"
        )
    one_of("on_exhausted", on_exhausted, ["stop", "continue", "repeat"])

    sources = [dataset for dataset, weight in zip(datasets, weights, strict=True) if weight]
    shares = [weight / sum(weights) for weight in weights if weight]
    if on_exhausted == "repeat":
        sources = [source.repeat() for source in sources]
    if len(sources) == 1:
        return sources[0]
    stop = on_exhausted == "stop"
    if seed is None:
        return tf.data.Dataset.choose_from_datasets(sources, _turns(shares), stop)
    seed = whole_number("seed", seed, minimum=0)
    return tf.data.Dataset.sample_from_datasets(sources, shares, seed, stop)


def _turns(shares: list[float]) -> tf.data.Dataset:
    """The endless order of sources, by Tijdeman's solution of the chairman assignment problem.

    Of the sources that are behind their share, the one that would soonest be a whole element
    behind goes next. Simply taking the one furthest behind can stray by more than one element.
    """
    margin = 1 / (2 * len(shares) - 2)

    @tf.autograph.experimental.do_not_convert
    def choose(taken: tf.Tensor, step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        share = tf.constant(shares, tf.float64)
        behind = tf.cast(step, tf.float64) * share - taken >= margin - 1e-6
        deadline = (taken + (1 - margin)) / share
        source = tf.argmin(tf.where(behind, deadline, tf.constant(math.inf, tf.float64)))
        return taken + tf.one_hot(source, len(shares), dtype=tf.float64), source

    return tf.data.Dataset.counter(1).scan(tf.zeros(len(shares), tf.float64), choose)


def _schedule(
    lengths: Iterable[int], cycle_length: int, block_length: int
) -> Iterator[tuple[int, int, int]]:
    """Yields the slot, the source and the position of each element of an interleave."""
    sizes = [whole_number(f"lengths[{i}]", size, minimum=0) for i, size in enumerate(lengths)]
    block_length = whole_number("block_length", block_length)
    taken, ended = [0] * len(sizes), set[int]()
    for slots in rounds(len(sizes), _slot_count(cycle_length), ended):
        for slot, source in slots.items():
            start, stop = taken[source], taken[source] + block_length
            yield from ((slot, source, at) for at in range(start, min(stop, sizes[source])))
            taken[source] = stop
            if stop > sizes[source]:
                ended.add(source)


def rounds(count: int, cycle_length: int, ended: set[int]) -> Iterator[dict[int, int]]:
    """Yields each round's source by slot. The caller adds those that run short to `ended`."""
    waiting = iter(range(count))
    slots = dict(zip(range(cycle_length), waiting, strict=False))
    while slots:
        yield slots
        following = {s: next(waiting, None) if held in ended else held for s, held in slots.items()}
        slots = {slot: source for slot, source in following.items() if source is not None}


def _slot_count(cycle_length: int) -> int:
    # TensorFlow resolves AUTOTUNE differently with and without parallelism, changing the order.
    if cycle_length == tf.data.AUTOTUNE:
        return os.cpu_count() or 1
    return whole_number("cycle_length", cycle_length)
