# Every setting and its default: python evaluate.py --help. speech/evaluation/settings.py explains them.
defaults:
  - evaluate_defaults
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  job:
    chdir: false
  help:
    template: |
      Score a checkpoint: python evaluate.py checkpoint=FILE_OR_RUN_DIR [KEY=VALUE] ...
      A sweep's folder scores each of its finished runs.

      $CONFIG
