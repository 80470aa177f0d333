# @package _global_
# `sample_finetune` on the full corpus. It needs the extra `pretrained`.
defaults:
  - sample_finetune
  - override /data: timit

trainer:
  batch_size: 8
