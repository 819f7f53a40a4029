"""What a model is shown, and how that is kept within its window."""
