# @package _global_
# The best system from scratch on the TIMIT sample. Four minutes of speech need much augmentation.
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
  noise_probability: 0.3  # For recordings that are less clean than TIMIT.
optimizer:
  lr: 4.0e-3
  weight_decay: 0.1
decoder:
  prior_scale: 0.0
  lm_weight: 0.5  # The dev split is too small to tune both this and the insertion penalty.
trainer:
  max_epochs: 80
  eval_every_epochs: 10
