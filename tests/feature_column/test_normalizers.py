import math

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc

NAN = math.nan
X = np.array([-7.0, -1.0, 0.0, 0.5, 300.0, NAN])
CASES = [
    (fc.Standardize(mean=2, variance=9), (X - 2) / 3),
    (fc.Standardize(mean=2, variance=0), X - 2),
    (fc.MinMax(-1, 3), (X + 1) / 4),
    (fc.MinMax(3, 3), X - 3),
    (fc.Log1p(), np.sign(X) * np.log(1 + abs(X))),
    (fc.Clip(-1, 2), np.clip(X, -1, 2)),
    (fc.Clip(high=0), np.minimum(X, 0)),
    (fc.FillMissing(4), np.nan_to_num(X, nan=4)),
    (
        fc.Chain([fc.Clip(0), fc.Chain([fc.FillMissing(8), fc.MinMax(0, 2)])]),
        [0, 0, 0, 0.25, 150, 4],
    ),
]


@pytest.mark.parametrize(("normalizer", "expected"), CASES, ids=repr)
def test_dense_and_sparse_values(normalizer, expected):
    np.testing.assert_allclose(normalizer(np.float32(X)), expected, rtol=1e-6)
    sparse = tf.RaggedTensor.from_row_lengths(X, [2, 0, 4]).to_sparse()
    result = normalizer(sparse)
    np.testing.assert_allclose(result.values, expected)
    np.testing.assert_array_equal(result.indices, sparse.indices)


def test_columns_whose_normalizers_share_ops_keep_their_own_settings():
    columns = [
        fc.numeric_column(f"x{n}", 1, NAN, normalizer_fn=case[0]) for n, case in enumerate(CASES)
    ]
    output = tfext.layers.DenseFeatures(columns)({column.key: X for column in columns})
    np.testing.assert_allclose(output, np.transpose([case[1] for case in CASES]), rtol=1e-6)


def test_large_integers_keep_their_last_digits():
    column = fc.numeric_column("t", dtype=tf.int64, normalizer_fn=fc.MinMax(2**40, 2**40 + 4))
    assert tfext.layers.DenseFeatures([column])({"t": [2**40 + 1]}).numpy() == 0.25


@pytest.mark.parametrize("steps", [[[1.0, 20, 3, 40], [5, 60]], [[[1.0, 20], [3, 40]], [[5, 60]]]])
def test_sequences_are_normalized_by_position_and_padded_after(steps):
    column = fc.sequence_numeric_column("x", 2, -9, normalizer_fn=fc.MinMax(0, [1, 10]))
    output, _ = tfext.layers.SequenceFeatures([column])({"x": tf.ragged.constant(steps)})
    np.testing.assert_allclose(output, [[[1, 2], [3, 4]], [[5, 6], [-9, -9]]])


def test_a_saved_model_has_equal_columns_and_outputs(tmp_path):
    columns = [
        fc.numeric_column(f"x{n}", 1, NAN, normalizer_fn=case[0]) for n, case in enumerate(CASES)
    ]
    columns += [fc.numeric_column("y", 2, NAN, normalizer_fn=fc.Chain([fc.FillMissing([1, 2])]))]
    columns += [fc.missing_indicator_column(columns[-1])]
    inputs = fc.make_inputs(columns)
    model = keras.Model(inputs, tfext.layers.DenseFeatures(columns)(inputs))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.layers[-1].feature_columns == columns
    batch = {key: tf.tile(np.float32(X)[:, None], [1, x.shape[1]]) for key, x in inputs.items()}
    np.testing.assert_array_equal(loaded(batch), model(batch))


def test_gaps_are_filled_and_flagged_from_every_source(tmp_path):
    price = fc.numeric_column("price", normalizer_fn=fc.FillMissing(7))
    columns = [price, fc.missing_indicator_column(price)]
    (tmp_path / "a.csv").write_text("id,price\n1,0\n2,\n3,NaN\n")
    frame = pd.DataFrame({"price": [0, None, None]})
    example = tf.train.Example()
    example.features.feature["price"].float_list.value.append(0)
    batches = [next(iter(tfext.data.read(s, columns))) for s in (tmp_path / "a.csv", frame)]
    spec = fc.make_parse_example_spec(columns)
    batches += [tf.io.parse_example([example.SerializeToString(), b"", b""], spec)]
    batches += [frame, {"price": tf.ragged.constant([[0.0], [], []])}]
    for batch in batches:
        output = tfext.layers.DenseFeatures(columns)(batch)
        np.testing.assert_array_equal(output, [[0, 0], [7, 1], [7, 1]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fc.Standardize(variance=-1), "cannot be negative"),
        (lambda: fc.Standardize(mean="3"), "finite number"),
        (lambda: fc.Standardize()([1.0]), "not adapted"),
        (lambda: fc.MinMax(2, 1), "Swap them"),
        (lambda: fc.Clip(), "either low and high or quantiles"),
        (lambda: fc.Clip(quantiles=(1, 99)), "rising fractions"),
        (lambda: fc.FillMissing("mode"), "'mode'"),
        (lambda: fc.Chain([abs]), "tfext's normalizers"),
        (lambda: fc.numeric_column("x", normalizer_fn=fc.Log1p), r"Write Log1p\(\)"),
        (lambda: fc.numeric_column("x", normalizer_fn=[fc.Log1p()]), "Chain"),
        (lambda: fc.numeric_column("x", 3, normalizer_fn=fc.Clip([0, 1])), "'x'.* 2 numbers"),
        (lambda: fc.numeric_column("x", 1, None, tf.int64, fc.FillMissing()), "'x'.*float dtype"),
        (lambda: fc.missing_indicator_column(fc.numeric_column("x", 1, 0)), "'x'.*FillMissing"),
    ],
)
def test_mistakes_name_their_fix(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
