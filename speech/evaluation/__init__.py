"""Scoring a model, and reporting the scores."""
