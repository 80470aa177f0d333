# Every augmentation is off by default. speech/data/settings.py lists them.
{}
