"""Pairs new weights with old ones, wherever only one pairing makes sense.

Columns' weights pair by column name. Other layers pair by the roles and shapes of their weights.
Between equals, the names and attributes that both models use decide, then the order in which the
layers must run, and then the columns that feed them. Nothing is paired on a guess.
"""

import collections
import itertools
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, TypeVar

import keras
import tensorflow as tf

from tfext._compat import layers_before
from tfext._tables import WEIGHTS
from tfext.layers import LinearFeatures
from tfext.migrate._weights import NewWeight, OldWeight, columns_of

Weight: TypeAlias = NewWeight | OldWeight
# A unit is a list of weights that pair as one: a layer's, or a column's single table.
Unit: TypeAlias = Sequence[Weight]
NewUnits: TypeAlias = list[list[NewWeight]]
OldUnits: TypeAlias = list[list[OldWeight]]
Matches: TypeAlias = dict[NewWeight, OldWeight | str]
ColumnNames: TypeAlias = frozenset[str]
Feeders: TypeAlias = Mapping[Weight, ColumnNames]  # The columns that reach each weight's layer.
_Item = TypeVar("_Item")


def match(new: Sequence[NewWeight], old: Sequence[OldWeight]) -> Matches:
    """For each new weight, its old one or the reason that it has none."""
    ours, theirs = _new_units(new), _old_units(old, new)

    def pair_all(fed: Feeders) -> Matches:
        return dict(pair for kind in ours for pair in _pair(ours[kind], theirs[kind], fed))

    found = pair_all({})
    if all(isinstance(each, OldWeight) for each in found.values()):
        return found
    return pair_all(_feeders(new, old, found))


def _grouped(
    items: Iterable[_Item], key: Callable[[_Item], Hashable]
) -> dict[Hashable, list[_Item]]:
    """The items in their order, by key. Any other key has none."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def _new_units(new: Sequence[NewWeight]) -> dict[Hashable, NewUnits]:
    """By kind: for a column's table the end of its name, and for a layer its roles and shapes."""
    layers = _grouped((weight for weight in new if not weight.endings), lambda each: each.layers)
    units = _grouped((sorted(each, key=_role) for each in layers.values()), _layout)
    for weight in new:
        if weight.endings:
            units[weight.endings[0], _is_wide(weight)].append([weight])
    return units


def _old_units(old: Sequence[OldWeight], new: Sequence[NewWeight]) -> dict[Hashable, OldUnits]:
    """By the same kinds. The new weights tell which names are those of columns."""
    endings = {each: weight.endings[0] for weight in new for each in weight.endings}
    scopes = {scope: first for each, first in endings.items() for scope in _as_scopes(each)}
    found = {weight: _ending(weight, endings) or _ending(weight, scopes) for weight in old}
    layers = _grouped((weight for weight in old if not found[weight]), lambda each: each.steps[:-1])
    units = _grouped((sorted(each, key=_role) for each in layers.values()), _layout)
    names = {weight.name for weight in old}
    for weight, ending in found.items():
        if ending:
            has_linear_weights = weight.name.replace(WEIGHTS, "weights") in names
            units[ending, ending.endswith(f"/{WEIGHTS}") and has_linear_weights].append([weight])
    return units


def _role(weight: Weight) -> str:
    return weight.role


def _layout(unit: Unit) -> Hashable:
    return tuple((weight.role, weight.shape) for weight in unit)


def _is_wide(weight: NewWeight) -> bool:
    """An embedding column has one table in a model's deep part and another in its wide part."""
    ending = weight.endings[0]
    return isinstance(weight.layers[-1], LinearFeatures) and ending.endswith(f"/{WEIGHTS}")


def _as_scopes(ending: str) -> list[str]:
    """Linear Estimators replace what a scope's name cannot hold. tfext's keep all letters."""
    column, slash, role = ending.rpartition("/")
    return [re.sub(r"[^\w.-]", "_", column, flags=flag) + slash + role for flag in (re.A, re.U)]


def _ending(weight: OldWeight, endings: dict[str, str]) -> str | None:
    """The longest fitting ending, since a key may hold a slash."""
    for spelling in reversed(weight.spellings):
        parts = spelling.split("/")
        for start in range(len(parts)):
            if found := endings.get("/".join(parts[start:])):
                return found
    return None


def _labels(weight: Weight) -> set[str]:
    """The words on the way to a weight. A position counts only with its list's name."""
    steps = weight.steps
    words = {f"{a}/{b}" if b.isdigit() else b for a, b in itertools.pairwise(("", *steps))}
    return words | {*weight.scopes} if isinstance(weight, OldWeight) else words


def _pair(
    ours: NewUnits, theirs: OldUnits, fed: Feeders
) -> Iterator[tuple[NewWeight, OldWeight | str]]:
    """Pairs units of one kind: by the labels that both models use, by order, and by tower."""
    common = {word for unit in ours for word in _labels(unit[0])}
    common &= {word for unit in theirs for word in _labels(unit[0])}

    def labels(unit: Unit) -> Hashable:
        return frozenset(_labels(unit[0]) & common)

    def tower(unit: Unit) -> Hashable:
        return fed.get(unit[0])

    old_groups = _grouped(theirs, labels)
    for key, new in _grouped(ours, labels).items():
        old = old_groups[key]
        towers = [(new, old)]
        if not _in_order(new, old):
            old_towers = _grouped(old, tower)
            towers = [(units, old_towers[each]) for each, units in _grouped(new, tower).items()]
        for some, others in towers:
            if _in_order(some, others):
                yield from zip(itertools.chain(*some), itertools.chain(*others), strict=True)
                continue
            for unit in some:
                for place, weight in enumerate(unit):
                    yield weight, _reason(unit, [each[place].name for each in old or theirs])


def _in_order(new: NewUnits, old: OldUnits) -> bool:
    """Whether there are as many, and each model must run its own in the order given."""
    return (
        len(new) == len(old)
        and all(first[0].precedes(second[0]) for first, second in itertools.pairwise(new))
        and all(first[0].precedes(second[0]) for first, second in itertools.pairwise(old))
    )


def _reason(unit: list[NewWeight], candidates: list[str]) -> str:
    if candidates:
        return f"cannot tell which weight is its own; alike are {candidates}"
    if unit[0].endings:
        return f"no old name ends in {unit[0].endings[0]!r}"
    return "no old layer has just " + ", ".join(f"{w.role} {w.shape}" for w in unit)


def _columns_before(layer: keras.Layer | tf.Module) -> ColumnNames:
    """The names of the columns whose output reaches a layer, in either Keras."""
    layers = [layer, *layers_before(layer)]
    return frozenset(column.name for each in layers for column in columns_of(each))


def _feeders(new: Sequence[NewWeight], old: Sequence[OldWeight], found: Matches) -> Feeders:
    """The columns that feed each weight's layer, which tell parallel towers apart."""
    model = new[0].layers[0]
    if not isinstance(model, keras.Function):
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
