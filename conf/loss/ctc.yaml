# @package _global_
loss:
  kind: ctc
  phones: 61  # 61, 48 or 39. Scoring always folds to 39.

# CTC reads whole utterances.
augment:
  crop_frames: 0
