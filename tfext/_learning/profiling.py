"""`profile`: how well columns fit the data, and how far the data has moved."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from tfext._columns import (
    Column,
    DerivedFeature,
    FeatureColumn,
    Key,
    LayerState,
    ReadsKey,
    fields,
    inner_column,
    lenient,
    lineage,
    name_of,
    own,
    raw_key,
)
from tfext._core import Field, Histogram, TextTable, progress_bar
from tfext._learning import drift
from tfext._learning.adapting import Columns, flatten, is_adapted
from tfext._learning.rows import field_of, in_windows, rows_of
from tfext._learning.statistics import percent
from tfext._learning.watchers import (
    BucketWatcher,
    CategoryWatcher,
    CrossWatcher,
    Findings,
    NumberWatcher,
    Watcher,
)
from tfext._reading import Format, Selection

_SHOWN_UNKNOWN = 3
_OF_IDS = "buckets", "combinations"  # The kinds that can be shown only once adapted.


@dataclasses.dataclass(frozen=True, repr=False, kw_only=True)
class Profile(TextTable):
    """A report that also holds its figures: `profile[column]`, by the column or its name."""

    num_rows: int
    findings: Sequence[Findings]
    _index: Mapping[object, Findings]
    tallies: pa.Table | None = dataclasses.field(default=None, compare=False)
    drift: Mapping[str, float] | None = None
    unknown: Mapping[str, float] | None = None

    def __getitem__(self, column: FeatureColumn | str) -> Findings:
        key = column if isinstance(column, str) else own(column)[0]
        if key not in self._index:
            names = [findings.name for findings in self.findings]
            raise KeyError(f"The profile has no column {column!r}. It has {names}.")
        return self._index[key]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a Parquet file that a later `profile` takes as its `baseline`.

        It holds the counts of numbers and of categories' hashes. It replaces no other file than an
        earlier profile.

        Args:
            path: A local path or a URI.
        """
        drift.save(_tallies_of(self), path)


def profile(
    source: object,
    columns: Columns,
    *,
    baseline: Profile | str | os.PathLike[str] | None = None,
    format: Format | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Profile:
    """Reads the data once, and reports what each column finds in it.

    Print the result, or end a notebook cell with it. It has a line for each column that reads a
    raw feature, buckets or crosses: its missing rate, range, histogram, unknown values and hash
    collisions. Notes call out what would stop or spoil training. Columns need not be adapted.

    >>> size = fc.categorical_column_with_vocabulary_list("size", ["S", "M"])
    >>> tfext.data.profile(pa.table({"size": ["S", "XL"]}), [size])["size"].oov_rate
    0.5

    With a `baseline` it also ranks the fields by their drift: the share of the values, from 0 to 1,
    that would have to change for the two distributions to agree. Being missing counts as a value,
    and what sampling alone can explain counts as 0.

    >>> before = tfext.data.profile(pa.table({"size": ["S", "M"] * 500}), [size])
    >>> today = tfext.data.profile(pa.table({"size": ["S", "XL"] * 500}), [size], baseline=before)
    >>> round(today.drift["size"], 1), today.unknown["size"]
    (0.5, 0.5)

    Args:
        source: Files, a table, a dict or a dataset, as for `tfext.feature_column.adapt`.
        columns: A column, or lists, tuples and dicts of them.
        baseline: An earlier profile, or the file that its `save(path)` wrote.
        format: As for `tfext.data.read`.
        progress: Whether to show a progress bar; by default in terminals and notebooks.
        **options: Those of `read` that choose rows, such as `where`, `split` and `shard`. The rows
            that `sample` keeps count alike, without their weights.

    Returns:
        A report with `num_rows`, `notes`, and `findings`, one for each line. `report[column]`
        gives those of a column or a name; for an embedding or indicator, those of its ids.
        With a baseline, `drift` maps each field to its distance, the largest first, and `unknown`
        each field of categories to the share of its values that the baseline lacks.

    Raises:
        ValueError: The data cannot be read, or has no rows.
    """
    selection = Selection.of("profile", options)
    listed = flatten(columns)
    earlier = None if baseline is None else _tallies_of(baseline)
    if not listed:
        raise ValueError("There is nothing to profile: `columns` is empty.")
    schema, everything = fields(listed), lineage(listed)
    watchers = _watchers(everything, schema)
    # A spelling that `read` would refuse is one of the things to show.
    as_spelled = {key: dataclasses.replace(f, words=(), hashed=False) for key, f in schema.items()}
    count = 0
    # In this thread, so that a user's normalizer or column sees the scopes that are open here.
    with progress_bar("profile", progress) as bar:
        for cells in in_windows(rows_of(source, as_spelled, format, selection)):
            for watcher in watchers.values():
                watcher.add(cells)
            count += len(cells.batch)
            bar.update(len(cells.batch))
    if not count:
        raise ValueError("There is nothing to profile: the data has no rows.")

    found = {column: watcher.findings() for column, watcher in watchers.items()}
    notes = [f"{each.name}: {note}" for each in found.values() for note in each.notes]
    waiting = [c.name for c in everything if c.statistics().kind in _OF_IDS and c not in found]
    if waiting:
        notes.append(f"Shown once adapted: {', '.join(waiting)}.")
    lines = [_cells(findings) for findings in found.values()]
    headers = [header for header in lines[0] if any(str(line[header]) for line in lines)]
    tallies = drift.as_table(tally for each in watchers.values() for tally in each.tallies())
    report = Profile(
        "Profile of 1 row" if count == 1 else f"Profile of {count:,} rows",
        headers,
        [[line[header] for header in headers] for line in lines],
        notes,
        num_rows=count,
        findings=list(found.values()),
        _index=_index(found, everything),
        tallies=tallies,
    )
    if earlier is None:
        return report
    distances, unknown, table = drift.compare(tallies, earlier)
    return dataclasses.replace(report, drift=distances, unknown=unknown, sections=[table])


def _tallies_of(baseline: object) -> pa.Table:
    fix = "Give the result of profile(earlier_data, columns), or the file that its `save` wrote."
    if isinstance(baseline, str | os.PathLike):
        return drift.load(baseline, f"so cannot be the `baseline`. {fix}")
    if not isinstance(baseline, Profile):
        raise TypeError(f"`baseline` is a {type(baseline).__name__}. {fix}")
    if baseline.tallies is None:
        raise ValueError("The profile is from before tfext 0.5. Profile its data again.")
    return baseline.tallies


def _watchers(columns: list[Column], fields: Mapping[str, Field]) -> dict[Column | str, Watcher]:
    """A watcher for each column that has figures of its own, and for each other raw key."""
    watchers: dict[Column | str, Watcher] = {}
    state = LayerState()
    for column in columns:
        kind = column.statistics().kind
        if kind == "numbers":
            watchers[column] = NumberWatcher(field_of(column, fields), column)
        elif kind == "categories":
            watchers[column] = CategoryWatcher(field_of(column, fields), column, state)
        elif kind == "buckets" and is_adapted(column):
            watchers[column] = BucketWatcher(lenient(column), fields, state)
        elif kind == "combinations" and is_adapted(column):
            watchers[column] = CrossWatcher(lenient(column), fields, state)
    watched = {raw_key(key) for key in map(_key_of, watchers) if key is not None}
    for key, field in fields.items():
        if key not in watched and field.dtype.is_floating:
            watchers[key] = NumberWatcher(field, None)
        elif key not in watched:
            watchers[key] = CategoryWatcher(field, None, state)
    return dict(sorted(watchers.items(), key=lambda item: name_of(item[0])))


def _index(found: Mapping[Column | str, Findings], columns: list[Column]) -> dict[object, Findings]:
    """The findings by name, by key, and by each column that has them or is made from such a one."""
    index: dict[object, Findings] = {each.name: each for each in reversed(list(found.values()))}
    for watched, findings in found.items():  # A column may have another name than its key.
        index.setdefault(_key_of(watched) or watched, findings)
    for column in reversed(columns):  # Parents first.
        if inherited := found.get(column) or index.get(inner_column(column) or _key_of(column)):
            index[column] = inherited
            index.setdefault(column.name, inherited)
    return index


def _key_of(column: Column | str) -> Key | None:
    return column.key if isinstance(column, ReadsKey | DerivedFeature) else None


def _cells(found: Findings) -> dict[str, object]:
    values = []
    if found.distinct:
        values.append(f"{'about ' if found.approximate else ''}{found.distinct:,} distinct")
    if found.minimum is not None and found.maximum is not None:
        values.append(f"{_number(found.minimum)} to {_number(found.maximum)}")
    unknown = "" if found.oov_rate is None else percent(found.oov_rate)
    if found.unknown:
        shown = [f"{_short(value)} ({count:,})" for value, count in found.unknown]
        unknown += f": {', '.join(shown[:_SHOWN_UNKNOWN])}"
    collisions = ""
    if found.collision_rate is not None:
        collisions = f"{percent(found.collision_rate)}; suggest {found.suggested_buckets:,}"
    return {
        "Column": found.name,
        "Kind": found.kind,
        "Missing": percent(found.missing_rate),
        "Values": ", ".join(values),
        "Histogram": Histogram(found.histogram),
        "Collisions": collisions,
        "Unknown": unknown,
    }


def _short(value: str | int) -> str:
    return repr(f"{value[:21]}..." if isinstance(value, str) and len(value) > 24 else value)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1_000 <= abs(value) < 1e15 else f"{value:.4g}"
