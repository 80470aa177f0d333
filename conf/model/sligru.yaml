defaults:
  - mgru
  - _self_

name: sligru
layer_norm: true
