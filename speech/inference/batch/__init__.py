"""Working through many recordings: where results go, the workers, and the summary."""
