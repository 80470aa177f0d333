"""Train on the open TIMIT sample from Python, and print the phone error rate (PER).

Any arguments are config overrides, as for train.py: python train_from_python.py model=mgru
"""

import sys

import speech

config = speech.load_config("experiment=sample", "seed=2", *sys.argv[1:])
run = speech.train(config)
results = speech.evaluate(run.folder, split="test")
print(f"PER {run.dev.per:.1f}% on dev and {results.per:.1f}% on test. The run is in {run.folder}")
