# @package _global_
# CBHG on Mini LibriSpeech's word transcripts, trained as `librispeech` is.
# It needs the extra `align`.
defaults:
  - override /data: librispeech
  - override /model: cbhg
  - override /loss: joint

model:
  conv_channels: [32, 32]
  prenet_sizes: [192]
  bank_size: 5    # At 30 ms a frame, the paper's 16 would span half a second.
  pooling: false
  projection_channels: 192
  highway_layers: 2
  hidden_size: 192
  gru_layers: 2
  dropout: 0.0
  layer_dropout: 0.15
features:
  stack: 3
augment:
  variants: 4
  time_masks: 6
  time_mask_frames: 10
  frequency_masks: 2
  frequency_mask_bins: 6
optimizer:
  lr: 3.0e-3
  weight_decay: 0.1
  warmup_epochs: 0.5
decoder:
  kind: beam
trainer:
  max_epochs: 14
  batch_seconds: 48
  ema_decay: 0.998
  eval_every_epochs: 7
