"""Aligning a recording whose transcript is in utterances: a TextGrid's, or a Kaldi directory's."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np

from speech.audio.reading import AudioFile
from speech.audio.recording import TWO_TALKERS_WARNING, Recording
from speech.data.corpora.formats.kaldi import read_kaldi
from speech.data.corpora.formats.time_aligned import read_textgrid_utterances
from speech.data.corpora.reading import FileIndex, ReaderContext
from speech.data.corpora.settings import DataSettings
from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.errors import AlignmentError, AudioError, CorpusError
from speech.files import is_folder
from speech.inference.results import (
    Added,
    Alignment,
    Assessment,
    Doubt,
    Ignored,
    ScoredPhone,
    Segment,
    Syllable,
    Word,
)
from speech.text.non_speech import PUNCTUATION

Timed = TypeVar("Timed", bound=Segment | Syllable | Word | Doubt | Added)
InWord = TypeVar("InWord", Segment, Syllable)


def _reading(folder: Path) -> ReaderContext:
    return ReaderContext(folder, DataSettings(), FileIndex(None, folder))


def is_kaldi(folder: Path) -> bool:
    return is_folder(folder) and any(any(folder.glob(own)) for own in ("wav.scp", "*/wav.scp"))


def kaldi_utterances(folder: Path, needs_text: bool) -> dict[Path, list[Utterance]]:
    reading, by_recording = _reading(folder.resolve()), defaultdict(list)
    for utterance in read_kaldi(reading, needs_text):
        by_recording[utterance.audio].append(utterance)
    if reading.findings.problems:
        raise CorpusError("\n".join(reading.findings.problems[:20]))
    return by_recording


def textgrid_utterances(audio: Path, textgrid: Path, kind: str) -> list[Utterance]:
    """A tier that names no speaker has the speaker ''. `kind` is words or phones."""
    whole, reading = Utterance(audio.stem, "", audio), _reading(audio.parent)
    return read_textgrid_utterances(whole, textgrid, reading, prefer_words=kind == "words")


def on_their_channels(utterances: list[Utterance], recording: Recording) -> list[Utterance]:
    """If there is a channel for each speaker, each gets the one that is loudest in her turns."""
    speakers, file = [*dict.fromkeys(u.speaker for u in utterances)], AudioFile(utterances[0].audio)
    is_mixed = recording.channel is None and TWO_TALKERS_WARNING not in recording.warnings
    if is_mixed or not 1 < len(speakers) == file.channels:
        return utterances

    from scipy.optimize import linear_sum_assignment  # It takes half a second to import.

    def loudness(speaker: str, channel: int) -> float:
        own = sample_evenly([u for u in utterances if u.speaker == speaker], max_count=20)
        return np.log(sum(np.square(file.span(u.start, u.end, channel)).sum() for u in own) + 1e-9)

    levels = [
        [loudness(speaker, channel) for channel in range(file.channels)] for speaker in speakers
    ]
    channels = dict(
        zip(speakers, linear_sum_assignment(levels, maximize=True)[1].tolist(), strict=True)
    )
    own = (replace(utterance, channel=channels[utterance.speaker]) for utterance in utterances)
    return [u for u in own if recording.channel in (None, channels[u.speaker] + 1)]


def align_each(
    utterances: Sequence[Utterance], align: Callable[[Utterance], Alignment], recording: Recording
) -> Alignment:
    """Each speaker's words and phones, in the recording's own time."""
    duration, channel, faults = recording.duration, recording.channel, []
    parts: dict[str, list[Alignment]] = defaultdict(list)
    done: dict[str, float] = defaultdict(float)
    for utterance in sorted(utterances, key=attrgetter("start")):
        if channel and utterance.channel is None:
            utterance = replace(utterance, channel=channel - 1)
        try:
            own = align(utterance)
        except (AlignmentError, AudioError) as error:
            cause = str(error).removeprefix("The array: ")
            faults.append(f"at {utterance.start:.2f} s, {cause}")
            own = _left_unaligned(utterance, cause, duration)
        if own.ignored and not own.words:  # It is only a note, such as [laughter].
            own = Alignment(words=[], phones=[], duration=0, ignored=own.ignored)
        limits = utterance.start, done[utterance.speaker], duration
        phones = [phone for phone in _moved(own.phones, *limits) if _lasts(phone)]
        doubts = _moved(own.doubtful, utterance.start, 0, duration)
        own = replace(own, words=_moved(own.words, *limits), phones=phones, doubtful=doubts)
        if isinstance(own, Assessment):
            own = replace(own, added=_moved(own.added, *limits))
        if own.syllables:
            lasting = [one for one in _moved(own.syllables, *limits) if one.end > one.start]
            own = replace(own, syllables=lasting)
        parts[utterance.speaker].append(own)
        done[utterance.speaker] = phones[-1].end if phones else done[utterance.speaker]
    if len(faults) == len(utterances):
        raise AlignmentError(faults[0])
    speakers = {speaker: _together(own, duration) for speaker, own in parts.items()}
    whole = _together(speakers.values(), duration)
    warnings = dict.fromkeys([*recording.warnings, *whole.warnings])
    if all(utterance.channel is not None for utterance in utterances):
        warnings.pop(TWO_TALKERS_WARNING, None)
    whole = replace(whole, audio=recording.name, channel=channel)
    return replace(whole, speakers=speakers, warnings=[*warnings])


def _lasts(phone: Segment) -> bool:
    """An expected phone stays even without a length."""
    return phone.end > phone.start or (isinstance(phone, ScoredPhone) and bool(phone.expected))


def _left_unaligned(utterance: Utterance, cause: str, duration: float) -> Alignment:
    length, text = (utterance.end or duration) - utterance.start, utterance.words or ""
    if utterance.words is not None and not any(map(str.isalnum, text)):
        return Alignment(words=[], phones=[], duration=length, ignored=[Ignored(text, PUNCTUATION)])
    words = [Word(own.lower(), 0, 0, 0, 0, own) for own in text.split()]
    doubt = Doubt(0, length, f"not aligned: {cause}")
    return Alignment(words=words, phones=[], duration=length, doubtful=[doubt])


def _moved(items: list[Timed], offset: float, earliest: float, latest: float) -> list[Timed]:
    """Where one speaker's utterances overlap, the earlier one keeps the time."""

    def move(time: float) -> float:
        return min(max(time + offset, earliest), latest)

    return [replace(item, start=move(item.start), end=move(item.end)) for item in items]


def _together(parts: Collection[Alignment], duration: float) -> Alignment:
    words = sorted((word for own in parts for word in own.words), key=attrgetter("start"))
    places: dict[int, int] = {id(word): place for place, word in enumerate(words)}

    def joined(tier: Callable[[Alignment], list[InWord]]) -> list[InWord]:
        items = (
            item
            if item.word_index is None
            else replace(item, word_index=places[id(own.words[item.word_index])])
            for own in parts
            for item in tier(own)
        )
        return sorted(items, key=attrgetter("start"))

    has_syllables = any(own.syllables is not None for own in parts)
    whole = Alignment(
        words=words,
        phones=joined(lambda own: own.phones),
        syllables=joined(lambda own: own.syllables or []) if has_syllables else None,
        unlabelled=tuple({label for own in parts for label in own.unlabelled}),
        duration=duration,
        ignored=[non_speech for own in parts for non_speech in own.ignored],
        mismatch=max(own.mismatch for own in parts),
        fits_badly=any(own.fits_badly for own in parts),
        guessed={word: phones for own in parts for word, phones in own.guessed.items()},
        doubtful=sorted(doubt for own in parts for doubt in own.doubtful),
        warnings=[warning for own in parts for warning in own.warnings],
    )
    scored = [own for own in parts if isinstance(own, Assessment)]
    added = sorted((sound for own in scored for sound in own.added), key=attrgetter("start"))
    return Assessment(**vars(whole), added=added) if scored else whole
