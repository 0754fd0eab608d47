"""The first values of the recommenders' embeddings."""

import dataclasses
from collections.abc import Iterable

import keras

from tfext._columns import EmbeddingColumn, FeatureColumn, as_list, convert, own, shared_table_of


def starting_small(columns: Iterable[FeatureColumn]) -> list[FeatureColumn]:
    """The columns, with first values near zero for each new table that has no initializer.

    TensorFlow's default gives vectors of length 1. Most ids are rare, and would stay that noise.
    """

    def small(given: FeatureColumn) -> FeatureColumn:
        column, initializer = convert(given), keras.initializers.RandomUniform(-0.05, 0.05)
        if type(column) is EmbeddingColumn and column.trainable and column.initializer is None:
            return dataclasses.replace(column, initializer=initializer)
        table = shared_table_of(*own(given))
        if table and table.learns and table.initializer is None and not table.built:
            table.initializer = initializer  # In place, since other layers may share it later.
        return given

    return list(map(small, as_list(columns)))
