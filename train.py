"""Train a phone recogniser: python train.py model=cbhg"""

import sys

from speech.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
