# Generated speech.
defaults:
  - auto
  - _self_

source: synthetic
