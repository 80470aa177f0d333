"""Finding phone times in a corpus that has none, so that a frame loss can train on it."""
