"""What tfext needs of TensorFlow and Keras beyond their public API.

A module whose names only make sense together, such as `scopes`, is imported whole:
`from tfext._compat import scopes`. The patches are listed in `layers/_patches`.
"""

from tfext._compat.datasets import Dataset, flat_map, interleave, map_each
from tfext._compat.graphs import (
    compiling_with_xla,
    eager_mode,
    enclosing_graphs,
    has_own_tape,
    is_control_flow,
    is_differentiated,
    is_recording_gradients,
    is_saving,
    is_watched,
    needs_gradient,
    optimizing_once,
    seeded,
    v2_behavior,
)
from tfext._compat.layers import (
    all_layers,
    build_for,
    build_on,
    creating_state,
    creating_variables,
    fresh_layer_names,
    inner_layers,
    layers_before,
    only_shapes_matter,
    own_variables,
    set_mask,
    without_gpu_ops,
)
from tfext._compat.loops import (
    Batches,
    EpochCalls,
    IteratorFunction,
    build_metrics_at_once,
    changing_calls,
    concat_outputs,
)
from tfext._compat.names import Original, Patch, install, overriding, private, wrap
from tfext._compat.saving import (
    OBJECT_GRAPH,
    LaterLayer,
    NoteInCheckpoints,
    ResumingModel,
    SavedObject,
    Store,
    UnsavedVariables,
    load_variables,
    restored_objects,
    save_text,
    save_without_copies,
)
from tfext._compat.variables import (
    Gradient,
    Shard,
    TableLayout,
    Variable,
    backing,
    copies,
    has_shards,
    layout_of,
    note_layout,
    refuse_files,
    shard_of,
    shard_scope,
    timeout_of,
    without_copy,
)
