"""Writes a model for a model server."""

from tfext.export._saved_model import export_saved_model

__all__ = ["export_saved_model"]
