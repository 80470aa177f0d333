"""Aligning a recording whose transcript is in utterances: a TextGrid's, or a Kaldi directory's."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from speech.audio.recording import Recording
from speech.corpora.file_index import FileIndex
from speech.corpora.formats.folder import textgrid_parts
from speech.corpora.formats.kaldi import read_kaldi
from speech.corpora.reading import Reading
from speech.corpora.settings import DataSettings
from speech.corpora.utterance import Utterance
from speech.errors import AlignmentError, CorpusError
from speech.inference.results import Alignment, Doubt, Segment, Word
from speech.text.notes import without_notes

Timed = TypeVar("Timed", bound=Segment | Word | Doubt)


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


def textgrid_utterances(audio: Path, textgrid: Path, kind: str) -> list[Utterance]:
    """A tier that names no speaker has the speaker ''. `kind` is words or phones."""
    whole, reading = Utterance(audio.stem, "", audio), _reading(audio.parent)
    return textgrid_parts(whole, textgrid, reading, prefer_words=kind == "words")


def align_each(
    utterances: Sequence[Utterance], align: Callable[[Utterance], Alignment], recording: Recording
) -> Alignment:
    """Each speaker's words and phones, in the recording's own time."""
    duration, channel = recording.duration, recording.channel
    if channel:
        utterances = [replace(utterance, channel=channel - 1) for utterance in utterances]
    parts: dict[str, list[Alignment]] = defaultdict(list)
    done: dict[str, float] = defaultdict(float)
    for utterance in sorted(utterances, key=lambda u: u.start):
        if utterance.words and not re.search(r"\w", without_notes(utterance.words)):
            continue  # It is only a note, such as [laughter].
        try:
            own = align(utterance)
        except AlignmentError as error:
            raise AlignmentError(f"at {utterance.start:.2f} s, {error}") from error
        limits = utterance.start, done[utterance.speaker], duration
        phones = [phone for phone in _moved(own.phones, *limits) if phone.end > phone.start]
        words, doubts = (
            _moved(own.words, *limits),
            _moved(own.doubtful, utterance.start, 0, duration),
        )
        own = replace(own, words=words, phones=phones, doubtful=doubts, duration=duration)
        parts[utterance.speaker].append(own)
        done[utterance.speaker] = phones[-1].end if phones else done[utterance.speaker]
    if not parts:
        raise AlignmentError("the transcript is empty. Write in it what is said.")
    speakers = {speaker: _together(own) for speaker, own in parts.items()}
    whole = _together(speakers.values())
    warnings = [*dict.fromkeys([*recording.warnings, *whole.warnings])]
    return replace(
        whole, speakers=speakers, warnings=warnings, audio=recording.name, channel=channel
    )


def _moved(items: list[Timed], offset: float, earliest: float, latest: float) -> list[Timed]:
    """Where one speaker's utterances overlap, the earlier one keeps the time."""

    def move(time: float) -> float:
        return min(max(time + offset, earliest), latest)

    return [replace(item, start=move(item.start), end=move(item.end)) for item in items]


def _together(parts: Collection[Alignment]) -> Alignment:
    return Alignment(
        words=sorted((word for own in parts for word in own.words), key=attrgetter("start")),
        phones=sorted((phone for own in parts for phone in own.phones), key=attrgetter("start")),
        duration=max(own.duration for own in parts),
        mismatch=max(own.mismatch for own in parts),
        fits_badly=any(own.fits_badly for own in parts),
        guessed={word: phones for own in parts for word, phones in own.guessed.items()},
        doubtful=sorted(doubt for own in parts for doubt in own.doubtful),
        warnings=[warning for own in parts for warning in own.warnings],
    )
