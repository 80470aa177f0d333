# The open sample, downloaded if no copy is found.
defaults:
  - auto
  - _self_

source: sample
