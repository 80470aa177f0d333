"""Find the results of several runs, and rank their systems by PER, for `speech report`.

A system is one choice of settings. Runs that differ only in their seed belong to the same system,
and their phone error rates (PERs) are averaged. Each system is compared with the best one by a
paired bootstrap. In this module, a variable named `run` usually holds that run's results.json.
"""

import json
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from speech.data.corpora.settings import DataSettings
from speech.data.settings import AugmentSettings
from speech.errors import SpeechError
from speech.evaluation.bootstrap import PERDifference, run_paired_bootstrap
from speech.evaluation.results import format_coverage
from speech.evaluation.settings import INCIDENTAL_SETTINGS, normalise_setting_key
from speech.files import read_text
from speech.model.run_folder import RunFolder, find_runs, has_finished
from speech.plain_data import flatten_keys

# The contents of one results.json.
ResultsDict = dict[str, Any]

# Settings by their dotted keys, with each value as the text that a table shows.
_Settings = dict[str, str]

_RESULTS_FILE_NAME = "results.json"
_MAX_RESULTS_BYTES = 64 * 1024 * 1024

# A file without one of these keys is damaged, or was written by another program.
_REQUIRED_KEYS = {
    "per",
    "by_utterance",
    "reference_phones",
    "corpus",
    "split",
    "split_fingerprint",
    "protocol",
    "notes",
    "config",
    "seed",
    "step",
    "trained_on",
}

# Runs that differ only in these settings belong to the same system.
_IGNORED_SETTINGS = INCIDENTAL_SETTINGS | {
    "seed",
    "protocol",  # Each scoring protocol (way of counting errors) has a table of its own.
    # If these two change the training data, `trained_on` changes too: it has a hash of that data.
    "data.source",
    "data.legacy_rules",
}

# The values to assume for settings that an earlier release did not have, and so did not record.
_DEFAULTS_FOR_MISSING_SETTINGS = flatten_keys(
    {
        "data": asdict(DataSettings()),
        "augment": asdict(AugmentSettings()),
        "decoder": {"sharpen": False},
        "realign": {"sharpen": False},
    }
)


@dataclass(frozen=True)
class Row:
    """One system in a table."""

    settings: dict[str, str]  # Only those that differ between the table's systems.
    runs: int  # The number of runs.
    mean: float  # The mean of the runs' PERs, in percent.
    deviation: float | None  # Their standard deviation. None for a single run.
    # The paired bootstrap against the table's best system. Both are None for that system itself.
    difference: PERDifference | None
    p_value: float | None
    # Means over the runs that recorded them. None if no run did.
    parameters: float | None  # The number of the model's parameters.
    training_seconds: float | None


@dataclass(frozen=True)
class Table:
    """The systems that were scored on the same utterances under the same protocol."""

    corpus: str
    split: str
    protocol: str
    notes: list[str]  # The reasons why any of its results cannot be compared with standard ones.
    reference_phones: int
    coverage: str  # Such as "192 of 5,040 utterances".
    rows: list[Row]  # The best system is first.


class _TestCondition(NamedTuple):
    """What two results must have in common for their PERs to be comparable."""

    corpus: str
    split: str
    protocol: str
    split_fingerprint: str


class _System(NamedTuple):
    """The results of the runs that share their settings."""

    settings: _Settings
    runs: list[ResultsDict]


def find_results(folders: Sequence[Path]) -> tuple[list[ResultsDict], list[Path]]:
    """Read every results.json under `folders`, each of which may also be a results file itself.

    Returns the results of finished training, and the folders that are left out because their
    training has not finished.
    """
    results_paths: set[Path] = set()
    unfinished_folders: list[Path] = []
    for folder in folders:
        paths = [folder] if folder.is_file() else list(folder.rglob(_RESULTS_FILE_NAME))
        unfinished_runs = _find_unfinished_runs(folder)
        if not paths and not unfinished_runs:
            raise SpeechError(f"{folder}: no results.json. Name a run, sweep or evaluation folder.")
        results_paths.update(path.resolve() for path in paths)
        unfinished_folders += unfinished_runs

    finished_results = []
    unfinished_evaluations = []
    for path in sorted(results_paths):
        # A finished run that was resumed for more epochs still has its outdated results.json.
        if path.name == _RESULTS_FILE_NAME and path.parent in unfinished_folders:
            continue
        results = _read_results(path)
        if results.get("finished", True):  # Earlier releases did not record it.
            finished_results.append(results)
        else:
            unfinished_evaluations.append(path.parent)
    return finished_results, list(dict.fromkeys(unfinished_folders + unfinished_evaluations))


def _find_unfinished_runs(path: Path) -> list[Path]:
    """Return the unfinished runs at or under a folder, or the one that a results.json is from."""
    if not path.is_file():
        runs = [RunFolder(path), *find_runs(path)]
    elif path.name == _RESULTS_FILE_NAME:
        runs = [RunFolder(path.parent)]
    else:
        runs = []
    return [run.path.resolve() for run in runs if run.has_begun and not has_finished(run)]


def _read_results(path: Path) -> ResultsDict:
    """Read a results file, and check that it has the keys that a comparison needs."""
    try:
        results = json.loads(read_text(path, max_bytes=_MAX_RESULTS_BYTES))
    except ValueError:
        results = None
    if not isinstance(results, dict) or not _REQUIRED_KEYS.issubset(results):
        raise SpeechError(f"{path}: damaged, or not this project's. Evaluate again, or move it.")
    return results


def compare_results(results: Sequence[ResultsDict]) -> list[Table]:
    """Rank the systems by PER, in a separate table for each corpus, split and protocol."""
    runs_by_condition: dict[_TestCondition, list[ResultsDict]] = defaultdict(list)
    for run in results:
        condition = _TestCondition(
            run["corpus"], run["split"], run["protocol"], run["split_fingerprint"]
        )
        runs_by_condition[condition].append(run)

    tables = []
    for condition in sorted(runs_by_condition):
        runs = runs_by_condition[condition]
        table = Table(
            corpus=condition.corpus,
            split=condition.split,
            protocol=condition.protocol,
            notes=sorted({note for run in runs for note in run["notes"]}),
            reference_phones=runs[0]["reference_phones"],
            # Earlier releases did not record the corpus's size. Prefer the longer text, with it.
            coverage=max((format_coverage(run) for run in runs), key=len),
            rows=_rank_systems(runs),
        )
        tables.append(table)
    return tables


def _rank_systems(runs: Sequence[ResultsDict]) -> list[Row]:
    """Return a row for each system, best first. The runs must be scored on the same utterances."""
    counts_by_utterance = runs[0]["by_utterance"]
    utterance_ids = list(counts_by_utterance)
    reference_lengths = np.array([counts["phones"] for counts in counts_by_utterance.values()])

    systems = _group_into_systems(runs)
    systems.sort(key=lambda system: _average_errors(system.runs, utterance_ids).sum())
    best_system = systems[0]
    best_errors = _average_errors(best_system.runs, utterance_ids)

    rows = []
    for system in systems:
        difference = None
        p_value = None
        if system is not best_system:
            errors = _average_errors(system.runs, utterance_ids)
            difference, p_value = run_paired_bootstrap(errors, best_errors, reference_lengths)
        error_rates = [run["per"] for run in system.runs]
        row = Row(
            settings=system.settings,
            runs=len(system.runs),
            mean=statistics.mean(error_rates),
            deviation=statistics.stdev(error_rates) if len(error_rates) > 1 else None,
            difference=difference,
            p_value=p_value,
            parameters=_average_recorded(system.runs, "parameters"),
            training_seconds=_average_recorded(system.runs, "training_seconds"),
        )
        rows.append(row)
    return rows


def _average_errors(runs: Sequence[ResultsDict], utterance_ids: Sequence[str]) -> np.ndarray:
    """Return each utterance's number of errors, averaged over the runs. Shape: (utterances,)."""
    errors_by_run = []
    for run in runs:
        counts = run["by_utterance"]
        errors_by_run.append([counts[utterance_id]["errors"] for utterance_id in utterance_ids])
    return np.mean(errors_by_run, axis=0)


def _average_recorded(runs: Sequence[ResultsDict], key: str) -> float | None:
    """Return the mean of `key` over the runs that recorded it, or None if none did."""
    values = [run[key] for run in runs if run.get(key) is not None]
    return statistics.mean(values) if values else None


def _group_into_systems(runs: Sequence[ResultsDict]) -> list[_System]:
    """Collect runs with equal settings into systems. Each keeps only the settings that vary."""
    run_settings = [_extract_settings(run) for run in runs]
    if _has_several_checkpoints_of_a_run(runs, run_settings):
        for run, settings in zip(runs, run_settings, strict=True):
            settings["step"] = str(run["step"])
    column_keys = _find_distinguishing_keys(run_settings)

    runs_by_column_values: dict[tuple[str, ...], list[ResultsDict]] = defaultdict(list)
    for run, settings in zip(runs, run_settings, strict=True):
        column_values = tuple(settings.get(key, "") for key in column_keys)
        runs_by_column_values[column_values].append(run)

    systems = []
    for column_values, system_runs in runs_by_column_values.items():
        # A checkpoint that was scored twice still counts as one run.
        distinct_runs = {(run["seed"], run["step"], run["per"]): run for run in system_runs}
        settings = dict(zip(column_keys, column_values, strict=True))
        systems.append(_System(settings, list(distinct_runs.values())))
    return systems


def _extract_settings(run: ResultsDict) -> _Settings:
    """Return the settings of training and evaluation that decide which system a run belongs to."""
    values = flatten_keys({**run["config"], "evaluate": run.get("overrides", {})})
    for key, default in _DEFAULTS_FOR_MISSING_SETTINGS.items():
        values.setdefault(key, default)
    values["trained_on"] = run["trained_on"]

    settings = {}
    for key, value in values.items():
        is_empty_group = value == {}
        if is_empty_group or normalise_setting_key(key) in _IGNORED_SETTINGS:
            continue
        if isinstance(value, str):
            settings[key] = value
        else:
            settings[key] = json.dumps(value, separators=(",", ":"))
    return settings


def _has_several_checkpoints_of_a_run(
    runs: Sequence[ResultsDict], run_settings: Sequence[_Settings]
) -> bool:
    """Return whether two results have the same settings and seed, but are from different steps.

    An example is a run's best.pt and last.pt. They are different systems, and not two seeds.
    """
    steps_by_run = defaultdict(set)
    for run, settings in zip(runs, run_settings, strict=True):
        steps_by_run[tuple(settings.items()), run["seed"]].add(run["step"])
    return any(len(steps) > 1 for steps in steps_by_run.values())


def _find_distinguishing_keys(run_settings: Sequence[_Settings]) -> list[str]:
    """Return the settings that a table needs as columns to tell the runs' systems apart.

    These are the settings that vary between the runs. If none does, it is the model's name.
    """
    all_keys = dict.fromkeys(key for settings in run_settings for key in settings)
    column_keys = []
    for key in all_keys:
        varies = _count_combinations(run_settings, [key]) > 1
        if varies and not _follows_from_group_choice(run_settings, key):
            column_keys.append(key)
    return column_keys or ["model.name"]


def _follows_from_group_choice(run_settings: Sequence[_Settings], key: str) -> bool:
    """Return whether a setting varies only together with the `name` or `kind` of its group.

    The group is the first part of the key. For example, if `model.hidden_size` has one value for
    each `model.name`, the column `model.name` is enough.
    """
    group = key.partition(".")[0]
    choice_keys = [f"{group}.name", f"{group}.kind"]
    if key in choice_keys:
        return False
    choice_count = _count_combinations(run_settings, choice_keys)
    return _count_combinations(run_settings, [key, *choice_keys]) == choice_count


def _count_combinations(run_settings: Sequence[_Settings], keys: Sequence[str]) -> int:
    """Count the different combinations of values that the runs have for `keys`."""
    return len({tuple(settings.get(key) for key in keys) for settings in run_settings})
