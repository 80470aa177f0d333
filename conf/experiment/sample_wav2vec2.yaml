# @package _global_
# A small minimal GRU on a frozen wav2vec 2.0, on the TIMIT sample. It needs the extra `pretrained`.
defaults:
  - override /data: sample
  - override /model: mgru
  - override /features: wav2vec2

model:
  hidden_size: 128
  num_layers: 1
  dropout: 0.3
  layer_dropout: 0.3
loss:
  label_smoothing: 0.02
augment:
  variants: 4
  speed: 0.1
  noise_probability: 0.25
  crop_frames: 40
  frequency_masks: 3  # Here SpecAugment masks adjacent channels, of the encoder's 768.
  frequency_mask_bins: 200
trainer:
  max_epochs: 30
  eval_every_epochs: 5
