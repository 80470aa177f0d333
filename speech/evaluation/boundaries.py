"""How far the word and phone edges of one folder of labels are from another's."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rapidfuzz.distance import Indel

from speech.errors import CorpusError
from speech.files import read_text, walk_folder
from speech.text.arpabet import is_arpabet, to_ipa, unstressed
from speech.text.dictionary import plain_typography
from speech.text.intervals import Interval, tiers_by_speaker
from speech.text.phone_sets import NOISE, SILENCE, canonical
from speech.text.textgrids import read_textgrid
from speech.text.timed_lines import timed_labels

TOLERANCES_MS = (10, 20, 50)
_SUFFIXES = {"words": ".wrd", "phones": ".phn"}
Files = dict[str, Path]  # one recording's, by suffix


def compare_boundaries(reference: Path, hypothesis: Path) -> dict[str, Any]:
    """Labels are paired in order, where they are the same. Each pair gives a start and an end."""
    ours, theirs = find_label_files(reference), find_label_files(hypothesis)
    two_files = reference.is_file() and hypothesis.is_file()
    pairs = dict(zip(ours, theirs, strict=True) if two_files else _paired(ours, theirs))
    if not pairs:
        raise CorpusError(
            f"{reference} and {hypothesis} have no label files of the same name, such as "
            f"{min(ours)} and {min(theirs)}. Give both the same names."
        )
    return {
        "files": len(pairs),
        "only_in_reference": sorted(ours.keys() - pairs.keys()),
        "only_in_hypothesis": sorted(theirs.keys() - set(pairs.values())),
        **{
            kind: _measure([(ours[a], theirs[b]) for a, b in pairs.items()], kind)
            for kind in _SUFFIXES
        },
    }


def find_label_files(root: Path) -> dict[str, Files]:
    if not root.exists():
        raise CorpusError(f"{root}: no such folder. Check the path.")
    found: dict[str, Files] = defaultdict(dict)
    for folder, names in walk_folder(root) if root.is_dir() else [(root.parent, [root.name])]:
        for path in (folder / name for name in names):
            if path.suffix.lower() in (".textgrid", *_SUFFIXES.values()):
                name = recording_name(root if root.is_dir() else folder, path)
                found[name][path.suffix.lower()] = path
    if not found:
        raise CorpusError(f"{root}: holds no .TextGrid, .phn or .wrd files. Name another folder.")
    return found


def recording_name(folder: Path, path: Path) -> str:
    return unicodedata.normalize("NFC", path.relative_to(folder).with_suffix("").as_posix()).lower()


def _paired(ours: dict[str, Files], theirs: dict[str, Files]) -> Iterator[tuple[str, str]]:
    """By their path in the folder, or else by a name that each side has only once."""
    counts = [Counter(name.rpartition("/")[2] for name in side) for side in (ours, theirs)]
    by_stem = {name.rpartition("/")[2]: name for name in theirs}
    for name in ours:
        if name in theirs:
            yield name, name
        elif all(count[name.rpartition("/")[2]] == 1 for count in counts):
            yield name, by_stem[name.rpartition("/")[2]]


def read_timed_tiers(files: Files, kind: str) -> dict[str, list[Interval]]:
    tiers = {}
    if ".textgrid" in files:
        tiers = tiers_by_speaker(read_textgrid(files[".textgrid"]), f"{kind}?")
    if not tiers and (path := files.get(_SUFFIXES[kind])):
        if (intervals := timed_labels(read_text(path, 64 << 20), path)) is None:
            raise CorpusError(f"{path}: has no times. Each line needs a start, an end and a label.")
        tiers = {"": intervals}
    return {
        speaker: [i for i in intervals if canonical(i.label) not in (SILENCE, NOISE, "epi")]
        for speaker, intervals in tiers.items()
    }


def _measure(pairs: Sequence[tuple[Files, Files]], kind: str) -> dict[str, Any] | None:
    errors, totals = list[float](), np.zeros(2, int)
    for files in pairs:
        ours, theirs = (read_timed_tiers(own, kind) for own in files)
        if ours and theirs and ours.keys() != theirs.keys():
            ours, theirs = (
                {"": sorted(i for tier in own.values() for i in tier)} for own in (ours, theirs)
            )
        for one, other in ((ours[name], theirs[name]) for name in ours if name in theirs):
            totals += len(one), len(other)
            errors += paired_boundary_errors(one, other, kind)
    if not totals.any():
        return None
    milliseconds = np.round(1000 * np.array(errors), 3)
    figures = {"mean_error_ms": milliseconds}
    figures |= {f"within_{ms}ms": 100.0 * (milliseconds <= ms) for ms in TOLERANCES_MS}
    counts = {"reference": int(totals[0]), "hypothesis": int(totals[1]), "paired": len(errors) // 2}
    return counts | {
        key: round(float(v.mean()), 2) if errors else None for key, v in figures.items()
    }


def paired_boundary_errors(one: list[Interval], other: list[Interval], kind: str) -> list[float]:
    """In seconds, for the start and the end of each label that both have."""
    spell = _plain_word if kind == "words" else _common_spelling(one, other)
    labels = ([spell(interval.label) for interval in tier] for tier in (one, other))
    return [
        abs(error)
        for first, second, size in Indel.opcodes(*labels).as_matching_blocks()
        for a, b in zip(one[first : first + size], other[second : second + size], strict=True)
        for error in (a.start - b.start, a.end - b.end)
    ]


def _plain_word(label: str) -> str:
    return re.sub(r"^\W+|\W+$", "", plain_typography(label).lower())


def _common_spelling(*tiers: list[Interval]) -> Callable[[str], str]:
    """ARPAbet is the same in any case and stress, and beside IPA it is read as IPA."""
    labels = [{interval.label for interval in tier} for tier in tiers]
    english = [own for own in labels if all(map(is_arpabet, own))]
    spell = to_ipa if len(english) == 1 else lambda label: unstressed(label).lower()
    spelt = {label: spell(label) for own in english for label in own}
    return lambda label: canonical(spelt.get(label, label))
