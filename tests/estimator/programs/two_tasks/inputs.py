"""Made-up clicks and purchases, as CSV lines."""

import numpy as np
import tensorflow as tf

NAMES = ["item", "city", "price", "click", "buy"]
DEFAULTS = [[0], [""], [0.0], [0.0], [0.0]]


def write_logs(path, rows, seed):
    random = np.random.RandomState(seed)
    with tf.gfile.GFile(path, "w") as file:
        for _ in range(rows):
            item, price = random.randint(12), random.gamma(2.0)
            click = random.rand() < 0.2 + 0.05 * item
            buy = click and random.rand() < 1 / (1 + price)
            city = random.choice(["oslo", "lima", "pune"])
            file.write(f"{item},{city},{price:.2f},{click:d},{buy:d}\n")


def columns():
    item = tf.feature_column.categorical_column_with_identity("item", 12)
    city = tf.feature_column.categorical_column_with_vocabulary_list("city", ["oslo", "lima"])
    return [
        tf.feature_column.numeric_column("price"),
        tf.feature_column.embedding_column(item, 3),
        tf.feature_column.indicator_column(city),
    ]


def input_fn(path, batch_size, epochs):
    def parse(lines):
        features = dict(zip(NAMES, tf.decode_csv(lines, DEFAULTS), strict=True))
        return features, {name: features.pop(name) for name in ["click", "buy"]}

    dataset = tf.data.TextLineDataset(path).repeat(epochs).batch(batch_size).map(parse)
    return dataset.make_one_shot_iterator().get_next()
