"""Score a checkpoint: python evaluate.py checkpoint=FILE_OR_RUN_DIR"""

import sys

from speech.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))
