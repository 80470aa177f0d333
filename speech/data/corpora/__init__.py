"""Finding, reading, checking and splitting corpora."""
