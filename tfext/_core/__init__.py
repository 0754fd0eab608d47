"""What every other package builds on: ids, absent values, checks and reports."""
