# @package _global_
defaults:
  - frame@loss
  - _self_

loss:
  kind: joint
  ctc_weight: 0.3  # The frame loss has the rest.

# CTC reads whole utterances.
augment:
  crop_frames: 0
