"""The rows behind embedding, shared, sequence and linear columns."""
