"""From files to batches, and the order of several datasets."""
