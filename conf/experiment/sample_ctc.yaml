# @package _global_
# A minimal GRU trained with CTC on the TIMIT sample. It makes no use of the phone boundaries.
defaults:
  - override /data: sample
  - override /model: mgru
  - override /loss: ctc

model:
  conv_channels: [32, 32]
  hidden_size: 128
  num_layers: 3
  dropout: 0.1
  layer_dropout: 0.2
features:
  normalize: global
  stack: 2
loss:
  phones: 48
augment:
  variants: 24
  speed: 0.15
  noise_probability: 0.3
optimizer:
  lr: 4.0e-3
  weight_decay: 0.1
trainer:
  max_epochs: 120
  eval_every_epochs: 20
decoder:
  prior_scale: 0.5
