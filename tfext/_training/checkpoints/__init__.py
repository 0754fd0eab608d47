"""Folders of checkpoints, and the two file formats: by position, and by an Estimator's names."""
