# Every augmentation is off by default. speech/batching/settings.py lists them.
{}
