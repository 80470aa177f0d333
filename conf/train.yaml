# Every setting and its default: python train.py --help. speech/training/settings.py explains them.
# The files in each group's folder hold only what departs from those defaults.
defaults:
  - train_defaults
  - _self_
  - model: cbhg
  - data: auto
  - augment: default
  - features: fbank
  - loss: frame
  - optimizer: adamw
  - decoder: auto
  - optional preset: ${data}_${features}_${augment}
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null  # Hydra would write over an existing run before it could be refused.
  job:
    chdir: false
  help:
    template: |
      Train a phone recogniser: python train.py [GROUP=CHOICE] [KEY=VALUE] ...
      Sweep with -m, and go on with a run or a sweep with resume=DIR.

      $APP_CONFIG_GROUPS
      $CONFIG
