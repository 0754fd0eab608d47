"""Python runs this at the start of each process that has `conftest.child_environment`."""

import gc
import sys

# Keras imports these if they are installed, which takes as long as the rest. tfext needs none.
sys.modules.update(dict.fromkeys(["matplotlib", "scipy", "sklearn"]))
gc.set_threshold(20_000)  # As in the parent.
