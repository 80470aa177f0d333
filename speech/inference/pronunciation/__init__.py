"""Scoring pronunciation: an alignment, with what was heard for each phone and how well it fits."""
