"""Let a sweep continue after a job has failed, and report all the failures at its end.

Jobs may run in other processes or on other machines. So each one records its failure in a file in
the sweep's folder, and the process that launched them reads that file at the end.
"""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from speech.errors import SpeechError, naming_settings
from speech.logs import console_log

# What a failed job returns in place of its PER. It is the worst score, so that a sweeper such as
# Optuna continues and tries other settings.
FAILED_JOB_SCORE = math.inf
_FAILURES_FILE_NAME = "failures.log"

logger = logging.getLogger(__name__)


@contextmanager
def running_sweep_job(
    command: str, job_folder: Path, sweep_folder: Path, job_name: str, overrides: Sequence[str]
) -> Iterator[None]:
    """Log the start of a sweep's job, and record and suppress any error of the `with` block."""
    # The log is set up again, because a launcher may have started a new process for this job.
    with console_log(), naming_settings({"folder": "hydra.sweep.dir"}):
        logger.info("\nJob %s: %s", job_name, " ".join(overrides))
        try:
            yield
        except Exception as error:
            record_failure(error, command, job_folder, sweep_folder)


def record_failure(error: Exception, command: str, job_folder: Path, sweep_folder: Path) -> None:
    """Log why a job failed, and add it to the sweep's list of failures."""
    # A SpeechError explains itself. Any other error is a bug, and needs its traceback.
    unexpected_error = None if isinstance(error, SpeechError) else error
    logger.error("Job %s failed: %s", job_folder.name, error, exc_info=unexpected_error)
    job_folder.mkdir(parents=True, exist_ok=True)
    if not any(job_folder.iterdir()):  # The job failed before it could open a log of its own.
        (job_folder / f"{command}.log").write_text(f"Failed: {error}\n", encoding="utf-8")
    with (sweep_folder / _FAILURES_FILE_NAME).open("a", encoding="utf-8") as failures_file:
        failures_file.write(f"{job_folder}: {error}\n")


def clear_failures(sweep_folder: Path) -> None:
    """Delete the failures that an earlier command recorded in this folder."""
    (sweep_folder / _FAILURES_FILE_NAME).unlink(missing_ok=True)


def raise_recorded_failures(sweep_folder: Path) -> None:
    """Raise a SpeechError that lists the failed jobs, if there are any."""
    failures_file = sweep_folder / _FAILURES_FILE_NAME
    if failures_file.is_file():
        failures = failures_file.read_text(encoding="utf-8").rstrip()
        raise SpeechError(f"The sweep had failures, listed in {failures_file}:\n{failures}")
