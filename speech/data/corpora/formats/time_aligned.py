"""Cut a recording into utterances by its time-aligned labels, such as those of a Praat TextGrid.

A tier is a list of labelled intervals, in seconds. In this file, `recording` is an Utterance that
spans a whole audio file and has no labels yet. The utterances that are cut from it take its id. A
speaker named by a tier, and a start time in seconds, may be appended: "talk/ann@00012.500".
"""

import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from speech.data.corpora.reading import ReaderContext
from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, format_list, setting
from speech.logs import log_warnings
from speech.text.label_files import Interval, cut_at_pauses, find_tiers_by_speaker
from speech.text.phone_sets import SILENCE, normalise_phone
from speech.text.textgrid import read_textgrid

# Tiers by their name, or by their speaker.
Tiers = dict[str, list[Interval]]

# Tier names, in lower case, that say what a tier holds. The empty name matches too. Any other name
# is read as the name of a speaker.
_GENERIC_TIER_NAME = re.compile(r"|words?|text|transcript(ion)?s?|utterances?|sentences?|ortho?\w*")
# Phones may overlap each other, or run past the end of the audio, by this much.
_MAX_OVERLAP_SECONDS = 0.05
# An utterance that reaches this close to both ends of its recording is the whole recording.
_EDGE_TOLERANCE_SECONDS = 0.002


def read_textgrid_utterances(
    recording: Utterance, path: Path, context: ReaderContext, prefer_words: bool = False
) -> list[Utterance]:
    """Return the utterances that the TextGrid at `path` marks in a recording.

    The first of these kinds of tier that the TextGrid has is used:

    1. Phone tiers, named `phones` or as `data.tier` says. They give phones with times. Word tiers
       are used instead, if there are any, when `prefer_words` is set or `phones` tiers are empty.
    2. Word tiers, named `words`. They give transcripts, and are cut at pauses.
    3. Any other tiers. Each labelled interval is one utterance, with its transcript.

    Several speakers have tiers such as "ann - phones", as Montreal Forced Aligner writes them.
    """
    tiers = _read_tiers(path)
    recording_seconds = context.index.read_audio_header(recording.audio).seconds
    # `speech align` marks uncertain alignments in this tier. They are not labels to train on.
    tiers.pop("doubtful", None)

    requested_tier = context.settings.tier
    phone_tier_pattern = re.escape(requested_tier) if requested_tier else "phones?"
    phone_tiers = _select_tiers(tiers, phone_tier_pattern, recording.speaker)
    word_tiers = _select_tiers(tiers, "words?", recording.speaker)
    if requested_tier and not phone_tiers:
        raise CorpusError(
            f"{path}: has no tier {requested_tier}, only {', '.join(tiers)}. Rename its tier of "
            f"phones, or correct {setting('tier')}."
        )
    if not requested_tier and not _has_labels(phone_tiers):
        prefer_words = True

    if phone_tiers and not (prefer_words and word_tiers):
        utterances = _cut_phone_tiers(recording, phone_tiers, path, recording_seconds)
    elif word_tiers:
        utterances = _cut_word_tiers(recording, word_tiers, recording_seconds)
    else:
        utterances = _cut_utterance_tiers(recording, tiers)
    if not utterances:
        raise CorpusError(f"{path}: all its intervals are empty. Label them, or move it away.")
    return utterances


def cut_phone_tier(
    recording: Utterance,
    tier: list[Interval],
    label_path: Path,
    recording_seconds: float,
    has_other_speakers: bool = False,
) -> list[Utterance]:
    """Return the utterances of one speaker's timed phones, with gaps labelled as silence.

    A recording of up to 30 s stays one utterance. One that is longer, or has other speakers, is cut
    at its pauses. `label_path` is for error messages.
    """
    phones = [Interval(start, end, normalise_phone(label)) for start, end, label in tier]
    speech_phones = [phone for phone in phones if phone.label != SILENCE]
    _check_phones(speech_phones, label_path, recording_seconds)

    utterances = []
    for intervals in cut_at_pauses(speech_phones, recording_seconds, has_other_speakers):
        start = intervals[0].start
        end = intervals[-1].end
        if start < _EDGE_TOLERANCE_SECONDS and end > recording_seconds - _EDGE_TOLERANCE_SECONDS:
            utterance = recording
        else:
            utterance = _cut_span(recording, start, end)
        # Interning keeps one string for each phone symbol, which saves memory in a large corpus.
        labels = tuple(sys.intern(interval.label or SILENCE) for interval in intervals)
        times = np.array([(interval.start, interval.end) for interval in intervals])
        utterances.append(replace(utterance, phones=labels, times=times - utterance.start))
    return utterances


def _check_phones(phones: list[Interval], label_path: Path, recording_seconds: float) -> None:
    """Raise CorpusError unless the intervals are single phones, in order and within the audio."""
    if not phones:
        raise CorpusError(f"{label_path}: holds no phones. Label it, or move it away.")
    earliest_start = 0.0
    latest_end = recording_seconds + _MAX_OVERLAP_SECONDS
    for start, end, label in phones:
        if end < start or start < earliest_start or end > latest_end:
            raise CorpusError(
                f"{label_path}: '{label}' from {start:.3f} to {end:.3f} s is out of order, or does "
                f"not fit audio of {recording_seconds:.3f} s. Correct its times."
            )
        if len(label.split()) > 1:
            raise CorpusError(
                f"{label_path}: '{label}' at {start:.3f} s is not one phone. Split it."
            )
        earliest_start = max(end - _MAX_OVERLAP_SECONDS, start)


def _cut_phone_tiers(
    recording: Utterance, phone_tiers: Tiers, label_path: Path, recording_seconds: float
) -> list[Utterance]:
    """Return the utterances of each speaker's phone tier."""
    has_other_speakers = len(phone_tiers) > 1
    utterances = []
    for speaker, tier in phone_tiers.items():
        speaker_recording = _assign_speaker(recording, speaker)
        utterances += cut_phone_tier(
            speaker_recording, tier, label_path, recording_seconds, has_other_speakers
        )
    return utterances


def _cut_word_tiers(
    recording: Utterance, word_tiers: Tiers, recording_seconds: float
) -> list[Utterance]:
    """Return the utterances of each speaker's word tier, with the words joined to transcripts."""
    has_other_speakers = len(word_tiers) > 1
    utterances = []
    for speaker, tier in word_tiers.items():
        speaker_recording = _assign_speaker(recording, speaker)
        words = [interval for interval in tier if interval.label]
        for intervals in cut_at_pauses(words, recording_seconds, has_other_speakers):
            transcript = " ".join(interval.label for interval in intervals).strip()
            utterance = _cut_span(speaker_recording, intervals[0].start, intervals[-1].end)
            utterances.append(replace(utterance, words=transcript))
    return utterances


def _cut_utterance_tiers(recording: Utterance, tiers: Tiers) -> list[Utterance]:
    """Return an utterance for each labelled interval. A tier's name may be its speaker."""
    utterances = []
    for tier_name, tier in tiers.items():
        is_generic = _GENERIC_TIER_NAME.fullmatch(tier_name.lower())
        speaker_recording = recording if is_generic else _assign_speaker(recording, tier_name)
        for start, end, transcript in tier:
            if transcript:
                utterance = _cut_span(speaker_recording, start, end)
                utterances.append(replace(utterance, words=transcript))
    return utterances


def _read_tiers(path: Path) -> Tiers:
    """Return a TextGrid's interval tiers, without anything before time 0.

    Praat allows negative times, but a recording starts at 0.
    """
    tiers: Tiers = {}
    dropped_labels = []
    for name, intervals in read_textgrid(path).items():
        tiers[name] = []
        for start, end, label in intervals:
            is_before_audio = start < 0 and end <= 0
            if not is_before_audio:
                tiers[name].append(Interval(max(start, 0.0), end, label))
            elif label:
                dropped_labels.append(label)
    if dropped_labels:
        listing = format_list(dropped_labels)
        log_warnings(path, [f"these end before the audio starts, and are left out: {listing}"])
    return tiers


def _select_tiers(tiers: Tiers, name_pattern: str, default_speaker: str) -> Tiers:
    """Return, by speaker, the tiers whose name matches a regular expression."""
    matching_tiers = find_tiers_by_speaker(tiers, name_pattern)
    return {speaker or default_speaker: tier for speaker, tier in matching_tiers.items()}


def _has_labels(tiers: Tiers) -> bool:
    return any(interval.label for tier in tiers.values() for interval in tier)


def _assign_speaker(recording: Utterance, speaker: str) -> Utterance:
    """Return the recording with this speaker. A new speaker is also appended to the id."""
    if speaker == recording.speaker:
        return recording
    return replace(recording, id=f"{recording.id}/{speaker}", speaker=speaker)


def _cut_span(recording: Utterance, start: float, end: float) -> Utterance:
    """Return the part of the recording from `start` to `end` seconds, with an id of its own."""
    # The start time is padded with zeros, so that sorting by id sorts by time.
    return replace(recording, id=f"{recording.id}@{start:09.3f}", start=start, end=end)
