# @package _global_
# CBHG at its published size on Mini LibriSpeech, briefly. It needs the extra `align`.
defaults:
  - override /data: librispeech
  - override /model: cbhg
  - override /loss: joint

model:
  dropout: 0.1
  layer_dropout: 0.1
features:
  stack: 3
augment:
  variants: 4
optimizer:
  warmup_epochs: 0.5
decoder:
  kind: beam
trainer:
  max_epochs: 3
  batch_seconds: 48
  eval_every_epochs: 3
