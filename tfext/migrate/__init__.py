"""Moves trained weights into a Keras 3 model: from tf_keras, an Estimator or an earlier one."""

from tfext.migrate._checkpoints import RESUMED as RESUMED
from tfext.migrate._checkpoints import latest_in as latest_in
from tfext.migrate._checkpoints import open_checkpoint as open_checkpoint
from tfext.migrate._checkpoints import resumed_in as resumed_in
from tfext.migrate._load import Report, load_weights
from tfext.migrate._warm_start import warm_start as warm_start

# The other names are for the packages above.
__all__ = ["Report", "load_weights"]
