# @package _global_
# The lower layers of wav2vec 2.0, fine-tuned with a small minimal GRU on top, on the TIMIT sample.
# It needs the extra `pretrained`.
defaults:
  - override /data: sample
  - override /model: mgru
  - override /features: wav2vec2

features:
  finetune: true
  keep_layers: 8
model:
  hidden_size: 128
  num_layers: 1
  dropout: 0.2
  layer_dropout: 0.2
loss:
  label_smoothing: 0.05
augment:
  variants: 8
  speed: 0.1
  noise_probability: 0.2
  crop_frames: 0
  frequency_masks: 2  # Here SpecAugment masks adjacent channels, of the convolutions' 512.
  frequency_mask_bins: 64
finetune:
  mask_share: 0.15
optimizer:
  warmup_epochs: 2
trainer:
  max_epochs: 24
  ema_decay: 0.0  # A moving average would keep a second copy of the encoder in memory.
  eval_every_epochs: 6
