"""This process's place in a torchrun job. It is read before torch is imported."""

import os


def launched_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def launched_rank() -> int:
    return int(os.environ["RANK"]) if launched_size() > 1 else 0
