"""Align a recording whose transcript is divided into utterances, each with its times and speaker.

Such a transcript is a TextGrid or a Kaldi data directory. This file has two parts:

1. Reading. `read_textgrid_transcript` and `read_utterances_from_kaldi` return the utterances,
   with the readers that training uses. `assign_speaker_channels` gives each speaker of a TextGrid
   the right channel.
2. Aligning. `align_utterances` aligns every utterance separately, shifts each result to its time in
   the recording, and merges the results: first for each speaker, and then for the whole recording.

All times are in seconds. An Utterance counts channels from 0, and a Recording counts them from 1.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from speech.audio.reading import AudioFile
from speech.audio.recording import ARRAY_NAME, Recording, describe_mixed_talkers
from speech.data.corpora.formats.kaldi import read_data_directories
from speech.data.corpora.formats.time_aligned import WholeRecording, cut_tiers
from speech.data.corpora.reading import CorpusFindings
from speech.data.corpora.utterance import Utterance, sample_evenly
from speech.errors import AlignmentError, AudioError, CorpusError, setting
from speech.files import is_folder
from speech.inference.results import (
    Added,
    Alignment,
    Assessment,
    Doubt,
    Ignored,
    ScoredPhone,
    ScoredWord,
    Segment,
    Syllable,
    Word,
)
from speech.text.non_speech import PUNCTUATION
from speech.text.textgrid import Tier, collect_interval_tiers, read_all_tiers
from speech.text.transcript_tiers import find_named_tiers, guess_transcript_tiers

# A part of an alignment that has a start and an end, and one that also has a `word_index`.
_Timed = TypeVar("_Timed", bound=Segment | Syllable | Word | Doubt | Added)
_PartOfWord = TypeVar("_PartOfWord", Segment, Syllable)

_MAX_PROBLEMS_SHOWN = 20
# A speaker's energy in a channel is measured on at most this many utterances.
_MAX_UTTERANCES_FOR_ENERGY = 20
_MIN_ENERGY = 1e-9  # It is added so that digital silence has a logarithm.

_BY_START = attrgetter("start")


# 1. Reading the utterances.


class TextGridTranscript(NamedTuple):
    """A TextGrid's utterances, the names of the tiers that they are from, and its other tiers."""

    utterances: list[Utterance]
    tier_names: list[str]
    other_tiers: list[Tier]


def read_textgrid_transcript(
    path: Path, recording: WholeRecording, kind: str, tier_names: Sequence[str]
) -> TextGridTranscript:
    """Read the utterances that a TextGrid marks in a recording. `kind` is "words" or "phones".

    They come from those of the `tier_names` that it has. Without any, the tiers are guessed.
    """
    all_tiers = read_all_tiers(path)
    tiers = collect_interval_tiers(all_tiers)
    if tier_names:
        transcript_tiers = find_named_tiers(tiers, tier_names, wants_words=kind == "words")
        if not transcript_tiers:
            raise AlignmentError(
                f"{path.name} has no interval tier {' or '.join(tier_names)}, only "
                f"{', '.join(tiers)}. Name one of those with {setting('tiers')}."
            )
    else:
        transcript_tiers = guess_transcript_tiers(tiers, wants_words=kind == "words")
    names = [tier.name for tier in transcript_tiers]
    other_tiers = [
        tier for tier in all_tiers if not (tier.is_interval_tier and tier.shown_name in names)
    ]
    utterances = cut_tiers(recording, tiers, transcript_tiers, path)
    return TextGridTranscript(utterances, names, other_tiers)


def is_kaldi_directory(folder: Path) -> bool:
    """Return whether the path is a Kaldi data directory, or the folder directly above one."""
    if not is_folder(folder):
        return False
    return any(folder.glob("wav.scp")) or any(folder.glob("*/wav.scp"))


def read_utterances_from_kaldi(folder: Path, needs_text: bool) -> dict[Path, list[Utterance]]:
    """Return the utterances of the Kaldi data directories in a folder, by their audio file.

    Raise CorpusError if any entry is wrong. Without `needs_text`, the file `text` is not read.
    """
    findings = CorpusFindings()
    utterances_by_audio = defaultdict(list)
    for utterance in read_data_directories(folder.resolve(), findings, needs_text):
        utterances_by_audio[utterance.audio].append(utterance)
    if findings.problems:
        raise CorpusError("\n".join(findings.problems[:_MAX_PROBLEMS_SHOWN]))
    return utterances_by_audio


def assign_speaker_channels(utterances: list[Utterance], recording: Recording) -> list[Utterance]:
    """Return the utterances with their speakers' channels, if each speaker has a separate one.

    That is assumed if there are as many channels as speakers, and either the channels seem to hold
    different talkers or the user has chosen a channel. If the user has, only the utterances of that
    channel's speaker are returned.
    """
    if recording.channel is None and describe_mixed_talkers() not in recording.warnings:
        return utterances
    file = AudioFile(utterances[0].audio, recording.track)
    speakers = {utterance.speaker for utterance in utterances}
    if file.channels == 1 or file.channels != len(speakers):
        return utterances

    channel_by_speaker = _match_speakers_to_channels(utterances, file)
    utterances = [
        replace(utterance, channel=channel_by_speaker[utterance.speaker])
        for utterance in utterances
    ]
    if recording.channel is None:
        return utterances
    return [utterance for utterance in utterances if utterance.channel == recording.channel - 1]


def _match_speakers_to_channels(utterances: list[Utterance], file: AudioFile) -> dict[str, int]:
    """Give each speaker a different channel, so that the sum of their log energies is highest.

    This is a linear assignment problem. With logarithms, the gain of a channel adds the same to
    every assignment, so a loud microphone does not affect the choice.
    """
    from scipy.optimize import linear_sum_assignment  # It takes half a second to import.

    utterances_by_speaker = defaultdict(list)
    for utterance in utterances:
        utterances_by_speaker[utterance.speaker].append(utterance)
    log_energies = [  # (speakers, channels)
        [_measure_log_energy(speaker_utterances, file, channel) for channel in range(file.channels)]
        for speaker_utterances in utterances_by_speaker.values()
    ]
    _, channels = linear_sum_assignment(log_energies, maximize=True)
    return dict(zip(utterances_by_speaker, channels.tolist(), strict=True))


def _measure_log_energy(utterances: list[Utterance], file: AudioFile, channel: int) -> float:
    """Return the logarithm of a channel's energy during a sample of the utterances."""
    energy = 0.0
    for utterance in sample_evenly(utterances, _MAX_UTTERANCES_FOR_ENERGY):
        energy += np.square(file.read_span(utterance.start, utterance.end, channel)).sum()
    return np.log(energy + _MIN_ENERGY)


# 2. Aligning each utterance, and merging the results.


def align_utterances(
    utterances: Sequence[Utterance], align: Callable[[Utterance], Alignment], recording: Recording
) -> Alignment:
    """Align the utterances one by one, and return one alignment of the whole recording.

    `align` aligns one utterance, with times from that utterance's start. In the result, times are
    from the recording's start, and `speakers` holds each speaker's own alignment.
    """
    sorted_utterances = sorted(utterances, key=_BY_START)
    alignments = _align_separately(sorted_utterances, align, recording)

    alignments_by_speaker: dict[str, list[Alignment]] = defaultdict(list)
    for utterance, alignment in zip(sorted_utterances, alignments, strict=True):
        speaker_alignments = alignments_by_speaker[utterance.speaker]
        # Where two utterances of one speaker overlap, the earlier one keeps the time.
        min_time = _find_end_of_phones(speaker_alignments)
        speaker_alignments.append(
            _shift_alignment(alignment, utterance.start, min_time, recording.duration)
        )
    speakers = {
        speaker: _merge_alignments(speaker_alignments, recording.duration)
        for speaker, speaker_alignments in alignments_by_speaker.items()
    }
    merged = _merge_alignments(list(speakers.values()), recording.duration)

    warnings = list(dict.fromkeys([*recording.warnings, *merged.warnings]))  # Each only once.
    were_channels_mixed = any(utterance.channel is None for utterance in utterances)
    if not were_channels_mixed and describe_mixed_talkers() in warnings:
        warnings.remove(describe_mixed_talkers())
    return replace(
        merged,
        audio=recording.name,
        channel=recording.channel,
        speakers=speakers,
        warnings=warnings,
    )


def _align_separately(
    utterances: Sequence[Utterance], align: Callable[[Utterance], Alignment], recording: Recording
) -> list[Alignment]:
    """Return an alignment for each utterance, with times from that utterance's start.

    An utterance that fails is marked as not aligned. AlignmentError is raised only if all fail.
    """
    alignments = []
    failures = []
    for utterance in utterances:
        if utterance.channel is None and recording.channel is not None:
            utterance = replace(utterance, channel=recording.channel - 1)
        try:
            alignment = align(utterance)
        except (AlignmentError, AudioError) as error:
            # `align` passes on an array of samples. Its name in the error would confuse the user.
            cause = str(error).removeprefix(f"{ARRAY_NAME}: ")
            failures.append(f"at {utterance.start:.2f} s, {cause}")
            alignment = _describe_failure(utterance, cause, recording.duration)
        if alignment.ignored and not alignment.words:
            # The utterance is only a non-speech annotation, such as [laughter], and gets no phones.
            alignment = Alignment(words=[], phones=[], duration=0, ignored=alignment.ignored)
        alignments.append(alignment)
    if len(failures) == len(utterances):
        raise AlignmentError(failures[0])
    if any(isinstance(alignment, Assessment) for alignment in alignments):
        return [_convert_to_assessment(alignment) for alignment in alignments]
    return alignments


def _convert_to_assessment(alignment: Alignment) -> Assessment:
    """Return a scored utterance as it is, and any other with words that are not correct."""
    if isinstance(alignment, Assessment):
        return alignment
    words = [ScoredWord(**vars(word), correct=False) for word in alignment.words]
    fields: dict[str, Any] = vars(alignment) | {"words": words}
    return Assessment(**fields, added=[])


def _describe_failure(utterance: Utterance, cause: str, recording_seconds: float) -> Alignment:
    """Return the result for an utterance that failed: words without length, and one doubt.

    A transcript of only punctuation had nothing to align, so it is listed as ignored instead.
    """
    duration = (utterance.end or recording_seconds) - utterance.start
    transcript = utterance.words
    if transcript is not None and not any(character.isalnum() for character in transcript):
        ignored = [Ignored(transcript, PUNCTUATION)]
        return Alignment(words=[], phones=[], duration=duration, ignored=ignored)
    words = [
        Word(word=text.lower(), start=0, end=0, confidence=0, score=0, text=text)
        for text in (transcript or "").split()
    ]
    doubt = Doubt(start=0, end=duration, reason=f"not aligned: {cause}")
    return Alignment(words=words, phones=[], duration=duration, doubtful=[doubt])


def _find_end_of_phones(alignments: list[Alignment]) -> float:
    """Return the end of the last phone in consecutive alignments, or 0 if they have none."""
    for alignment in reversed(alignments):
        if alignment.phones:
            return alignment.phones[-1].end
    return 0.0


def _shift_alignment(
    alignment: Alignment, offset: float, min_time: float, max_time: float
) -> Alignment:
    """Add `offset` to all times, and clip them to the range from `min_time` to `max_time`.

    A phone or a syllable that is left without length is dropped, unless pronunciation scoring
    expects the phone: a skipped one never has a length. A doubt may start before `min_time`, so
    that it still covers the audio that the user should check.
    """
    phones = _shift_times(alignment.phones, offset, min_time, max_time)
    alignment = replace(
        alignment,
        words=_shift_times(alignment.words, offset, min_time, max_time),
        phones=[phone for phone in phones if phone.end > phone.start or _is_expected(phone)],
        doubtful=_shift_times(alignment.doubtful, offset, 0, max_time),
    )
    if alignment.syllables:
        syllables = _shift_times(alignment.syllables, offset, min_time, max_time)
        syllables = [syllable for syllable in syllables if syllable.end > syllable.start]
        alignment = replace(alignment, syllables=syllables)
    if isinstance(alignment, Assessment):
        added = _shift_times(alignment.added, offset, min_time, max_time)
        alignment = replace(alignment, added=added)
    return alignment


def _is_expected(phone: Segment) -> bool:
    """Return whether pronunciation scoring expects this phone from its prompt."""
    return isinstance(phone, ScoredPhone) and bool(phone.expected)


def _shift_times(
    items: list[_Timed], offset: float, min_time: float, max_time: float
) -> list[_Timed]:
    def shift(time: float) -> float:
        return min(max(time + offset, min_time), max_time)

    return [replace(item, start=shift(item.start), end=shift(item.end)) for item in items]


def _merge_alignments(parts: list[Alignment], duration: float) -> Alignment:
    """Merge alignments of one recording, with their words and phones in the order of time.

    The result is an Assessment if any part is one. It has the mismatch of its worst part.
    """
    words = sorted((word for part in parts for word in part.words), key=_BY_START)
    # Two words may be equal, so they are told apart by their identity.
    merged_index_by_id = {id(word): index for index, word in enumerate(words)}
    phones = []
    syllables = []
    ignored = []
    oov_pronunciations: dict[str, str] = {}
    index_after_part = 0
    for part in parts:
        merged_indices = [merged_index_by_id[id(word)] for word in part.words]
        if merged_indices:
            index_after_part = merged_indices[-1] + 1
        next_word_indices = [*merged_indices, index_after_part]
        ignored += [
            replace(annotation, next_word_index=next_word_indices[annotation.next_word_index])
            for annotation in part.ignored
        ]
        phones += _renumber_words(part.phones, merged_indices)
        syllables += _renumber_words(part.syllables or [], merged_indices)
        oov_pronunciations.update(part.guessed)
    has_syllables = any(part.syllables is not None for part in parts)

    merged = Alignment(
        words=words,
        phones=sorted(phones, key=_BY_START),
        syllables=sorted(syllables, key=_BY_START) if has_syllables else None,
        duration=duration,
        mismatch=max(part.mismatch for part in parts),
        fits_badly=any(part.fits_badly for part in parts),
        doubtful=sorted(doubt for part in parts for doubt in part.doubtful),
        ignored=ignored,
        guessed=oov_pronunciations,
        phone_map={phone: text for part in parts for phone, text in part.phone_map.items()},
        unlabelled=tuple({label for part in parts for label in part.unlabelled}),
        warnings=[warning for part in parts for warning in part.warnings],
    )
    assessments = [part for part in parts if isinstance(part, Assessment)]
    if not assessments:
        return merged
    added = sorted((sound for part in assessments for sound in part.added), key=_BY_START)
    return Assessment(**vars(merged), added=added)


def _renumber_words(items: list[_PartOfWord], new_indices: list[int]) -> list[_PartOfWord]:
    """Return phones or syllables in which each `word_index` i is replaced by `new_indices[i]`."""
    return [
        item if item.word_index is None else replace(item, word_index=new_indices[item.word_index])
        for item in items
    ]
