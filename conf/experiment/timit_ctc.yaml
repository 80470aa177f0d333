# @package _global_
# Convolutions, then recurrent layers, with CTC on the full corpus.
defaults:
  - override /data: timit
  - override /model: sligru
  - override /loss: ctc

model:
  conv_channels: [64, 128]
  hidden_size: 512
  num_layers: 4
  dropout: 0.15
  layer_dropout: 0.15
features:
  normalize: global
  stack: 2
loss:
  phones: 48
augment:
  variants: 4
  time_masks: 2
  frequency_masks: 2
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 50
  batch_size: 8
  ema_decay: 0.999
