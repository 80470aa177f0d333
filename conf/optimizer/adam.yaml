# Adam, with no weight decay.
defaults:
  - adamw
  - _self_

name: adam
weight_decay: 0.0
