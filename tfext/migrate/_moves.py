"""Moves of weights, and those of the layers after the columns, whose inputs may have moved.

A probe finds where the columns' outputs arrive, by running both models on markers. Each output that
both have gets the same random marker in both, a number for each row of a batch. Whatever the model
then does, equal values at two layers' inputs mean the same thing.
"""

import collections
import contextlib
import functools
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import keras
import numpy as np
import tensorflow as tf

from tfext._columns import fields
from tfext._compat import all_layers, overriding, own_variables
from tfext._tables import copies, fetch, rows_at_once, shard_of, write_rows
from tfext._training import head_variables
from tfext.layers import CrossNetwork, FeatureLayer
from tfext.migrate._weights import is_automatic

_Layer = TypeVar("_Layer", bound=keras.Layer)
# The axis of each kind's first weight along which its inputs lie.
_INPUT_AXES = {
    keras.layers.Dense: 0,
    keras.layers.EinsumDense: 0,
    keras.layers.RNN: 0,
    keras.layers.Conv1D: 1,
}
_ROWS = 32
# Their sums and products are exact in half precision.
_MARKS = np.array([-1.5, -1, -0.5, 0.5, 1, 1.5], np.float32)
Arrivals = dict[int, list[np.ndarray]]  # By layer, for each call: `[_ROWS, slices, width]`.


class Move(NamedTuple):
    """Entries of one variable that go to another: all, or `sources` to `places` along some axes."""

    new: keras.Variable
    old: keras.Variable
    places: np.ndarray | None = None
    sources: np.ndarray | None = None
    axes: tuple[int, ...] = (0,)
    clears: bool = False  # Whether the entries that get nothing become zero.

    def run(self) -> None:
        if self.places is None:
            self.new.assign(self.old.numpy())
            return
        if self.clears:
            self.new.assign(tf.zeros(self.new.shape, self.new.dtype))
        if self.axes == (0,):
            new, old = self.new.value, self.old.value
            read = functools.partial(fetch, old) if shard_of(old) else copies(old)[0].sparse_read
            self.by_pieces(read, functools.partial(write_rows, new))
        else:
            values = self.new.numpy()
            values[self._index(self.places)] = self.old.numpy()[self._index(self.sources)]
            self.new.assign(values)

    def _index(self, positions: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Selects these positions along the moved axes, and all along the others."""
        sizes = enumerate(self.new.shape)
        return np.ix_(
            *(
                np.asarray(positions) if axis in self.axes else np.arange(size)
                for axis, size in sizes
            )
        )

    def by_pieces(
        self,
        read: Callable[[tf.Tensor], tf.Tensor],
        write: Callable[[tf.Tensor, tf.Tensor], None],
    ) -> None:
        """Moves rows without a copy of a whole table. A worker reads only those it is to hold."""
        places, sources = np.asarray(self.places), np.asarray(self.sources)
        step = rows_at_once(self.new.shape)
        for start in range(0, len(places), step):
            to, of = (tf.constant(each[start : start + step]) for each in (places, sources))
            if shard := shard_of(self.new):
                to, of = (tf.boolean_mask(each, shard.owns(to)) for each in (to, of))
            write(to, read(of))

    def of_state(self, new: keras.Variable, old: keras.Variable) -> "Move":
        """The same move between two variables of optimizers, which may lack a moved axis."""
        axes = tuple(n for n in self.axes if new.shape[n : n + 1] == self.new.shape[n : n + 1])
        return self._replace(new=new, old=old, axes=axes, clears=False) if axes else Move(new, old)


class OutputMap(NamedTuple):
    """Where a feature layer's outputs were in an earlier one's. Either layer may be missing."""

    new: FeatureLayer | None
    old: FeatureLayer | None
    sources: np.ndarray  # For each new output the old one, or -1.

    @property
    def old_width(self) -> int:
        return 0 if self.old is None else sum(self.old.plan.widths.values())

    @property
    def has_changed(self) -> bool:
        is_paired = self.new is not None and self.old is not None
        return not (is_paired and np.array_equal(self.sources, np.arange(self.old_width)))


def refusal(layer: keras.Layer, reason: str) -> ValueError:
    return ValueError(
        f"Layer {layer.name!r} cannot take the earlier weights: {reason}. No weight was changed. "
        "Keep that part of the model as it was, or move rows by hand with get_table and set_table."
    )


def paired(
    new: list[_Layer], old: list[_Layer]
) -> tuple[list[tuple[_Layer, _Layer | None]], list[_Layer]]:
    """Each new layer with its old one, and the old ones that are left.

    Layers of one class pair by the names that they were given, and the others in order.
    """
    left, twins = list(old), {}
    for by_name in True, False:
        for layer in new:
            fitting = [x for x in left if type(x).__name__ == type(layer).__name__]
            if by_name:
                fitting = [x for x in fitting if x.name == layer.name and not is_automatic(x)]
            if fitting and id(layer) not in twins:
                twins[id(layer)] = fitting[0]
                left.remove(fitting[0])
    return [(layer, twins.get(id(layer))) for layer in new], left


def moves_after_columns(
    model: keras.Layer, source: keras.Layer, maps: list[OutputMap]
) -> list[Move]:
    """The moves of the weights of all other layers, given what became of the feature layers."""
    new_runs, old_runs = _marked_outputs(maps)
    if not model.built:
        with model.distribute_strategy.scope():
            _probe(model, new_runs[0], [])
    pairs, spare = paired(_weighted_layers(model), _weighted_layers(source))
    if spare:
        raise refusal(spare[0], "the new model has no such layer")
    if alone := [new for new, old in pairs if old is None]:
        raise refusal(alone[0], "the earlier model has no such layer")
    ours, theirs = [new for new, _ in pairs], [old for _, old in pairs if old is not None]
    arrivals = []
    if any(each.has_changed for each in maps):
        arrivals += [_probe(model, run, ours) for run in new_runs]
        arrivals += [_probe(source, run, theirs) for run in old_runs]
    moves = []
    for number, (new, old) in enumerate(zip(ours, theirs, strict=True)):
        calls = list(zip(*(each[number] for each in arrivals), strict=True))
        moves += _weight_moves(new, old, *_input_sources(new, calls))
        holds_features = any(isinstance(inner, FeatureLayer) for inner in all_layers(new))
        widths = {each.old_width for each in maps if each.new and each.old}
        if arrivals and holds_features and any(widths & set(w.shape) for w in _weights(old)):
            raise refusal(new, "it may apply weights of its own to columns that have changed")
    return moves


def _weighted_layers(model: keras.Layer) -> list[keras.Layer]:
    """The layers with weights of their own. A recurrent one counts as one with its cell."""
    whole = [x for x in all_layers(model) if isinstance(x, FeatureLayer | keras.layers.RNN)]
    inner = {id(each) for layer in whole for each in all_layers(layer)[1:]}
    layers = [
        x for x in all_layers(model) if id(x) not in inner and not isinstance(x, FeatureLayer)
    ]
    of_heads = set(map(id, head_variables(model)))
    return [layer for layer in layers if any(id(w) not in of_heads for w in _weights(layer))]


def _weights(layer: keras.Layer) -> list[keras.Variable]:
    return layer.weights if isinstance(layer, keras.layers.RNN) else own_variables(layer)


def _marked_outputs(maps: list[OutputMap]) -> list[list[dict[FeatureLayer, np.ndarray]]]:
    """Two runs for the new model and two for the old: with what only it has zero, then marked."""
    new_blank, new_marked, old_blank, old_marked = {}, {}, {}, {}
    for number, each in enumerate(maps):
        marks, sources = _markers([0, number], each.old_width), each.sources
        if each.old is not None:
            old_blank[each.old] = marks * np.isin(np.arange(each.old_width), sources)
            old_marked[each.old] = marks
        if each.new is not None:
            kept = np.pad(marks, [(0, 0), (0, 1)])[:, sources]  # A source of -1 takes the zeros.
            new_blank[each.new] = kept
            new_marked[each.new] = np.where(sources < 0, _markers([3, number], len(sources)), kept)
    return [[new_blank, new_marked], [old_blank, old_marked]]


def _input_sources(
    layer: keras.Layer, calls: list[tuple[np.ndarray, ...]]
) -> tuple[np.ndarray | None, int]:
    """The old position of each of a layer's inputs, unless all stay, and how many it had.

    `calls` has what arrived at each call of the layer, in each of the four runs.
    """
    if not calls:
        return None, 0
    found = [each for call in calls if (each := _sources_of(call[:2], call[2:])) is not None]
    if len(found) < len(calls) or not all(np.array_equal(each, found[0]) for each in found):
        raise refusal(layer, "its input mixes the columns in a way that has changed with them")
    width = calls[0][2].shape[-1]
    all_stay = np.array_equal(found[0], np.arange(width))
    return (None if all_stay else found[0]), width


def _weight_moves(
    new: keras.Layer, old: keras.Layer, sources: np.ndarray | None, width: int
) -> list[Move]:
    axes, keeps_places = _use_of_inputs(old, width)
    if sources is not None and not axes and not keeps_places:
        raise refusal(new, f"its inputs have changed, and a {type(new).__name__} cannot follow")
    if len(_weights(new)) != len(_weights(old)):
        raise refusal(new, f"it has {len(_weights(new))} weights, and had {len(_weights(old))}")
    moves = []
    for at, (ours, theirs) in enumerate(zip(_weights(new), _weights(old), strict=True)):
        move, shape = Move(ours, theirs), list(theirs.shape)
        if sources is not None and shape and (not axes or at < len(axes)):
            places, along = np.flatnonzero(sources >= 0), axes[at] if axes else (0,)
            move = Move(ours, theirs, places, sources[places], along, clears=bool(axes))
            shape = [len(sources) if n in along else size for n, size in enumerate(shape)]
        if list(ours.shape) != shape:
            raise refusal(new, f"its {ours.name} has shape {ours.shape}, and had {theirs.shape}")
        moves.append(move)
    return moves


class _UseOfInputs(NamedTuple):
    """What decides how a layer follows inputs that have moved."""

    axes: list[tuple[int, ...]]  # For each of its first weights, those along which its inputs lie.
    keeps_places: bool  # Whether each output stands for the input in its place.


def _use_of_inputs(layer: keras.Layer, width: int) -> _UseOfInputs:
    if isinstance(layer, CrossNetwork):
        return _UseOfInputs(layer.input_axes, keeps_places=True)
    axes: list[tuple[int, ...]] = [
        (n,) for kind, n in _INPUT_AXES.items() if isinstance(layer, kind)
    ]
    # Normalizations and activations have at most one number for each input in a weight.
    return _UseOfInputs(axes, all(weight.shape in [(), (width,)] for weight in layer.weights))


# The probe.


def _markers(seed: Sequence[int], width: int) -> np.ndarray:
    return np.random.default_rng(list(seed)).choice(_MARKS, (width, _ROWS)).T


def _probe(
    model: keras.Layer, outputs: Mapping[FeatureLayer, np.ndarray], watched: Sequence[keras.Layer]
) -> Arrivals:
    """Runs the model with these outputs of its feature layers, and notes the inputs of others."""
    arrivals: Arrivals = collections.defaultdict(list)

    def watch(number: int, layer: keras.Layer) -> Callable[..., object]:
        call = layer.call

        def marked(*args: object, **kwargs: object) -> object:
            given: tf.Tensor = [*args, *kwargs.values()][0]
            result = call(*args, **kwargs)
            if not isinstance(given, tf.Tensor) or not given.dtype.is_floating or given.ndim < 2:
                given = tf.zeros([_ROWS, 1])
            width = given.shape[-1]
            arrivals[number].append(np.reshape(np.float32(given), (_ROWS, -1, width)))
            has_its_shape = tf.is_tensor(result) and result.shape == given.shape
            if has_its_shape and _use_of_inputs(layer, width).keeps_places:
                return given
            flat = [_like(x, [number, at]) for at, x in enumerate(keras.tree.flatten(result))]
            return keras.tree.pack_sequence_as(result, flat)

        return marked

    with contextlib.ExitStack() as stack:
        for layer, values in outputs.items():
            stack.enter_context(layer.calls.giving(values))
        for number, layer in enumerate(watched):
            stack.enter_context(overriding(layer, "call", watch(number, layer)))
        model(_inputs(model, list(outputs)), training=False)
    return arrivals


def _sources_of(new: Sequence[np.ndarray], old: Sequence[np.ndarray]) -> np.ndarray | None:
    """The old position of each new one, -1 if it has none, or None if that cannot be told.

    Each side is what arrived with the outputs that only it has set to zero, and then marked.
    """

    def positions(blank: np.ndarray, marked: np.ndarray) -> Iterator[tuple[int, bytes]]:
        is_own = (blank == blank[0]).all(0) & (blank != marked).any(0)
        return ((at, (blank[:, part, at] + 0).tobytes()) for part, at in np.argwhere(~is_own))

    waiting: dict[bytes, collections.deque[int]] = collections.defaultdict(collections.deque)
    for at, values in positions(*old):
        waiting[values].append(at)
    sources = np.full(new[0].shape[-1], -1)
    for at, values in positions(*new):
        if not waiting[values] or sources[at] not in (-1, waiting[values][0]):
            return None
        sources[at] = waiting[values].popleft()
    return sources


def _like(value: object, seed: Sequence[int]) -> object:
    """Markers in the place of a layer's output, the same in both models."""
    if not isinstance(value, tf.Tensor) or not value.dtype.is_floating or value.ndim < 2:
        return value
    marks = _markers([1, *seed], value.shape[-1]).reshape(_ROWS, *[1] * (value.ndim - 2), -1)
    return tf.cast(tf.broadcast_to(marks, value.shape), value.dtype)


def _inputs(model: keras.Layer, layers: Sequence[FeatureLayer]) -> object:
    """A batch that the model accepts. Only what does not go through a feature layer matters."""

    def made(name: str, dtype: str | tf.DType, row: Sequence[int | None]) -> tf.Tensor:
        shape, dtype = [_ROWS, *(size or 1 for size in row)], tf.as_dtype(dtype)
        if not dtype.is_floating:
            return tf.zeros(shape, dtype)
        marks = _markers([2, zlib.crc32(name.encode())], int(np.prod(shape[1:])))
        return tf.cast(marks.reshape(shape), dtype)

    if isinstance(model, keras.Function):
        return keras.tree.map_structure(lambda x: made(x.name, x.dtype, x.shape[1:]), model.input)
    shapes = (model.get_build_config() or {}).get("input_shape")
    others = shapes.items() if isinstance(shapes, dict) else ()
    read = fields([column for layer in layers for column in layer.feature_columns])
    batch = {key: made(key, "float32", (shape or [0])[1:]) for key, shape in others}
    return batch | {key: made(key, field.dtype, field.shape or [1]) for key, field in read.items()}
