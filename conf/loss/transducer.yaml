# @package _global_
# An RNN-T (transducer), trained jointly with CTC.
loss:
  kind: transducer
  size: 128   # The width of the joint network.
  context: 3  # How many previous phones the prediction network sees.
  band: 9     # The loss sums only the paths within this many phones around CTC's alignment.

# This loss needs whole utterances, so training crops are off.
augment:
  crop_frames: 0
