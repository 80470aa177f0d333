"""Read what Slurm, submitit and torchrun tell a job through its environment variables.

Slurm schedules a cluster's jobs, submitit submits jobs to it from Python, and torchrun starts the
processes of distributed training.
A cluster can preempt a job: it sends a signal, stops the job, and later runs the same command
again. That second start is called requeuing, and a requeued job resumes its run.
"""

import os
import signal
from pathlib import Path

from speech.files import write_text


def get_world_size() -> int:
    """Return the number of processes that torchrun started, or 1 without torchrun."""
    if "RANK" not in os.environ:
        return 1
    return int(os.environ.get("WORLD_SIZE", 1))


def get_process_rank() -> int:
    """Return this process's index among torchrun's processes. The main process has rank 0."""
    return int(os.environ["RANK"]) if get_world_size() > 1 else 0


def get_preemption_signal() -> signal.Signals | None:
    """Return the signal that submitit sends before it stops a job, or None on Windows."""
    name = "SIG" + os.environ.get("SUBMITIT_PREEMPT_SIGNAL", "USR2")
    return getattr(signal, name, None)


def forward_preemption_signal(signal_number: int) -> None:
    """Pass a preemption signal on to submitit's handler, which requeues the job.

    Call this once the run is saved. It does nothing for any other signal, or if no handler is set.
    """
    if signal_number == get_preemption_signal() and callable(signal.getsignal(signal_number)):
        signal.raise_signal(signal_number)


def record_job_id(job_id_file: Path) -> None:
    """Write this job's ID to a file for `is_requeued`. Outside a cluster job, do nothing."""
    job_id = _read_job_id()
    if job_id:
        write_text(job_id_file, job_id)


def is_requeued(job_id_file: Path) -> bool:
    """Return whether this job has run before, and so may resume the run that it saved then."""
    if os.environ.get("SLURM_RESTART_COUNT", "0") != "0":
        return True
    if not job_id_file.is_file():
        return False
    return job_id_file.read_text(encoding="utf-8") == _read_job_id()


def _read_job_id() -> str | None:
    """Return the ID from submitit's local executor or from Slurm, or None outside a job."""
    return os.environ.get("SUBMITIT_LOCAL_JOB_ID") or os.environ.get("SLURM_JOB_ID")
