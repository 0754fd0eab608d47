"""From the values of a label to its task, its classes and its scale."""
