# @package _global_
# `timit_ctc` with an attention decoder.
defaults:
  - timit_ctc
  - override /loss: attention
