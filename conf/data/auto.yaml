# Use the first of these that exists: data.root, $TIMIT_ROOT, a corpus under data/, generated speech.
# speech/data/corpora/settings.py has the other settings.
source: auto
