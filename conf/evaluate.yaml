# The config of evaluate.py. `python evaluate.py --help` lists every setting with its default, and
# speech/evaluation/settings.py explains them.
defaults:
  - evaluate_defaults  # The defaults of EvaluateConfig, from speech/config/composing.py.
  - _self_
  - override hydra/job_logging: none  # The project sets up its own logging.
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
