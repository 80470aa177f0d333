"""Starting `train` and `evaluate` through Hydra, as one run or as a sweep.

Hydra has no options for what is patched here. It reads sys.argv, prints its own banner before any
error of a job, and gives each torchrun rank, but not each second, a folder of its own.
"""

import contextlib
import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from speech.cli.sweep_failures import forget_failures, note_failure, raise_failures
from speech.cli.train import evaluate_and_print, train_and_print
from speech.cluster import process_rank
from speech.config.composing import CONF_DIR, explaining_hydra, own_config_dir, plain, prepare
from speech.config.loading import asks_to_resume, load_config, typed_config
from speech.config.overrides import key_of
from speech.errors import SpeechError, naming_settings, require
from speech.files import expand_path, timestamped_folder
from speech.logs import console_log
from speech.training.settings import SETTING_NAMES

logger = logging.getLogger(__name__)


class _JobFailed(BaseException):
    """Carries a job's error past Hydra, which catches every Exception."""


class SweepFailures(Callback):
    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        forget_failures(Path(config.hydra.sweep.dir))

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        try:
            raise_failures(Path(config.hydra.sweep.dir))
        except SpeechError as error:
            raise _JobFailed(error) from None


def launch(command: str, arguments: list[str]) -> None:
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    if command == "train" and asks_to_resume(arguments):
        _resume(arguments, sweeping)
        return
    if command == "evaluate":
        if process_rank():  # One process evaluates.
            return
        arguments = _with_checkpoint_key(arguments)
        arguments = [re.sub("^decoder=", "decoder.kind=", argument) for argument in arguments]
    arguments = _with_defaults(prepare(command, arguments, sweeping), sweeping)
    try:
        with explaining_hydra(command), _hydra_arguments(arguments):
            job = {"train": train_job, "evaluate": evaluate_job}[command]
            hydra.main(str(CONF_DIR), command, version_base="1.3")(job)()
    except _JobFailed as failure:
        with explaining_hydra(command):
            raise failure.args[0] from failure.args[0].__cause__


def _resume(arguments: list[str], sweeping: bool) -> None:
    from speech.cli.sweep_resuming import resume_sweep  # These need torch, and --help does not.
    from speech.config.sweep import sweep_to_resume

    with explaining_hydra("train"), naming_settings(SETTING_NAMES):
        if sweep := sweep_to_resume(arguments):
            resume_sweep(sweep, arguments)
            return
    require(not sweeping, "resume takes one folder, of a run or of a sweep, so leave out -m.")
    train_and_print(load_config(*arguments))


def train_job(config: DictConfig) -> float:
    return _run_job("train", config)


def evaluate_job(config: DictConfig) -> float:
    return _run_job("evaluate", config)


def _run_job(command: str, config: DictConfig) -> float:
    runtime: Any = HydraConfig.get()
    folder = Path(runtime.runtime.output_dir)
    sweep = Path(runtime.sweep.dir) if runtime.mode == RunMode.MULTIRUN else None
    with console_log(), naming_settings({"folder": "hydra.sweep.dir"} if sweep else {}):
        if sweep:
            logger.info("\nJob %s: %s", runtime.job.num, " ".join(runtime.overrides.task))
        try:
            if command == "train":
                return train_and_print(typed_config(plain(config), runtime), folder, sweep)
            return evaluate_and_print(plain(config), folder)
        except Exception as error:
            if not sweep:
                with contextlib.suppress(OSError):  # Hydra made it, and it may still be empty.
                    folder.rmdir()
                raise _JobFailed(error) from None
            return note_failure(error, command, folder, sweep)


def _with_checkpoint_key(arguments: list[str]) -> list[str]:
    """`evaluate RUN_DIR` is `evaluate checkpoint=RUN_DIR`. A word after a flag is that flag's."""
    if "checkpoint" not in map(key_of, arguments):
        for index, (before, own) in enumerate(itertools.pairwise(["", *arguments])):
            is_path = "=" not in own or expand_path(own).exists()
            if is_path and not own.startswith("-") and not re.match(r"-(?!m$|-multirun$)", before):
                return [*arguments[:index], f"checkpoint={own}", *arguments[index + 1 :]]
    return arguments


def _with_defaults(arguments: list[str], sweeping: bool) -> list[str]:
    named = any(argument.startswith(("--config-dir", "-cd")) for argument in arguments)
    flags = [f"--config-dir={own}"] if (own := own_config_dir()) and not named else []
    # argparse wants the overrides side by side, so ours go with the user's.
    key = "hydra.sweep.dir" if sweeping else "hydra.run.dir"
    overrides = [a for a in arguments if "=" in a and not a.startswith("-")]
    others = [argument for argument in arguments if argument not in overrides]
    if process_rank():
        overrides.append("hydra.run.dir=.")  # These ranks learn the folder from the first.
    elif key not in map(key_of, overrides):
        overrides.append(f"{key}={timestamped_folder('multirun' if sweeping else 'outputs')}")
    if sweeping:
        overrides.append(f"+hydra.callbacks.failures._target_={__name__}.SweepFailures")
    return [*overrides, *others, *flags]


@contextlib.contextmanager
def _hydra_arguments(arguments: list[str]) -> Iterator[None]:
    """Hydra reads sys.argv, and prints errors itself unless this variable tells it to raise."""
    argv, full_error = sys.argv, os.environ.get("HYDRA_FULL_ERROR")
    sys.argv, os.environ["HYDRA_FULL_ERROR"] = [argv[0], *arguments], "1"
    try:
        yield
    finally:
        sys.argv = argv
        os.environ.pop("HYDRA_FULL_ERROR")
        if full_error is not None:
            os.environ["HYDRA_FULL_ERROR"] = full_error
