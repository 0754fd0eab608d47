"""The examples that train, judge and retrieve on MovieLens."""

import runpy

import pandas as pd
import pytest

from tests.conftest import ROOT

pytestmark = pytest.mark.slow


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


@pytest.mark.parametrize("model", ["din", "dcn"])
def test_a_ranker_predicts_later_ratings(model, real_data):
    metrics = example("din")["main"](real_data / "movielens", model, epochs=2)
    assert metrics["auc"] > 0.77 and metrics["group_auc"] > 0.65


def test_two_towers_beat_popularity(real_data):
    found, baseline = example("retrieval")["main"](real_data / "movielens", epochs=2)
    assert found > 2 * baseline


def test_no_feature_of_a_rating_knows_one_that_is_not_earlier(tmp_path):
    movies = pd.DataFrame({"movieId": range(5), "genres": ["a|b", "b", "a", "c", "c"]})
    ratings = {"movieId": range(5), "rating": [5, 1, 2.5, 4.5, 5.5], "timestamp": [9, 8, 7, 7, 1]}
    movies.assign(title="Up (2009)").to_csv(tmp_path / "movies.csv", index=False)
    pd.DataFrame(ratings | {"userId": 1}).to_csv(tmp_path / "ratings.csv")
    train, _, test = example("din")["load"](tmp_path)
    assert train["movieId_history"].to_pylist() == [[], [4], [4], [4, 2, 3]]
    assert train["count"].to_pylist() == [0, 1, 1, 3]
    assert train["mean"].to_pylist() == pytest.approx([0, 2, 2, 2 / 3])
    assert test["movieId"].to_pylist() == [0]
