# Viterbi decoding of an HMM, with a phone bigram, class priors and minimum durations.
kind: viterbi
