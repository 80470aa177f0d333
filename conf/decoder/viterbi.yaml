# A phone bigram, class priors and minimum durations.
kind: viterbi
