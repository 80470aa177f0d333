"""A sweep's folder: which jobs it has, and the settings with which each goes on.

Hydra's multirun.yaml is only read as data. Its launcher and callbacks name code, and are not used.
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
    compose,
    config_loader,
    explaining_hydra,
    own_config_dir,
    plain,
    prepare,
)
from speech.config.loading import typed_config
from speech.config.overrides import key_of
from speech.config.resume import (
    changed,
    parse_changes,
    require_named,
    run_settings,
    written_settings,
)
from speech.errors import TrainingError, require
from speech.evaluation.settings import normalise_setting_key
from speech.files import expand_path, read_text
from speech.model.run_folder import RunFolder, find_runs
from speech.training.settings import CHANGEABLE_ON_RESUME, TrainConfig

PLAN = "multirun.yaml"
_BY_NUMBER = "${hydra.job.num}"
_PATHS = (("data", "root"), ("data", "dictionary"), ("data", "phones"), ("features", "encoder"))


@dataclass(frozen=True)
class Plan:
    """What Hydra's own sweeper was told. Others choose jobs as they go, and leave no plan."""

    typed: list[str]
    jobs: list[list[str]]  # the overrides of each
    subfolder: str
    launcher: str
    started_in: Path
    config_dir: Path | None

    @classmethod
    def read(cls, file: Path) -> "Plan | None":
        if not file.is_file():
            return None
        try:
            hydra = yaml.safe_load(read_text(file))["hydra"]
            if hydra["job"]["config_name"] != "train":
                return None
            runtime, typed = hydra["runtime"], hydra["overrides"]["task"]
            sources = runtime["config_sources"]
            named = (Path(own["path"]) for own in sources if own["provider"] == "command-line")
            config_dir = next(filter(Path.is_dir, named), None) or own_config_dir()
            listed = [f"{key}={value}" for key, value in (hydra["sweeper"]["params"] or {}).items()]
            parser = OverridesParser.create(config_loader(config_dir))  # for glob(*)
            own = [o for o in parser.parse_overrides(listed + typed) if not o.is_hydra_override()]
            (jobs,) = BasicSweeper.split_arguments(own, None)
            subfolder, launcher = hydra["sweep"]["subdir"], runtime["choices"]["hydra/launcher"]
            return cls(typed, jobs, subfolder, launcher, Path(runtime["cwd"]), config_dir)
        except (yaml.YAMLError, HydraException, AttributeError, KeyError, TypeError) as error:
            raise TrainingError(
                f"{file}: damaged. Restore it, or delete it to go on with only the runs that began."
            ) from error

    def compose(self, overrides: Sequence[str]) -> DictConfig:
        with explaining_hydra("train"):
            return compose(prepare("train", overrides), self.config_dir)

    def folder_name(self, number: int) -> str:
        if self.subfolder == _BY_NUMBER:
            return str(number)
        config = self.compose(self.jobs[number])
        config.hydra.job.num, config.hydra.job.id = number, str(number)
        config.hydra.sweep.subdir = self.subfolder.replace("${hydra:", "${hydra.")
        with explaining_hydra("train"):
            return str(OmegaConf.select(config, "hydra.sweep.subdir"))


class Sweep:
    """`runs` have begun. `waiting` holds the folder and the overrides of each job that has not."""

    def __init__(self, path: Path) -> None:
        self.path, self.plan = path, Plan.read(path / PLAN)
        self.runs = find_runs(path)
        self.waiting: dict[Path, list[str]] = {}
        if self.plan is None:
            return
        for number, overrides in enumerate(self.plan.jobs):
            folder = path / self.plan.folder_name(number)
            inside = folder.resolve().is_relative_to(path.resolve())
            require(inside, f"{path / PLAN}: puts a job outside the sweep. Resume each run alone.")
            if not RunFolder(folder).has_begun:
                self.waiting[folder] = overrides

    def own_changes(self, arguments: Sequence[str]) -> list[str]:
        """The first command may be given again, with resume= added."""
        typed = self.plan.typed if self.plan else []
        changes = []
        for line, as_swept in zip(arguments, prepare("train", arguments, True), strict=True):
            is_free = normalise_setting_key(key_of(line)) in CHANGEABLE_ON_RESUME
            if as_swept not in typed or (is_free and not _sweeps(as_swept)):
                changes.append(line)
        return prepare("train", changes)

    def settings_of(self, folder: Path) -> dict[str, Any]:
        if folder in self.waiting:
            return self._first_settings(self.waiting[folder])
        return run_settings(RunFolder(folder))

    def config_of(self, folder: Path, values: dict[str, Any], arguments: list[str]) -> TrainConfig:
        changes = parse_changes(arguments)
        if "plugins" not in changes:
            require_named(values["plugins"], self.runs, self.path)
        return changed(values, changes, arguments, folder)

    def _first_settings(self, overrides: list[str]) -> dict[str, Any]:
        assert self.plan is not None
        started_in = self.plan.started_in

        def as_then(path: str | None) -> str | None:
            return str(started_in / path) if path and (started_in / path).exists() else path

        composed = self.plan.compose(overrides)
        values = plain(composed)
        values["init_from"] = as_then(values["init_from"])
        values["plugins"] = [
            str(expand_path(as_then(file) or file).resolve()) for file in values["plugins"]
        ]
        for group, key in _PATHS:
            values[group][key] = as_then(values[group][key])
        values["data"]["root"] = values["data"]["root"] or self._found_corpus(overrides)
        config = typed_config(values, composed.hydra)
        return {**config.record(), "overrides": config.overrides}

    def _found_corpus(self, overrides: list[str]) -> str | None:
        """Where the runs before it found theirs, as a search from here might find another."""

        def choosing(lines: Sequence[str]) -> list[str]:
            return [line for line in lines if key_of(line).split(".")[0] in ("data", "experiment")]

        for written in map(written_settings, self.runs):
            root = written.get("data", {}).get("root")
            same = choosing(written.get("overrides", [])) == choosing(overrides)
            if same and root and Path(root).is_dir():
                return str(root)
        return None


def sweep_to_resume(arguments: Sequence[str]) -> Path | None:
    """The folder that `resume=` names, if it is a sweep's."""
    named = prepare("train", [argument for argument in arguments if key_of(argument) == "resume"])
    path = expand_path(str(parse_changes(named)["resume"])).resolve()
    has_jobs = (path / PLAN).is_file() or (path / "0").is_dir()
    return path if has_jobs and not RunFolder(path).has_begun else None


def _sweeps(line: str) -> bool:
    return OverridesParser.create().parse_override(line).is_sweep_override()
