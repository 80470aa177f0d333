"""Score a checkpoint: python evaluate.py checkpoint=FILE_OR_RUN_DIR

To see how scoring works, start reading at speech/evaluation/evaluate.py. This script only calls
speech/cli/evaluate.py, which turns the arguments into settings and starts the scoring.
"""

import sys

from speech.cli.evaluate import main

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
