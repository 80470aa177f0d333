# SLi-GRU (arXiv 2302.10144): the minimal GRU with layer normalisation, which keeps it stable.
defaults:
  - mgru
  - _self_

name: sligru
layer_norm: true
