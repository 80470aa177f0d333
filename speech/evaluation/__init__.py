"""Decoders, scoring and reports."""
