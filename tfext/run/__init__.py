"""Runs programs that were written for `tf.estimator`, with no edit: python -m tfext.run."""

from tfext.run._install import install

__all__ = ["install"]
