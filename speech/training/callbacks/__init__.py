"""Callbacks: what happens around the training steps.

base.py defines the hooks. standard.py lists the callbacks of a run, in the order of their calls.
"""
