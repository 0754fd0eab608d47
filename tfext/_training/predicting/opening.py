"""`scorer_of`: from whatever `predict` takes as a model to its `Scorer`."""

import contextlib
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

import keras
import pyarrow as pa

from tfext._columns import FeatureColumn, as_list
from tfext._core import exists, file_system, files_in, names_in, real_path
from tfext._training.predicting.exported import export_scorer
from tfext._training.predicting.model_scorer import model_scorer
from tfext._training.predicting.scorer import Scorer

ModelOrPath: TypeAlias = keras.Model | str | os.PathLike[str]
_GRAPH_FILE = "saved_model.pb"


def scorer_of(model: ModelOrPath, columns: Iterable[FeatureColumn] = ()) -> Scorer:
    """The scorer of a model that also reads these columns, of a `.keras` file, or of an export."""
    if isinstance(model, str | os.PathLike):
        name = os.fsdecode(model)
        path = real_path(name).rstrip("/")
        if not exists(path):
            raise FileNotFoundError(f"There is no model at {name!r}. The model comes first.")
        if exists(f"{path}/{_GRAPH_FILE}"):
            with _local(path, "export") as folder:
                return export_scorer(folder, name)
        if not name.rstrip("/").lower().endswith(".keras"):
            raise _no_model(name, path)
        with _local(path, "model.keras") as file:
            model = keras.saving.load_model(file)
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise TypeError(f"Expected a Keras 3 model or the path of a saved one, but got a {kind}.")
    return model_scorer(model, as_list(columns))


def _no_model(name: str, path: str) -> ValueError:
    inside = [each for each in names_in(path) if exists(f"{path}/{each}/{_GRAPH_FILE}")]
    fix = "Give one of those, or the model itself, and then the rows to score."
    if inside:
        newest = max(inside, key=lambda version: (len(version), version))
        fix = f"Name an export in it, such as {name.rstrip('/') + '/' + newest!r}."
    return ValueError(f"{name!r} is neither a .keras file nor the folder of an export. {fix}")


@contextlib.contextmanager
def _local(path: str, name: str) -> Iterator[str]:
    """A file or folder on this machine. One from elsewhere is copied under `name`, for a while."""
    if "://" not in path:
        yield path
        return
    system = file_system(path)
    inner = [f"/{each}" for each in files_in(path)] if names_in(path) else [""]
    with tempfile.TemporaryDirectory() as scratch:
        for each in inner:
            (copy := Path(scratch, name + each)).parent.mkdir(parents=True, exist_ok=True)
            with system.open(path + each) as file, pa.OSFile(str(copy), "w") as target:
                file.download(target)
        yield os.path.join(scratch, name)
