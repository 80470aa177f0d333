# Cheap enough for the full corpus.
variants: 2
speed: 0.1
vtlp: 0.1
gain_db: 4.0
tilt_db: 8.0
crop_frames: 60
