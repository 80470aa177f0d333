"""The Model, and the checkpoints and run folders that store one.

Start with `model.py`. `checkpoint.py` saves and loads files, including state dicts from elsewhere.
"""
