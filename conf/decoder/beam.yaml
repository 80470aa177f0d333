# CTC prefix beam search with a phone n-gram.
defaults:
  - auto
  - _self_

kind: beam
