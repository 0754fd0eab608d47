"""The files in which each worker saves its shard of the sharded tables and of their state.

They lie beside the chief's checkpoint, and hold each variable flat, in pieces with checksums.
"""

import re
from collections.abc import Iterator, Mapping

import tensorflow as tf

from tfext._compat import without_copy
from tfext._tables import Shard, rows_at_once, shard_of

_NAME = re.compile(r"ckpt-(\d+)\.part-\d+-of-\d+(\.index|\.data-00000-of-00001)(\.tempstate\d+)?")


def _prefix(checkpoint: str, rank: int, workers: int) -> str:
    return f"{checkpoint}.part-{rank}-of-{workers}"


def write(checkpoint: str, variables: Mapping[str, tf.Variable]) -> None:
    """Writes this worker's files."""
    shard = next(filter(None, map(shard_of, variables.values())))
    pieces = {}
    for key, variable in variables.items():
        flat = tf.reshape(without_copy(variable), [-1])
        # TensorFlow slices without a copy only at multiples of 64 bytes.
        step = max(1, rows_at_once(variable.shape) // 64) * 64 * variable.shape[1:].num_elements()
        for number, start in enumerate(range(0, len(flat), step)):
            pieces[f"{key}/{number}"] = flat[start : start + step]
    tf.raw_ops.SaveV2(
        prefix=_prefix(checkpoint, shard.rank, shard.workers),
        tensor_names=list(pieces),
        shape_and_slices=[""] * len(pieces),
        tensors=list(pieces.values()),
    )


def read(
    checkpoint: str, shard: Shard, key: str, row_shape: list[int]
) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
    """The ids and rows that one worker saved, a piece at a time."""
    prefix, start, number = _prefix(checkpoint, shard.rank, shard.workers), 0, 0
    while start < shard.size:
        try:
            piece = tf.train.load_checkpoint(prefix).get_tensor(f"{key}/{number}")
        except (tf.errors.OpError, IndexError, RuntimeError) as error:
            raise ValueError(
                f"The part {prefix!r} is damaged. Copy it again, or delete its two files, so that "
                f"the checkpoint before is used. {error}"
            ) from error
        rows = tf.constant(piece.reshape([-1, *row_shape]))
        ids = shard.ids(start, start + len(rows))
        count = int(tf.math.count_nonzero(ids < shard.height))
        yield ids[:count], rows[:count]
        start, number = start + len(rows), number + 1


def missing(checkpoint: str, workers: int) -> list[str]:
    """The workers' files that are not there."""
    prefixes = [_prefix(checkpoint, rank, workers) for rank in range(workers)]
    paths = [prefix + end for prefix in prefixes for end in (".index", ".data-00000-of-00001")]
    return [path for path in paths if not tf.io.gfile.exists(path)]


def remove_before(folder: str, number: int) -> None:
    """Deletes the workers' files of all checkpoints with a lower number."""
    for name in tf.io.gfile.listdir(folder):
        if (match := _NAME.fullmatch(name)) and int(match[1]) < number:
            tf.io.gfile.remove(tf.io.gfile.join(folder, name))
