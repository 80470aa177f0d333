# @package _global_
# `timit_ctc` with an RNN-T (transducer).
defaults:
  - timit_ctc
  - override /loss: transducer
