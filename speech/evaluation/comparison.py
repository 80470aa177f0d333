"""Comparing results by the settings in which they differ."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from speech.data.corpora.settings import DataSettings
from speech.data.settings import AugmentSettings
from speech.errors import SpeechError
from speech.evaluation.results import coverage
from speech.evaluation.scoring import interval, resampled_rates
from speech.evaluation.settings import INCIDENTAL_SETTINGS, normalise_setting_key
from speech.files import read_text
from speech.model.run_folder import RunFolder, find_runs, has_finished
from speech.plain_data import flatten_keys

Results = dict[str, Any]

_NEEDED = {
    "per", "corpus", "split", "protocol", "notes", "reference_phones", "seed", "step", "config",
    "trained_on", "by_utterance", "split_fingerprint",
}  # fmt: skip
_SAME_SYSTEM = INCIDENTAL_SETTINGS | {
    "seed",
    "protocol",
    "data.source",
    "data.legacy_rules",
    "evaluate",
}
# A run that is older than a setting had its default.
_LATER_DEFAULTS = flatten_keys(
    {"data": asdict(DataSettings()), "augment": asdict(AugmentSettings())}
)
_LATER_DEFAULTS |= {"decoder.sharpen": False, "realign.sharpen": False}


@dataclass(frozen=True)
class Row:
    """One system. `difference` and `p_value` set it against the best, by a paired bootstrap."""

    settings: dict[str, str]
    runs: int
    mean: float
    deviation: float | None
    difference: tuple[float, float, float] | None  # with its 95% interval
    p_value: float | None
    parameters: float | None  # These two are means over the runs that recorded them.
    training_seconds: float | None


@dataclass(frozen=True)
class Table:
    """Results on the same utterances under the same protocol, best first."""

    corpus: str
    split: str
    protocol: str
    notes: list[str]
    reference_phones: int
    coverage: str
    rows: list[Row]


def find_results(folders: Sequence[Path]) -> tuple[list[Results], list[Path]]:
    """The results of finished training, and the folders that are left out as unfinished."""
    paths: set[Path] = set()
    early: dict[Path, None] = {}
    for folder in folders:
        if folder.is_file():
            found, runs = [folder], [RunFolder(folder.parent)] * (folder.name == "results.json")
        else:
            found = list(folder.rglob("results.json"))
            runs = [RunFolder(folder), *find_runs(folder)]
        stopped = [run.path.resolve() for run in runs if run.has_begun and not has_finished(run)]
        early.update(dict.fromkeys(stopped))
        if not found and not stopped:
            raise SpeechError(f"{folder}: no results.json. Name a run, sweep or evaluation folder.")
        paths.update(path.resolve() for path in found)
    results = {
        p: _read(p) for p in sorted(paths) if p.name != "results.json" or p.parent not in early
    }
    early.update({path.parent: None for path, r in results.items() if not r.get("finished", True)})
    return [r for r in results.values() if r.get("finished", True)], list(early)


def _read(path: Path) -> Results:
    try:
        results = json.loads(read_text(path, max_bytes=64 << 20))
    except ValueError:
        results = None
    if not isinstance(results, dict) or not results.keys() >= _NEEDED:
        raise SpeechError(f"{path}: damaged, or not this project's. Evaluate again, or move it.")
    return results


def compare_results(results: Sequence[Results]) -> list[Table]:
    comparable = defaultdict(list)
    for r in results:
        comparable[r["corpus"], r["split"], r["protocol"], r["split_fingerprint"]].append(r)
    return [
        Table(
            *key[:3],
            notes=sorted({note for r in members for note in r["notes"]}),
            reference_phones=members[0]["reference_phones"],
            coverage=max(map(coverage, members), key=len),
            rows=_rows(members),
        )
        for key, members in sorted(comparable.items(), key=lambda item: item[0])
    ]


def _rows(results: list[Results]) -> list[Row]:
    settings = [_settings(r) for r in results]
    steps = defaultdict(set)
    for r, own in zip(results, settings, strict=True):
        steps[tuple(own.items()), r["seed"]].add(r["step"])
    if any(len(found) > 1 for found in steps.values()):  # Such as best.pt and last.pt.
        settings = [
            {**own, "step": str(r["step"])} for r, own in zip(results, settings, strict=True)
        ]
    columns = _distinguishing_keys(settings)
    systems: dict[tuple[str, ...], dict[Any, Results]] = defaultdict(dict)
    for r, own in zip(results, settings, strict=True):
        # A checkpoint that was scored twice is still one run.
        systems[tuple(own.get(key, "") for key in columns)][r["seed"], r["step"], r["per"]] = r
    utterances = results[0]["by_utterance"]
    phones = np.array([counts["phones"] for counts in utterances.values()])
    errors = {
        values: np.mean(
            [[r["by_utterance"][u]["errors"] for u in utterances] for r in runs.values()], 0
        )
        for values, runs in systems.items()
    }
    ranking = sorted(systems, key=lambda values: errors[values].sum())
    rows: list[Row] = []
    for values in ranking:
        rates = [r["per"] for r in systems[values].values()]
        deviation = statistics.stdev(rates) if len(rates) > 1 else None
        paired = _paired(errors[values] - errors[ranking[0]], phones) if rows else (None, None)
        named = dict(zip(columns, values, strict=True))
        costs = (_mean(systems[values].values(), k) for k in ("parameters", "training_seconds"))
        rows.append(Row(named, len(rates), statistics.mean(rates), deviation, *paired, *costs))
    return rows


def _mean(runs: Iterable[Results], key: str) -> float | None:
    known = [r[key] for r in runs if r.get(key) is not None]
    return statistics.mean(known) if known else None


def _paired(extra: np.ndarray, phones: np.ndarray) -> tuple[tuple[float, float, float], float]:
    draws = resampled_rates(extra, phones)
    low, high = interval(draws)
    tail = (1 + min((draws <= 0).sum(), (draws >= 0).sum())) / (1 + len(draws))
    return (100 * extra.sum() / phones.sum(), low, high), min(2 * tail, 1.0)


def _settings(results: Results) -> dict[str, str]:
    values = flatten_keys({**results["config"], "evaluate": results.get("overrides", {})})
    values = {
        key: value for key, value in (values | _LATER_DEFAULTS | values).items() if value != {}
    }
    values["trained_on"] = results["trained_on"]
    return {
        key: value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
        for key, value in values.items()
        if normalise_setting_key(key) not in _SAME_SYSTEM
    }


def _distinguishing_keys(settings: list[dict[str, str]]) -> list[str]:
    """Keys that vary, less those that only follow from a choice such as `model.name`."""
    keys = list(dict.fromkeys(key for own in settings for key in own))

    def count(*names: str) -> int:
        return len({tuple(own.get(name) for name in names) for own in settings})

    def is_implied(key: str) -> bool:
        choices = [f"{key.partition('.')[0]}.{name}" for name in ("name", "kind")]
        return key not in choices and count(key, *choices) == count(*choices)

    return [key for key in keys if count(key) > 1 and not is_implied(key)] or ["model.name"]
