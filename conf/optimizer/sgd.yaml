# SGD with momentum.
defaults:
  - adamw
  - _self_

name: sgd
lr: 0.05
weight_decay: 1.0e-4
