# Every augmentation, turned off. Frames are counted before any stacking.

# Changes to the waveform are computed once, into this many cached copies of each utterance.
variants: 0
speed: 0.0                  # 0.1 spreads the copies from 0.9 to 1.1 times the speed.
vtlp: 0.0                   # 0.1 warps each copy's frequencies by a factor from 0.9 to 1.1.
noise_probability: 0.0      # The share of copies that get coloured noise,
noise_snr_db: [15.0, 50.0]  # at a signal-to-noise ratio in this range.

# The rest are drawn again for each example.
gain_db: 0.0                # Up to this much gain, after level normalisation.
tilt_db: 0.0                # Up to this much tilt, from the lowest bin to the highest.
crop_frames: 0              # Train on random crops this long. Needs loss=frame.
time_masks: 0
time_mask_frames: 5         # The widest mask.
frequency_masks: 0
frequency_mask_bins: 8
patch_probability: 0.0      # A box of Gaussian noise in the spectrogram,
patch_place: random         # at a random place or at the centre.
patch_frames: 20
patch_bins: 10
cutmix_probability: 0.0     # A box from another utterance, with mixed targets. Needs loss=frame.
