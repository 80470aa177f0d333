"""Read a sweep's folder: which jobs it has, and the settings with which each job continues.

A sweep is a command such as `train.py -m seed=1,2`. Each combination of values is one job.

A job that has begun is resumed like any run (see resume.py). A job that never began has no folder
yet, so its settings are composed again, from the overrides in the sweep's multirun.yaml and the
files in conf/ as they are now. speech/cli/train.py launches the jobs.

Hydra writes multirun.yaml, which this file calls the sweep's plan. The plan also names a launcher
and callbacks. They are never imported, as the folder may be someone else's or from an old version.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf

from speech.config.composing import (
    CONFIG_DIR_PROVIDER,
    compose_config,
    create_config_loader,
    find_user_config_dir,
    to_plain_settings,
)
from speech.config.loading import build_train_config
from speech.config.mistakes import translate_hydra_errors
from speech.config.overrides import get_key, prepare_overrides
from speech.config.resume import (
    build_resumed_config,
    is_changeable_on_resume,
    parse_changes,
    read_config_yaml,
    read_run_settings,
    require_trusted_plugins,
)
from speech.errors import TrainingError, require
from speech.files import expand_path, read_text
from speech.model.run_folder import RunFolder, find_runs
from speech.training.settings import TrainConfig

PLAN_FILE_NAME = "multirun.yaml"
_DEFAULT_SUBDIR_PATTERN = "${hydra.job.num}"
# The settings inside a group that may hold a relative path, as (group, key).
_GROUP_PATH_SETTINGS = (
    ("data", "root"),
    ("data", "dictionary"),
    ("data", "phones"),
    ("features", "encoder"),
)


@dataclass(frozen=True)
class SweepPlan:
    """The jobs of a grid search, as Hydra's basic sweeper recorded them in multirun.yaml.

    Other sweepers, such as Optuna's, choose each job as they go, and leave no plan.
    """

    command_overrides: list[str]  # From the command that started the sweep, as in `seed=1,2`.
    job_overrides: list[list[str]]  # One list for each job, in the order of the job numbers.
    subdir_pattern: str  # `hydra.sweep.subdir`, which names each job's folder.
    launcher: str  # The choice of `hydra/launcher`. "basic" runs one job at a time.
    working_dir: Path  # The folder in which the sweep was started.
    config_dir: Path | None  # The user's folder of YAML files.

    def compose_job_config(self, overrides: Sequence[str]) -> DictConfig:
        """Return the composed config of the job that has these overrides."""
        with translate_hydra_errors("train", overrides):
            return compose_config(prepare_overrides("train", overrides), self.config_dir)

    def resolve_folder_name(self, job_number: int) -> str:
        """Return the name that Hydra gives to a job's folder."""
        if self.subdir_pattern == _DEFAULT_SUBDIR_PATTERN:  # Composing is slow, so avoid it.
            return str(job_number)
        overrides = self.job_overrides[job_number]
        composed = self.compose_job_config(overrides)
        composed.hydra.job.num = job_number
        composed.hydra.job.id = str(job_number)
        # ${hydra:KEY} works only inside a running job. ${hydra.KEY} reads the same key from here.
        composed.hydra.sweep.subdir = self.subdir_pattern.replace("${hydra:", "${hydra.")
        with translate_hydra_errors("train", overrides):
            return str(OmegaConf.select(composed, "hydra.sweep.subdir"))

    def locate_path(self, path: str | None) -> str | None:
        """Return `path` joined to the folder in which the sweep was started.

        A value that does not exist there, such as a Hugging Face id, is returned unchanged.
        """
        if path and (self.working_dir / path).exists():
            return str(self.working_dir / path)
        return path


class Sweep:
    """The folder of a training sweep.

    Attributes:
        plan: The list of its jobs, or None if it has none.
        runs: The jobs that have begun, whether or not they have finished.
        waiting_jobs: The overrides of each job that has not begun, by the folder that it will get.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.plan = _read_plan(path / PLAN_FILE_NAME)
        self.runs = find_runs(path)
        self.waiting_jobs = _find_waiting_jobs(path, self.plan) if self.plan else {}

    def select_changes(self, overrides: Sequence[str]) -> list[str]:
        """Return the user's overrides that must be applied to every job, prepared for Hydra.

        The user may repeat the sweep's original command with `resume=` added, so repeated
        overrides are dropped. The exception is a single value for a setting that may change on
        resume, because an earlier resume may have given that setting another value.
        """
        original_overrides = self.plan.command_overrides if self.plan else []
        originals_without_plus = {override.lstrip("+") for override in original_overrides}
        # The plan holds overrides that were prepared for a sweep, so compare them in that form.
        prepared_overrides = prepare_overrides("train", overrides, is_sweep=True)
        changes = []
        for override, prepared in zip(overrides, prepared_overrides, strict=True):
            is_new = prepared.lstrip("+") not in originals_without_plus
            if is_new or (is_changeable_on_resume(get_key(override)) and not _is_swept(prepared)):
                changes.append(override)
        return prepare_overrides("train", changes)

    def read_job_settings(self, folder: Path) -> dict[str, Any]:
        """Return the settings of the job in `folder`, whether or not it has begun."""
        if self.plan and folder in self.waiting_jobs:
            return self._compose_job_settings(self.plan, self.waiting_jobs[folder])
        return read_run_settings(RunFolder(folder))

    def build_job_config(
        self, folder: Path, settings: dict[str, Any], overrides: Sequence[str]
    ) -> TrainConfig:
        """Return the config with which a job continues: its `settings`, changed by `overrides`.

        Its plugins are trusted if the user named them for any run of this sweep.
        """
        changes = parse_changes(overrides)
        if "plugins" not in changes:
            require_trusted_plugins(settings["plugins"], self.runs, self.path)
        return build_resumed_config(folder, settings, changes, overrides)

    def _compose_job_settings(self, plan: SweepPlan, overrides: list[str]) -> dict[str, Any]:
        """Return the settings that a waiting job would have had when the sweep was started."""
        composed = plan.compose_job_config(overrides)
        settings = to_plain_settings(composed)
        settings["init_from"] = plan.locate_path(settings["init_from"])
        for group, key in _GROUP_PATH_SETTINGS:
            settings[group][key] = plan.locate_path(settings[group][key])
        # Runs record their plugins as resolved paths, and only the same paths are trusted.
        plugins = [plan.locate_path(plugin) or plugin for plugin in settings["plugins"]]
        settings["plugins"] = [str(expand_path(plugin).resolve()) for plugin in plugins]
        if not settings["data"]["root"]:
            settings["data"]["root"] = self._find_corpus_of_similar_run(overrides)
        config = build_train_config(settings, composed.hydra)
        return {**config.record(), "overrides": config.overrides}

    def _find_corpus_of_similar_run(self, overrides: Sequence[str]) -> str | None:
        """Return the `data.root` of a run of this sweep with the same data overrides, if any.

        Without a `data.root`, training searches for a corpus. From another working folder, or with
        another $TIMIT_ROOT, it might find a different one than the sweep's other runs did.
        """
        data_overrides = _select_data_overrides(overrides)
        for run in self.runs:
            run_settings = read_config_yaml(run)
            root = run_settings.get("data", {}).get("root")
            run_data_overrides = _select_data_overrides(run_settings.get("overrides", []))
            if run_data_overrides == data_overrides and root and Path(root).is_dir():
                return str(root)
        return None


def find_sweep_to_resume(arguments: Sequence[str]) -> Path | None:
    """Return the folder that `resume=` names if it holds a sweep, and otherwise None."""
    resume_overrides = [argument for argument in arguments if get_key(argument) == "resume"]
    changes = parse_changes(prepare_overrides("train", resume_overrides))
    path = expand_path(str(changes["resume"])).resolve()
    # A sweep without a plan is recognised by the folder of its first job.
    has_jobs = (path / PLAN_FILE_NAME).is_file() or (path / "0").is_dir()
    if has_jobs and not RunFolder(path).has_begun:
        return path
    return None


def _read_plan(file: Path) -> SweepPlan | None:
    """Return the plan in a multirun.yaml, or None if it is absent or evaluate.py wrote it."""
    if not file.is_file():
        return None
    try:
        hydra_settings = yaml.safe_load(read_text(file))["hydra"]
        if hydra_settings["job"]["config_name"] != "train":
            return None
        runtime = hydra_settings["runtime"]
        config_dir = _find_recorded_config_dir(runtime["config_sources"])
        return SweepPlan(
            command_overrides=hydra_settings["overrides"]["task"],
            job_overrides=_expand_grid(hydra_settings, config_dir),
            subdir_pattern=hydra_settings["sweep"]["subdir"],
            launcher=runtime["choices"]["hydra/launcher"],
            working_dir=Path(runtime["cwd"]),
            config_dir=config_dir,
        )
    except (yaml.YAMLError, HydraException, AttributeError, KeyError, TypeError) as error:
        raise TrainingError(
            f"{file}: damaged. Restore it, or delete it to go on with only the runs that began."
        ) from error


def _find_recorded_config_dir(config_sources: Sequence[dict[str, str]]) -> Path | None:
    """Return the user's config folder that the sweep recorded. If it is gone, try ./conf."""
    for source in config_sources:
        if source["provider"] == CONFIG_DIR_PROVIDER and Path(source["path"]).is_dir():
            return Path(source["path"])
    return find_user_config_dir()


def _expand_grid(hydra_settings: dict[str, Any], config_dir: Path | None) -> list[list[str]]:
    """Return the overrides of each job, in the order in which Hydra numbers the jobs."""
    yaml_sweep_params = hydra_settings["sweeper"]["params"] or {}
    override_texts = [f"{key}={values}" for key, values in yaml_sweep_params.items()]
    override_texts += hydra_settings["overrides"]["task"]
    # The loader lets the parser expand `model=glob(*)`.
    parsed = OverridesParser.create(create_config_loader(config_dir)).parse_overrides(
        override_texts
    )
    # An override such as `hydra.searchpath` could make Hydra import code.
    setting_overrides = [override for override in parsed if not override.is_hydra_override()]
    # Without a maximum size, Hydra returns all the jobs in one batch.
    (jobs,) = BasicSweeper.split_arguments(setting_overrides, max_batch_size=None)
    return jobs


def _find_waiting_jobs(sweep_folder: Path, plan: SweepPlan) -> dict[Path, list[str]]:
    """Return the overrides of each planned job that has not begun, by its folder."""
    waiting_jobs = {}
    for job_number, overrides in enumerate(plan.job_overrides):
        folder = sweep_folder / plan.resolve_folder_name(job_number)
        require(
            folder.resolve().is_relative_to(sweep_folder.resolve()),
            f"{sweep_folder / PLAN_FILE_NAME}: puts a job outside the sweep. "
            "Resume each run alone.",
        )
        if not RunFolder(folder).has_begun:
            waiting_jobs[folder] = overrides
    return waiting_jobs


def _select_data_overrides(overrides: Sequence[str]) -> list[str]:
    """Return the overrides that can decide which corpus a run reads."""
    groups = ("data", "experiment")
    return [override for override in overrides if get_key(override).partition(".")[0] in groups]


def _is_swept(override: str) -> bool:
    """Return whether an override gives several values, as `seed=1,2` does."""
    return OverridesParser.create().parse_override(override).is_sweep_override()
