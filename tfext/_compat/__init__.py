"""The one place that touches TensorFlow or Keras names outside their public API.

A module whose names only make sense together, such as `scopes`, is imported whole:
`from tfext._compat import scopes`.
"""

from tfext._compat.behavior import eager_mode, v2_behavior
from tfext._compat.checkpoints import OBJECT_GRAPH, NoteInCheckpoints, SavedObject
from tfext._compat.datasets import Dataset, flat_map, interleave, map_each
from tfext._compat.layers import (
    UnsavedVariables,
    creating_variables,
    enclosing_graphs,
    is_recording_gradients,
    load_variables,
    only_shapes_matter,
    own_variables,
    restored_objects,
    set_mask,
)
from tfext._compat.models import (
    all_layers,
    build_for,
    build_on,
    inner_layers,
    layers_before,
    overriding,
    without_gpu_ops,
)
from tfext._compat.names import fresh_layer_names, private, wrap
from tfext._compat.optimizers import (
    Gradient,
    OpenOptimizer,
    TableOptimizer,
    compiling_with_xla,
    position_in,
    save_without_copies,
    set_stages,
)
from tfext._compat.saving import (
    Hooks,
    LaterLayer,
    ResumingModel,
    Store,
    optimizer_tree,
    optimizers_in,
    save_text,
)
from tfext._compat.shards import Shard, has_shards, refuse_files, shard_of, shard_scope, timeout_of
from tfext._compat.steps import steps_taken
from tfext._compat.variables import Variable, backing, copies, note_table, table_of, without_copy

__all__ = [
    "Dataset",
    "flat_map",
    "interleave",
    "map_each",
    "Gradient",
    "Hooks",
    "LaterLayer",
    "NoteInCheckpoints",
    "OBJECT_GRAPH",
    "OpenOptimizer",
    "ResumingModel",
    "SavedObject",
    "Shard",
    "Store",
    "TableOptimizer",
    "UnsavedVariables",
    "Variable",
    "all_layers",
    "backing",
    "build_for",
    "build_on",
    "compiling_with_xla",
    "copies",
    "creating_variables",
    "eager_mode",
    "enclosing_graphs",
    "fresh_layer_names",
    "has_shards",
    "inner_layers",
    "is_recording_gradients",
    "layers_before",
    "load_variables",
    "note_table",
    "only_shapes_matter",
    "optimizer_tree",
    "optimizers_in",
    "overriding",
    "own_variables",
    "position_in",
    "private",
    "refuse_files",
    "restored_objects",
    "save_text",
    "save_without_copies",
    "set_mask",
    "set_stages",
    "shard_of",
    "shard_scope",
    "steps_taken",
    "table_of",
    "timeout_of",
    "v2_behavior",
    "without_copy",
    "without_gpu_ops",
    "wrap",
]
