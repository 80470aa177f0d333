# @package _global_
# A small minimal GRU on a frozen wav2vec 2.0. It needs the extra `pretrained`.
defaults:
  - override /data: sample
  - override /model: mgru
  - override /features: wav2vec2

model:
  hidden_size: 128
  num_layers: 1
  dropout: 0.1
  layer_dropout: 0.3
loss:
  states: 1  # Frames are 20 ms long, and many phones have only one or two.
augment:
  variants: 4
  speed: 0.1
  noise_probability: 0.25
  crop_frames: 40
trainer:
  max_epochs: 30
  eval_every_epochs: 5
