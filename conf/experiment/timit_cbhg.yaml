# @package _global_
# `librispeech_cbhg` on the full TIMIT corpus. TIMIT has phone times, so this uses the frame
# loss and 10 ms frames.
defaults:
  - override /data: timit
  - override /model: cbhg

model:
  conv_channels: [32, 32]
  prenet_sizes: [192]
  pooling: false
  projection_channels: 192
  highway_layers: 2
  hidden_size: 192
  gru_layers: 2
  dropout: 0.0
  layer_dropout: 0.15
augment:
  variants: 4
  crop_frames: 0
  time_masks: 2  # The LibriSpeech recipe has 6, but its utterances are four times as long.
  time_mask_frames: 10
  frequency_masks: 2
  frequency_mask_bins: 6
optimizer:
  lr: 3.0e-3
  weight_decay: 0.1
trainer:
  max_epochs: 40
  batch_size: 16
  ema_decay: 0.998
