defaults:
  - _self_
  - model: cbhg
  - data: auto
  - augment: default
  - features: fbank
  - loss: frame
  - optimizer: adamw
  - decoder: auto
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 1
protocol: kaldi    # How dev is scored: kaldi, merged_silence or optional_silence.
resume: null       # A run folder to go on with.
init_from: null    # A checkpoint whose weights start a new run.
plugins: []        # Python files that define networks or callbacks.
callbacks: {}      # Registered callbacks and their arguments.
report: true       # Write report.html at the end.
tensorboard: false

trainer:
  max_epochs: 20             # The learning-rate schedule spans these.
  max_steps: null            # Stop here, without changing the schedule.
  batch_size: 4              # Utterances over all devices. With crops, that much audio in crops.
  accumulate: 1              # Batches whose gradients add up to one step.
  clip_norm: 5.0
  ema_decay: 0.99            # Evaluate and save a moving average of the weights. 0 turns it off.
  device: auto               # auto, cpu, cuda or cuda:N
  precision: auto            # float32 on the CPU. On a GPU bfloat16, or float16 where it has none.
  deterministic: false       # Repeatable GPU algorithms. The CPU is always repeatable.
  data_parallel: false
  max_skipped_steps: 10      # Stop after this many non-finite steps in a row.
  eval_every_epochs: 1
  eval_every_steps: null
  eval_batch_size: 16
  patience: null             # Stop after this many evaluations with no better dev score.
  save_every_steps: null     # last.pt is also saved after each epoch,
  save_every_minutes: 5.0    # and this often.
  monitor_every_steps: null  # Record the RMS of every parameter and gradient.

hydra:
  output_subdir: null  # Hydra would write over an existing run before it could be refused.
  job:
    chdir: false
  help:
    template: |
      Train a phone recogniser: python train.py [GROUP=CHOICE] [KEY=VALUE] ...
      Sweep with -m, and go on with a run with resume=RUN_DIR.

      $APP_CONFIG_GROUPS
      $CONFIG
