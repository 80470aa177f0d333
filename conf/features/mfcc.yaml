# Mel-frequency cepstral coefficients (MFCCs), with deltas and delta-deltas.
kind: mfcc
deltas: 2
preemphasis: 0.97
