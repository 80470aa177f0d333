# @package _global_
# The frame loss and CTC together, weighted by loss.ctc_weight.
defaults:
  - frame@loss
  - _self_

loss:
  kind: joint

# CTC needs whole utterances, so training crops are off.
augment:
  crop_frames: 0
