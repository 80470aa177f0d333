# @package _global_
# CBHG at its published size on the full corpus.
defaults:
  - override /data: timit
  - override /model: cbhg

augment:
  crop_frames: 0
optimizer:
  lr: 1.0e-3
trainer:
  max_epochs: 30
  batch_size: 8
  ema_decay: 0.999
