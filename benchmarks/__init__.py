"""Measurements behind the figures in docs/. Run them on an otherwise idle machine."""
