"""The command `python train.py`, which is also `speech train`.

It turns its arguments into a TrainConfig, calls `speech.training.train.train`, and prints the
result. Hydra starts a new run, or a new sweep (several runs, with `-m`): see hydra_app.py. With
`resume=FOLDER`, the settings come from that folder, and the unfinished runs in it continue.

Modules that need torch are imported inside functions, so that `--help` is quick.
"""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from speech.cli.hydra_app import (
    FAILED_JOB_SCORE,
    HYDRA_SETTING_NAMES,
    SWEEP_FLAGS,
    asks_for_sweep,
    clear_failures,
    raise_recorded_failures,
    record_failure,
    run_hydra_app,
    running_hydra_job,
    running_sweep_job,
)
from speech.cli.process import (
    SIGNAL_STATUS_BASE,
    reusing_freed_memory,
    run_command,
    sharing_the_cores,
)
from speech.cluster import get_process_rank
from speech.config.composing import compose_config, create_config_loader, find_user_config_dir
from speech.config.loading import convert_composed_config, load_config
from speech.config.mistakes import translate_hydra_errors
from speech.config.overrides import (
    asks_to_resume,
    format_evaluate_command,
    format_resume_command,
    get_key,
    has_key,
    prepare_overrides,
    shorten_path,
)
from speech.errors import Interrupted, naming_settings, require
from speech.model.run_folder import RunFolder, has_finished
from speech.training.settings import SETTING_NAMES, TrainConfig

if TYPE_CHECKING:
    from speech.training.train import Run

# The user may repeat the sweep's original command. Arguments that start with these only set up the
# sweep, and are ignored.
_SWEEP_SETUP_PREFIXES = (*SWEEP_FLAGS, "hydra.mode", "hydra.sweep", "hydra/sweeper")

logger = logging.getLogger(__name__)


class _SweepJob(NamedTuple):
    """A run that a resumed sweep must resume or start."""

    folder: Path
    config: TrainConfig


def main(arguments: list[str]) -> int:
    """Start or resume a run or a sweep, and return the exit status."""
    if asks_to_resume(arguments):
        return run_command(lambda: _resume(arguments), HYDRA_SETTING_NAMES)
    return run_command(lambda: run_hydra_app("train", train_job, arguments), HYDRA_SETTING_NAMES)


def train_job(composed: DictConfig) -> float:
    """Train one new run, and return its best dev phone error rate (PER) in percent.

    Hydra calls this with the config that it has composed: once, or for each job of a sweep. A
    sweeper such as Optuna minimises the returned value.
    """
    with running_hydra_job("train") as job:
        config = convert_composed_config(composed, job.hydra_config)
        return _train_and_print(config, job.folder, job.sweep_folder)
    # Reached only if a job of a sweep fails, as the `with` block then suppresses the error.
    return FAILED_JOB_SCORE


def _train_and_print(
    config: TrainConfig, folder: Path | None = None, sweep_folder: Path | None = None
) -> float:
    """Train, print the result and the command that evaluates it, and return the best dev PER.

    With `folder=None`, `train` chooses the run's folder. If a signal stops training, this logs the
    command that resumes the run, or the whole sweep in `sweep_folder`, and raises SystemExit.
    """
    from speech.training.train import train

    is_main_process = get_process_rank() == 0
    try:
        with reusing_freed_memory(), sharing_the_cores():
            run = train(config, folder)
    except Interrupted as interruption:  # The run has been saved.
        if not is_main_process:
            # torchrun kills the main process once another fails, perhaps before it has printed.
            raise SystemExit(0) from None
        resume_command = format_resume_command(sweep_folder or interruption.folder)
        logger.info("Go on with:\n  %s", resume_command)
        raise SystemExit(SIGNAL_STATUS_BASE + interruption.signal) from None
    if is_main_process:
        _print_result(run, config)
    return run.dev.per


def _print_result(run: "Run", config: TrainConfig) -> None:
    """Print the best dev score, and the command that scores that checkpoint on the test split."""
    from speech.evaluation.results import format_headline

    if not run.trained:  # The resumed run had no steps left.
        limit = "trainer.max_steps" if config.trainer.max_steps else "trainer.max_epochs"
        print(f"This run has finished. To extend it: {format_resume_command(run.folder)} {limit}=N")
    print(f"Best, at epoch {run.dev.epoch}: {format_headline(run.dev)}")
    evaluate_command = format_evaluate_command(RunFolder(run.folder).best, config.plugins)
    print(f"Evaluate it with:\n  {evaluate_command}", flush=True)


# ---- Resuming a run or a sweep ----


def _resume(arguments: list[str]) -> None:
    """Resume the run or the sweep that `resume=` names.

    The settings come from that folder and not from conf/, so no Hydra application is started.
    """
    from speech.config.sweep import find_sweep_to_resume

    with translate_hydra_errors("train", arguments), naming_settings(SETTING_NAMES):
        sweep_folder = find_sweep_to_resume(arguments)
        if sweep_folder is not None:
            _resume_sweep(sweep_folder, arguments)
            return
    require(
        not asks_for_sweep(arguments),
        "resume takes one folder, of a run or of a sweep, so leave out -m.",
    )
    _train_and_print(load_config(*arguments))


def _resume_sweep(sweep_folder: Path, arguments: Sequence[str]) -> None:
    """Resume the stopped runs of a sweep, and start the jobs that never began.

    A change in `arguments` applies to every job. If any job refuses it, none is run.
    speech/config/sweep.py finds the jobs and their settings. By default they run one at a time in
    this process. With `hydra/launcher=NAME`, that launcher runs them, for example on a cluster.
    """
    from speech.config.sweep import Sweep

    sweep = Sweep(sweep_folder)
    launcher_overrides, setting_overrides = _split_sweep_arguments(arguments)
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
            jobs.append(_SweepJob(folder, sweep.build_job_config(folder, settings, changes)))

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
        _launch_sweep_jobs(jobs, sweep_folder, launcher_overrides)
    raise_recorded_failures(sweep_folder)
    print(f"The sweep has finished. Score it with:\n  {format_evaluate_command(sweep_folder)}")


def _split_sweep_arguments(arguments: Sequence[str]) -> tuple[list[str], list[str]]:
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


def _launch_sweep_jobs(
    jobs: list[_SweepJob], sweep_folder: Path, launcher_overrides: list[str]
) -> None:
    """Run the jobs through a Hydra launcher, and wait for them.

    The launcher is called directly, because a sweeper would write over the sweep's multirun.yaml.
    """
    # Each `_SweepJob` holds its own folder, so Hydra must not make one for it.
    overrides = [*launcher_overrides, f"hydra.sweep.dir={sweep_folder}", "hydra.sweep.subdir=."]
    config_dir = find_user_config_dir()
    launcher_config = compose_config(prepare_overrides("train", overrides), config_dir)
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(create_config_loader(config_dir), Callbacks(launcher_config)),
        task_function=partial(_run_sweep_job, jobs, sweep_folder),
        config=launcher_config,
    )
    # A job needs no overrides, as it finds its config by its number.
    launcher.launch(job_overrides=[[] for _ in jobs], initial_job_idx=0)


def _run_sweep_job(jobs: list[_SweepJob], sweep_folder: Path, _composed: DictConfig) -> float:
    """Train the job whose number the launcher has set, and return its best dev PER."""
    job = jobs[HydraConfig.get().job.num]
    with running_sweep_job(
        "train", job.folder, sweep_folder, job.folder.name, job.config.overrides
    ):
        return _train_and_print(job.config, job.folder, sweep_folder)
    # Reached only if the job fails, as the `with` block then suppresses the error.
    return FAILED_JOB_SCORE
