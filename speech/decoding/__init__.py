"""From a model's scores to phones and their times."""
