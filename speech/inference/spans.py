"""Aligning a recording whose transcript is in utterances: a TextGrid's, or a Kaldi directory's."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from speech.corpora.file_index import FileIndex
from speech.corpora.formats.folder import labelled_parts
from speech.corpora.formats.kaldi import read_kaldi
from speech.corpora.reading import Reading
from speech.corpora.settings import DataSettings
from speech.corpora.utterance import Utterance
from speech.errors import AlignmentError, CorpusError
from speech.inference.segments import Alignment, Segment, Word

Timed = TypeVar("Timed", bound=Segment | Word)


def _reading(folder: Path) -> Reading:
    return Reading(folder, DataSettings(), FileIndex(None, folder))


def is_kaldi(folder: Path) -> bool:
    return any(folder.glob("wav.scp")) or any(folder.glob("*/wav.scp"))


def kaldi_utterances(folder: Path) -> dict[Path, list[Utterance]]:
    reading, by_recording = _reading(folder.resolve()), defaultdict(list)
    for utterance in read_kaldi(reading):
        by_recording[utterance.audio].append(utterance)
    if reading.findings.problems:
        raise CorpusError("\n".join(reading.findings.problems[:20]))
    return by_recording


def textgrid_utterances(audio: Path, textgrid: Path) -> list[Utterance]:
    """A tier that names no speaker has the speaker ''."""
    return labelled_parts(Utterance(audio.stem, "", audio), textgrid, _reading(audio.parent))


def align_each(
    utterances: Sequence[Utterance], align: Callable[[Utterance], Alignment], duration: float
) -> dict[str, Alignment]:
    """Each speaker's words and phones, in the recording's own time."""
    found: dict[str, Alignment] = {}
    for utterance in sorted(utterances, key=lambda u: u.start):
        try:
            own = align(utterance)
        except AlignmentError as error:
            raise AlignmentError(f"at {utterance.start:.2f} s, {error}") from error
        before = found.get(utterance.speaker, Alignment([], [], duration, 0.0, False))
        found[utterance.speaker] = Alignment(
            _joined(before.words, own.words, utterance.start, duration),
            _joined(before.phones, own.phones, utterance.start, duration),
            duration,
            max(before.mismatch, own.mismatch),
            before.fits_badly or own.fits_badly,
        )
    return found


def _joined(
    earlier: list[Timed], later: list[Timed], offset: float, duration: float
) -> list[Timed]:
    """Where one speaker's segments overlap, the earlier one keeps the time."""
    done = earlier[-1].end if earlier else 0.0
    moved = (
        replace(item, start=max(item.start + offset, done), end=min(item.end + offset, duration))
        for item in later
    )
    return [*earlier, *(item for item in moved if item.end > item.start)]


def together(speakers: dict[str, Alignment]) -> Alignment:
    every = speakers.values()
    return Alignment(
        sorted((word for own in every for word in own.words), key=lambda word: word.start),
        sorted((phone for own in every for phone in own.phones), key=lambda phone: phone.start),
        max(own.duration for own in every),
        max(own.mismatch for own in every),
        any(own.fits_badly for own in every),
    )
