"""Events in which each user keeps to one kind of item, and the three models for them."""

import numpy as np
import pyarrow as pa

import tfext
from tfext import feature_column as fc

ITEMS = [f"item {n}" for n in range(12)]
CATALOGUE = pa.table({"item": ITEMS, "price": np.linspace(-1, 1, 12)})


def events(count=600, seed=0):
    rng = np.random.default_rng(seed)
    user = rng.integers(30, size=count)
    item = np.where(rng.random(count) < 0.7, rng.integers(4, size=count) * 3 + user % 3, 0)
    item = np.where(item, item, rng.integers(12, size=count))
    liked = item % 3 == user % 3
    stars = pa.array(liked + rng.normal(0, 0.1, count), mask=rng.random(count) < 0.2)
    table = {"user": user, "at": rng.integers(40, size=count), "liked": liked, "stars": stars}
    table |= CATALOGUE.take(item).to_pydict()
    return tfext.data.history(table, by="user", time="at", fields=["item", "stars"], length=5)


def make(name, items=ITEMS, more=(), **options):
    """New columns and their model. `more` are further columns of the user."""
    user = fc.embedding_column(fc.categorical_column_with_identity("user", 30), 4)
    price, listed = fc.numeric_column("price"), fc.categorical_column_with_vocabulary_list
    of_history = fc.sequence_categorical_column_with_vocabulary_list if name == "din" else listed
    item, seen = fc.shared_embeddings([listed("item", items), of_history("item_history", items)], 4)
    if name == "dcn":
        return tfext.models.dcn([user, price, item, seen, *more], hidden_units=[16], **options)
    if name == "din":
        history = [seen, fc.sequence_numeric_column("stars_history")]
        options |= {"history": history, "candidate": [item], "hidden_units": [16]}
        return tfext.models.din([user, price, *more], **options)
    options = {"item_id": "item", "dimension": 8} | options
    return tfext.models.two_tower([user, seen, *more], [item, price], **options)


def label_of(name):
    return None if name == "two_tower" else "liked"
