"""Writes a model for a model server."""

from tfext.export._files import check_servable as check_servable
from tfext.export._files import drafted as drafted
from tfext.export._resources import move_words_to_assets as move_words_to_assets
from tfext.export._saved_model import export_saved_model

# The other names are for the Estimators.
__all__ = ["export_saved_model"]
