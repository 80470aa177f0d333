# @package _global_
# A small CBHG from scratch on the TIMIT sample, trained as `sample` is.
defaults:
  - override /data: sample
  - override /model: cbhg

model:
  conv_channels: [32, 32]
  prenet_sizes: [128]
  bank_size: 8
  bank_channels: 64
  highway_layers: 2
  dropout: 0.1
features:
  normalize: global
augment:
  variants: 24
  speed: 0.15
  noise_probability: 0.3
optimizer:
  lr: 4.0e-3
  weight_decay: 0.1
decoder:
  prior_scale: 0.0
  lm_weight: 0.5
trainer:
  max_epochs: 64
  eval_every_epochs: 32
