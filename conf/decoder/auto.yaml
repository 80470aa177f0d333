# Viterbi where there is a frame loss, and beam search otherwise.
# speech/decoders/settings.py has the other settings.
kind: auto
