# RMSprop, halved on a plateau.
defaults:
  - adamw
  - _self_

name: rmsprop
lr: 4.0e-4
weight_decay: 0.0
momentum: 0.0
schedule: plateau
