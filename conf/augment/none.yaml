# No augmentation. This file is empty because each one is off in speech/data/settings.py.
{}
