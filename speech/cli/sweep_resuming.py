"""`train resume=SWEEP_DIR`: the jobs that have not finished, through a launcher the user names."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hydra._internal.callbacks import Callbacks
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from speech.cli.sweep_failures import forget_failures, note_failure, raise_failures
from speech.cli.train import train_and_print
from speech.config.composing import compose, config_loader, own_config_dir, prepare
from speech.config.overrides import command_line, key_of, nearby
from speech.config.sweep import Sweep
from speech.errors import naming_settings, require
from speech.logs import console_log
from speech.model.run_folder import has_finished
from speech.training.settings import TrainConfig

_OF_THE_FIRST_COMMAND = ("-m", "--multirun", "hydra.mode", "hydra.sweep", "hydra/sweeper")

logger = logging.getLogger(__name__)


def resume_sweep(path: Path, arguments: Sequence[str]) -> None:
    sweep = Sweep(path)
    given = [a for a in arguments if not key_of(a).startswith(("resume", *_OF_THE_FIRST_COMMAND))]
    require("hydra.run.dir" not in map(key_of, given), "A resumed sweep stays in its folder.")
    for_hydra = [argument for argument in given if key_of(argument).startswith("hydra")]
    changes = sweep.own_changes([argument for argument in given if argument not in for_hydra])
    may_extend = {"trainer.max_epochs", "trainer.max_steps"} & set(map(key_of, changes))
    open_runs = [run.path for run in sweep.runs if may_extend or not has_finished(run)]
    configs, failures = {}, {}
    for folder in [*open_runs, *sweep.waiting]:
        try:
            settings = sweep.settings_of(folder)
        except Exception as error:  # The job's own fault. One in `changes` ends the command.
            failures[folder] = error
        else:
            configs[folder] = sweep.config_of(folder, settings, changes)

    counts = len(sweep.runs) - len(open_runs), len(open_runs), len(sweep.waiting)
    logger.info("Sweep %s: %d finished, %d to resume, %d to start", nearby(path), *counts)
    if sweep.plan is None:
        logger.warning("It has no list of jobs, as with Optuna, so no new ones are started.")
    elif configs and sweep.plan.launcher != "basic" and not for_hydra:
        logger.warning(
            "The jobs run here, in turn. To launch them again, add their hydra/launcher settings."
        )
    forget_failures(path)
    for folder, failure in failures.items():
        note_failure(failure, "train", folder, path)
    if configs:
        _launch(list(configs.items()), path, for_hydra)
    raise_failures(path)
    print(
        f"The sweep has finished. Score it with:\n  {command_line('evaluate', 'checkpoint', path)}"
    )


def _launch(jobs: list[tuple[Path, TrainConfig]], sweep: Path, for_hydra: list[str]) -> None:
    """With no sweeper, which would write over the plan."""
    places = [f"hydra.sweep.dir={sweep}", "hydra.sweep.subdir=."]
    config = compose(prepare("train", [*for_hydra, *places]), own_config_dir())
    launcher = Plugins.instance().instantiate_launcher(
        hydra_context=HydraContext(config_loader(own_config_dir()), Callbacks(config)),
        task_function=partial(_resume_job, jobs, sweep),
        config=config,
    )
    launcher.launch([[] for _ in jobs], initial_job_idx=0)


def _resume_job(jobs: list[tuple[Path, TrainConfig]], sweep: Path, _: DictConfig) -> float:
    folder, config = jobs[HydraConfig.get().job.num]
    with console_log(), naming_settings({"folder": "hydra.sweep.dir"}):
        logger.info("\nJob %s: %s", folder.name, " ".join(config.overrides))
        try:
            return train_and_print(config, folder, sweep)
        except Exception as error:
            return note_failure(error, "train", folder, sweep)
