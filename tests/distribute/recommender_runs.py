"""The recommenders on two workers with uneven shards, and the batches of one that equals them."""

import pyarrow as pa

import tfext
from tests.models.recommenders import ITEMS, events, label_of, make
from tfext import feature_column as fc

NAMES = ["dcn", "din", "two_tower"]
ROWS = events()[:45]
SHARDS = [ROWS[:40], ROWS[40:]]  # Batches of 16, 16 and 8 rows, and of 5 and then none.
JOINED = [pa.concat_tables([each[at : at + 16] for each in SHARDS]) for at in (0, 16, 32)]


def sharded(name):
    day = fc.embedding_column(fc.categorical_column_with_hash_bucket("at", 50_000, "int64"), 8)
    items = [*ITEMS, *map(str, range(70_000))]
    config = tfext.Config({"optimizer": "Adagrad"})  # Adam would magnify errors of rounding.
    return make(name, items, [day], shard_tables=True, config=config)


def batches(model, rows, size):
    return tfext.data.read(rows, model.feature_columns, label=label_of(model.name), batch_size=size)


def train(strategy):
    for name in NAMES:
        with strategy.scope():
            model = tfext.distribute.load(lambda name=name: sharded(name), f"{name}-start")
        assert not any(len(ITEMS) + 70_000 in weight.shape for weight in model.weights)
        tfext.distribute.fit(
            model,
            lambda context, model=model: batches(model, SHARDS[context.input_pipeline_id], 16),
            checkpoint_dir=name,
            verbose=0,
        )
