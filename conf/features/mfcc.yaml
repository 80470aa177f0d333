# Mel cepstra with deltas and delta-deltas.
defaults:
  - fbank
  - _self_

kind: mfcc
num_ceps: 13
deltas: 2
preemphasis: 0.97
