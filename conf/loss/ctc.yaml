# @package _global_
loss:
  kind: ctc

# CTC reads whole utterances.
augment:
  crop_frames: 0
