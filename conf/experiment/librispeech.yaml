# @package _global_
# Mini LibriSpeech from its words alone. It needs the extra `align`.
defaults:
  - override /data: librispeech
  - override /model: mgru

model:
  conv_channels: [32, 32]
  hidden_size: 256
  num_layers: 4
  dropout: 0.1
  layer_dropout: 0.1
augment:
  variants: 4
  crop_frames: 200
  time_masks: 1
  time_mask_frames: 10
  frequency_masks: 2
optimizer:
  lr: 3.0e-3
  weight_decay: 0.1
trainer:
  max_epochs: 40
  batch_seconds: 64
  ema_decay: 0.998
  eval_every_epochs: 2
