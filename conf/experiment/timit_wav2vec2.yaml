# @package _global_
# A minimal GRU on a frozen wav2vec 2.0, on the full corpus. It needs the extra `pretrained`.
defaults:
  - override /data: timit
  - override /model: mgru
  - override /features: wav2vec2
  - override /augment: none  # Each variant would add 5 GB to the cache.

model:
  hidden_size: 256
  num_layers: 2
  layer_dropout: 0.3
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 12
  batch_size: 8
  ema_decay: 0.999
