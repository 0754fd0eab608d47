"""What every other package builds on: ids, absent values, checks and reports."""

from tfext._core.arguments import one_of, pair, whole_number, words
from tfext._core.atomic import atomic_write, files_in, read_bytes
from tfext._core.backend import require_tensorflow
from tfext._core.fields import ABSENT_ID, Feature, Field, absent, as_sparse, is_present, merge
from tfext._core.file_systems import (
    Entry,
    FileSystem,
    exists,
    file_system,
    forget_connections,
    names_in,
    real_path,
)
from tfext._core.frames import ArrowColumn, columns_of, in_memory, is_pandas, is_table, to_arrow
from tfext._core.guards import fail_with, guard, same_rows
from tfext._core.ids import Ids, declare_distinct, is_distinct, multi_hot, sum_rows
from tfext._core.memory import keep_freed_memory
from tfext._core.missing_values import densify, fill_empty, fill_nan, refuse_nan, weights_of
from tfext._core.progress import progress_bar
from tfext._core.report import Histogram, Report, printable
from tfext._core.serving import Repeats, is_serving, mark_for_serving, noinline, repeated
from tfext._core.spelling import OUTER_SPACES, SPACES, escape, fold, near, show, some, suggest
from tfext._core.tensors import as_tensor, features_in, form_of, missing_feature
from tfext._core.texts import (
    MISSING_WORDS,
    boolean_text,
    decimal_text,
    respelled_instants,
    time_text,
    uuid_text,
    without_zeros,
)
from tfext._core.versions import upgraded, versioned

__all__ = [
    "ABSENT_ID",
    "ArrowColumn",
    "Entry",
    "Feature",
    "Field",
    "FileSystem",
    "Histogram",
    "Ids",
    "MISSING_WORDS",
    "OUTER_SPACES",
    "Repeats",
    "Report",
    "SPACES",
    "absent",
    "as_sparse",
    "as_tensor",
    "atomic_write",
    "boolean_text",
    "columns_of",
    "decimal_text",
    "declare_distinct",
    "densify",
    "escape",
    "exists",
    "fail_with",
    "features_in",
    "file_system",
    "files_in",
    "fill_empty",
    "fill_nan",
    "fold",
    "forget_connections",
    "form_of",
    "guard",
    "in_memory",
    "is_distinct",
    "is_pandas",
    "is_present",
    "is_serving",
    "is_table",
    "keep_freed_memory",
    "mark_for_serving",
    "merge",
    "missing_feature",
    "multi_hot",
    "names_in",
    "near",
    "noinline",
    "one_of",
    "pair",
    "printable",
    "progress_bar",
    "read_bytes",
    "real_path",
    "refuse_nan",
    "repeated",
    "require_tensorflow",
    "respelled_instants",
    "same_rows",
    "show",
    "some",
    "suggest",
    "sum_rows",
    "time_text",
    "to_arrow",
    "upgraded",
    "uuid_text",
    "versioned",
    "weights_of",
    "whole_number",
    "without_zeros",
    "words",
]
