# Viterbi decoding if the loss has frame labels, and beam search otherwise.
# speech/decoding/settings.py has the other settings.
kind: auto
