"""What every other package builds on: ids, absent values, checks and reports."""

from tfext._core.atomic import atomic_write
from tfext._core.fields import (
    ABSENT_ID,
    AnyFeature,
    Feature,
    Field,
    absent,
    as_mask,
    as_ragged,
    as_sparse,
    as_steps,
    flat_places,
    is_present,
    merge,
)
from tfext._core.file_systems import (
    Entry,
    FileSystem,
    copy_file,
    exists,
    file_system,
    files_in,
    forget_connections,
    local_copy,
    names_in,
    read_bytes,
    real_path,
)
from tfext._core.frames import (
    ArrowColumn,
    as_tensor,
    columns_of,
    features_in,
    form_of,
    in_memory,
    is_pandas,
    is_table,
    missing_feature,
    to_arrow,
)
from tfext._core.guards import (
    RefusedData,
    Repeats,
    fail_with,
    guard,
    guard_values,
    is_serving,
    mark_for_serving,
    noinline,
    plain_errors,
    repeated,
    same_rows,
)
from tfext._core.ids import Ids, declare_distinct, is_distinct, multi_hot, sum_rows
from tfext._core.memory import keep_freed_memory
from tfext._core.messages import (
    SPACES,
    amount,
    escape,
    fold,
    layer_widths,
    near,
    one_of,
    pair,
    require_tensorflow,
    show,
    some,
    suggest,
    whole_number,
    words,
)
from tfext._core.missing_values import (
    densify,
    fill_defaults,
    fill_empty,
    refuse_nan,
    weights_of,
)
from tfext._core.report import (
    Histogram,
    Interval,
    Plot,
    TextTable,
    printable,
    progress_bar,
    significant,
)
from tfext._core.texts import (
    MISSING_WORDS,
    boolean_text,
    canonical_instants,
    decimal_text,
    if_else,
    time_text,
    uuid_text,
    without_zeros,
)
from tfext._core.versions import upgraded, versioned
