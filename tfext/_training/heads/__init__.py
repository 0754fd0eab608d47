"""What a model is trained to tell: from logits to predictions, losses and metrics."""
