# @package _global_
# conf/train.yaml applies this when data=sample, features=fbank and augment=default.
# Four minutes of speech need more augmentation and more epochs than a full corpus.
augment:
  variants: 24
  speed: 0.15
decoder:
  prior_scale: 0.0
trainer:
  max_epochs: 40
