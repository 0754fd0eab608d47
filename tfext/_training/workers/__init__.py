"""`tfext.distribute`: training and scoring on workers, and the checkpoints of such a run."""
