# @package _global_
# The best system from scratch on Mini LibriSpeech, which has word transcripts but no phone times.
# It needs the extra `align`.
defaults:
  - librispeech_small
  - _self_

model:
  hidden_size: 256
  dropout: 0.15
augment:
  time_masks: 6
  time_mask_frames: 10
  frequency_masks: 2
  frequency_mask_bins: 6
optimizer:
  lr: 3.0e-3
realign:
  every_epochs: 8
trainer:
  max_epochs: 22
  ema_decay: 0.998
  eval_every_epochs: 11
