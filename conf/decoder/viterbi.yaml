# A phone bigram, class priors and minimum durations.
defaults:
  - auto
  - _self_

kind: viterbi
