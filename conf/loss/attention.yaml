# @package _global_
# An attention decoder, trained jointly with CTC.
loss:
  kind: attention
  size: 128  # The width of the attention decoder.
  dropout: 0.1

# This loss needs whole utterances, so training crops are off.
augment:
  crop_frames: 0
