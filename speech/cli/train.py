"""The command `python train.py`, which is also `speech train`.

It turns its arguments into a TrainConfig, calls `speech.training.train.train`, and prints the
result. Modules that need torch are imported inside functions, so that `--help` is quick.
"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from omegaconf import DictConfig

from speech.cli.hydra_app import (
    FAILED_JOB_SCORE,
    HYDRA_SETTING_NAMES,
    asks_for_sweep,
    run_hydra_app,
    running_hydra_job,
)
from speech.cli.process import (
    SIGNAL_STATUS_BASE,
    reusing_freed_memory,
    run_command,
    sharing_the_cores,
)
from speech.cluster import get_process_rank
from speech.config.loading import convert_composed_config, load_config
from speech.config.overrides import (
    asks_to_resume,
    format_evaluate_command,
    format_resume_command,
    translate_hydra_errors,
)
from speech.errors import Interrupted, naming_settings, require
from speech.model.run_folder import RunFolder
from speech.training.settings import SETTING_NAMES, TrainConfig

if TYPE_CHECKING:
    from speech.training.train import Run

logger = logging.getLogger(__name__)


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
        return train_and_print(config, job.folder, job.sweep_folder)
    # Reached only if a job of a sweep fails, as the `with` block then suppresses the error.
    return FAILED_JOB_SCORE


def train_and_print(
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


def _resume(arguments: list[str]) -> None:
    """Resume the run or the sweep that `resume=` names.

    The settings come from that folder and not from conf/, so no Hydra application is started.
    """
    from speech.cli.sweeps import resume_sweep
    from speech.config.sweep import find_sweep_to_resume

    with translate_hydra_errors("train", arguments), naming_settings(SETTING_NAMES):
        sweep_folder = find_sweep_to_resume(arguments)
        if sweep_folder is not None:
            resume_sweep(sweep_folder, arguments)
            return
    require(
        not asks_for_sweep(arguments),
        "resume takes one folder, of a run or of a sweep, so leave out -m.",
    )
    train_and_print(load_config(*arguments))
