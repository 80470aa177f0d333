"""`speech train resume=SWEEP_DIR`: run the jobs of a sweep that have not finished.

speech/config/sweep.py finds the jobs and their settings. By default they run one at a time in this
process. With `hydra/launcher=NAME`, that Hydra launcher runs them, for example on a cluster.
"""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from speech.cli.hydra_app import SWEEP_FLAGS
from speech.cli.sweep_failures import (
    FAILED_JOB_SCORE,
    clear_failures,
    raise_recorded_failures,
    record_failure,
    running_sweep_job,
)
from speech.cli.train import train_and_print
from speech.config.composing import compose_config, create_config_loader, find_user_config_dir
from speech.config.overrides import get_key, has_key, prepare_overrides
from speech.config.suggested_commands import format_evaluate_command, shorten_path
from speech.config.sweep import Sweep
from speech.errors import require
from speech.model.run_folder import has_finished
from speech.training.settings import TrainConfig

# The user may repeat the sweep's original command. Arguments that start with these only set up the
# sweep, and are ignored.
_SWEEP_SETUP_PREFIXES = (*SWEEP_FLAGS, "hydra.mode", "hydra.sweep", "hydra/sweeper")

logger = logging.getLogger(__name__)


class _Job(NamedTuple):
    """A run to resume or to start."""

    folder: Path
    config: TrainConfig


def resume_sweep(sweep_folder: Path, arguments: Sequence[str]) -> None:
    """Resume the stopped runs of a sweep, and start the jobs that never began.

    A change in `arguments` applies to every job. If any job refuses it, none is run.
    """
    sweep = Sweep(sweep_folder)
    launcher_overrides, setting_overrides = _split_arguments(arguments)
    changes = sweep.select_changes(setting_overrides)
    # With a new limit, a run that had finished may have more steps to train.
    limit_keys = ("trainer.max_epochs", "trainer.max_steps")
    may_extend_runs = any(has_key(changes, key) for key in limit_keys)
    folders_to_resume = [run.path for run in sweep.runs if may_extend_runs or not has_finished(run)]

    jobs = []
    errors_by_folder = {}
    for folder in [*folders_to_resume, *sweep.waiting_jobs]:
        try:
            settings = sweep.read_job_settings(folder)
        except Exception as error:  # An error in this job's own settings fails only this job.
            errors_by_folder[folder] = error
        else:  # An error in `changes` ends the command, before anything is written.
            jobs.append(_Job(folder, sweep.build_job_config(folder, settings, changes)))

    logger.info(
        "Sweep %s: %d finished, %d to resume, %d to start",
        shorten_path(sweep_folder),
        len(sweep.runs) - len(folders_to_resume),
        len(folders_to_resume),
        len(sweep.waiting_jobs),
    )
    if sweep.plan is None:
        logger.warning("It has no list of jobs, as with Optuna, so no new ones are started.")
    elif jobs and sweep.plan.launcher != "basic" and not launcher_overrides:
        logger.warning(
            "The jobs run here, in turn. To launch them again, add their hydra/launcher settings."
        )

    clear_failures(sweep_folder)
    for folder, job_error in errors_by_folder.items():
        record_failure(job_error, "train", folder, sweep_folder)
    if jobs:
        _launch_jobs(jobs, sweep_folder, launcher_overrides)
    raise_recorded_failures(sweep_folder)
    print(f"The sweep has finished. Score it with:\n  {format_evaluate_command(sweep_folder)}")


def _split_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the overrides for Hydra's launcher, and those for the runs' settings."""
    launcher_overrides = []
    setting_overrides = []
    for argument in arguments:
        key = get_key(argument)
        require(key != "hydra.run.dir", "A resumed sweep stays in its folder.")
        if key == "resume" or key.startswith(_SWEEP_SETUP_PREFIXES):
            continue
        if key.startswith("hydra"):
            launcher_overrides.append(argument)
        else:
            setting_overrides.append(argument)
    return launcher_overrides, setting_overrides


def _launch_jobs(jobs: list[_Job], sweep_folder: Path, launcher_overrides: list[str]) -> None:
    """Run the jobs through a Hydra launcher, and wait for them.

    The launcher is called directly, because a sweeper would write over the sweep's multirun.yaml.
    """
    # Each `_Job` holds its own folder, so Hydra must not make one for it.
    overrides = [*launcher_overrides, f"hydra.sweep.dir={sweep_folder}", "hydra.sweep.subdir=."]
    config_dir = find_user_config_dir()
    launcher_config = compose_config(prepare_overrides("train", overrides), config_dir)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(create_config_loader(config_dir), Callbacks(launcher_config)),
        task_function=partial(_run_job, jobs, sweep_folder),
        config=launcher_config,
    )
    # A job needs no overrides, as it finds its config by its number.
    launcher.launch(job_overrides=[[] for _ in jobs], initial_job_idx=0)


def _run_job(jobs: list[_Job], sweep_folder: Path, _composed: DictConfig) -> float:
    """Train the job whose number the launcher has set, and return its best dev PER."""
    job = jobs[HydraConfig.get().job.num]
    with running_sweep_job(
        "train", job.folder, sweep_folder, job.folder.name, job.config.overrides
    ):
        return train_and_print(job.config, job.folder, sweep_folder)
    # Reached only if the job fails, as the `with` block then suppresses the error.
    return FAILED_JOB_SCORE
