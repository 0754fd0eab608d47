"""What passes over the data find out: `adapt`, `infer`, `profile` and `history`.

The first three pass over the batches of a `scan` (see rows.py). Their learners, surveys and
watchers gather what they need in the accumulators of statistics.py.
"""

from tfext._learning.adapting import adapt
from tfext._learning.histories import history
from tfext._learning.inference.infer import infer
from tfext._learning.profiling import profile
from tfext._learning.rows import numbers_or_none
