# @package _global_
# Connectionist temporal classification (CTC), which needs no phone times.
loss:
  kind: ctc

# CTC needs whole utterances, so training crops are off.
augment:
  crop_frames: 0
