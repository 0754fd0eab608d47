"""Pickles, inferred models and recommenders that earlier releases wrote open whole."""

import functools
import io
import json
import pickle
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfext
from tests.conftest import ROOT
from tests.fixtures import write_objects_2, write_objects_3, write_pickle_1, write_recommenders
from tfext.layers import DenseFeatures

FIXTURES = ROOT / "tests/fixtures"
SALES = write_objects_2.SALES


def unpickled(version):
    return pickle.loads((FIXTURES / f"format_{version}/objects.pickle").read_bytes())


@pytest.mark.versions
@pytest.mark.parametrize("version, writer", [(1, write_pickle_1), (2, write_objects_2)])
def test_a_pickle_opens_whole(version, writer, tmp_path, monkeypatch):
    in_seconds = functools.partial(tfext.feature_column.time_part, unit="seconds")
    monkeypatch.setattr(tfext.feature_column, "time_part", in_seconds)  # As it was by default.
    csv = functools.partial(tfext.data.Csv, decimal=".", trim=True)
    monkeypatch.setattr(tfext.data, "Csv", csv)
    loaded, fresh = unpickled(version), writer.make_objects(tmp_path)
    for old, new in zip(loaded["values"], fresh["values"], strict=True):
        if isinstance(new, tfext.estimator.EvalSpec):  # An exporter is equal only to itself.
            old, new = [(spec.steps, spec.input_fn, repr(spec.exporters)) for spec in (old, new)]
        assert old == new
    assert str(loaded["profile"]) == str(fresh["profile"])
    assert loaded["profile"]["price"].missing_rate == 1 / 3
    with tf.name_scope("head"):
        assert loaded["config"]["units"] == 3
    first, second = loaded["shared"]
    assert first.table is second.table
    assert DenseFeatures([first])({"city": ["lima"]}).shape == (1, 2)


def test_a_pickle_of_format_3_opens_whole_with_its_reports(tmp_path):
    loaded, fresh = unpickled(3), write_objects_3.make_objects(tmp_path)
    for old, new in zip(loaded["values"], fresh["values"], strict=True):
        assert old == new or isinstance(new, tfext.estimator.EvalSpec)
    for report, text in loaded["reports"]:
        assert str(report) == text
        assert report._repr_html_()


def test_a_pickle_may_name_a_public_function_where_it_once_lay():
    for module, name in [("embedding", "embedding_column"), ("state", "StateManager")]:
        found = pickle.loads(f"ctfext._columns.{module}\n{name}\n.".encode())
        assert found is getattr(tfext.feature_column, name)


@pytest.mark.skipif(keras.version() < "3.15", reason="an older Keras cannot read Dense's config")
def test_an_inferred_model_scores_as_it_did():
    model = keras.saving.load_model(FIXTURES / "format_2/inferred.keras")
    expected = json.loads((FIXTURES / "format_2/inferred.json").read_text())
    np.testing.assert_allclose(np.ravel(model.predict(SALES, verbose=0)), expected, atol=1e-6)
    loaded = unpickled(2)
    assert {c.name for c in loaded["inferred"]} < {c.name for c in model.feature_columns}
    assert "zip" in str(loaded["inferred"]) and "fc." in loaded["inferred"].code()
    assert "units" in str(loaded["record"])


def test_recommenders_and_a_fitted_model_score_as_they_did(tmp_path):
    shutil.unpack_archive(write_recommenders.ARCHIVE, tmp_path)
    rows = write_recommenders.ROWS
    for name, expected in json.loads((tmp_path / "scores.json").read_text()).items():
        found = tfext.predict(tmp_path / name, rows).to_pydict()
        assert found == {key: pytest.approx(each, abs=1e-5) for key, each in expected.items()}, name
    dearer, price = {"price": rows["price"] + 100}, tfext.feature_column.numeric_column("price")
    profile = tfext.data.profile(dearer, [price], baseline=tmp_path / "profile.parquet")
    assert profile.drift["price"] > 0.5


def test_a_new_pickle_names_only_public_modules(tmp_path):
    modules = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    objects = [write_objects_2.make_objects(tmp_path), tfext.feature_column.infer(SALES)]
    Watcher(io.BytesIO(pickle.dumps(objects))).load()
    ours = {module for module in modules if module.startswith("tfext")}
    assert ours and not [module for module in ours if "._" in module]


@pytest.mark.slow
def test_a_pickle_opens_before_tfext_is_imported(run_python):
    paths = [str(FIXTURES / f"format_{version}/objects.pickle") for version in (2, 1)]
    script = f"import pickle\nfor path in {paths}: print(len(pickle.load(open(path, 'rb'))))"
    assert run_python(script).split() == ["6", "4"]
