"""The command `python evaluate.py`, which is also `speech evaluate`.

It turns its arguments into settings, calls `speech.evaluation.evaluate.evaluate`, and prints the
results. Modules that need torch are imported inside functions, so that `--help` is quick.
"""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from speech.cli.hydra_app import (
    FAILED_JOB_SCORE,
    HYDRA_SETTING_NAMES,
    SWEEP_FLAGS,
    run_hydra_app,
    running_hydra_job,
)
from speech.cli.process import run_command, sharing_the_cores
from speech.cluster import get_process_rank
from speech.config.composing import to_plain_settings
from speech.config.overrides import has_key
from speech.files import expand_path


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
    from speech.cli.sweeps import evaluate_sweep, is_folder_of_runs
    from speech.evaluation.evaluate import evaluate

    with sharing_the_cores():
        if is_folder_of_runs(settings["checkpoint"]):
            return evaluate_sweep(settings, folder)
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
