# data.root, else $TIMIT_ROOT, else a corpus under data/, else generated speech.
# speech/data/corpora/settings.py has the other settings.
source: auto
