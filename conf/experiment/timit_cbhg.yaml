# @package _global_
# `librispeech_cbhg` on the full corpus, at 10 ms and with the frame loss, as TIMIT has times.
defaults:
  - override /data: timit
  - override /model: cbhg

model:
  dropout: 0.1
  layer_dropout: 0.1
augment:
  variants: 4
  crop_frames: 0
trainer:
  max_epochs: 30
  batch_size: 16
  ema_decay: 0.998
