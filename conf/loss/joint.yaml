# @package _global_
defaults:
  - frame@loss
  - _self_

loss:
  kind: joint

# CTC reads whole utterances.
augment:
  crop_frames: 0
