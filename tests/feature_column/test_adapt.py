import collections
import dataclasses
from typing import Any

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext._learning import statistics
from tfext.layers import DenseFeatures, LinearFeatures, SequenceFeatures


def words(key, dtype=None, **options):
    return fc.categorical_column_with_vocabulary_list(key, fc.Vocabulary(**options), dtype)


def number(key, *steps, **options):
    return fc.numeric_column(key, normalizer_fn=fc.Chain(steps) if steps else None, **options)


def buckets(source, count=4):
    return fc.bucketized_column(source, fc.Quantiles(count))


def commonest(values, top_k=None, min_count=1):
    counts = collections.Counter(values)
    ordered = sorted(counts, key=lambda value: (-counts[value], value))
    return tuple(value for value in ordered if counts[value] >= min_count)[:top_k]


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 20_000
    x = random.lognormal(size=rows).astype(np.float32)
    return pd.DataFrame(
        {
            "x": x,
            "gappy": np.where(random.random(rows) < 0.2, np.float32("nan"), x),
            "id": random.zipf(1.5, rows) % 500,
            "word": [f"w{n}é" for n in random.zipf(1.3, rows) % 900],
        }
    )


@pytest.mark.parametrize(
    "options", [{}, {"top_k": 300}, {"min_count": 4}, {"top_k": 9, "min_count": 900}]
)
def test_vocabularies_equal_a_counter(frame, options):
    text, ids = fc.adapt([words("word", **options), words("id", tf.int32, **options)], frame)
    assert text.vocabulary_list == commonest(frame.word, **options)
    assert ids.vocabulary_list == commonest(frame.id, **options)
    assert ids.dtype == tf.int32


def test_absent_values_are_not_listed_and_odd_bytes_are():
    data = {"a": [[b"\xff", b""], [b"b", b"\xff"], None], "n": [3, -1, None]}
    a, n = fc.adapt([words("a"), words("n", tf.int64)], data)
    assert n.vocabulary_list == (3,)
    output = DenseFeatures([fc.indicator_column(a)])({"a": [b"\xff", b"b"]})
    np.testing.assert_array_equal(output, np.eye(2))


def test_batches_may_differ_in_width():
    rows = tf.ragged.constant([["a"], ["b"], ["b", "c"], [], ["c", "c", "d"], ["e"]])
    ragged = tf.data.Dataset.from_tensor_slices({"k": rows}).ragged_batch(2)
    for dataset in (ragged, ragged.map(lambda x: {"k": x["k"].to_tensor()})):
        assert fc.adapt(words("k"), dataset).vocabulary_list == tuple("cbade")
    gaps = tf.data.Dataset.from_tensor_slices({"v": tf.ragged.constant([[1.0], [], [3, 8], [5]])})
    column = fc.adapt(number("v", fc.FillMissing("mean"), shape=2), gaps.ragged_batch(1))
    assert column.normalizer_fn.steps == (fc.FillMissing([3, 8]),)


def test_statistics_equal_numpy(frame):
    x, gappy = frame.x.to_numpy(float), frame.gappy.to_numpy(float)
    cases = [
        (
            number("gappy", fc.Standardize()),
            {"mean": np.nanmean(gappy), "variance": np.nanvar(gappy)},
        ),
        (number("x", fc.Standardize(mean=0)), {"mean": 0, "variance": x.var()}),
        (
            number("x", fc.Log1p(), fc.MinMax()),
            {"low": np.log1p(x.min()), "high": np.log1p(x.max())},
        ),
        (number("x", fc.Clip(quantiles=(0, 0.9))), {"low": x.min(), "high": np.sort(x)[17_999]}),
        (number("gappy", fc.FillMissing("mean")), {"value": np.nanmean(gappy)}),
        (number("gappy", fc.MinMax(), default_value=-5), {"low": -5}),
    ]
    for column, expected in cases:
        step = fc.adapt(column, frame).normalizer_fn.steps[-1]
        assert {name: getattr(step, name) for name in expected} == pytest.approx(expected, 1e-6)


@pytest.mark.parametrize("exact", [True, False])
def test_each_step_learns_from_the_steps_before_it(frame, exact, monkeypatch):
    if not exact:
        monkeypatch.setattr(statistics, "MAX_EXACT_NUMBERS", 100)
    steps = fc.FillMissing("median"), fc.Clip(quantiles=(0.05, 0.95)), fc.Log1p(), fc.Standardize()
    column = fc.adapt(number("gappy", *steps), frame)
    assert column.normalizer_fn.steps[0].value == pytest.approx(frame.gappy.median(), 1e-2)
    output = DenseFeatures([column])(frame).numpy()
    assert (output.mean(), output.std()) == pytest.approx((0, 1), abs=1e-5 if exact else 1e-3)
    assert (output == output.max()).mean() == pytest.approx(0.05, abs=1e-3)


def test_each_position_has_its_own_statistics_and_extremes_do_no_harm():
    rows = [[1e9 + 1, 0.1, 2], [1e9 + 3, 0.1, np.inf], [1e9 + 2, 0.1, 4]]
    column = fc.numeric_column("v", 3, dtype=tf.float64, normalizer_fn=fc.Standardize())
    learned = fc.adapt(column, pd.DataFrame({"v": rows})).normalizer_fn
    assert learned == fc.Standardize(mean=[1e9 + 2, 0.1, 3], variance=[2 / 3, 0, 1])


@pytest.mark.parametrize(
    "normalizer", [None, fc.Chain([fc.Log1p(), fc.Standardize()]), tf.negative]
)
def test_buckets_are_equally_full_in_normalized_units(frame, normalizer):
    column = fc.adapt(buckets(fc.numeric_column("x", normalizer_fn=normalizer), 10), frame)
    sizes = DenseFeatures([column])(frame).numpy().sum(0)
    np.testing.assert_allclose(sizes, [2000] * 10, atol=1)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([0] * 900 + list(range(1, 91)), (1, 31, 61)),
        (list(range(90)) + [99] * 900, (30, 60, 99)),
        ([1, 1, 1, 0.1], (1,)),
        ([0.1, 0.1], (0.1,)),
    ],
)
def test_repeated_values_waste_no_buckets(values, expected):
    assert fc.adapt(buckets(number("x")), {"x": values}).boundaries == expected


def test_sketched_quantiles_repeat_and_stay_within_their_stated_error():
    values = np.random.default_rng(1).pareto(1, 300_000).astype(np.float32)
    for data in ({"x": values}, {"x": np.sort(values)}):
        column = fc.adapt(buckets(number("x"), 100), data)
        assert column == fc.adapt(buckets(number("x"), 100), data)
        ranks = np.searchsorted(np.sort(values), column.boundaries) / len(values)
        np.testing.assert_allclose(ranks, np.arange(1, 100) / 100, atol=0.002)


def test_too_many_values_need_top_k_and_counts_keep_their_bound(frame, monkeypatch):
    monkeypatch.setattr(statistics, "MAX_COUNTED_VALUES", 100)
    monkeypatch.setattr(statistics, "_MIN_PENDING", 0)
    with pytest.raises(ValueError, match="'word' has more than 100 distinct values.*top_k"):
        fc.adapt(words("word"), frame)
    with pytest.warns(UserWarning, match="'word'.*off by up to"):
        assert fc.adapt(words("word", top_k=5), frame).vocabulary_list == commonest(frame.word, 5)
    counts, truth = statistics.Counts(50), collections.Counter(frame.id)
    for part in np.array_split(np.sort(frame.id)[::-1], 40):
        counts.add(statistics.pa.array(part))
    found = dict(zip(*counts.table().to_pydict().values(), strict=True))
    assert len(found) == 50
    assert 0 < counts.error <= len(frame) / 50
    assert all(0 <= truth[value] - found.get(value, 0) <= counts.error for value in truth)


@pytest.mark.versions
def test_every_source_gives_equal_columns_in_one_pass(frame, tmp_path):
    columns = [words("word"), words("id", tf.int64), buckets(number("x", fc.Standardize()))]
    columns += [number("gappy", fc.FillMissing("mean"))]
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=777)
    frame.to_csv(tmp_path / "a.data", index=False, sep=";")
    expected = fc.adapt(columns, frame)
    assert len({*expected, *fc.adapt(columns, tmp_path / "a.parquet")}) == 4
    assert fc.adapt(columns, tmp_path / "a.data", format=tfext.data.Csv()) == expected
    dataset = tfext.data.read(frame, columns, label="id", batch_size=3000)
    rest = iter(list(dataset))
    once = tf.data.Dataset.from_generator(lambda: rest, output_signature=dataset.element_spec)
    assert fc.adapt(columns, once) == expected


@pytest.mark.parametrize("options", [{"split": (0, 0.1)}, {"shard": (1, 7)}])
def test_it_learns_from_the_rows_that_read_gives(frame, options):
    [batch] = tfext.data.read(frame, [words("word")], batch_size=len(frame), **options)
    seen = [word.decode() for word in batch["word"].numpy().ravel()]
    assert len(seen) < 3000
    assert fc.adapt(words("word"), frame, **options).vocabulary_list == commonest(seen)


@dataclasses.dataclass(frozen=True)
class Doubled(fc.DenseColumn):
    source: Any
    name = "doubled"
    variable_shape = tf.TensorShape([1])
    parse_example_spec = property(lambda self: self.source.parse_example_spec)
    parents = property(lambda self: [self.source])

    def transform_feature(self, transformation_cache, state_manager):
        return 2 * transformation_cache.get(self.source, state_manager)


def test_nested_columns_equal_those_written_by_hand():
    def build(a, steps, boundaries, scale, step_scale):
        a = fc.categorical_column_with_vocabulary_list("a", a, num_oov_buckets=1)
        x = fc.numeric_column("x", normalizer_fn=scale)
        cross = fc.crossed_column([a, fc.bucketized_column(x, boundaries)], 9)
        steps = fc.sequence_categorical_column_with_vocabulary_list("steps", steps)
        return {
            "wide": (cross, fc.weighted_categorical_column(a, "w")),
            "deep": [fc.embedding_column(cross, 2), fc.indicator_column(a), Doubled(x)],
            "steps": [
                fc.embedding_column(steps, 2),
                fc.sequence_numeric_column("t", normalizer_fn=step_scale),
            ],
        }

    data = {"a": ["q", "p"], "x": [2, 6], "steps": [["u", "v"], ["v"]], "t": [[3, 9], [5]]}
    opened = build(fc.Vocabulary(), fc.Vocabulary(), fc.Quantiles(2), fc.MinMax(), fc.MinMax())
    expected = build(["p", "q"], ["v", "u"], [0.5], fc.MinMax(2, 6), fc.MinMax(3, 9))
    assert fc.adapt(opened, data) == expected
    assert fc.adapt(opened, pd.DataFrame(data)) == expected


def test_shared_embeddings_learn_one_vocabulary_and_keep_one_table(tmp_path):
    data = {"a": ["x", "y", "z"], "b": [["z"], ["w", "z"], []]}
    shared = fc.shared_embeddings([words("a"), words("b")], 3)
    [first], [second] = fc.adapt([shared[:1], shared[1:]], data)
    assert first.categorical_column.vocabulary_list == ("z", "w", "x", "y")
    layer = DenseFeatures([first, second])
    output = layer({"a": ["w"], "b": ["w"]})
    np.testing.assert_array_equal(output[0, :3], output[0, 3:])
    assert [tuple(weight.shape) for weight in layer.weights] == [(4, 3)]
    with pytest.raises(ValueError, match=r"shares its table with \['b'\]"):
        fc.adapt(shared[:1], data)
    with pytest.raises(ValueError, match="cannot share"):
        fc.shared_embeddings([words("a"), words("b", top_k=2)], 3)
    shared = fc.shared_embeddings([buckets(number("a"), 2), buckets(number("b"), 2)], 3)
    first, second = fc.adapt(shared, {"a": [1, 2], "b": [3, 4]})
    assert first.table is second.table
    assert first.categorical_column.boundaries == second.categorical_column.boundaries == (3,)


def test_complete_columns_come_back_themselves_without_a_read():
    columns = [tf.feature_column.numeric_column("x"), number("y", fc.Log1p())]
    adapted = fc.adapt(iter(columns), "no-such-file.csv")
    assert list(map(id, adapted)) == list(map(id, columns))


@pytest.mark.parametrize(
    ("layer", "column"),
    [
        (DenseFeatures, number("k", fc.Standardize())),
        (DenseFeatures, buckets(number("k"))),
        (DenseFeatures, fc.indicator_column(words("k"))),
        (DenseFeatures, fc.embedding_column(fc.crossed_column([words("k"), "k"], 5), 2)),
        (DenseFeatures, fc.shared_embeddings([words("k")], 2)[0]),
        (LinearFeatures, words("k")),
        (SequenceFeatures, fc.sequence_numeric_column("k", normalizer_fn=fc.MinMax())),
    ],
)
def test_an_open_column_has_a_spec_and_a_config_but_no_layer(layer, column):
    assert list(fc.make_parse_example_spec([column])) == ["k"]
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(column))
    assert repr(copy) == repr(column)
    with pytest.raises(ValueError, match=r"Column 'k\w*' is not adapted.*adapt\(columns, data\)"):
        layer([column]).build()


ROWS = tf.data.Dataset.from_tensor_slices({"k": ["a", "b"]})


@pytest.mark.parametrize(
    ("column", "data", "options", "message"),
    [
        (words("k"), {"k": ["", None]}, {}, "'k' has no values"),
        (number("k", fc.MinMax()), pd.DataFrame({"k": []}), {}, "'k' has no values"),
        (words("k", min_count=3), ROWS.batch(1), {}, "Lower min_count"),
        (words("k"), ROWS, {}, "batch the dataset"),
        (words("k"), ROWS.batch(1).repeat(), {}, "never ends"),
        (words("k"), ROWS.batch(1), {"split": (0, 0.5)}, "for files and tables"),
        (words("k"), tf.data.Dataset.range(2), {}, "must yield dicts"),
        (words("K"), ROWS.batch(1), {}, "Did you mean 'k'"),
        (words("k"), {"k": [1, 2]}, {}, "takes strings.*dtype"),
        (number("k", fc.MinMax()), ROWS.batch(1), {}, "takes numbers"),
        (number("k", fc.MinMax()), pd.DataFrame({"k": ["1", "x"]}), {}, "row 2.*not a number"),
    ],
)
def test_bad_data_is_named(column, data, options, message):
    with pytest.raises(ValueError, match=message):
        fc.adapt(column, data, **options)


def test_bad_rows_can_be_skipped_and_progress_shown(capsys):
    data = pd.DataFrame({"k": ["1", "x", "3"]})
    with pytest.warns(UserWarning, match="Skipped 1 bad row"):
        column = fc.adapt(number("k", fc.MinMax()), data, skip_bad_rows=True, progress=True)
    assert column.normalizer_fn.steps == (fc.MinMax(1, 3),)
    assert "adapt: 2" in capsys.readouterr().err


def test_a_normalizer_sees_the_scopes_that_are_open_around_the_call():
    config = tfext.Config({"factor": 1.0})
    scaled = fc.numeric_column("x", normalizer_fn=lambda x: x * config["factor"])
    with tf.name_scope("cents"):
        config["factor"] = 100.0
        [column] = fc.adapt([fc.bucketized_column(scaled, fc.Quantiles(2))], {"x": [1.0, 2.0, 3.0]})
    assert column.boundaries == (250,)
