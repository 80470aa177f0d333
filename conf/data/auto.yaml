# data.root, else $TIMIT_ROOT, else a corpus under data/, else generated speech.
source: auto
root: null
cache_dir: data/cache
skip_damaged: false  # Go on without damaged files, and mark the result.
split_seed: 0        # Draws the dev and test speakers of a custom corpus.
fold: null           # Pool the train and dev speakers, and hold out this group as dev.
folds: 4
synthetic:           # TIMIT's own shape is 462, 50, 24 and 94 speakers, and about 7 words.
  train_speakers: 12
  dev_speakers: 3
  test_speakers: 4
  other_test_speakers: 0
  utterances: 10     # For each speaker, SA1 and SA2 included.
  words: 3
  seed: 0
