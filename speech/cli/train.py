"""One `train` or `evaluate`: call the function, and print what it returns."""

import logging
from pathlib import Path
from typing import Any

from speech.cli.process import reusing_freed_memory, sharing_the_cores
from speech.cluster import process_rank
from speech.config.overrides import command_line
from speech.errors import Interrupted
from speech.model.run_folder import RunFolder
from speech.training.settings import TrainConfig

logger = logging.getLogger(__name__)


def train_and_print(
    config: TrainConfig, folder: Path | None = None, sweep: Path | None = None
) -> float:
    """Returns the best dev PER, which Hydra's sweepers minimise."""
    from speech.evaluation.results import format_headline
    from speech.training.train import train

    try:
        with reusing_freed_memory(), sharing_the_cores():
            run = train(config, folder)
    except Interrupted as stop:
        if not process_rank():
            logger.info("Go on with:\n  %s", command_line("train", "resume", sweep or stop.folder))
        raise SystemExit(128 + stop.signal) from None
    if not process_rank():
        if not run.trained:
            limit = "max_steps" if config.trainer.max_steps else "max_epochs"
            more = command_line("train", "resume", run.folder)
            print(f"This run has finished. To extend it: {more} trainer.{limit}=N")
        command = command_line("evaluate", "checkpoint", RunFolder(run.folder).best, config.plugins)
        print(f"Best, at epoch {run.dev.epoch}: {format_headline(run.dev)}")
        print(f"Evaluate it with:\n  {command}", flush=True)
    return run.dev.per


def evaluate_and_print(settings: dict[str, Any], folder: Path) -> float:
    from speech.cli.sweep_scoring import evaluate_sweep, holds_several_runs
    from speech.evaluation.evaluate import evaluate

    with sharing_the_cores():
        if holds_several_runs(settings["checkpoint"]):
            return evaluate_sweep(settings, folder)
        results = evaluate(folder=folder, **settings)
    print(results, flush=True)
    return results.per
