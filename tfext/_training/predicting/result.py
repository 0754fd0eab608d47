"""The columns of `predict`'s result, and their names."""

from collections.abc import Collection, Mapping

import pyarrow as pa

from tfext._training.predicting.source import ScoredRows


def result_of(scored: ScoredRows, classes: Mapping[str, tuple[str, ...]]) -> pa.RecordBatch:
    """The kept fields, and then a column for each number that the model has for a row."""
    found = dict(scored.kept)
    for output, values in scored.outputs.items():
        names = _names(output, values.shape[1], classes.get(output, ()), scored.kept)
        for name, column in zip(names, values.T, strict=True):
            if name in found:
                raise ValueError(f"Two outputs would be named {name!r}. Rename one.")
            found[name] = pa.array(column)
    return pa.record_batch(found)


def _names(output: str, width: int, classes: tuple[str, ...], taken: Collection[str]) -> list[str]:
    """A ready model's classes name its probabilities. A kept field keeps its own name."""
    parts = classes if len(classes) == width else range(width)
    names = [output] if width == 1 else [f"{output}_{part}" for part in parts]
    if any(name in taken for name in names):
        return _names(f"{output}_score", width, classes, taken)
    return names
