# The config of train.py. `python train.py --help` lists every setting with its default, and
# speech/training/settings.py explains them.
#
# Each entry of this list replaces values of those above it. `model: cbhg` reads model/cbhg.yaml.
# Such a file holds only the values that differ from the defaults.
defaults:
  - train_defaults  # The defaults of TrainConfig, from speech/config/composing.py.
  - _self_
  - model: cbhg
  - data: auto
  - augment: default
  - features: fbank
  - loss: frame
  - optimizer: adamw
  - decoder: auto
  - optional preset: ${data}_${features}_${augment}
  - experiment: null  # A whole recipe, which may change any group.
  - override hydra/job_logging: none  # The project sets up its own logging.
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null  # Otherwise Hydra writes into an existing run's folder before it is refused.
  job:
    chdir: false
  help:
    template: |
      Train a phone recogniser: python train.py [GROUP=CHOICE] [KEY=VALUE] ...
      Sweep with -m, and go on with a run or a sweep with resume=DIR.

      $APP_CONFIG_GROUPS
      $CONFIG
