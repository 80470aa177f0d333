"""Being a job of torchrun, or of Slurm or submitit, which warn, stop and restart a job."""

import os
import signal
from pathlib import Path

from speech.files import write_text


def preemption_signal() -> signal.Signals | None:
    """The one that submitit sends before it stops a job. Windows has none."""
    return getattr(signal, "SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2"), None)


def _job_id() -> str | None:
    return os.environ.get("SUBMITIT_LOCAL_JOB_ID") or os.environ.get("SLURM_JOB_ID")


def record_job_id(record: Path) -> None:
    if job := _job_id():
        write_text(record, job)


def is_requeued(record: Path) -> bool:
    """Whether the run in this folder is this job's own, from before it was stopped."""
    restarted = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
    return restarted or (record.is_file() and record.read_text(encoding="utf-8") == _job_id())


def forward_preemption_signal(number: int) -> None:
    """Once the run is saved, let submitit's own handler put the job back in the queue."""
    if number == preemption_signal() and callable(signal.getsignal(number)):
        signal.raise_signal(number)


def world_size() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def process_rank() -> int:
    return int(os.environ["RANK"]) if world_size() > 1 else 0
