"""Measure the time differences between the word and phone boundaries of two sets of label files.

This is `speech compare`. The reference is typically labelled by a person, and the hypothesis by
forced alignment. Recordings are paired by name, tiers by speaker, and intervals by their labels.
Each pair of intervals gives two boundary errors: one at its start and one at its end.

The terms are those of Praat's TextGrid files. An interval is a label with a start and an end time,
and a tier is a sequence of intervals. `kind` is the kind of tier: "words" or "phones". The two
"sides" are the reference and the hypothesis.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import Indel

from speech.errors import CorpusError
from speech.files import read_text, walk_folder
from speech.text.arpabet import arpabet_to_ipa, is_arpabet, remove_stress
from speech.text.dictionary import normalise_typography
from speech.text.label_files import Interval, parse_timed_labels
from speech.text.phone_sets import NOISE, SILENCE, normalise_phone
from speech.text.syllables import remove_ipa_stress
from speech.text.textgrid import Tiers, find_tiers_by_speaker, read_textgrid
from speech.text.transcripts import normalise_file_name

# The results give the share of boundary errors that are at most each of these.
TOLERANCES_MS = (10, 20, 50)

# One recording's label files, by their suffix in lower case.
LabelFiles = dict[str, Path]

# The key of a tier that names no speaker.
_UNNAMED_SPEAKER = ""

# A TextGrid can hold both kinds of tier. TIMIT has a file for each kind.
_TEXTGRID_SUFFIX = ".textgrid"
_TIMIT_SUFFIXES = {"words": ".wrd", "phones": ".phn"}
LABEL_SUFFIXES = (_TEXTGRID_SUFFIX, *_TIMIT_SUFFIXES.values())
_MAX_LABEL_FILE_BYTES = 64 * 1024 * 1024

_NON_SPEECH_LABELS = (SILENCE, NOISE, "epi")  # "epi" is TIMIT's epenthetic silence.
# CMUdict writes the schwas as AH and ER without stress, so they differ from those only in stress.
_FULL_VOWEL_BY_SCHWA = {"ə": "ʌ", "ɚ": "ɝ"}


class IntervalPair(NamedTuple):
    """A word or a phone of the reference, and the same one in the hypothesis."""

    reference: Interval
    hypothesis: Interval

    @property
    def errors(self) -> tuple[float, float]:
        """The absolute errors of the start and of the end, in seconds."""
        start_error = abs(self.reference.start - self.hypothesis.start)
        end_error = abs(self.reference.end - self.hypothesis.end)
        return start_error, end_error


class _PairedTiers(NamedTuple):
    """All intervals of one kind on each side, and those that were paired."""

    reference: list[Interval]
    hypothesis: list[Interval]
    pairs: list[IntervalPair]


def compare_boundaries(reference: Path, hypothesis: Path, by: str | None = None) -> dict[str, Any]:
    """Compare the label files in two folders, or two single files.

    Returns what `speech compare --json` prints: the number of paired recordings, the names of the
    unpaired ones, and the boundary errors under "words" and "phones". If `by` is "phone" or "file",
    the errors of each phone or recording are added under "by_phone" or "by_file", worst first.
    """
    reference_files = _find_label_files(reference)
    hypothesis_files = _find_label_files(hypothesis)
    if reference.is_file() and hypothesis.is_file():
        # Two single files are compared whatever their names are.
        name_pairs = dict(zip(reference_files, hypothesis_files, strict=True))
    else:
        name_pairs = _pair_recording_names(reference_files.keys(), hypothesis_files.keys())
    if not name_pairs:
        raise CorpusError(
            f"{reference} and {hypothesis} have no label files of the same name, such as "
            f"{min(reference_files)} and {min(hypothesis_files)}. Give both the same names."
        )

    words_by_file = {}
    phones_by_file = {}
    for name, hypothesis_name in name_pairs.items():
        files = (reference_files[name], hypothesis_files[hypothesis_name])
        words_by_file[name] = _pair_tiers(*files, "words")
        phones_by_file[name] = _pair_tiers(*files, "phones")
    comparison = {
        "files": len(name_pairs),
        "only_in_reference": sorted(reference_files.keys() - name_pairs.keys()),
        "only_in_hypothesis": sorted(hypothesis_files.keys() - set(name_pairs.values())),
        "words": _summarise_tiers(words_by_file.values()),
        "phones": _summarise_tiers(phones_by_file.values()),
    }
    if by == "phone":
        comparison["by_phone"] = _summarise_by_phone(phones_by_file.values())
    if by == "file":
        comparison["by_file"] = _summarise_by_file(words_by_file, phones_by_file)
    return comparison


def _find_label_files(root: Path) -> dict[str, LabelFiles]:
    """Return the label files under a folder, by recording name. `root` may also be one file.

    Unlike a transcript's name, a name here keeps any audio suffix. `speech align` writes a.TextGrid
    and a.flac.TextGrid for two different recordings, so they must not be grouped.
    """
    if not root.exists():
        raise CorpusError(f"{root}: no such folder. Check the path.")
    if root.is_dir():
        base_folder = root
        paths = [folder / name for folder, names in walk_folder(root) for name in names]
    else:
        base_folder = root.parent
        paths = [root]

    files_by_recording: dict[str, LabelFiles] = defaultdict(dict)
    for path in paths:
        suffix = path.suffix.lower()
        if suffix in LABEL_SUFFIXES:
            files_by_recording[_get_recording_name(base_folder, path)][suffix] = path
    if not files_by_recording:
        raise CorpusError(f"{root}: holds no .TextGrid, .phn or .wrd files. Name another folder.")
    return files_by_recording


def _get_recording_name(folder: Path, path: Path) -> str:
    """Return the name that a recording shares with its label files, such as "dr1/fcjf0/sa1".

    It is the path within `folder`, without the suffix. Its case and its Unicode form are
    normalised, because file systems differ in both.
    """
    return normalise_file_name(path.relative_to(folder).with_suffix("").as_posix())


def _pair_recording_names(
    reference_names: Collection[str], hypothesis_names: Collection[str]
) -> dict[str, str]:
    """Map each reference recording to the hypothesis recording that it matches, if there is one.

    Two recordings match if they have the same path. They also match in different subfolders, if
    they have the same file name and each side has that file name only once.
    """
    reference_counts = Counter(_strip_folders(name) for name in reference_names)
    hypothesis_counts = Counter(_strip_folders(name) for name in hypothesis_names)
    hypothesis_by_file_name = {_strip_folders(name): name for name in hypothesis_names}

    name_pairs = {}
    for name in reference_names:
        file_name = _strip_folders(name)
        if name in hypothesis_names:
            name_pairs[name] = name
        elif reference_counts[file_name] == 1 and hypothesis_counts[file_name] == 1:
            name_pairs[name] = hypothesis_by_file_name[file_name]
    return name_pairs


def _strip_folders(name: str) -> str:
    return name.rpartition("/")[2]


def read_timed_tiers(files: LabelFiles, kind: str) -> Tiers:
    """Read one recording's word tiers or phone tiers, without their silences and noises.

    A TextGrid is preferred. If it has no such tier, the .wrd or .phn file is read. A tier that
    names no speaker has the key "".
    """
    tiers: Tiers = {}
    if _TEXTGRID_SUFFIX in files:
        tier_name_pattern = f"{kind}?"  # The final s is optional: "word" or "words".
        tiers = find_tiers_by_speaker(read_textgrid(files[_TEXTGRID_SUFFIX]), tier_name_pattern)

    timit_path = files.get(_TIMIT_SUFFIXES[kind])
    if not tiers and timit_path is not None:
        intervals = parse_timed_labels(read_text(timit_path, _MAX_LABEL_FILE_BYTES), timit_path)
        if intervals is None:
            raise CorpusError(
                f"{timit_path}: has no times. Each line needs a start, an end and a label."
            )
        tiers = {_UNNAMED_SPEAKER: intervals}
    return {speaker: _remove_non_speech(tier) for speaker, tier in tiers.items()}


def _remove_non_speech(tier: Iterable[Interval]) -> list[Interval]:
    return [
        interval for interval in tier if normalise_phone(interval.label) not in _NON_SPEECH_LABELS
    ]


def _pair_tiers(
    reference_files: LabelFiles, hypothesis_files: LabelFiles, kind: str
) -> _PairedTiers:
    """Pair one recording's intervals of one kind. A side without such a tier gives none."""
    paired = _PairedTiers([], [], [])
    reference_tiers = read_timed_tiers(reference_files, kind)
    hypothesis_tiers = read_timed_tiers(hypothesis_files, kind)
    if not reference_tiers or not hypothesis_tiers:
        return paired
    if reference_tiers.keys() != hypothesis_tiers.keys():
        # The two sides name different speakers, so their tiers cannot be paired by name.
        reference_tiers = _merge_speakers(reference_tiers)
        hypothesis_tiers = _merge_speakers(hypothesis_tiers)
    for speaker, reference in reference_tiers.items():
        hypothesis = hypothesis_tiers[speaker]
        paired.reference.extend(reference)
        paired.hypothesis.extend(hypothesis)
        paired.pairs.extend(pair_intervals(reference, hypothesis, kind))
    return paired


def _merge_speakers(tiers: Tiers) -> Tiers:
    """Return a single tier that holds every speaker's intervals, in the order of time."""
    return {_UNNAMED_SPEAKER: sorted(interval for tier in tiers.values() for interval in tier)}


def _summarise_tiers(recordings: Collection[_PairedTiers]) -> dict[str, Any] | None:
    """Return the interval counts and boundary errors, or None if there are no intervals."""
    reference_count = sum(len(recording.reference) for recording in recordings)
    hypothesis_count = sum(len(recording.hypothesis) for recording in recordings)
    if reference_count == 0 and hypothesis_count == 0:
        return None
    pairs = [pair for recording in recordings for pair in recording.pairs]
    return {"reference": reference_count, "hypothesis": hypothesis_count, **_summarise_pairs(pairs)}


def _summarise_by_phone(recordings: Iterable[_PairedTiers]) -> dict[str, dict[str, Any]]:
    """Return the counts and errors of each of the reference's phones, worst first."""
    counts: Counter[str] = Counter()
    pairs_by_phone = defaultdict(list)
    for recording in recordings:
        counts.update(_strip_stress(interval.label) for interval in recording.reference)
        for pair in recording.pairs:
            pairs_by_phone[_strip_stress(pair.reference.label)].append(pair)
    summaries = {
        phone: {"reference": count, **_summarise_pairs(pairs_by_phone[phone])}
        for phone, count in sorted(counts.items())
    }
    return dict(sorted(summaries.items(), key=lambda item: -_get_mean_error(item[1])))


def _strip_stress(label: str) -> str:
    """Return a phone without its ARPAbet stress digit or IPA stress mark."""
    if is_arpabet(label):
        return remove_stress(label)
    return remove_ipa_stress(normalise_phone(label))


def _summarise_by_file(
    words_by_file: Mapping[str, _PairedTiers], phones_by_file: Mapping[str, _PairedTiers]
) -> dict[str, dict[str, Any]]:
    """Return each recording's summaries under "words" and "phones", with the worst file first."""
    summaries = {
        name: {
            "words": _summarise_tiers([words_by_file[name]]),
            "phones": _summarise_tiers([phones_by_file[name]]),
        }
        for name in sorted(words_by_file)
    }
    largest_errors = {
        name: max(_get_mean_error(summary) for summary in summary_by_kind.values())
        for name, summary_by_kind in summaries.items()
    }
    return dict(sorted(summaries.items(), key=lambda item: -largest_errors[item[0]]))


def _get_mean_error(summary: Mapping[str, Any] | None) -> float:
    """Return a summary's mean error in ms for sorting. It is negative if nothing was paired."""
    return summary["mean_error_ms"] if summary and summary["paired"] else -1.0


def _summarise_pairs(pairs: Sequence[IntervalPair]) -> dict[str, float | None]:
    """Return the number of pairs, the mean error in ms, and the percentage within each tolerance.

    Without any pair, all but the first are None.
    """
    # Without rounding, floating point could put an error of exactly 20 ms just above 20 ms.
    errors_ms = np.round(1000 * np.ravel([pair.errors for pair in pairs]), 3)
    summary = {"paired": len(pairs), "mean_error_ms": _round_mean(errors_ms)}
    for tolerance_ms in TOLERANCES_MS:
        is_within_tolerance = errors_ms <= tolerance_ms
        summary[f"within_{tolerance_ms}ms"] = _round_mean(100.0 * is_within_tolerance)
    return summary


def _round_mean(values: np.ndarray) -> float | None:
    return round(float(values.mean()), 2) if len(values) > 0 else None


def pair_intervals(
    reference: list[Interval], hypothesis: list[Interval], kind: str
) -> list[IntervalPair]:
    """Pair the intervals of two tiers.

    The pairs are the longest common subsequence of the two tiers' labels, so an interval whose
    label differs is left out.
    """
    normalise = _normalise_word if kind == "words" else _normalise_phone_for_pairing
    # An alignment with only insertions and deletions (Indel) gives the longest common subsequence.
    alignment = Indel.opcodes(
        [normalise(interval.label) for interval in reference],
        [normalise(interval.label) for interval in hypothesis],
    )

    return [
        IntervalPair(reference[reference_index + offset], hypothesis[hypothesis_index + offset])
        for reference_index, hypothesis_index, block_length in alignment.as_matching_blocks()
        for offset in range(block_length)
    ]


def _normalise_word(label: str) -> str:
    """Return a word in lower case, without the punctuation before and after it."""
    return re.sub(r"^\W+|\W+$", "", normalise_typography(label).lower())


def _normalise_phone_for_pairing(label: str) -> str:
    """Return a phone in IPA and without stress, so that `AH1`, `ax` and `ˈʌ` are all the same."""
    phone = _strip_stress(label)
    if is_arpabet(phone):
        phone = normalise_phone(arpabet_to_ipa(phone))
    return _FULL_VOWEL_BY_SCHWA.get(phone, phone)
