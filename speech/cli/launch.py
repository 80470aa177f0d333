"""Starting `train` and `evaluate` through Hydra, as one run or as a sweep."""

import contextlib
import logging
import os
import re
import secrets
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from speech.cli.loading import import_command
from speech.cli.logs import console_log
from speech.cli.overrides import key_of, quote_paths
from speech.errors import ConfigError, SpeechError, require, suggest
from speech.records import flatten
from speech.training.launcher import launched_rank

_PACKAGE = Path(__file__).parent.parent
# A checkout has conf/ beside the package, and a wheel has it inside.
CONF_DIR = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

logger = logging.getLogger(__name__)


def launch(command: str, arguments: list[str]) -> None:
    sweeping = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    arguments = [quote_paths(argument, sweeping) for argument in arguments]
    if command == "evaluate":
        if launched_rank():  # One process evaluates.
            return
        # Hydra would look for the training group of that name.
        arguments = [re.sub("^decoder=", "decoder.kind=", argument) for argument in arguments]
    try:
        if command == "train" and any(re.match("resume=(?!null$)", a) for a in arguments):
            require(not sweeping, "resume takes one run folder, so leave out -m.")
            import_command("resume").resume(arguments)
            return
        with _hydra_arguments(_with_defaults(arguments, sweeping)):
            job = {"train": train_job, "evaluate": evaluate_job}[command]
            hydra.main(str(CONF_DIR), command, version_base="1.3")(job)()
    except (HydraException, OmegaConfBaseException) as error:
        raise ConfigError(_explain(error, command)) from error


def train_job(config: DictConfig) -> float:
    """Returns the best dev PER, which Hydra's sweepers minimise."""
    return _run_job("train", config)


def evaluate_job(config: DictConfig) -> float:
    return _run_job("evaluate", config)


def _run_job(command: str, config: DictConfig) -> float:
    runtime = HydraConfig.get()
    folder, in_sweep = Path(runtime.runtime.output_dir), runtime.mode == RunMode.MULTIRUN
    overrides = list(runtime.overrides.task)
    with console_log():
        if in_sweep:
            logger.info("\nJob %s: %s", runtime.job.num, " ".join(overrides))
        try:
            values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
            run = getattr(import_command(command), command)
            return run(cast(dict[str, Any], values), folder, overrides)
        except Exception as error:
            if in_sweep:
                logger.error("Job %s failed: %s", runtime.job.num, error)
                if not any(folder.iterdir()):
                    (folder / f"{command}.log").write_text(f"Failed: {error}\n", encoding="utf-8")
            else:
                with contextlib.suppress(OSError):  # Hydra made it, and it may still be empty.
                    folder.rmdir()
            if in_sweep and isinstance(error, SpeechError):
                raise SpeechError(
                    f"The sweep had failures. The first, in {folder}: {error}"
                ) from None
            raise


def _with_defaults(arguments: list[str], sweeping: bool) -> list[str]:
    flags = []
    own = Path("conf").resolve()
    named = any(argument.startswith(("--config-dir", "-cd")) for argument in arguments)
    if own.is_dir() and own != CONF_DIR.resolve() and not named:
        flags = [f"--config-dir={own}"]
    # argparse wants the overrides side by side, so ours go with the user's.
    key = "hydra.sweep.dir" if sweeping else "hydra.run.dir"
    overrides = [a for a in arguments if "=" in a and not a.startswith("-")]
    others = [argument for argument in arguments if argument not in overrides]
    if launched_rank():
        overrides.append("hydra.run.dir=.")  # These ranks learn the folder from the first.
    elif key not in map(key_of, overrides):
        # The suffix keeps apart runs that start in the same second.
        name = f"{time.strftime('%Y-%m-%d/%H-%M-%S')}-{secrets.token_hex(2)}"
        overrides.append(f"{key}={'multirun' if sweeping else 'outputs'}/{name}")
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


def _explain(error: Exception, command: str) -> str:
    message = str(error).split("Config search path")[0].strip()
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return f"{group}={choice} does not exist. Choose from: {', '.join(error.options)}."
    if unknown := re.match(r"Could not override '([^']+)'\.\nTo append", message):
        known = set(flatten(OmegaConf.to_container(OmegaConf.load(CONF_DIR / f"{command}.yaml"))))
        for file in CONF_DIR.glob("*/*.yaml") if command == "train" else ():
            prefix = "" if "_global_" in file.read_text() else f"{file.parent.name}."
            known |= {
                file.parent.name,
                *flatten(OmegaConf.to_container(OmegaConf.load(file)), prefix),
            }
        if unknown[1] in known:
            return f"{unknown[1]} is not a setting of the chosen {unknown[1].split('.')[0]}."
        names = (key for key in known if not re.search("^hydra|defaults$", key))
        return f"{unknown[1]} is not a setting. {suggest(unknown[1], names)}"
    return message
