# @package _global_
loss:
  kind: transducer
  size: 128   # Of the joint network.
  context: 3  # The phones that the prediction network remembers.
  band: 9     # The loss sums the paths within this many phones around CTC's.
# It reads whole utterances.
augment:
  crop_frames: 0
