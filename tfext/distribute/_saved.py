"""A checkpoint as it lies in its folder, whichever number of workers wrote it."""

import json
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import tensorflow as tf

from tfext._compat import shard_of
from tfext._tables import Shard, rows_at_once, whole_shape, write_rows
from tfext.distribute import _notes, _parts

_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"


def number_of(path: str) -> int:
    return int(match[0]) if (match := re.search(r"\d+$", path)) else 0


def listed(folder: str) -> list[str]:
    """The checkpoints that the chief has finished, the oldest first."""
    state = tf.train.get_checkpoint_state(folder)
    paths = state.all_model_checkpoint_paths if state else []
    return [path for path in paths if tf.io.gfile.exists(f"{path}.index")]


def newest(folder: str) -> "Saved | None":
    """The newest checkpoint of which all parts are there."""
    lost: list[str] = []
    for saved in map(Saved, reversed(listed(folder))):
        if not (missing := _parts.missing(saved.path, saved.workers)):
            if lost:
                warnings.warn(f"{lost[0]!r} is missing, so {saved.path!r} is used.", stacklevel=4)
            return saved
        lost += missing
    if lost:
        raise FileNotFoundError(
            f"No checkpoint in {folder!r} has all its parts: {lost[0]!r} is missing. Copy the "
            "whole folder, with the files of every worker."
        )
    return None


class Saved:
    def __init__(self, path: str) -> None:
        self.path, self._reader = path, tf.train.load_checkpoint(path)
        found = self._reader.get_variable_to_shape_map()
        self.notes = json.loads(self._reader.get_tensor(_notes.KEY)) if _notes.KEY in found else {}
        self.workers: int = self.notes.get("workers", 0)
        self._sharded = self.notes.get("shapes", {})
        self.shapes = {key.removesuffix(_VALUE): each for key, each in found.items()}
        self.shapes |= self._sharded

    def keys(self, name: str) -> list[str]:
        """Those of the variables of "model" or of "optimizer", in order."""
        return sorted(filter(re.compile(rf"{name}/\d+").fullmatch, self.shapes), key=number_of)

    def pair(self, keys: list[str], variables: list[Any]) -> dict[str, tf.Variable]:
        """The variables by their keys, if they have the saved shapes."""
        if len(keys) != len(variables):
            raise self.mismatch(f"It has {len(keys)} variables where there are {len(variables)}.")
        for key, variable in zip(keys, variables, strict=True):
            if (shape := whole_shape(variable.value)) != self.shapes[key]:
                raise self.mismatch(f"{variable.path} is {shape}, and was {self.shapes[key]}.")
        return {key: variable.value for key, variable in zip(keys, variables, strict=True)}

    def restore(self, variables: Mapping[str, tf.Variable], **others: Any) -> None:
        """`others` are further objects of the checkpoint. Their checks come before any change."""
        by_rows = {k: each for k, each in variables.items() if k in self._sharded or shard_of(each)}
        held = [key for key in self.shapes if key.startswith("held/")]
        if held and not any(others["held"]):
            raise self.mismatch("It has the state of a custom column, and the model has none.")
        others["held"] = others["held"] if held else []  # Format version 1 has none.
        whole = nested({key: each for key, each in variables.items() if key not in by_rows})
        try:
            status = tf.train.Checkpoint(**others, **whole).read(self.path)
            status.expect_partial().assert_existing_objects_matched()
        except (AssertionError, ValueError) as error:
            raise self.mismatch(str(error)[:500]) from error
        for key, variable in by_rows.items():
            for ids, rows in self.rows(key, shard_of(variable)):
                write_rows(variable, ids, rows)

    def rows(self, key: str, wanted: Shard | None = None) -> Iterator[tuple[tf.Tensor, tf.Tensor]]:
        """A variable's ids and rows, a piece at a time: all, or at least those that are wanted."""
        height, *row_shape = shape = self.shapes[key]
        if key not in self._sharded:
            whole, step = self._reader.get_tensor(key + _VALUE), rows_at_once(shape)
            for start in range(0, height, step):
                ids = tf.range(start, min(start + step, height), dtype=tf.int64)
                yield ids, tf.constant(whole[start : start + step])
            return
        shares = [Shard(rank, self.workers, height) for rank in range(self.workers)]
        for share in [wanted] if wanted and wanted in shares else shares:
            yield from _parts.read(self.path, share, key, row_shape)

    def mismatch(self, detail: str) -> ValueError:
        return ValueError(
            f"The checkpoint {self.path!r} is of another model or optimizer. Build them as in the "
            f"run that wrote it, or give a new checkpoint_dir. {detail}"
        )


def nested(variables: Mapping[str, tf.Variable]) -> dict[str, dict[str, tf.Variable]]:
    """As `tf.train.Checkpoint` takes them, for it to give them these keys."""
    groups: dict[str, dict[str, tf.Variable]] = {}
    for key, variable in variables.items():
        name, position = key.split("/")
        groups.setdefault(name, {})[position] = variable
    return groups
