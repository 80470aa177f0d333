# The full corpus, or an error.
defaults:
  - auto
  - _self_

source: timit
