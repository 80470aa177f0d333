# Cross-entropy for each frame. speech/training/settings.py has the other settings.
kind: frame
states: 3
