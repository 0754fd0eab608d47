"""Writes a model for a model server."""

from tfext.export._folders import drafted as drafted
from tfext.export._graphs import check_servable as check_servable
from tfext.export._methods import answers as answers
from tfext.export._methods import method_of as method_of
from tfext.export._resources import resources_of as resources_of
from tfext.export._saved_model import export_saved_model

# The other names are for the Estimators.
__all__ = ["export_saved_model"]
