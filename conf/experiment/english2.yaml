# @package _global_
# Trains the ready model `english2`: `english`, fine-tuned on accents, children and real noises.
# It needs the extra `align`, and the three downloads that docs/english.md lists.
defaults:
  - override /data: librispeech
  - override /model: mgru
  - override /augment: robust

init_from: english
data:
  schwa: true
  others:
    accents: {root: data/dev-other, source: librispeech, split: all, weight: 1.0}
    learners: {root: data/speechocean762, source: speechocean, weight: 1.5}
model:
  dropout: 0.05
  layer_dropout: 0.05
augment:
  variants: 8
  speed: 0.12
  noise_probability: 0.25
  reverb_probability: 0.3
  babble_probability: 0.04
  hum_probability: 0.03
  telephone_probability: 0.15
  codec_probability: 0.01
  sound_folder: data/ESC-10
  sound_probability: 0.12
  music_probability: 0.1
  speechless_probability: 0.02
  crop_frames: 0
  excerpt_probability: 0.3
  time_masks: 2
  time_mask_frames: 10
  frequency_masks: 2
  frequency_mask_bins: 5
optimizer:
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
  sharpen: true
trainer:
  max_epochs: 14
  max_steps: 9600  # Twelve epochs. Weight averaging replaces the end of the cosine schedule.
  batch_seconds: 64
  ema_decay: 0.999
  eval_every_epochs: 2
