"""What tfext changes in Keras, and when. Among that, a failed save keeps the earlier file."""

import errno
import io
import os
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras.src.saving import saving_lib

import tfext
from tfext import feature_column as fc
from tfext._compat import Patch, callers, install
from tfext.layers import _patches
from tfext.layers._patches import files

pytestmark = pytest.mark.versions

CHANGES = """
import contextlib, io, pkgutil, sys
sys.modules.update(dict.fromkeys(["tf_keras", "tensorflow_io"]))
import keras, tensorflow

def functions():
    found = {}
    for name, module in list(sys.modules.items()):
        if name.startswith(("keras.src.", "tensorflow.python.")):
            classes = [each for each in vars(module).values() if issubclass(type(each), type)]
            for owner in [module, *(each for each in classes if each.__module__ == name)]:
                for key, value in vars(owner).items():
                    if type(value) is type(functions):
                        found[name, owner, key] = value
    return found

def changes():
    return {k[1:] for k, v in functions().items() if k[0] in modules and before.get(k) != v}

def targets(patches):
    return {(pkgutil.resolve_name(o) if isinstance(o, str) else o, n) for o, n, _ in patches}

before, modules = functions(), set(sys.modules)
with contextlib.redirect_stderr(io.StringIO()) as errors:
    import tfext
print(errors.getvalue(), end="")
from tfext.layers import _patches
assert not changes(), changes()
scaled = keras.optimizers.LossScaleOptimizer(tfext.optimizers.Adam())
scaled.build([keras.Variable(0.0)])
assert changes() == {(type(scaled), "check_finite")}, changes()
tfext.layers.DenseFeatures([tfext.feature_column.numeric_column("x")]).build()
assert changes() == targets(_patches.FEATURE_LAYER), changes() ^ targets(_patches.FEATURE_LAYER)
"""


def test_importing_is_silent_and_only_the_listed_patches_are_made_later(run_python):
    """It needs no optional package either."""
    assert run_python(CHANGES) == ""


def test_a_name_that_has_moved_is_an_error(monkeypatch):
    with pytest.raises(RuntimeError, match="needs Sequential._gone"):
        install([Patch(keras.Sequential, "_gone", print)])
    monkeypatch.delattr(keras.src.optimizers.base_optimizer.BaseOptimizer, "_clip_gradients")
    with pytest.raises(RuntimeError, match="needs Adagrad._clip_gradients"):
        tfext.optimizers.Adagrad().build([])


def test_a_stack_that_tells_nothing_is_an_error(monkeypatch):
    monkeypatch.setattr(callers, "_STATE_CARRIERS", ("util.nest",))
    callers._check_rules.cache_clear()
    config = tfext.Config({"x": 1})
    with tf.Graph().as_default(), pytest.raises(RuntimeError, match="reads of a Config from yours"):
        config["x"]


def test_a_graph_reads_a_config_where_autograph_cannot_run(monkeypatch):
    def read_only(*args, **kwargs):
        raise OSError("Read-only file system")

    monkeypatch.setattr(tf.autograph, "to_graph", read_only)
    callers._check_rules.cache_clear()
    with tf.Graph().as_default():
        assert tfext.Config({"x": 1})["x"] == 1


def test_only_a_model_with_a_feature_layer_is_spared_the_warning_at_a_datasets_end():
    def warns(model, features):
        dataset = tf.data.Dataset.from_tensors(features).repeat(3).filter(lambda _: True)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            model.predict(dataset, verbose=0)
        return any("ran out of data" in str(each.message) for each in said)

    assert not warns(make_model(), {"x": [[1.0]]})
    if _patches._IS_BEFORE_3_16:
        assert warns(keras.Sequential([keras.layers.Identity()]), [[1.0]])


def make_model(weight=1.0, normalizer_fn=None):
    column = fc.numeric_column("x", normalizer_fn=normalizer_fn)
    model = keras.Sequential([tfext.layers.LinearFeatures([column])])
    model({"x": tf.ones([1, 1])})
    model.layers[0].set_table("x", [[weight]])
    return model


def save(model, path):
    if path.suffix == ".keras":
        model.save(path)
    else:
        model.save_weights(path, max_shard_size=1 if path.suffix == ".json" else None)


def saved_weight(path):
    model = make_model()
    model.load_weights(path)
    return model.layers[0].get_table("x").item()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_refused_model_changes_no_file(tmp_path):
    make_model().save(tmp_path / "m.keras")
    make_model().save(tmp_path / "m.h5")
    before = contents(tmp_path)
    for name in "m.keras", "new.keras", "m.h5", "new.h5":
        with pytest.raises((ValueError, TypeError), match="lambda"):
            make_model(normalizer_fn=lambda x: x).save(tmp_path / name)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.weights.json"])
def test_a_full_disk_changes_no_file(tmp_path, monkeypatch, name):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    save(make_model(2.0), tmp_path / name)
    before = contents(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(tfext.layers.LinearFeatures, "save_own_variables", fail)
        save(make_model(3.0), tmp_path / name)
    assert contents(tmp_path) == before
    save(make_model(4.0), tmp_path / name)
    assert saved_weight(tmp_path / name) == 4
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5"])
def test_links_and_permissions_stay(tmp_path, name):
    link, target, plain = tmp_path / name, tmp_path / "store" / "blob", tmp_path / "plain"
    target.parent.mkdir()
    link.symlink_to(target)
    save(make_model(), link)
    plain.touch()
    assert target.stat().st_mode == plain.stat().st_mode
    target.chmod(0o640)
    save(make_model(2.0), link)
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert saved_weight(link) == 2


def test_a_failed_save_keeps_an_unzipped_folder(tmp_path):
    make_model(2.0).save(tmp_path, zipped=False)
    before, failing = contents(tmp_path), make_model(3.0)
    failing.layers[0].save_own_variables = None
    with pytest.raises(TypeError):
        failing.save(tmp_path, zipped=False)
    assert contents(tmp_path) == before
    assert keras.models.load_model(tmp_path)({"x": tf.ones([1, 1])}) == 2


def test_file_objects_folders_and_remote_paths_still_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, buffer = make_model(2.0), io.BytesIO()
    saving_lib.save_model(model, buffer)
    for _ in range(2):
        model.save("folder", zipped=False)
    # Keras's list of remote schemes lacks the one that needs no network.
    monkeypatch.setattr(saving_lib.file_utils, "is_remote_path", lambda path: "://" in str(path))
    model.save("ram://models/m.keras")
    remote = io.BytesIO(tf.io.gfile.GFile("ram://models/m.keras", "rb").read())
    for source in buffer, "folder", remote:
        np.testing.assert_array_equal(saving_lib.load_model(source)({"x": tf.ones([1, 1])}), [[2]])
    with pytest.raises(FileNotFoundError, match="missing/m.keras"):
        model.save("missing/m.keras")
    assert os.listdir() == ["folder"]


def test_a_large_model_is_not_buffered_however_much_memory_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(saving_lib, "_MEMORY_UPPER_BOUND", np.inf)
    model = make_model(2.0)
    assert saving_lib.is_memory_sufficient(model)
    monkeypatch.setattr(files, "_MOST_BUFFERED", 1)
    assert not saving_lib.is_memory_sufficient(model)
    model.save(tmp_path / "m.keras")
    assert keras.models.load_model(tmp_path / "m.keras")({"x": tf.ones([1, 1])}) == 2
    assert contents(tmp_path).keys() == {"m.keras"}


def test_other_models_are_saved_by_keras_alone(tmp_path):
    make_model()
    model, path = keras.Sequential([keras.Input([1]), keras.layers.Dense(1)]), tmp_path / "m.keras"
    path.touch()
    inode = path.stat().st_ino
    model.save(path)
    assert path.stat().st_ino == inode
