# @package _global_
# `timit_ctc` with a transducer.
defaults:
  - timit_ctc
  - override /loss: transducer
