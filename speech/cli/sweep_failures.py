"""A sweep goes on after a job has failed, and fails at its end.

Jobs may run on other machines, so they leave word of a failure in the sweep's folder.
"""

import logging
import math
from pathlib import Path

from speech.errors import SpeechError

_LOG = "failures.log"

logger = logging.getLogger(__name__)


def forget_failures(sweep: Path) -> None:
    (sweep / _LOG).unlink(missing_ok=True)


def note_failure(error: Exception, command: str, job: Path, sweep: Path) -> float:
    """Returns the worst score, so that a sweeper goes on and looks elsewhere."""
    cause = str(error)
    unexpected = not isinstance(error, SpeechError)
    logger.error("Job %s failed: %s", job.name, cause, exc_info=unexpected and error)
    job.mkdir(parents=True, exist_ok=True)
    if not any(job.iterdir()):
        (job / f"{command}.log").write_text(f"Failed: {cause}\n", encoding="utf-8")
    with (sweep / _LOG).open("a", encoding="utf-8") as failures:
        failures.write(f"{job}: {cause}\n")
    return math.inf


def raise_failures(sweep: Path) -> None:
    if (log := sweep / _LOG).is_file():
        listing = log.read_text(encoding="utf-8").rstrip()
        raise SpeechError(f"The sweep had failures, listed in {log}:\n{listing}")
