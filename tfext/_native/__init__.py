"""Optional C++ kernels for training on a CPU. Their sources and their library are in `cc`."""

from tfext._native.library import may_use, obstacle, reaches_variables
from tfext._native.ops import (
    LOOKUP,
    Block,
    LookupInputs,
    Summands,
    hashed_ids,
    look_up,
    note_summands,
    summands_of,
)
