"""The command `python evaluate.py`, which is also `speech evaluate`.

It turns its arguments into settings, calls `speech.evaluation.evaluate.evaluate`, and prints the
results. Given a folder of runs, such as a sweep's, it scores every finished run and compares them.

Modules that need torch are imported inside functions, so that `--help` is quick.
"""

import logging
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from speech.cli.hydra_app import (
    FAILED_JOB_SCORE,
    HYDRA_SETTING_NAMES,
    SWEEP_FLAGS,
    clear_failures,
    raise_recorded_failures,
    record_failure,
    run_hydra_app,
    running_hydra_job,
)
from speech.cli.process import run_command, sharing_the_cores
from speech.cluster import get_process_rank
from speech.config.composing import to_plain_settings
from speech.config.overrides import format_resume_command, has_key, shorten_path
from speech.errors import CheckpointError, SpeechError, require, setting
from speech.evaluation.settings import EvaluateConfig
from speech.files import expand_path
from speech.model.run_folder import find_runs, has_finished
from speech.plain_data import from_plain_data

logger = logging.getLogger(__name__)


def main(arguments: list[str]) -> int:
    """Score a checkpoint, a run or all the runs of a sweep, and return the exit status."""
    if get_process_rank() != 0:  # Under torchrun, only the main process evaluates.
        return 0
    return run_command(
        lambda: run_hydra_app("evaluate", evaluate_job, _expand_shorthands(arguments)),
        HYDRA_SETTING_NAMES,
    )


def evaluate_job(composed: DictConfig) -> float:
    """Run one evaluation, and return its phone error rate (PER) in percent.

    Hydra calls this with the config that it has composed: once, or for each job of a sweep. A
    sweeper such as Optuna minimises the returned value.
    """
    with running_hydra_job("evaluate") as job:
        return _evaluate_and_print(to_plain_settings(composed), job.folder)
    # Reached only if a job of a sweep fails, as the `with` block then suppresses the error.
    return FAILED_JOB_SCORE


def _evaluate_and_print(settings: dict[str, Any], folder: Path) -> float:
    """Evaluate, write the results into `folder`, print them, and return the PER."""
    from speech.evaluation.evaluate import evaluate

    with sharing_the_cores():
        if _is_folder_of_runs(settings["checkpoint"]):
            return _evaluate_sweep(settings, folder)
        results = evaluate(folder=folder, **settings)
    print(results, flush=True)
    return results.per


def _expand_shorthands(arguments: list[str]) -> list[str]:
    """Rewrite `RUN_DIR` as `checkpoint=RUN_DIR`, and `decoder=beam` as `decoder.kind=beam`."""
    checkpoint_index = _find_positional_checkpoint(arguments)
    expanded = []
    for index, argument in enumerate(arguments):
        if index == checkpoint_index:
            argument = f"checkpoint={argument}"
        elif argument.startswith("decoder="):
            argument = "decoder.kind=" + argument.removeprefix("decoder=")
        expanded.append(argument)
    return expanded


def _find_positional_checkpoint(arguments: list[str]) -> int | None:
    """Return the index of the argument that gives the checkpoint without `checkpoint=`, if any."""
    if has_key(arguments, "checkpoint"):
        return None
    is_value_of_flag = False  # True for DIR in `--config-dir DIR`.
    for index, argument in enumerate(arguments):
        is_flag = argument.startswith("-")
        is_path = "=" not in argument or expand_path(argument).exists()
        if is_path and not is_flag and not is_value_of_flag:
            return index
        is_value_of_flag = is_flag and argument not in SWEEP_FLAGS
    return None


# ---- Scoring all the runs of a sweep ----


def _is_folder_of_runs(checkpoint: object) -> bool:
    """Return whether the setting `checkpoint` names a folder of runs, and not a single run."""
    from speech.model.checkpoint import find_checkpoint

    if not isinstance(checkpoint, str) or not expand_path(checkpoint).is_dir():
        return False
    try:
        find_checkpoint(checkpoint)
    except CheckpointError:
        return bool(find_runs(expand_path(checkpoint)))
    return False


def _evaluate_sweep(settings: dict[str, Any], output_folder: Path) -> float:
    """Score each finished run under `settings["checkpoint"]`, and return the lowest PER (%).

    The results go into `output_folder`, which gets the same subfolders as the sweep. If a run
    cannot be scored, the others still are, and the error is raised after their table is printed.
    """
    from speech.cli.report import print_tables
    from speech.evaluation.evaluate import evaluate
    from speech.evaluation.results import format_headline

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
    from speech.cli.report import warn_of_omitted_runs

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
