"""`speech train resume=SWEEP_DIR`: run the jobs of a sweep that have not finished.

speech/config/sweep.py finds the jobs and their settings. By default they run one at a time in this
process. With `hydra/launcher=NAME`, that Hydra launcher runs them, for example on a cluster.

`speech evaluate SWEEP_DIR`: score every finished run under a folder, and compare them.
"""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from speech.cli.hydra_app import (
    FAILED_JOB_SCORE,
    SWEEP_FLAGS,
    clear_failures,
    raise_recorded_failures,
    record_failure,
    running_sweep_job,
)
from speech.cli.report import print_tables, warn_of_omitted_runs
from speech.cli.train import train_and_print
from speech.config.composing import compose_config, create_config_loader, find_user_config_dir
from speech.config.overrides import (
    format_evaluate_command,
    format_resume_command,
    get_key,
    has_key,
    prepare_overrides,
    shorten_path,
)
from speech.config.sweep import Sweep
from speech.errors import CheckpointError, SpeechError, require, setting
from speech.evaluation.evaluate import evaluate
from speech.evaluation.results import format_headline
from speech.evaluation.settings import EvaluateConfig
from speech.files import expand_path
from speech.model.checkpoint import find_checkpoint
from speech.model.run_folder import find_runs, has_finished
from speech.plain_data import from_plain_data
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


def is_folder_of_runs(checkpoint: object) -> bool:
    """Return whether the setting `checkpoint` names a folder of runs, and not a single run."""
    if not isinstance(checkpoint, str) or not expand_path(checkpoint).is_dir():
        return False
    try:
        find_checkpoint(checkpoint)
    except CheckpointError:
        return bool(find_runs(expand_path(checkpoint)))
    return False


def evaluate_sweep(settings: dict[str, Any], output_folder: Path) -> float:
    """Score each finished run under `settings["checkpoint"]`, and return the lowest PER (%).

    The results go into `output_folder`, which gets the same subfolders as the sweep. If a run
    cannot be scored, the others still are, and the error is raised after their table is printed.
    """
    from_plain_data(EvaluateConfig, settings)  # Report a bad setting once, and not for each run.
    sweep_folder = expand_path(settings["checkpoint"]).resolve()
    require(
        output_folder.resolve() != sweep_folder,
        f"{sweep_folder}: its results would be overwritten. Choose another {setting('folder')}.",
    )
    run_folders = _find_finished_runs(sweep_folder)

    clear_failures(output_folder)
    all_results = []
    for run_folder in run_folders:
        results_folder = output_folder / run_folder.relative_to(sweep_folder)
        run_settings = {**settings, "checkpoint": run_folder}
        try:
            results = evaluate(folder=results_folder, **run_settings)
        except SpeechError as error:
            record_failure(error, "evaluate", results_folder, output_folder)
        else:
            logger.info("%s: %s\n", shorten_path(run_folder), format_headline(results))
            all_results.append(results)

    if all_results:
        print_tables(all_results)
        logger.info(
            "For this table again, or as Markdown or CSV: speech report %s",
            shorten_path(output_folder),
        )
    raise_recorded_failures(output_folder)
    return min(results.per for results in all_results)


def _find_finished_runs(sweep_folder: Path) -> list[Path]:
    """Return the folders of the finished runs, and warn of the others. Raise if none finished."""
    finished_folders = []
    unfinished_folders = []
    for run in find_runs(sweep_folder):
        if has_finished(run):
            finished_folders.append(run.path)
        else:
            unfinished_folders.append(run.path)
    warn_of_omitted_runs(unfinished_folders, [sweep_folder])
    if not finished_folders:
        raise SpeechError(
            f"{sweep_folder}: none of its runs has finished. "
            f"Go on with: {format_resume_command(sweep_folder)}"
        )
    return finished_folders
