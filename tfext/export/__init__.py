"""Writes a model for a model server. `_saved_model.py` has the steps, in this order.

`_features.py` finds the form of each feature in training: its layout, dtype and shape of a row.
`_model.py` traces the model for those forms, and `_requests.py` gives them to what a client sends.
Each signature joins the two (`_signatures.py`). `_resources.py` finds the variables and tables.
"""

from tfext.export._resources import move_words_to_assets as move_words_to_assets
from tfext.export._saved_model import check_servable as check_servable
from tfext.export._saved_model import draft_folder as draft_folder
from tfext.export._saved_model import export_saved_model

# The other names are for the Estimators.
__all__ = ["export_saved_model"]
