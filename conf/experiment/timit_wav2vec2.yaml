# @package _global_
# `sample_wav2vec2` on the full TIMIT corpus. It needs the extra `pretrained`.
defaults:
  - sample_wav2vec2
  - override /data: timit

# Each augmented copy of the corpus would add 5 GB to the feature cache.
augment:
  variants: 0
  speed: 0.0
  noise_probability: 0.0
trainer:
  max_epochs: 12
  batch_size: 8
  eval_every_epochs: 2
