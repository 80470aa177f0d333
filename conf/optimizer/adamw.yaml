# AdamW, which is Adam with decoupled weight decay. speech/training/settings.py has the other settings.
name: adamw
