# speech/training/settings.py has the other settings.
name: adamw
