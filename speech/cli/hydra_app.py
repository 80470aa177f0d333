"""Run `train` or `evaluate` as a Hydra application: one job, or a sweep of jobs with `-m`.

Hydra parses the arguments, composes each job's config, and calls a job function with it. This file
works around the following behaviour of Hydra, which no option changes:

- It reads its arguments from `sys.argv`.
- It prints a banner and a traceback for any error of a job.
- It ends a sweep at the first job that fails.
- It names an output folder after the current time, in whole seconds. So two runs that start
  together would share a folder, and the processes of one torchrun job might each make their own.

Here a sweep continues after a job has failed, and reports all the failures at its end. Its jobs may
run in other processes or on other machines. So each one records its failure in a file in the
sweep's folder, and the process that launched them reads that file at the end.
"""

import logging
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from speech.cluster import get_process_rank
from speech.config.composing import CONF_DIR, find_user_config_dir, register_defaults
from speech.config.mistakes import check_sweep_option_names, translate_hydra_errors
from speech.config.overrides import has_key, prepare_overrides
from speech.errors import SpeechError, naming_settings
from speech.files import make_timestamped_path
from speech.logs import console_log

SWEEP_FLAGS = ("-m", "--multirun")
# The argument `folder` of `train` and `evaluate` has this name on their command lines.
HYDRA_SETTING_NAMES = {"folder": "hydra.run.dir"}

# What a failed job returns in place of its PER. It is the worst score, so that a sweeper such as
# Optuna continues and tries other settings.
FAILED_JOB_SCORE = math.inf
_FAILURES_FILE_NAME = "failures.log"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HydraJob:
    """The job that Hydra is running now."""

    folder: Path  # Hydra has made it already.
    sweep_folder: Path | None  # None if the job is not part of a sweep.
    hydra_config: DictConfig  # Hydra's own settings, which list the overrides and the choices.


class _WrappedError(BaseException):
    """Wraps an error so that Hydra does not catch it. `run_hydra_app` unwraps it.

    Hydra catches every Exception of a job or a callback, but not a BaseException.
    """

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


def asks_for_sweep(arguments: Sequence[str]) -> bool:
    """Return whether the arguments tell Hydra to run a sweep."""
    return any(argument in (*SWEEP_FLAGS, "hydra.mode=MULTIRUN") for argument in arguments)


def run_hydra_app(
    command: str, job_function: Callable[[DictConfig], float], arguments: Sequence[str]
) -> None:
    """Let Hydra compose conf/COMMAND.yaml with `arguments`, and call `job_function` for each job.

    `job_function` must do its work inside `running_hydra_job`. It must be defined at the top level
    of a module, because a launcher may send it to another process.
    """
    register_defaults(command)
    hydra_arguments = _build_hydra_arguments(command, arguments)
    app = hydra.main(str(CONF_DIR), config_name=command, version_base="1.3")(job_function)
    with translate_hydra_errors(command, arguments), _passing_arguments_to_hydra(hydra_arguments):
        try:
            app()
        except _WrappedError as wrapper:
            raise wrapper.error from wrapper.error.__cause__


@contextmanager
def running_hydra_job(command: str) -> Iterator[HydraJob]:
    """Yield the running job, and handle any error of the `with` block.

    For a single job, `run_hydra_app` raises the error. In a sweep, the error is recorded and
    suppressed, so the code after the block runs, and the other jobs go on.
    """
    hydra_config = cast(DictConfig, HydraConfig.get())
    folder = Path(hydra_config.runtime.output_dir)
    if hydra_config.mode == RunMode.MULTIRUN:
        sweep_folder = Path(hydra_config.sweep.dir)
        job_name = str(hydra_config.job.num)
        with running_sweep_job(
            command, folder, sweep_folder, job_name, hydra_config.overrides.task
        ):
            yield HydraJob(folder, sweep_folder, hydra_config)
        return
    try:
        yield HydraJob(folder, None, hydra_config)
    except Exception as error:
        with suppress(OSError):  # The folder is removed only if it is still empty.
            folder.rmdir()
        raise _WrappedError(error) from None


def _build_hydra_arguments(command: str, arguments: Sequence[str]) -> list[str]:
    """Return the arguments for Hydra: the user's, and a default output folder and config dir."""
    is_sweep = asks_for_sweep(arguments)
    overrides = []
    other_arguments = []
    for argument in prepare_overrides(command, arguments, is_sweep):
        if "=" in argument and not argument.startswith("-"):
            overrides.append(argument)
        else:
            other_arguments.append(argument)

    folder_key = "hydra.sweep.dir" if is_sweep else "hydra.run.dir"
    if get_process_rank() != 0:
        # This process learns the run's folder from the main process, so Hydra must make none.
        overrides.append("hydra.run.dir=.")
    elif not has_key(overrides, folder_key):
        default_folder = make_timestamped_path("multirun" if is_sweep else "outputs")
        overrides.append(f"{folder_key}={default_folder}")
    if is_sweep:
        overrides.append(f"+hydra.callbacks.sweep._target_={__name__}.{SweepCallback.__name__}")

    has_config_dir_flag = any(
        argument.startswith(("--config-dir", "-cd")) for argument in arguments
    )
    user_config_dir = find_user_config_dir()
    if user_config_dir is not None and not has_config_dir_flag:
        other_arguments.append(f"--config-dir={user_config_dir}")

    # Hydra's argparse parser needs all the overrides together, with no flag between them.
    return [*overrides, *other_arguments]


@contextmanager
def _passing_arguments_to_hydra(arguments: Sequence[str]) -> Iterator[None]:
    """In the block, put `arguments` in `sys.argv`, and make Hydra raise errors, not print them."""
    original_argv = sys.argv
    original_full_error = os.environ.get("HYDRA_FULL_ERROR")
    sys.argv = [original_argv[0], *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    try:
        yield
    finally:
        sys.argv = original_argv
        if original_full_error is None:
            del os.environ["HYDRA_FULL_ERROR"]
        else:
            os.environ["HYDRA_FULL_ERROR"] = original_full_error


# ---- Failed jobs in a sweep ----


@contextmanager
def running_sweep_job(
    command: str, job_folder: Path, sweep_folder: Path, job_name: str, overrides: Sequence[str]
) -> Iterator[None]:
    """Log the start of a sweep's job, and record and suppress any error of the `with` block."""
    # The log is set up again, because a launcher may have started a new process for this job.
    with console_log(), naming_settings({"folder": "hydra.sweep.dir"}):
        logger.info("\nJob %s: %s", job_name, " ".join(overrides))
        try:
            yield
        except Exception as error:
            record_failure(error, command, job_folder, sweep_folder)


def record_failure(error: Exception, command: str, job_folder: Path, sweep_folder: Path) -> None:
    """Log why a job failed, and add it to the sweep's list of failures."""
    # A SpeechError explains itself. Any other error is a bug, and needs its traceback.
    unexpected_error = None if isinstance(error, SpeechError) else error
    logger.error("Job %s failed: %s", job_folder.name, error, exc_info=unexpected_error)
    job_folder.mkdir(parents=True, exist_ok=True)
    if not any(job_folder.iterdir()):  # The job failed before it could open a log of its own.
        (job_folder / f"{command}.log").write_text(f"Failed: {error}\n", encoding="utf-8")
    with (sweep_folder / _FAILURES_FILE_NAME).open("a", encoding="utf-8") as failures_file:
        failures_file.write(f"{job_folder}: {error}\n")


def clear_failures(sweep_folder: Path) -> None:
    """Delete the failures that an earlier command recorded in this folder."""
    (sweep_folder / _FAILURES_FILE_NAME).unlink(missing_ok=True)


def raise_recorded_failures(sweep_folder: Path) -> None:
    """Raise a SpeechError that lists the failed jobs, if there are any."""
    failures_file = sweep_folder / _FAILURES_FILE_NAME
    if failures_file.is_file():
        failures = failures_file.read_text(encoding="utf-8").rstrip()
        raise SpeechError(f"The sweep had failures, listed in {failures_file}:\n{failures}")


class SweepCallback(Callback):
    """The Hydra callback that checks a sweep before its first job, and reports after its last.

    Hydra writes this class's import path into the sweep's multirun.yaml.
    """

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        """Refuse a misspelt option, and delete any failures recorded earlier in this folder."""
        if config.hydra.job.config_name == "train":
            with _hiding_errors_from_hydra():
                check_sweep_option_names(config, GlobalHydra.instance().config_loader())
        clear_failures(Path(config.hydra.sweep.dir))

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        """Make the command fail if any job has failed."""
        with _hiding_errors_from_hydra():
            raise_recorded_failures(Path(config.hydra.sweep.dir))


@contextmanager
def _hiding_errors_from_hydra() -> Iterator[None]:
    """Let a user's mistake end the command. Hydra turns a callback's errors into warnings."""
    try:
        yield
    except (SpeechError, HydraException) as error:
        raise _WrappedError(error) from None
