"""What a feature means: the column protocol, and one file for each family of columns."""
