"""`Dataset.interleave` with checked arguments, and the order that it yields."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import tensorflow as tf

from tfext._core.arguments import whole_number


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
        cycle_length: How many sources are open at once. `AUTOTUNE` is the number of cores, so
            give a number where the order must be the same on every machine.
        block_length: How many elements a source gives in its turn.
        num_parallel_calls: How many sources are read ahead at once: at most `cycle_length`,
            `AUTOTUNE`, or None to read in the caller's thread.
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
    return [(step.source, step.position) for step in schedule(lengths, cycle_length, block_length)]


class Step(NamedTuple):
    slot: int
    source: int
    position: int


def schedule(lengths: Iterable[int], cycle_length: int, block_length: int) -> Iterator[Step]:
    """Yields where each element of an interleave comes from."""
    sizes = [whole_number(f"lengths[{i}]", size, minimum=0) for i, size in enumerate(lengths)]
    block_length = whole_number("block_length", block_length)
    taken, ended = [0] * len(sizes), set[int]()
    for slots in rounds(len(sizes), _slot_count(cycle_length), ended):
        for slot, source in slots.items():
            start, stop = taken[source], taken[source] + block_length
            yield from (Step(slot, source, at) for at in range(start, min(stop, sizes[source])))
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
