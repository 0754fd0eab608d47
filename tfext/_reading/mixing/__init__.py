"""Interleaving and mixing any datasets."""
