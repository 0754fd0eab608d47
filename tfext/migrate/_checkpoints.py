"""Finds the checkpoint that a path stands for, for `load_weights` and for the Estimators."""

import os
import re

from tfext._core import exists, names_in
from tfext._training import CheckpointFolder, NamedCheckpoint

# TensorFlow's own checkpoints never change. An Estimator that resumes them saves in this subfolder.
RESUMED = "tfext"


def latest_in(folder: str) -> str | None:
    """The prefix of the newest checkpoint that a folder lists, whoever wrote it."""
    listed, resumed = CheckpointFolder(folder).latest(), resumed_in(folder)
    if listed is None or resumed is None:
        return listed or resumed
    if "global_step" not in NamedCheckpoint(listed).shapes:  # No Estimator has resumed from that.
        return listed
    return max(resumed, listed, key=lambda path: NamedCheckpoint(path).read("global_step"))


def resumed_in(folder: str) -> str | None:
    """The newest checkpoint in the subfolder, unless that is a user's own folder of that name."""
    latest = CheckpointFolder(os.path.join(folder, RESUMED)).latest()
    return latest if latest and NamedCheckpoint(latest).is_ours else None


def open_checkpoint(path: str | bytes | os.PathLike[str]) -> NamedCheckpoint:
    """The checkpoint with this prefix or this file, that of a SavedModel, or a folder's latest."""
    path = os.fsdecode(path)
    entries = names_in(path)
    if not (entries or exists(f"{path}.index")):
        path = re.sub(r"\.(index|meta|data-\d+-of-\d+)$|/saved_model\.pb$", "", path)
        entries = names_in(path)
    # A frozen graph in a model_dir may have the name of a SavedModel's, but has no variables.
    has_graph = any(each.startswith("saved_model.pb") for each in entries)
    is_saved_model = has_graph and exists(os.path.join(path, "variables", "variables.index"))
    if is_saved_model or exists(f"{path}.index"):
        return NamedCheckpoint(path)
    if not entries:
        advice = "Give a model_dir, an export, or a prefix such as 'model_dir/model.ckpt-100'."
        if exists(path):
            advice += " Open an .h5 or .keras file with tf_keras, and give load_weights the model."
        raise ValueError(f"There is no checkpoint or SavedModel at {path!r}. {advice}")
    if latest := latest_in(path):
        return NamedCheckpoint(latest)
    prefixes = [entry.removesuffix(".index") for entry in entries if entry.endswith(".index")]
    if len(prefixes) != 1:
        raise ValueError(
            f"Folder {path!r} holds {len(prefixes)} checkpoints and names no latest one. Give the "
            f"path of one checkpoint or SavedModel. It has: {sorted(prefixes or entries)[:20]}."
        )
    return NamedCheckpoint(os.path.join(path, prefixes[0]))
