# Speed perturbation, vocal tract length perturbation (VTLP), random gain and spectral tilt, and
# short crops. This is cheap enough for the full corpus. speech/data/settings.py explains each setting.
variants: 2
speed: 0.1
vtlp: 0.1
gain_db: 4.0
tilt_db: 8.0
crop_frames: 60
