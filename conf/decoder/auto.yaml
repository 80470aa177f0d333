# Viterbi where there is a frame loss, and beam search otherwise.
# speech/search/settings.py has the other settings.
kind: auto
