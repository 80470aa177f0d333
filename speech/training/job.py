"""The device, the processes, the folder and the log that one call of `train` uses.

Such a call is a job. A run that is interrupted and resumed consists of several jobs.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
import yaml

from speech.cluster import forward_preemption_signal, get_process_rank, is_requeued, record_job_id
from speech.errors import (
    Interrupted,
    naming_settings,
    require,
    setting,
    translate_memory_errors,
    translate_os_errors,
)
from speech.evaluation.results import Results
from speech.files import expand_path, make_timestamped_path, write_text
from speech.logs import console_log, file_log
from speech.model.run_folder import RunFolder
from speech.plain_data import copy_plain_data
from speech.plugins import trust_plugins
from speech.seeding import preserve_random_states
from speech.training.distributed import ProcessGroup, choose_process_device, join_process_group
from speech.training.settings import SETTING_NAMES, TrainConfig

MEMORY_ADVICE = (
    "Lower trainer.batch_size or trainer.batch_seconds and raise trainer.accumulate by the same "
    "factor, or lower trainer.eval_batch_size. You can change these when you resume."
)

logger = logging.getLogger(__name__)


@dataclass
class Job:
    """The resources of one call of `train`. Of several processes, only the main one writes files.

    Attributes:
        is_continuation: Whether this job continues the run in the folder. It does so with
            `resume=`, and when a cluster scheduler has stopped this job and started it again.
        cleanup: Releases the folder's lock and closes its log when the job ends.
    """

    folder: RunFolder
    device: torch.device
    group: ProcessGroup = field(default_factory=ProcessGroup)
    is_continuation: bool = False
    cleanup: ExitStack = field(default_factory=ExitStack)

    def lock_folder(self) -> None:
        """Create the run folder, and keep other jobs out of it until this one ends."""
        if self.group.is_main:
            self.cleanup.enter_context(self.folder.lock())
        self.group.barrier()

    def open_log(self) -> None:
        """Append the log to train.log until the job ends, with the cause of any failure."""
        if self.group.is_main:
            self.cleanup.enter_context(file_log(self.folder.log))
        # Entered after the log file, so that the advice on a lack of memory is written there too.
        self.cleanup.enter_context(translate_memory_errors(MEMORY_ADVICE))
        logger.info("Run folder: %s", self.folder.path)

    def write_config(self, config: TrainConfig) -> None:
        """Write config.yaml and the cluster job's ID, and mark the run's plugins as trusted."""
        if not self.group.is_main:
            return
        values = {**config.record(), "overrides": config.overrides}
        values = copy_plain_data(values, "config", {tuple: list})  # YAML has no tuples.
        record_job_id(self.folder.job_id)
        trust_plugins(self.folder.plugin_token, config.plugins)
        write_text(self.folder.config, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))

    def read_results(self) -> Results:
        """Return the content of results.json, as the main process reads it."""
        text = ""
        if self.group.is_main:
            text = self.folder.results.read_text(encoding="utf-8")
        return Results(json.loads(self.group.broadcast(text)))


@contextmanager
def start_job(config: TrainConfig, folder: str | Path | None) -> Iterator[Job]:
    """Choose the device and the run folder, and join the other processes of a torchrun job.

    While the job runs, its log goes to standard error. Afterwards the caller's logging and random
    states are as they were.
    """
    log_level = logging.INFO if get_process_rank() == 0 else logging.ERROR
    with (
        naming_settings(SETTING_NAMES),  # Error messages then use train.py's names for settings.
        console_log(log_level),
        preserve_random_states(),
        translate_os_errors(),
    ):
        path = _choose_folder(config, folder)
        device = choose_process_device(config.trainer.device)
        with join_process_group(device) as group:
            # A new folder's name holds the time, which may differ between processes.
            run_folder = RunFolder(group.broadcast(path))
            # A job is requeued when a cluster scheduler stops it and later starts it again.
            requeued_by_rank = group.gather([is_requeued(run_folder.job_id)])
            is_continuation = bool(config.resume) or all(requeued_by_rank)
            job = Job(run_folder, device, group, is_continuation)
            try:
                with job.cleanup:
                    yield job
            except Interrupted as interruption:
                # The run is saved. If the scheduler sent the signal, it may now requeue the job.
                forward_preemption_signal(interruption.signal)
                raise


def _choose_folder(config: TrainConfig, folder: str | Path | None) -> Path:
    """Return the folder that the caller named, that of the run to resume, or a new one."""
    path = expand_path(folder or config.resume or make_timestamped_path("outputs")).absolute()
    if config.resume:
        require(
            expand_path(config.resume).resolve() == path.resolve(),
            f"A resumed run stays in its folder. Leave out {setting('folder')}.",
        )
    return path
