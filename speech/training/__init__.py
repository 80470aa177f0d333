"""Training a phone recogniser.

Start with train.py, which shows a whole run in order, and then read trainer.py, which shows one
step. docs/how-training-works.md follows one batch through both.

A run:

- settings.py: every setting, with its default.
- job.py: the device, the run folder and the log.
- new_run.py, resuming.py: the two ways to start. run_setup.py has what they share.
- init_from.py: copying the weights of a trained model into a new one.
- flat_start/: finding the phone boundaries in a corpus that has none.
- callbacks/: evaluating, saving and logging.

A step:

- optimization.py: the optimiser and its schedule, mixed precision, and gradient accumulation.
- distributed.py: training on several devices.

adaptation/ fine-tunes a model on TextGrids that a user has corrected.
"""
