import collections
import html.parser

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfext
from tfext import feature_column as fc
from tfext._learning import statistics
from tfext.data import profile

listed = fc.categorical_column_with_vocabulary_list


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 20_000
    return pd.DataFrame(
        {
            "x": np.where(random.random(rows) < 0.1, np.nan, random.normal(size=rows)),
            "id": random.integers(-1, 12, rows),
            "word": [None if n == 2 else f"w{n}" for n in random.zipf(1.3, rows) % 900],
        }
    )


def shared(buckets):
    sizes = collections.Counter(buckets)
    return sum(size for size in sizes.values() if size > 1) / len(buckets)


def test_numbers_and_buckets_equal_numpy(frame):
    x = fc.numeric_column("x")
    report = profile(frame, [fc.indicator_column(fc.bucketized_column(x, [0, 1]))])
    present = np.float32(frame.x.dropna())
    assert report.num_rows == len(frame)
    assert report[x].missing_rate == report["x_bucketized"].missing_rate == frame.x.isna().mean()
    assert (report["x"].minimum, report["x"].maximum) == (present.min(), present.max())
    assert report["x"].histogram == tuple(np.histogram(present.astype(float), 16)[0])
    assert report["x_bucketized"].histogram == tuple(np.bincount(np.digitize(present, [0, 1])))
    with pytest.raises(KeyError, match="no column 'y'"):
        report["y"]


@pytest.mark.parametrize("options", [{}, {"default_value": 0}, {"num_oov_buckets": 3}])
def test_unknown_values_equal_a_counter(frame, options):
    column = fc.embedding_column(listed("word", ["w1", "w4", "nowhere"], **options), 2)
    found = profile(frame, [column])[column]
    present = frame.word.dropna()
    unknown = collections.Counter(present[~present.isin(["w1", "w4"])])
    assert found.missing_rate == frame.word.isna().mean()
    assert found.oov_rate == unknown.total() / len(present)
    assert list(found.unknown) == sorted(unknown.items(), key=lambda x: (-x[1], x[0]))[:10]
    assert (found.distinct, found.notes) == (present.nunique(), ())


@pytest.mark.versions
def test_collisions_are_those_of_tensorflows_hashes(frame):
    ids = fc.categorical_column_with_identity("id", 12)
    cross = fc.crossed_column([ids, "word"], 3001)
    stock = tf.feature_column.categorical_column_with_hash_bucket("word", 1000)
    report = profile(frame, [cross, stock])
    words = list(frame.word.dropna().unique())
    found = report[stock]
    assert found.collision_rate == shared(tf.strings.to_hash_bucket_fast(words, 1000).numpy())
    roomier = tf.strings.to_hash_bucket_fast(words, found.suggested_buckets).numpy()
    assert shared(roomier) == pytest.approx(0.1, abs=0.04)
    pairs = frame[frame.id >= 0][["id", "word"]].dropna()
    unique = pairs.drop_duplicates()
    inputs = [tf.constant(unique[key].to_numpy()[:, None]) for key in unique]
    assert report[cross].collision_rate == shared(
        tf.sparse.cross_hashed(inputs, 3001).values.numpy()
    )
    assert report[cross].distinct == len(unique)
    assert report[cross].missing_rate == pytest.approx(1 - len(pairs) / len(frame))


def test_many_values_are_estimated_and_marked(monkeypatch):
    data = pd.DataFrame({"k": np.arange(40_000)})
    column = fc.categorical_column_with_hash_bucket("k", 100_000, tf.int64)
    exact = profile(data, column)["k"]
    monkeypatch.setattr(statistics, "MAX_COUNTED_VALUES", 100)
    report = profile(data, column)
    assert (exact.approximate, exact.distinct, exact.maximum) == (False, 40_000, 39_999)
    assert report["k"].distinct == pytest.approx(40_000, rel=0.012)
    assert report["k"].collision_rate == pytest.approx(exact.collision_rate, abs=0.01)
    assert "about" in str(report)


def test_lists_weights_and_sequences_are_alike_in_files_and_datasets(tmp_path):
    (tmp_path / "a.csv").write_text("n,tags,w,t\n1,a|b,1|2,5|6|7\n2,,,\n3,c,3,\n4,b,4,8\n")
    tags = fc.weighted_categorical_column(listed("tags", ["a", "b"]), "w")
    columns = [tags, fc.sequence_numeric_column("t")]
    format = tfext.data.Csv(lists=dict.fromkeys(["tags", "w", "t"], "|"))
    report = profile(tmp_path / "a.csv", columns, format=format)
    assert (report[tags].missing_rate, report[tags].unknown) == (0.25, (("c", 1),))
    assert (report["t"].missing_rate, report["t"].histogram) == (0.5, (1, 1, 1, 1))
    assert report["w"].maximum == 4
    again = profile(tfext.data.read(tmp_path / "a.csv", columns, format=format), columns)
    assert (again[tags], again["t"]) == (report[tags], report["t"])


def test_open_columns_and_splits(frame):
    word = listed("word", fc.Vocabulary())
    columns = [
        fc.crossed_column([word, "id"], 9),
        fc.numeric_column("x", 1, 0, tf.float32, fc.MinMax()),
    ]
    report = profile(frame, columns, split=(0, 0.25))
    assert report.num_rows == pytest.approx(5000, abs=250)
    assert report[word].oov_rate is None
    assert report.notes == ["Shown once adapted: id_X_word."]


def identity_cross():
    return fc.crossed_column([fc.categorical_column_with_identity("k", 2), "k"], 1000)


@pytest.mark.parametrize(
    ("column", "values", "note"),
    [
        (listed("k", ["a"]), ["b"] * 19 + ["a"], "matches almost nothing (5.0%"),
        (listed("k", ["a"]), ["A ", "a"], "'A ' and the listed 'a' differ only in case or spaces"),
        (listed("k", ["a"]), [None, ""], "every value is missing"),
        (listed("k", ["a"]), ["a", "?"], "'?' is read as a value"),
        (identity_cross(), [0, 7], "50.0% of its ids, such as 7, are out of range"),
        (fc.categorical_column_with_hash_bucket("k", 1), ["a", "b"], "10 buckets in place of 1"),
        (fc.numeric_column("k"), [1, None], "1 missing, and nothing fills them"),
        (fc.numeric_column("k"), [None, None], "every value is missing"),
        (fc.numeric_column("k"), [1, np.inf], "1 infinite"),
        (fc.bucketized_column(fc.numeric_column("k"), [5, 6]), [1, 2], "only 1 of its 3 buckets"),
    ],
)
def test_trouble_is_called_out(column, values, note):
    report = profile(pd.DataFrame({"k": values}), [column])
    assert len(report.notes) == 1
    assert note in str(report)


def test_values_stay_text():
    class Page(html.parser.HTMLParser):
        tags, text = set(), []

        def handle_starttag(self, tag, attributes):
            self.tags.add(tag)

        def handle_data(self, data):
            self.text.append(data)

    report = profile({"<i>": ["<script>", "\x1b[2J\n", b"\xff"]}, [listed("<i>", ["<u>"])])
    Page().feed(report._repr_html_())
    assert not Page.tags & {"i", "script", "u"}
    assert "'<script>' (1)" in "".join(Page.text)
    assert all(line.isprintable() for line in str(report).split("\n"))
    assert len(str(report).split("\n")) == 5


def test_adult(real_data):
    names = "age job fnlwgt school years marital work kin race sex gain loss hours land income"
    path, format = (
        real_data / "adult/adult.data",
        tfext.data.Csv(names=names.split(), missing=["?"]),
    )
    truth = pd.read_csv(path, names=names.split(), skipinitialspace=True, na_values="?").land
    land = fc.adapt(listed("land", fc.Vocabulary(top_k=5)), path, format=format)
    found, counts = profile(path, land, format=format)[land], truth.value_counts()
    assert land.vocabulary_list == tuple(counts.index[:5])
    assert found.missing_rate == truth.isna().mean()
    assert found.oov_rate == counts[5:].sum() / counts.sum()


def test_nothing_to_profile(frame):
    with pytest.raises(ValueError, match="no rows"):
        profile(frame[:0], [fc.numeric_column("x")])
    with pytest.raises(ValueError, match="`columns` is empty"):
        profile(frame, [])


def test_a_normalizer_sees_the_scopes_that_are_open_around_the_call():
    config = tfext.Config({"factor": 1.0})
    scaled = fc.numeric_column("x", normalizer_fn=lambda x: x * config["factor"])
    with tf.name_scope("cents"):
        config["factor"] = 100.0
        found = profile({"x": [0.1, 1.0, 2.0]}, [fc.bucketized_column(scaled, [50.0])])
    assert found["x_bucketized"].histogram == (1, 2)
