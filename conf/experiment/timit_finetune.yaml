# @package _global_
# `sample_finetune` on the full TIMIT corpus. It needs the extra `pretrained`.
defaults:
  - sample_finetune
  - override /data: timit

augment:
  variants: 2  # Each augmented copy of the corpus takes 2.3 GB in the feature cache.
trainer:
  batch_size: 8
  max_epochs: 10
  eval_every_epochs: 2
