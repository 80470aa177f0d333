# The default augmentation, with noise, reverberation, the telephone band and codecs, for speech
# from real rooms and telephone lines. Each copy of an utterance draws each effect independently.
defaults:
  - default
  - _self_

variants: 12
noise_probability: 0.35
noise_snr_db: [3, 30]
noise_colour: [0, 2]
reverb_probability: 0.35
babble_probability: 0.08
hum_probability: 0.05
telephone_probability: 0.2
codec_probability: 0.08
