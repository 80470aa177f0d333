# @package _global_
# Trains the ready model `english-large`: a small minimal GRU on a frozen wav2vec 2.0. It needs the
# extras `align` and `pretrained`, and the three downloads that docs/english.md lists.
defaults:
  - override /data: librispeech
  - override /features: wav2vec2
  - override /model: mgru
  - override /augment: none

data:
  schwa: true
  others:
    accents: {root: data/dev-other, source: librispeech, split: all, weight: 1.0}
    learners: {root: data/speechocean762, source: speechocean, weight: 1.0}
features:
  layers: [9]
  precision: int8
  with_fbank: true
  normalize: global  # The mean frame of a single word would remove much of what its phones are.
model:
  hidden_size: 224
  num_layers: 2
  dropout: 0.1
  layer_dropout: 0.1
# The encoder is slow, so each utterance has only one copy, and most copies are degraded.
augment:
  variants: 1
  noise_probability: 0.5
  noise_snr_db: [3, 20]
  noise_colour: [0, 2]
  reverb_probability: 0.45
  reverb_seconds: [0.2, 0.9]
  babble_probability: 0.04
  hum_probability: 0.03
  telephone_probability: 0.12
  sound_folder: data/ESC-10
  sound_probability: 0.12
  music_probability: 0.08
  speechless_probability: 0.02
  crop_frames: 200
  frequency_masks: 3  # Here SpecAugment masks adjacent channels of the encoder.
  frequency_mask_bins: 120
optimizer:
  weight_decay: 0.1
  warmup_epochs: 0.2
# These weights are fixed. Tuned on dictionary pronunciations, they would make the decoder put back
# the phones that speakers leave out.
decoder:
  lm_weight: 0.5
  insertion_penalty: -0.5
  duration_quantile: 0.15
  sharpen: true
realign:
  gaussians: 16
  every_epochs: 2
  sharpen: true
trainer:
  max_epochs: 6
  batch_seconds: 64
  ema_decay: 0.998
  eval_every_epochs: 2
