# @package _global_
# A frozen pretrained encoder. It needs the extra `pretrained`.
features:
  kind: wav2vec2

# There is no filter bank to warp.
augment:
  vtlp: 0.0
