"""Random calls of the ops: sound ones against NumPy, and spoiled ones, which must do no harm.

`make fuzz` runs it on a build with AddressSanitizer and UndefinedBehaviorSanitizer.
"""

import copy
import sys

import numpy as np
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

ODD_NUMBERS = [-(2**31), -2, -1, 0, 1, 2, 3, 7, 1000, 2**31 - 1]
SLOTS_AND_SETTINGS = {
    "Adagrad": (1, 3),
    "RowwiseAdagrad": (1, 3),
    "Adam": (2, 5),
    "Amsgrad": (3, 5),
    "Ftrl": (2, 7),
}


class Case:
    """One table, and blocks of every form whose columns lie in a random order."""

    def __init__(self, ops, seed, rows=None):
        self.ops, self.rng = ops, np.random.default_rng(seed)
        self.rows = self.pick(0, 1, 2, 9, 9, 40, 900) if rows is None else rows
        self.table = self.floats(self.pick(1, 5, 300, 70_000), self.pick(1, 3, 8, 16, 20, 32))
        height, width = self.table.shape
        columns = [self.pick(1, 2, 5) for _ in range(self.pick(1, 1, 3))]
        offsets = self.rng.permutation(sum(columns)) * width + 2
        self.piece = self.floats(self.rows, 2)
        self.gradient = self.floats(self.rows, 2 + sum(columns) * width)
        self.blocks = {key: [] for key in ("ids", "cells", "weights", "combiners", "skips")}
        self.terms = []  # Arrays of the row, offset, id and scale of each id that counts.
        for own in np.split(offsets, np.cumsum(columns)[:-1]):
            self._add_block(own, height)
        self.blocks |= {"columns": columns, "offsets": offsets.tolist()}

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def floats(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def _add_block(self, offsets, height):
        count, combiner, skips = self.rows * len(offsets), self.pick(0, 1, 2), self.pick(0, 1)
        is_grid, weights = self.pick(True, False, False), np.float32(0)
        cells = np.repeat(np.arange(count), 1 if is_grid else self.rng.integers(0, 5, count))
        cells = self.rng.permutation(cells) if not is_grid and self.pick(True, False) else cells
        ids = self.rng.zipf(1.3, len(cells)) % 2**31 * 7919 % height
        scales, counts = np.ones(len(cells)), np.ones(len(cells), bool)
        if is_grid:
            counts = self.rng.random(count) < 0.8
            ids = np.where(counts, ids, -1)
        elif self.pick(True, False):
            scales = weights = self.rng.choice(np.float32([-1, 0, 0.5, 1, 2]), len(cells))
            counts = (weights > 0) | (not skips)
        totals = np.bincount(cells[counts], scales[counts] ** max(combiner, 1), count)
        divisors = (totals ** [0, 1, 0.5][combiner])[cells]
        scales = np.divide(scales, divisors, out=np.zeros(len(cells)), where=divisors != 0)
        term = cells // len(offsets), offsets[cells % len(offsets)], ids, scales
        self.terms.append([each[counts] for each in term])
        ids = ids.reshape(self.rows, len(offsets)) if is_grid else ids
        given = ids.astype(np.int32), cells.astype(np.int32), weights, combiner, skips
        for values, value in zip(self.blocks.values(), given, strict=True):
            values.append(value)

    def expected(self):
        """The output, the ids that count, and the table's gradient."""
        rows, offsets, ids, scales = map(np.concatenate, zip(*self.terms, strict=True))
        places = rows[:, None], offsets[:, None] + np.arange(self.table.shape[1])
        output, gradient = np.zeros(self.gradient.shape), np.zeros(self.table.shape)
        output[:, :2] = self.piece
        np.add.at(output, places, self.table[ids] * scales[:, None])
        np.add.at(gradient, ids, self.gradient[places] * scales[:, None])
        return output, np.unique(ids), gradient

    def calls(self, threads, rule="Adagrad"):
        """The arguments of each op that this TensorFlow can run, with arrays for variables."""
        blocks, shape = self.blocks | {"threads": threads}, list(self.table.shape)
        backward = blocks | {"gradient": self.gradient, "shape": shape}
        slots, settings = SLOTS_AND_SETTINGS[rule]
        slot = np.ones([shape[0], 1] if rule == "RowwiseAdagrad" else shape, np.float32)
        calls = {
            "TfextLookup": blocks
            | {"tables": [self.table], "shapes": shape, "table_of": [0] * len(blocks["ids"])}
            | {"rows": np.int32(self.rows), "pieces": [self.piece], "piece_offsets": [0]},
            "TfextGradient": backward,
            f"Tfext{rule}": backward
            | {"variables": [self.table, *[slot] * slots]}
            | {"settings": np.float32([0, *[0.5] * (settings - 1)])},
        }
        return {name: call for name, call in calls.items() if hasattr(self.ops, name)}

    def hashing(self, threads):
        def feature():
            shape = (self.rows, 1 if is_grid else self.pick(0, 1, 4))
            if are_numbers:
                return self.rng.choice([*ODD_NUMBERS, -(2**63), 2**63 - 1], shape)
            words = [self.rng.bytes(self.pick(0, self.rng.integers(200))) for _ in range(30)]
            return self.rng.choice(np.array(words, object), shape)

        is_grid, are_numbers, count = self.pick(0, 1), self.pick(0, 0, 1), self.pick(1, 3)
        return {
            "features": [feature() for _ in range(count)],
            "buckets": [self.pick(1, 7, 2**30) for _ in range(count)],
            "starts": [self.pick(0, 100) for _ in range(count)],
            "grid": is_grid,
            "threads": threads,
        }

    def spoiled(self, arguments):
        """The arguments, with one number, shape or length changed."""
        arguments = {key: copy.copy(value) for key, value in arguments.items()}
        holder, key = arguments, self.pick(*sorted(arguments.keys() - {"threads"}))
        if isinstance(holder[key], list):
            if self.rng.random() < 0.2:
                holder[key] = self.pick(holder[key][1:], holder[key] * 2)
                return arguments
            holder, key = holder[key], self.rng.integers(len(holder[key]))
        value = np.array(holder[key])
        if isinstance(holder[key], int):
            holder[key] = self.pick(*ODD_NUMBERS, 2**62, holder[key] + 1, holder[key] - 1)
        elif value.size and value.dtype != object and self.pick(True, False):
            odd = [np.nan, np.inf, 0] if value.dtype.kind == "f" else ODD_NUMBERS[:-1]
            odd += [len(self.table), *ODD_NUMBERS[-1:] * bool(value.ndim)]
            value.flat[self.rng.integers(value.size)] = self.pick(*odd)
            holder[key] = value
        else:
            flat, rows = value.ravel(), np.atleast_1d(value)
            twice = np.concatenate([rows, rows], self.pick(0, -1))
            holder[key] = self.pick(flat, flat[:0], rows[1:], rows.T, rows[..., None], twice)
        return arguments

    def run(self, name, arguments):
        """What the op returns, or its variables after it. A refusal must not change them."""
        arguments, variables, arrays = dict(arguments), [], []
        for key in arguments.keys() & {"tables", "variables"}:
            if hasattr(self.ops, "TfextAdam"):
                arrays, variables = arguments[key], list(map(tf.Variable, arguments[key]))
                arguments[key] = [variable.handle for variable in variables]
        if "features" in arguments:
            dtypes = [tf.string if x.dtype == object else None for x in arguments["features"]]
            arguments["features"] = list(map(tf.constant, arguments["features"], dtypes))
        try:
            result = getattr(self.ops, name)(**arguments)
        except (tf.errors.InvalidArgumentError, ValueError):
            for variable, array in zip(variables, arrays, strict=True):
                assert_array_equal(variable, array)
            raise
        return [each.numpy() for each in tf.nest.flatten(variables if result is None else result)]


def check_sound(case, threads):
    calls, (output, ids, gradient) = case.calls(threads), case.expected()
    assert_allclose(case.run("TfextLookup", calls["TfextLookup"])[0], output, 1e-5, 1e-5)
    values, indices = case.run("TfextGradient", calls["TfextGradient"])
    assert_array_equal(np.sort(indices), ids)
    assert_allclose(values, gradient[indices], 1e-4, 1e-3)
    if "TfextAdagrad" in calls:
        table, slot = case.run("TfextAdagrad", calls["TfextAdagrad"])
        assert_allclose(slot, 1 + gradient**2, 1e-3, 1e-3)
        assert_allclose(table, case.table - gradient / np.sqrt(1.5 + gradient**2) / 2, 1e-3, 1e-3)


def check_hashing(case, threads):
    call, parts, owners = case.hashing(threads), [], []
    for column, feature in enumerate(call["features"]):
        is_text = feature.dtype == object
        text = tf.constant(feature, tf.string) if is_text else tf.as_string(feature)
        ids = tf.strings.to_hash_bucket_fast(text, call["buckets"][column]) + call["starts"][column]
        parts.append(np.where(feature == (b"" if is_text else -1), -1, ids))
        owners += [column] * feature.shape[1]
    grid, (ids, cells) = np.concatenate(parts, 1), case.run("TfextHash", call)
    assert_array_equal(ids, grid if call["grid"] else grid[grid >= 0])
    every_cell = np.arange(case.rows)[:, None] * len(parts) + np.array(owners, int)
    assert_array_equal(cells, [] if call["grid"] else every_cell[grid >= 0])


def count_refusals(case, threads, tries):
    """A spoiled call may still be sound. Otherwise it must be refused, and never crash."""
    calls = case.calls(threads, case.pick(*SLOTS_AND_SETTINGS))
    calls["TfextHash"], refusals = case.hashing(threads), 0
    for name, arguments in [*calls.items()] * tries:
        try:
            case.run(name, case.spoiled(arguments))
        except (tf.errors.InvalidArgumentError, ValueError):
            refusals += 1
    return refusals, len(calls) * tries


def fuzz(ops, seeds, tries=5):
    counts = np.zeros(2, int)
    for seed in seeds:
        case, threads = Case(ops, seed), 1 + seed % 4
        check_sound(case, threads)
        check_hashing(case, threads)
        counts += count_refusals(case, threads, tries)
    return counts


if __name__ == "__main__":
    library, seeds = sys.argv[1], int(sys.argv[2])
    refused, spoiled = fuzz(tf.load_op_library(library), range(seeds))
    print(f"{seeds:,} sound cases agree. Of {spoiled:,} spoiled calls, {refused:,} were refused.")
