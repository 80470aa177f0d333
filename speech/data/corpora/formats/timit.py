"""TIMIT's format: 16 kHz recordings in speaker folders, each with a .phn file."""

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AudioFile, digest_samples, read_audio
from speech.data.corpora.formats.timit_tree import Entry, TimitTree
from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import MAX_SECONDS, Utterance
from speech.errors import AudioError, CorpusError, SpeechError, setting
from speech.logs import log_warnings
from speech.text.labels import parse_labels
from speech.text.timed_lines import parse_lines
from speech.text.timit import PHONES, PhoneCount, timit_inventory

Facts = tuple[str, int]  # the digest of the samples, and their number

_DIALECT_SENTENCES = ("sa1", "sa2")  # Every speaker reads them, so they would bias any score.
_CONVERSION_ERROR = 1e-3  # Rounding and dither stay below this.


def read_timit(reading: ReaderContext, tree: TimitTree) -> Iterator[Utterance]:
    findings, pause_may_overrun = reading.findings, not reading.settings.legacy_rules
    _refuse_other_labels(reading, tree)
    for entry in tree.entries:
        if entry.name in _DIALECT_SENTENCES:
            continue
        with reading.noting_faults():
            if entry.labels is None:
                raise CorpusError(f"{entry.audio[0]}: its .phn label file is missing. Restore it.")
            audio, (digest, samples) = _choose_audio(entry, reading)
            text = reading.index.text(entry.labels)
            labels = parse_labels(text, str(entry.labels), samples or None, pause_may_overrun)
            findings.problems += labels.problems
            if audio is not None and not labels.problems:
                findings.tolerated.update(labels.tolerated)
                times = np.array([labels.starts, labels.ends]).T / SAMPLE_RATE
                yield Utterance(
                    entry.id, entry.speaker, audio, phones=tuple(labels.phones), times=times,
                    part=entry.part, dialect=entry.dialect, digest=digest, samples=samples,
                )  # fmt: skip


def _refuse_other_labels(reading: ReaderContext, tree: TimitTree) -> None:
    """Say what a corpus is, in place of calling each of its files damaged."""
    files = [entry.labels for entry in tree.entries if entry.labels]
    some, found = files[:: 1 + len(files) // 50], []
    for file in some:
        with contextlib.suppress(SpeechError):
            lines = parse_lines(reading.index.text(file).lower())
            found.append({line.fields[2] for line in lines if len(line.fields) == 3})
    if sum(not labels <= set(PHONES) for labels in found) <= len(some) / 2:
        return
    every = set().union(*found)
    sizes = [
        n for n in reversed(get_args(PhoneCount)) if every - {"q"} <= set(timit_inventory(n).phones)
    ]
    what = f"folded to {sizes[0]} phones" if sizes else "in another phone set"
    raise CorpusError(
        f"{tree.root}: is in TIMIT's layout, but its labels are {what}, not TIMIT's 61. Use the "
        f"original .phn files for standard scores, or train on these with "
        f"{setting('data', 'folder')}."
    )


def _choose_audio(entry: Entry, reading: ReaderContext) -> tuple[Path | None, Facts]:
    """The first copy that can be read."""
    readable, errors, findings = {}, [], reading.findings
    for copy in entry.audio:
        try:
            readable[copy] = tuple(reading.index.recall(copy, "whole", partial(_read_facts, copy)))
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
    log_warnings(file.name, file.warnings)
    if file.recorded_rate != SAMPLE_RATE:
        raise AudioError(
            f"{path}: sampled at {file.recorded_rate} Hz, and label times count 16,000 Hz samples. "
            f"Resample it to 16 kHz, or use {setting('data', 'folder')}."
        )
    if file.frames > MAX_SECONDS * SAMPLE_RATE:
        raise AudioError(f"{path}: longer than {MAX_SECONDS} s. Cut it into utterances.")
    samples = np.concatenate(list(file.blocks()))
    if not samples.any():
        raise AudioError(f"{path}: empty: every sample is zero. Copy or convert it again.")
    return digest_samples(samples), len(samples)
