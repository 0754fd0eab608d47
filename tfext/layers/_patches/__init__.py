"""Every change that tfext makes to the classes and modules of Keras and TensorFlow.

Each mends something that happens outside any layer, where there is no method of ours to override.
A list is installed when its first layer is made, and its patches act only on models that hold such
a layer, unless a comment says otherwise. Each replacement's docstring gives its reason.

Two of them, on `compile` and on `Optimizer.build`, go on to change that one model or optimizer.
"""

import keras
import tensorflow as tf

from tfext._compat import Patch, install
from tfext.layers._base import FeatureLayer
from tfext.layers._patches import checkpoints, files, inputs, loops
from tfext.layers._patches.inputs import note_mask
from tfext.optimizers import SPARSE_FINITE_CHECK, build_adopted

__all__ = ["SEQUENCE_LAYER", "install_patches", "note_mask"]

_FUNCTIONAL = "keras.src.models.functional:Functional"
_EPOCHS = "keras.src.trainers.epoch_iterator:EpochIterator"
_FILES, _LEGACY = "keras.src.saving.saving_lib", "keras.src.legacy.saving.legacy_h5_format"
_IS_BEFORE_3_16 = tuple(map(int, keras.version().split(".")[:2])) < (3, 16)


def _base_with(method: str) -> type:
    """Where a model's method is defined. Anywhere else, Keras would take it for overridden."""
    return next((kind for kind in keras.Model.__mro__ if method in vars(kind)), keras.Model)


_PREDICTING = _base_with("make_predict_function")
FEATURE_LAYER = [
    Patch(_FUNCTIONAL, "_convert_inputs_to_tensors", inputs.keep_for_columns),
    Patch(_base_with("compile"), "compile", loops.compile_for_columns),
    Patch(_base_with("fit"), "fit", loops.fit_without_shuffling),
    Patch(keras.Model, "_maybe_symbolic_build", loops.build_from_one_replica),
    Patch(_base_with("make_test_function"), "make_test_function", loops.retrace_if_stale),
    Patch(_PREDICTING, "make_predict_function", loops.predict_batch_by_batch),
    Patch(_PREDICTING, "make_predict_function", loops.retrace_if_stale),
    Patch(keras.Optimizer, "build", build_adopted),
    SPARSE_FINITE_CHECK,  # It acts around tfext's optimizers, which also install it by themselves.
    Patch(keras.Layer, "set_weights", files.set_all_weights),
    Patch(keras.Model, "export", files.export_for_any_server),
    Patch(_FILES, "save_model", files.save_whole),
    Patch(_FILES, "save_weights_only", files.save_whole),
    Patch(_FILES, "is_memory_sufficient", files.may_buffer),
    Patch(_FILES, "_save_state", files.save_kinds),
    Patch(_FILES, "load_weights_only", files.load_whole),
    Patch(_FILES, "_load_state", files.load_optimizers_last),
    Patch(_LEGACY, "save_model_to_hdf5", files.save_whole),
    Patch(_LEGACY, "save_weights_to_hdf5_group", files.save_legacy_notes),
    Patch(_LEGACY, "load_weights_from_hdf5_group", files.load_legacy),
    Patch(_LEGACY, "load_weights_from_hdf5_group_by_name", files.load_legacy),
    Patch(keras.Sequential, "_trackable_children", checkpoints.track_sequential_layers),
    Patch(tf.train.Checkpoint, "read", checkpoints.read_whole),
]
if _IS_BEFORE_3_16:
    FEATURE_LAYER += [
        Patch(_FUNCTIONAL, "_standardize_inputs", inputs.ignore_extra_keys),
        Patch(keras.Function, "__init__", inputs.allow_unread_inputs),
        Patch(_EPOCHS, "_interrupted_warning", loops.warn_if_cut_short),
        Patch(_base_with("fit"), "fit", loops.note_loop),
        Patch(_base_with("evaluate"), "evaluate", loops.note_loop),
        Patch(_base_with("predict"), "predict", loops.note_loop),
    ]

SEQUENCE_LAYER = [
    Patch(keras.layers.LSTM, "inner_loop", inputs.without_cudnn),
    Patch(keras.layers.GRU, "inner_loop", inputs.without_cudnn),
]
if not _IS_BEFORE_3_16:  # These act on all such layers.
    _PASSES_MASKS = property(inputs.passes_masks, keras.Layer.supports_masking.fset)
    SEQUENCE_LAYER += [
        Patch(keras.layers.RNN, "supports_masking", _PASSES_MASKS),
        Patch(keras.layers.Bidirectional, "supports_masking", _PASSES_MASKS),
        Patch(keras.layers.TimeDistributed, "supports_masking", _PASSES_MASKS),
    ]

SEVERAL_REPLICAS = [  # It acts on the sparse batches of all datasets.
    Patch(tf.SparseTensorSpec, "_from_compatible_tensor_list", inputs.allow_no_rows),
]

SHARDED_TABLES = [
    Patch(keras.Model, loop, loops.refuse_shards)
    for loop in ("fit", "train_on_batch", "evaluate", "test_on_batch", "predict")
]


def install_patches(layer: FeatureLayer) -> None:
    """Installs the patches that a new feature layer needs."""
    install(FEATURE_LAYER)
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        install(SEVERAL_REPLICAS)
    if layer.shard_tables:
        install(SHARDED_TABLES)
