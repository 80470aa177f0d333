defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

checkpoint: null  # A checkpoint file, or a run folder for its best one.
split: test       # test, dev or test_full
protocol: kaldi   # kaldi, merged_silence or optional_silence
batch_size: 16
device: auto
plugins: []
encoder: null     # Where the pretrained encoder is now, if it has moved.
report: true

# Null takes what the checkpoint has.
decoder:
  kind: null      # decoder=greedy|viterbi|beam. Another one than in training is tuned on dev first.
  lm_weight: null
  insertion_penalty: null
  prior_scale: null
  beam_size: null
data:
  root: null
  skip_damaged: null
  cache_dir: data/cache

hydra:
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      Score a checkpoint: python evaluate.py checkpoint=FILE_OR_RUN_DIR [KEY=VALUE] ...

      $CONFIG
