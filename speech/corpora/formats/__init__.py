"""One reader for each corpus format. A reader yields Utterances."""
