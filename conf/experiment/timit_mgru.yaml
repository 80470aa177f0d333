# @package _global_
# The published Li-GRU's size, dropout, batch and epochs, on the full corpus.
defaults:
  - override /data: timit
  - override /model: mgru

model:
  hidden_size: 550
  num_layers: 5
  dropout: 0.2
  layer_dropout: 0.0
augment:
  crop_frames: 0
optimizer:
  lr: 8.0e-4
trainer:
  max_epochs: 24
  batch_size: 8
  ema_decay: 0.999
