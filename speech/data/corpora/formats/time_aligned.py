"""Cut a recording into utterances by its time-aligned labels, such as those of a Praat TextGrid.

A tier is a list of labelled intervals, in seconds. Training and alignment both read TextGrids here.

An utterance takes the id of its recording. A speaker named by a tier, and a start time in seconds,
may be appended: "talk/ann@00012.500".
"""

import itertools
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from speech.data.corpora.utterance import Utterance
from speech.errors import CorpusError, format_list, setting
from speech.logs import log_warnings
from speech.text.label_files import Interval
from speech.text.phone_sets import SILENCE, normalise_phone
from speech.text.textgrid import Tiers, read_textgrid
from speech.text.transcript_tiers import TranscriptTier, find_tiers, guess_transcript_tiers

# Phones may overlap each other, or run past the end of the audio, by this much.
MAX_OVERLAP_SECONDS = 0.05
# An utterance that reaches this close to both ends of its recording is the whole recording.
_EDGE_TOLERANCE_SECONDS = 0.002

# A recording of one speaker stays one utterance up to this length. A longer one is cut at pauses.
_MAX_UNCUT_SECONDS = 30.0
# It is cut at every pause of at least this length.
_LONG_PAUSE_SECONDS = 0.5
# Once an utterance is longer than this, it is cut at the next pause of any length.
_LONG_UTTERANCE_SECONDS = 10.0
# An utterance keeps up to this much of the pauses before and after it.
_MARGIN_SECONDS = 0.2
# A gap of up to this length between two labels is only the rounding of their times.
_MAX_ROUNDING_SECONDS = 0.001


@dataclass(frozen=True)
class WholeRecording:
    """An audio file that is to be cut into utterances, with the fields that they take from it."""

    id: str
    audio: Path
    seconds: float
    # The speaker of the labels whose tier names none.
    speaker: str = ""
    predefined_split: str = ""

    def with_speaker(self, speaker: str) -> "WholeRecording":
        """Return the recording with this speaker. A new speaker is also appended to the id."""
        if speaker == self.speaker:
            return self
        return replace(self, id=f"{self.id}/{speaker}", speaker=speaker)

    def to_utterance(self) -> Utterance:
        """Return all of the recording as one utterance, without labels."""
        return Utterance(self.id, self.speaker, self.audio, predefined_split=self.predefined_split)

    def cut(self, start: float, end: float, words: str | None = None) -> Utterance:
        """Return the utterance from `start` to `end` seconds, with an id of its own."""
        return Utterance(
            # The start time is padded with zeros, so that sorting by id sorts by time.
            id=f"{self.id}@{start:09.3f}",
            speaker=self.speaker,
            audio=self.audio,
            start=start,
            end=end,
            words=words,
            predefined_split=self.predefined_split,
        )


def read_textgrid_utterances(
    path: Path, recording: WholeRecording, phone_tier_name: str | None = None
) -> list[Utterance]:
    """Return the utterances that the TextGrid at `path` marks in a recording, to train on them.

    Without `phone_tier_name`, the tiers are chosen by `guess_transcript_tiers`.
    """
    tiers = read_textgrid(path)
    if not phone_tier_name:
        return cut_tiers(recording, tiers, guess_transcript_tiers(tiers, wants_words=False), path)
    phone_tiers = find_tiers(tiers, re.escape(phone_tier_name), "phone")
    if not phone_tiers:
        raise CorpusError(
            f"{path}: has no tier {phone_tier_name}, only {', '.join(tiers)}. Rename its tier of "
            f"phones, or correct {setting('tier')}."
        )
    return cut_tiers(recording, tiers, phone_tiers, path)


def cut_tiers(
    recording: WholeRecording, tiers: Tiers, transcript_tiers: Sequence[TranscriptTier], path: Path
) -> list[Utterance]:
    """Return the utterances of those `tiers` that hold the transcript. `path` is for messages.

    A tier of phones gives phones with times, and a tier of words gives transcripts. Both are cut at
    pauses. In a tier of utterances, each labelled interval is one utterance.
    """
    has_other_speakers = len(transcript_tiers) > 1
    utterances = []
    for name, speaker, unit in transcript_tiers:
        speaker_recording = recording.with_speaker(speaker or recording.speaker)
        tier = _drop_negative_times(tiers[name], path)
        labelled = [interval for interval in tier if interval.label]
        if unit == "phone":
            utterances += cut_phone_tier(speaker_recording, tier, path, has_other_speakers)
        elif unit == "word":
            utterances += _cut_word_tier(speaker_recording, labelled, has_other_speakers)
        else:
            utterances += [speaker_recording.cut(*interval) for interval in labelled]
    if not utterances:
        tier_names = ", ".join(repr(tier.name) for tier in transcript_tiers)
        cause = "its intervals are empty, or only in tiers with a name such as notes"
        if tier_names:
            cause = f"the intervals of {tier_names} are empty"
        raise CorpusError(f"{path}: {cause}. Label a tier with the transcript, or move it away.")
    return utterances


def cut_phone_tier(
    recording: WholeRecording,
    tier: list[Interval],
    label_path: Path,
    has_other_speakers: bool = False,
) -> list[Utterance]:
    """Return the utterances of one speaker's timed phones, with gaps labelled as silence.

    A recording of up to 30 s stays one utterance. One that is longer, or has other speakers, is cut
    at its pauses. `label_path` is for error messages.
    """
    phones = [Interval(start, end, normalise_phone(label)) for start, end, label in tier]
    speech_phones = [phone for phone in phones if phone.label != SILENCE]
    _check_phones(speech_phones, label_path, recording.seconds)

    utterances = []
    for intervals in _cut_at_pauses(speech_phones, recording.seconds, has_other_speakers):
        start = intervals[0].start
        end = intervals[-1].end
        if start < _EDGE_TOLERANCE_SECONDS and end > recording.seconds - _EDGE_TOLERANCE_SECONDS:
            utterance = recording.to_utterance()
        else:
            utterance = recording.cut(start, end)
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
    latest_end = recording_seconds + MAX_OVERLAP_SECONDS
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
        earliest_start = max(end - MAX_OVERLAP_SECONDS, start)


def _cut_word_tier(
    recording: WholeRecording, words: list[Interval], has_other_speakers: bool
) -> list[Utterance]:
    """Return the utterances of one speaker's timed words, with the words joined to transcripts."""
    utterances = []
    for intervals in _cut_at_pauses(words, recording.seconds, has_other_speakers):
        transcript = " ".join(interval.label for interval in intervals).strip()
        utterances.append(recording.cut(intervals[0].start, intervals[-1].end, transcript))
    return utterances


def _drop_negative_times(tier: list[Interval], path: Path) -> list[Interval]:
    """Return a tier without anything before time 0. Praat allows that, but a recording has none."""
    kept_intervals = []
    dropped_labels = []
    for start, end, label in tier:
        is_before_audio = start < 0 and end <= 0
        if not is_before_audio:
            kept_intervals.append(Interval(max(start, 0.0), end, label))
        elif label:
            dropped_labels.append(label)
    if dropped_labels:
        listing = format_list(dropped_labels)
        log_warnings(path, [f"these end before the audio starts, and are left out: {listing}"])
    return kept_intervals


def _cut_at_pauses(
    speech: list[Interval], recording_seconds: float, has_other_speakers: bool
) -> list[list[Interval]]:
    """Divide one speaker's words or phones into utterances that are short enough to train on.

    Each utterance is a list of intervals, in which a pause is an interval with an empty label. A
    recording with other speakers is always cut, because one speaker's pause may hold their speech.
    """
    if not speech:
        return []
    if recording_seconds <= _MAX_UNCUT_SECONDS and not has_other_speakers:
        return [_insert_pauses(speech, 0.0, recording_seconds)]

    groups = _group_between_pauses(speech)
    # A margin ends at the middle of its pause at the latest, so that two margins do not overlap.
    pause_middles = [
        (group[-1].end + next_group[0].start) / 2
        for group, next_group in itertools.pairwise(groups)
    ]
    limits = itertools.pairwise([0.0, *pause_middles, recording_seconds])
    utterances = []
    for group, (earliest_start, latest_end) in zip(groups, limits, strict=True):
        start = max(group[0].start - _MARGIN_SECONDS, earliest_start)
        end = min(group[-1].end + _MARGIN_SECONDS, latest_end)
        utterances.append(_insert_pauses(group, start, end))
    return utterances


def _group_between_pauses(speech: list[Interval]) -> list[list[Interval]]:
    """Start a new group after each long pause, and after any pause if the group is already long."""
    groups = [[speech[0]]]
    for previous, interval in itertools.pairwise(speech):
        gap = interval.start - previous.end
        is_group_long = previous.end - groups[-1][0].start > _LONG_UTTERANCE_SECONDS
        if gap >= _LONG_PAUSE_SECONDS or (is_group_long and gap > _MAX_ROUNDING_SECONDS):
            groups.append([])
        groups[-1].append(interval)
    return groups


def _insert_pauses(speech: list[Interval], start: float, end: float) -> list[Interval]:
    """Return the intervals with an empty one in each gap from `start` to `end`."""
    intervals = []
    previous_end = start
    for interval in speech:
        if interval.start - previous_end > _MAX_ROUNDING_SECONDS:
            intervals.append(Interval(previous_end, interval.start, ""))
        intervals.append(interval)
        previous_end = interval.end
    if end - previous_end > _MAX_ROUNDING_SECONDS:
        intervals.append(Interval(previous_end, end, ""))
    return intervals
