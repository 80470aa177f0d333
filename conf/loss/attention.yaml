# @package _global_
loss:
  kind: attention
  size: 128  # Of the decoder.
  dropout: 0.1
# It reads whole utterances.
augment:
  crop_frames: 0
