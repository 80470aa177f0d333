# @package _global_
# Trains the ready model `english` on Mini LibriSpeech alone. It needs the extra `align`.
defaults:
  - override /data: librispeech
  - override /model: mgru
  - override /augment: robust

model:
  conv_channels: [32, 32]
  num_layers: 3
  group_frames: 3
  dropout: 0.1
augment:
  speed: 0.15
  crop_frames: 0
  time_masks: 4
  time_mask_frames: 10
  frequency_masks: 2
  frequency_mask_bins: 6
optimizer:
  lr: 3.0e-3
  weight_decay: 0.1
  warmup_epochs: 0.5
# These weights are fixed. Tuned on dictionary pronunciations, they would make the decoder put back
# the phones that speakers leave out.
decoder:
  lm_weight: 1.0
  insertion_penalty: 0.0
realign:
  every_epochs: 8
trainer:
  max_epochs: 32
  batch_seconds: 48
  ema_decay: 0.998
  eval_every_epochs: 8
