"""Train a phone recogniser: python train.py model=cbhg

To see how training works, start reading at speech/training/train.py. This script only calls
speech/cli/train.py, which turns the arguments into settings and starts the training.
"""

import sys

from speech.cli.train import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
