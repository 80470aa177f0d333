"""TIMIT's format: 16 kHz recordings in speaker folders, each with a .phn file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AudioFile, digest_samples, read_audio
from speech.corpora.audio_index import AudioIndex, Facts
from speech.corpora.findings import Findings
from speech.corpora.formats.timit_tree import Entry, Tree
from speech.corpora.utterance import MAX_SECONDS, Utterance
from speech.errors import AudioError, SpeechError
from speech.files import read_text
from speech.text.labels import parse_labels

_DIALECT_SENTENCES = ("sa1", "sa2")  # Every speaker reads them, so they would bias any score.
_CONVERSION_ERROR = 1e-3  # Rounding and dither stay below this.


def read_timit(
    tree: Tree, index: AudioIndex, findings: Findings, pause_may_overrun: bool = True
) -> Iterator[Utterance]:
    for entry in tree.entries:
        if entry.name in _DIALECT_SENTENCES:
            continue
        if entry.labels is None:
            missing = f"{entry.audio[0]}: its .phn label file is missing. Restore it."
            findings.problems.append(missing)
            continue
        audio, (digest, samples) = _choose_audio(entry, index, findings)
        try:
            text = read_text(entry.labels)
        except SpeechError as error:
            findings.problems.append(str(error))
            continue
        labels = parse_labels(text, str(entry.labels), samples or None, pause_may_overrun)
        findings.problems += labels.problems
        if audio is not None and not labels.problems:
            findings.tolerated.update(labels.tolerated)
            times = np.array([labels.starts, labels.ends]).T / SAMPLE_RATE
            yield Utterance(
                entry.id, entry.speaker, audio, digest, samples,
                phones=tuple(labels.phones), times=times, dialect=entry.dialect,
            )  # fmt: skip


def _choose_audio(entry: Entry, index: AudioIndex, findings: Findings) -> tuple[Path | None, Facts]:
    """The first copy that can be read."""
    readable, errors = {}, []
    for copy in entry.audio:
        try:
            readable[copy] = index.facts(copy, _read_facts)
        except AudioError as error:
            errors.append(str(error))
    if not readable:
        findings.problems += errors or [f"{entry.labels}: its audio file is missing. Restore it."]
        return None, ("", 0)
    first, *others = readable
    for other in others:
        if readable[other] != readable[first] and _differ(first, other):
            findings.doubts.append(
                f"{other}: differs from {first.name} beside it, which is the one that is used. "
                "Remove the one that you do not want."
            )
    return first, readable[first]


def _differ(one: Path, other: Path) -> bool:
    first, second = read_audio(one), read_audio(other)
    return len(first) != len(second) or np.abs(first - second).max() > _CONVERSION_ERROR


def _read_facts(path: Path) -> Facts:
    file = AudioFile(path)
    if file.rate != SAMPLE_RATE:
        raise AudioError(
            f"{path}: sampled at {file.rate} Hz, and label times count 16,000 Hz samples. "
            "Resample it to 16 kHz."
        )
    if file.frames > MAX_SECONDS * SAMPLE_RATE:
        raise AudioError(f"{path}: longer than {MAX_SECONDS} s. Cut it into utterances.")
    samples = np.concatenate(list(file.blocks()))
    if not samples.any():
        raise AudioError(f"{path}: empty: every sample is zero. Copy or convert it again.")
    return digest_samples(samples), len(samples)
