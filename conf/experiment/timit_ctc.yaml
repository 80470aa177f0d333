# @package _global_
# The `librispeech` recipe on the full TIMIT corpus, with CTC. Its frames are 20 ms and not 30 ms,
# because TIMIT's phones are shorter.
defaults:
  - override /data: timit
  - override /model: mgru
  - override /loss: ctc

model:
  conv_channels: [32, 32]
  num_layers: 3
  dropout: 0.15
features:
  stack: 2
loss:
  phones: 48
augment:
  variants: 4
  time_masks: 2  # The LibriSpeech recipe has 6, but its utterances are four times as long.
  time_mask_frames: 10
  frequency_masks: 2
  frequency_mask_bins: 6
optimizer:
  lr: 3.0e-3
  weight_decay: 0.1
trainer:
  max_epochs: 40
  batch_size: 16
  ema_decay: 0.998
