# @package _global_
# The `librispeech` recipe on the full TIMIT corpus. TIMIT has phone times, so this uses the frame
# loss and 10 ms frames.
defaults:
  - override /data: timit
  - override /model: mgru

model:
  conv_channels: [32, 32]
  num_layers: 3
  dropout: 0.15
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
