from tfext.feature_column._base import convert

__all__ = ["convert"]
