"""Whether a run has trained to its end."""

import json
from contextlib import suppress

import torch

from speech.model.run_folder import RunFolder


def has_finished(run: RunFolder) -> bool:
    """A run that was extended has final results before it ends, so last.pt must agree.

    Only last.pt knows for a run whose results have no `finished`.
    """
    with suppress(OSError, ValueError, AttributeError):
        if not json.loads(run.results.read_bytes()).get("finished", True):
            return False
    with suppress(Exception):  # It may have been deleted to save room. Loading names any damage.
        last = torch.load(run.last, map_location="cpu", weights_only=True, mmap=True)
        return bool(last["resume"]["finished"])
    return run.results.is_file() or run.best.is_file()
