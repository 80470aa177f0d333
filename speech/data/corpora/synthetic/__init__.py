"""A corpus of generated speech, for running and testing with no licence and no network."""
