# @package _global_
# A frozen pretrained encoder. It needs the extra `pretrained`.
features:
  kind: wav2vec2
  encoder: facebook/wav2vec2-base-960h  # A Hugging Face id or a local folder.
  layers: [2, 5, 8]                     # Outputs of these transformer layers, side by side.
  normalize: utterance
  stack: 1

# There is no filter bank to warp.
augment:
  vtlp: 0.0
