"""Phone sets, dictionaries, transcripts and label files."""
