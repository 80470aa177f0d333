# @package _global_
# A quick model of Mini LibriSpeech, for comparing settings. It needs the extra `align`.
defaults:
  - override /data: librispeech
  - override /model: mgru
  - override /loss: joint

model:
  conv_channels: [32, 32]
  hidden_size: 192
  num_layers: 3
  dropout: 0.1
features:
  stack: 3
augment:
  variants: 4
optimizer:
  lr: 4.0e-3
  weight_decay: 0.1
  warmup_epochs: 0.5
decoder:
  kind: beam
trainer:
  max_epochs: 4
  batch_seconds: 48
  eval_every_epochs: 4
