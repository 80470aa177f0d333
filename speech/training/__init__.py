"""Training a phone recogniser.

Start with train.py, which shows a whole run in order, and then read trainer.py, which shows one
step. docs/how-training-works.md follows one batch through both.
"""
