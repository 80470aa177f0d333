# @package _global_
# The ready model `english`, fine-tuned to TIMIT's phone set on the TIMIT sample.
defaults:
  - override /data: sample
  - override /model: mgru

init_from: english
model:
  dropout: 0.15
  layer_dropout: 0.2
augment:
  variants: 24
  speed: 0.15
  noise_probability: 0.3
  crop_frames: 0
  time_masks: 2
  time_mask_frames: 8
  frequency_masks: 2
  frequency_mask_bins: 6
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 40
  eval_every_epochs: 10
decoder:
  prior_scale: 0.5
