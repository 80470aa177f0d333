# @package _global_
# The ready model, carried on to TIMIT's own phones with the open sample.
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
  crop_frames: 100
  time_masks: 1
  time_mask_frames: 8
  frequency_masks: 1
  frequency_mask_bins: 6
optimizer:
  weight_decay: 0.1
decoder:
  prior_scale: 0.0
  lm_weight: 0.5  # Dev is too small to tune both weights on.
trainer:
  max_epochs: 50
  eval_every_epochs: 25
