import pickle

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
import pytest
import tensorflow as tf

from tfext import feature_column as fc
from tfext._learning import statistics
from tfext.data import profile

hashed = fc.categorical_column_with_hash_bucket
COLUMNS = [
    fc.numeric_column("number"),
    fc.numeric_column("gaps"),
    hashed("few", 10),
    hashed("many", 100, dtype=tf.int64),
    hashed("unique", 100, dtype=tf.int64),
    hashed("tags", 100, dtype=tf.int64),
    hashed("longer", 100, dtype=tf.int64),
    hashed(fc.tokens("text"), 100),
]


def day(seed, moved=0.0, rows=4000):
    """In each field but "unique", the share `moved` of the rows differs from any other day's."""
    random = np.random.default_rng(seed)
    new = np.arange(rows) < moved * rows
    words = random.integers(0, 300, (rows, 4)) + 1000 * new[:, None]
    return pa.table(
        {
            "number": random.normal(size=rows) + 20 * new,
            "gaps": pa.array(random.normal(size=rows), mask=new),
            "few": np.where(new, "d", random.choice(["a", "b", "c"], rows)),
            "many": np.where(new, random.integers(-99, -1, rows), random.zipf(1.1, rows) % 10**9),
            "unique": np.arange(rows) + seed * 10**6,
            "tags": list(words),
            "longer": [random.integers(0, 1000, 6 if each else 2) for each in new],
            "text": [" ".join(f"w{word}" for word in [*each, each[0]]) for each in words],
        }
    )


@pytest.fixture(scope="module")
def yesterday():
    return profile(day(0), COLUMNS)


@pytest.mark.parametrize("rows", [100, 4000])
def test_another_sample_of_the_same_data_has_not_drifted(yesterday, rows):
    today = profile(day(1, rows=rows), COLUMNS, baseline=yesterday)
    assert today.drift == dict.fromkeys(day(0, rows=1).column_names, 0)
    assert today.unknown["unique"] == 1
    assert "baseline lacks" not in str(today)


@pytest.mark.versions
def test_all_kinds_of_field_share_one_scale(yesterday):
    rows = day(1, 0.3)
    today = profile(rows, COLUMNS, baseline=yesterday)
    assert today.drift == pytest.approx(dict.fromkeys(today.drift, 0.3) | {"unique": 0}, abs=0.035)
    assert list(today.drift.values()) == sorted(today.drift.values(), reverse=True)
    assert today.unknown["few"] == 0.3
    assert today.unknown["many"] == np.isin(rows["many"], day(0)["many"], invert=True).mean()
    assert today.unknown["text"] == pytest.approx(0.3, abs=0.01)
    for text in "few: 30.0% of the rows have a value", "missing 0% → 30.0%", "mean length 2.000 →":
        assert text in str(today) and text in today._repr_html_()


@pytest.mark.parametrize(("mean", "spread", "distance"), [(0.5, 1, 0.1974), (0, 2, 0.3227)])
def test_numbers_have_their_total_variation(mean, spread, distance):
    random, column = np.random.default_rng(0), fc.numeric_column("x")
    before = profile({"x": np.float32(random.normal(size=80_000))}, column)
    today = {"x": np.float32(random.normal(mean, spread, 20_000))}
    assert profile(today, column, baseline=before).drift["x"] == pytest.approx(distance, abs=0.015)


def test_a_field_of_too_many_values_is_sampled(monkeypatch):
    monkeypatch.setattr(statistics, "MAX_COUNTED_VALUES", 1000)
    column, random = hashed("user", 10, dtype=tf.int64), np.random.default_rng(0)
    before = profile({"user": random.integers(0, 5000, 50_000)}, column)
    today = profile({"user": random.integers(2000, 7000, 50_000)}, column, baseline=before)
    assert (today.drift["user"], today.unknown["user"]) == pytest.approx((0.4, 0.4), abs=0.05)


def test_a_field_that_is_all_missing_and_other_columns(yesterday):
    rows = pa.table({"number": pa.nulls(500, pa.float32()), "few": [""] * 500, "new": [1] * 500})
    columns = [fc.numeric_column("number"), hashed("few", 99), fc.numeric_column("new")]
    today = profile(rows, columns, baseline=yesterday)
    assert today.drift == {"number": 1, "few": 1}
    assert "did not read them so: new" in str(today)
    assert profile(rows, columns, baseline=today).drift == dict.fromkeys(rows.column_names, 0)
    assert profile(day(0), COLUMNS, baseline=today).drift == {"number": 1, "few": 1}


def test_a_baseline_is_kept_on_disk(yesterday, tmp_path):
    rows, path, data = day(1, 0.3, 500), tmp_path / "monday.parquet", tmp_path / "data.parquet"
    expected = profile(rows, COLUMNS, baseline=yesterday)
    expected.save(path)
    yesterday.save(path)
    for baseline in path, pickle.loads(pickle.dumps(yesterday)):
        assert profile(rows, COLUMNS, baseline=baseline).drift == expected.drift
    assert pickle.loads(pickle.dumps(expected)).drift == expected.drift
    pyarrow.parquet.write_table(rows, data)
    with pytest.raises(ValueError, match="is in the way"):
        yesterday.save(data)
    with pytest.raises(ValueError, match="is no saved profile, and so cannot be the `baseline`"):
        profile(rows, COLUMNS, baseline=data)
    with pytest.raises(TypeError, match="`baseline` is a Table"):
        profile(rows, COLUMNS, baseline=rows)


def test_the_later_ratings_of_movielens_come_from_new_users(real_data):
    ratings = pyarrow.csv.read_csv(next(real_data.glob("movielens/**/ratings.csv")))
    ratings, cut = ratings.sort_by("timestamp"), int(0.8 * len(ratings))
    columns = [hashed(key, 1000, dtype=tf.int64) for key in ("userId", "movieId")]
    columns.append(fc.numeric_column("rating"))
    today = profile(ratings[cut:], columns, baseline=profile(ratings[:cut], columns))
    share = 1 - pc.mean(pc.is_in(ratings["userId"][cut:], ratings["userId"][:cut])).as_py()
    assert list(today.drift) == ["userId", "movieId", "rating"]
    assert today.unknown["userId"] == pytest.approx(share)
    assert f"userId: {share:.1%} of the rows" in str(today)
    print(today)
