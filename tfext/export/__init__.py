"""Writes a model for a model server.

A request becomes features in the forms that training had (`_requests.py`, `_features.py`). The
model is traced once for those (`_model.py`), and each signature joins the two (`_signatures.py`).
`_saved_model.py` saves the signatures, with the variables and tables that they read.
"""

from tfext.export._resources import move_words_to_assets as move_words_to_assets
from tfext.export._saved_model import check_servable as check_servable
from tfext.export._saved_model import drafted as drafted
from tfext.export._saved_model import export_saved_model

# The other names are for the Estimators.
__all__ = ["export_saved_model"]
