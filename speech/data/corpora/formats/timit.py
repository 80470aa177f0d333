"""Read and check TIMIT's format: 16 kHz recordings, each with a .phn file of timed phones.

A line of a .phn file is "START END PHONE", with times in samples and one of TIMIT's 61 phones.
timit_tree.py finds the files. This reader also checks the audio, because it needs each recording's
length to check the labels.
"""

import contextlib
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AudioFile, digest_samples, read_audio
from speech.data.corpora.formats.timit_tree import TimitTree, UtteranceFiles
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import MAX_UTTERANCE_SECONDS, Utterance
from speech.errors import AudioError, CorpusError, SpeechError, setting
from speech.logs import log_warnings
from speech.text.label_files import parse_lines
from speech.text.timit import PHONES, PhoneCount, parse_labels, timit_inventory

# Every speaker reads these two sentences, so they would bias any score, and are left out.
_EXCLUDED_SENTENCES = ("sa1", "sa2")
# The most that rounding and dither in a format conversion change a sample. Full scale is 1.
_MAX_CONVERSION_ERROR = 1e-3
# The phone set of a corpus is judged by about this many of its label files.
_LABEL_FILES_TO_INSPECT = 50
# A file name that includes the speaker, such as dr1_fcjf0_sx37.
_FLATTENED_FILE_NAME = re.compile(r".*[mf][a-z]{3}\d[-_]s[aix]\d+")


class _CheckedAudio(NamedTuple):
    """A recording that can be read, with a hash of its samples and their count."""

    path: Path
    digest: str
    sample_count: int


def read_timit(context: ReaderContext, tree: TimitTree) -> Iterator[Utterance]:
    """Yield the undamaged utterances in order of id, with `digest` and `sample_count` set."""
    _refuse_flattened_copy(tree)
    _refuse_other_phone_sets(tree, context)
    for entry in tree.entries:
        if entry.sentence in _EXCLUDED_SENTENCES:
            continue
        with context.collecting_problems():
            utterance = _read_utterance(entry, context)
            if utterance is not None:
                yield utterance


def _read_utterance(entry: UtteranceFiles, context: ReaderContext) -> Utterance | None:
    """Return the utterance. If it is damaged, raise an error, or report that and return None."""
    if entry.label_path is None:
        raise CorpusError(f"{entry.audio_paths[0]}: its .phn label file is missing. Restore it.")
    audio = _choose_audio_copy(entry, context)
    # The labels are checked even if the audio is damaged, so that one report lists all damage.
    labels = parse_labels(
        context.index.read_text(entry.label_path),
        source=str(entry.label_path),
        samples=None if audio is None else audio.sample_count,
        pause_may_overrun=not context.settings.legacy_rules,
    )
    context.findings.problems += labels.problems
    if audio is None or labels.problems:
        return None
    context.findings.tolerated.update(labels.tolerated)
    return Utterance(
        id=entry.id,
        speaker=entry.speaker,
        audio=audio.path,
        phones=tuple(labels.phones),
        times=np.array([labels.starts, labels.ends]).T / SAMPLE_RATE,
        predefined_split=entry.predefined_split,
        dialect=entry.dialect,
        digest=audio.digest,
        sample_count=audio.sample_count,
    )


def _choose_audio_copy(entry: UtteranceFiles, context: ReaderContext) -> _CheckedAudio | None:
    """Return the first copy of the recording that can be read, and warn if another one differs.

    Copies are files such as SX37.WAV and SX37.WAV.wav. If none can be read, report the damage and
    return None.
    """
    findings = context.findings
    if not entry.audio_paths:
        findings.problems.append(f"{entry.label_path}: its audio file is missing. Restore it.")
        return None

    readable_copies = []
    error_messages = []
    for path in entry.audio_paths:
        try:
            digest, sample_count = context.index.get_or_compute(
                path, "whole", partial(_decode_and_check, path)
            )
        except AudioError as error:
            error_messages.append(str(error))
        else:
            readable_copies.append(_CheckedAudio(path, digest, sample_count))
    if not readable_copies:
        findings.problems += error_messages
        return None

    first_copy = readable_copies[0]
    for copy in readable_copies[1:]:
        if not _is_same_recording(first_copy, copy):
            findings.warnings.append(
                f"{copy.path}: differs from {first_copy.path.name} beside it, which is the one "
                "that is used. Remove the one that you do not want."
            )
    return first_copy


def _is_same_recording(first: _CheckedAudio, second: _CheckedAudio) -> bool:
    """Return whether two files differ by no more than a conversion between formats explains."""
    if first.sample_count != second.sample_count:
        return False
    if first.digest == second.digest:
        return True
    largest_difference = np.abs(read_audio(first.path) - read_audio(second.path)).max()
    return bool(largest_difference <= _MAX_CONVERSION_ERROR)


def _decode_and_check(path: Path) -> tuple[str, int]:
    """Decode a file, and return (hash of the samples, sample count). Raise AudioError on damage."""
    file = AudioFile(path)
    log_warnings(file.name, file.warnings)
    if file.recorded_rate != SAMPLE_RATE:
        raise AudioError(
            f"{path}: sampled at {file.recorded_rate} Hz, and label times count 16,000 Hz samples. "
            f"Resample it to 16 kHz, or use {setting('data', 'folder')}."
        )
    if file.sample_count > MAX_UTTERANCE_SECONDS * SAMPLE_RATE:
        raise AudioError(f"{path}: longer than {MAX_UTTERANCE_SECONDS} s. Cut it into utterances.")
    samples = np.concatenate(list(file.read_blocks()))
    if not samples.any():
        raise AudioError(f"{path}: empty: every sample is zero. Copy or convert it again.")
    return digest_samples(samples), len(samples)


def _refuse_flattened_copy(tree: TimitTree) -> None:
    """Raise CorpusError for a copy of TIMIT whose speaker folders were merged.

    Such a copy has one folder, or two for train and test. Each would be mistaken for a speaker.
    """
    if len(tree.speakers) > 2:
        return
    if all(_FLATTENED_FILE_NAME.fullmatch(entry.sentence) for entry in tree.entries):
        raise CorpusError(
            f"{tree.location}: is TIMIT flattened into one folder, with the speakers in the files' "
            "names. Restore a folder for each speaker for the standard splits and scores, or "
            f"read it as it is with {setting('data', 'folder')}."
        )


def _refuse_other_phone_sets(tree: TimitTree, context: ReaderContext) -> None:
    """Raise CorpusError if most label files have phones that are not among TIMIT's 61.

    One message about the corpus helps more than a list that calls each of its files damaged.
    """
    label_paths = [entry.label_path for entry in tree.entries if entry.label_path]
    step = 1 + len(label_paths) // _LABEL_FILES_TO_INSPECT
    inspected_paths = label_paths[::step]

    corpus_phones: set[str] = set()
    non_timit_file_count = 0
    for path in inspected_paths:
        # A file that cannot be read is reported later, with its utterance.
        with contextlib.suppress(SpeechError):
            lines = parse_lines(context.index.read_text(path).lower())
            # The fields of a line are START END PHONE.
            file_phones = {line.fields[2] for line in lines if len(line.fields) == 3}
            corpus_phones |= file_phones
            if not file_phones.issubset(PHONES):
                non_timit_file_count += 1
    if non_timit_file_count > len(inspected_paths) / 2:
        raise CorpusError(
            f"{tree.root}: is in TIMIT's layout, but its labels are "
            f"{_describe_phone_set(corpus_phones)}, not TIMIT's 61. Use the original .phn files "
            f"for standard scores, or read these as they are with {setting('data', 'folder')}."
        )


def _describe_phone_set(phones: set[str]) -> str:
    """Return a phrase that names the smallest of TIMIT's phone sets that has all these phones."""
    # The standard folding deletes the glottal stop q, but some folded copies keep it.
    phones = phones - {"q"}
    for size in sorted(get_args(PhoneCount)):
        if phones.issubset(timit_inventory(size).phones):
            return f"folded to {size} phones"
    return "in another phone set"
