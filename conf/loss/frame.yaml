# Cross-entropy for each frame. speech/training/settings.py has the other settings.
kind: frame
states: 3  # HMM states for each phone. Each state is one class.
