"""Pairs new weights with old ones, wherever only one pairing makes sense.

Columns' weights pair by column name. Other layers pair by the roles and shapes of their weights.
Between equals, the names and attributes that both models use decide, then the order in which the
layers must run, and then the columns that feed them. Nothing is paired on a guess.
"""

import collections
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfext._compat import layers_before
from tfext._tables import WEIGHTS
from tfext.layers import LinearFeatures
from tfext.migrate._weights import NewWeight, OldWeight, columns_of

# A unit is a list of weights that pair as one: a layer's, or a column's single table.
Unit = list[Any]
Weight = NewWeight | OldWeight
ColumnNames = frozenset[str]
Feeders = Mapping[Weight, ColumnNames]  # The columns whose output reaches each weight's layer.


def match(new: Sequence[NewWeight], old: Sequence[OldWeight]) -> dict[NewWeight, OldWeight | str]:
    """For each new weight, its old one or the reason that it has none."""
    kinds: dict[Hashable, tuple[list[Unit], list[Unit]]] = collections.defaultdict(lambda: ([], []))
    endings: dict[str, str] = {}
    for weight in new:
        if weight.endings:
            kinds[weight.endings[0], _is_wide(weight)][0].append([weight])
            endings |= dict.fromkeys(weight.endings, weight.endings[0])
    names, others = {weight.name for weight in old}, []
    by_scope = {_as_scope(ending): first for ending, first in endings.items()}
    for each in old:
        if ending := _ending(each, endings) or _ending(each, by_scope):
            is_wide = (
                ending.endswith(f"/{WEIGHTS}") and each.name.replace(WEIGHTS, "weights") in names
            )
            kinds[ending, is_wide][1].append([each])
        else:
            others.append(each)
    layers = [_units((w for w in new if not w.endings), lambda w: w.layers)]
    layers.append(_units(others, lambda w: w.steps[:-1]))
    for side, units in enumerate(layers):
        for unit in units:
            kinds[tuple((weight.role, weight.shape) for weight in unit)][side].append(unit)
    found = {w: each for ours, theirs in kinds.values() for w, each in _pair(ours, theirs, {})}
    if all(isinstance(each, OldWeight) for each in found.values()):
        return found
    fed = _feeders(new, old, found)
    return {w: each for ours, theirs in kinds.values() for w, each in _pair(ours, theirs, fed)}


def _is_wide(weight: NewWeight) -> bool:
    """An embedding column has one table in a model's deep part and another in its wide part."""
    ending = weight.endings[0]
    return isinstance(weight.layers[-1], LinearFeatures) and ending.endswith(f"/{WEIGHTS}")


def _as_scope(ending: str) -> str:
    """Estimator's linear models replace what a scope's name cannot hold."""
    column, slash, role = ending.rpartition("/")
    return re.sub(r"[^A-Za-z0-9_.-]", "_", column) + slash + role


def _ending(weight: OldWeight, endings: dict[str, str]) -> str | None:
    """The longest fitting ending, since a key may hold a slash."""
    for spelling in reversed(weight.spellings):
        parts = spelling.split("/")
        for start in range(len(parts)):
            if found := endings.get("/".join(parts[start:])):
                return found
    return None


def _units(weights: Iterable[Weight], owner: Callable[[Any], Hashable]) -> list[Unit]:
    units = collections.defaultdict(list)
    for weight in weights:
        units[owner(weight)].append(weight)
    return [sorted(unit, key=lambda weight: weight.role) for unit in units.values()]


def _labels(weight: Weight) -> set[str]:
    """The words on the way to a weight. A position counts only with its list's name."""
    steps = weight.steps
    words = {f"{a}/{b}" if b.isdigit() else b for a, b in itertools.pairwise(("", *steps))}
    return words | {*weight.scopes} if isinstance(weight, OldWeight) else words


def _pair(
    ours: list[Unit], theirs: list[Unit], fed: Feeders
) -> Iterable[tuple[NewWeight, OldWeight | str]]:
    """Pairs units that look alike."""
    sides = [[_labels(unit[0]) for unit in units] for units in (ours, theirs)]
    common = set().union(*sides[0]) & set().union(*sides[1])
    groups: dict[Hashable, tuple[list[Unit], list[Unit]]] = collections.defaultdict(
        lambda: ([], [])
    )
    for side, units in enumerate((ours, theirs)):
        for unit, labels in zip(units, sides[side], strict=True):
            groups[frozenset(labels & common)][side].append(unit)
    for new, old in groups.values():
        towers = [(new, old)]
        if not _in_order(new, old):
            columns = {fed.get(unit[0]) for unit in new}
            towers = [(_fed_by(each, new, fed), _fed_by(each, old, fed)) for each in columns]
        for some, others in towers:
            if _in_order(some, others):
                yield from zip(itertools.chain(*some), itertools.chain(*others), strict=True)
                continue
            for unit in some:
                for place, weight in enumerate(unit):
                    yield weight, _reason(unit, [each[place].name for each in old or theirs])


def _in_order(new: list[Unit], old: list[Unit]) -> bool:
    neighbours = [*itertools.pairwise(new), *itertools.pairwise(old)]
    return len(new) == len(old) and all(a[0].precedes(b[0]) for a, b in neighbours)


def _fed_by(columns: ColumnNames | None, units: list[Unit], fed: Feeders) -> list[Unit]:
    return [unit for unit in units if fed.get(unit[0]) == columns]


def _reason(unit: Unit, candidates: list[str]) -> str:
    if candidates:
        return f"cannot tell which weight is its own; alike are {candidates}"
    if unit[0].endings:
        return f"no old name ends in {unit[0].endings[0]!r}"
    return "no old layer has just " + ", ".join(f"{w.role} {w.shape}" for w in unit)


def _columns_before(layer: keras.Layer | tf.Module) -> ColumnNames:
    """The names of the columns whose output reaches a layer, in either Keras."""
    layers = [layer, *layers_before(layer)]
    return frozenset(column.name for each in layers for column in columns_of(each))


def _feeders(
    new: Sequence[NewWeight], old: Sequence[OldWeight], found: Mapping[NewWeight, OldWeight | str]
) -> Feeders:
    """The columns that feed each weight's layer, which tell parallel towers apart."""
    if not (new and isinstance(model := new[0].layers[0], keras.Function)):
        return {}
    weighted = [layer for layer in model.layers if layer.weights]
    fed = {id(layer): _columns_before(layer) for layer in weighted}
    ours: dict[Weight, ColumnNames] = {
        weight: fed[id(weight.layers[1])] for weight in new if weight.layers[1:]
    }
    if live := {weight: _columns_before(weight.layer) for weight in old if weight.layer}:
        return ours | live

    # A checkpoint has no graph, but numbers its layers in the order that the graph gives them. If
    # the tables and all other pairs stand in the same places in both, so do the layers between.
    def twin(weight: OldWeight) -> keras.Layer | None:
        number = re.fullmatch(r"layer_with_weights-(\d+)", weight.steps[0])
        return weighted[int(number[1])] if number and int(number[1]) < len(weighted) else None

    pairs = {weight: other for weight, other in found.items() if isinstance(other, OldWeight)}
    if any(weight.layers[1:2] != (twin(other),) for weight, other in pairs.items()):
        return {}
    paired = {weight.role for weight in pairs if weight.endings}
    theirs = {weight: fed[id(twin(weight))] for weight in old if twin(weight)}
    return {weight: columns & paired for weight, columns in (ours | theirs).items()}
