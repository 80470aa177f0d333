# Log-mel filterbank energies. speech/features/settings.py has the other settings.
kind: fbank
