# The best class of each frame.
defaults:
  - auto
  - _self_

kind: greedy
