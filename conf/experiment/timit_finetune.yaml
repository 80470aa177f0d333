# @package _global_
# `sample_finetune` on the full corpus. It needs the extra `pretrained`.
defaults:
  - sample_finetune
  - override /data: timit

augment:
  variants: 2  # Each takes 2.3 GB of cache.
trainer:
  batch_size: 8
  max_epochs: 10
  eval_every_epochs: 2
