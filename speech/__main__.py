"""Run the `speech` command as `python -m speech`."""

import sys

from speech.cli import main

if __name__ == "__main__":
    sys.exit(main())
