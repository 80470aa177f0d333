# @package _global_
# The outputs of a pretrained encoder such as wav2vec 2.0, which is frozen unless
# features.finetune=true. It needs the extra `pretrained`.
features:
  kind: wav2vec2

# Vocal tract length perturbation (VTLP) warps a filterbank, and these features have none.
augment:
  vtlp: 0.0
