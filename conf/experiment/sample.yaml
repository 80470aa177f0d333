# @package _global_
# The best system from scratch on the open sample. Four minutes of speech need much augmentation.
defaults:
  - override /data: sample
  - override /model: mgru

model:
  conv_channels: [32, 32]
  hidden_size: 128
  num_layers: 3
  dropout: 0.1
  layer_dropout: 0.2
features:
  normalize: global
augment:
  variants: 24
  speed: 0.15
  vtlp: 0.1
  noise_probability: 0.3
  time_masks: 1
  cutmix_probability: 0.5
optimizer:
  lr: 4.0e-3
  weight_decay: 0.1
trainer:
  max_epochs: 150
  eval_every_epochs: 10
