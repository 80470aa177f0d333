"""Choose the tiers of a TextGrid that hold its transcript.

A TextGrid does not say what its tiers hold. Besides the transcript, it may have tiers for notes,
tones or a translation. So the choice goes by the names of the tiers, unless the user names them.

Several speakers have tiers such as "Ann - words", as Montreal Forced Aligner writes them, or one
tier each that is named after them.
"""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from speech.text.textgrid import Tiers, match_speaker

# What each labelled interval of a tier holds.
Unit = Literal["phone", "word", "utterance"]

_PHONE_TIER_NAME = "phones?"
_WORD_TIER_NAME = "words?"
# The names that say only that a tier holds the transcript. The empty name is one of them.
_GENERIC_NAME = re.compile(
    r"|text|transcript(ion)?s?|utterances?|sentences?|ortho?\w*", re.IGNORECASE
)
# A name with one of these words, such as "Ann notes", belongs to a tier that is not a transcript.
# `doubtful`, `syllables` and `scores` are written by our own commands.
_ANNOTATION_NAME = re.compile(
    r"""
    (?<![a-z])
    (?: notes? | comments? | remarks? | misc | tones? | tobi | breaks? | intonation | prosody
      | stress | syllables? | translations? | gloss(es)? | events? | noises? | gestures?
      | doubtful | scores
    )
    (?![a-z])
    """,
    re.VERBOSE | re.IGNORECASE,
)


class TranscriptTier(NamedTuple):
    """A tier that holds a transcript. `speaker` is "" if its name gives none."""

    name: str
    speaker: str
    unit: Unit


def guess_transcript_tiers(tiers: Tiers, wants_words: bool) -> list[TranscriptTier]:
    """Return the first group of tiers that has any labels, or [] if none has.

    To train or to align phones, the groups are: tiers named `phones`, tiers named `words`, and all
    others that are not named like an annotation. Those others hold an utterance in each interval.

    With `wants_words`, `words` comes first and `phones` last. Tiers with a name such as `utterance`
    or `text` then come before the others, because beside them the others are seldom speakers.
    """
    phone_tiers = find_tiers(tiers, _PHONE_TIER_NAME, "phone")
    word_tiers = find_tiers(tiers, _WORD_TIER_NAME, "word")
    utterance_tiers = [
        _as_utterance_tier(name)
        for name in tiers
        if _has_labels(tiers, name)
        and not _ANNOTATION_NAME.search(name)
        and match_speaker(name, _PHONE_TIER_NAME) is None
    ]
    groups = [phone_tiers, word_tiers, utterance_tiers]
    if wants_words:
        generic_tiers = [tier for tier in utterance_tiers if _is_generic_or_numbered(tier.name)]
        groups = [word_tiers, generic_tiers, utterance_tiers, phone_tiers]
    for group in groups:
        if any(_has_labels(tiers, tier.name) for tier in group):
            return group
    return []


def find_named_tiers(tiers: Tiers, names: Sequence[str], wants_words: bool) -> list[TranscriptTier]:
    """Return the tiers that the user has named, in any letter case. They hold words or phones.

    The name "speech" also finds the tiers "Ann - speech" and "Bo - speech".
    """
    named_tiers = []
    for name in tiers:
        # The speaker is None if the tier is not named, and "" if it is named but has no speaker.
        speakers = (match_speaker(name, re.escape(" ".join(wanted.split()))) for wanted in names)
        speaker = next((speaker for speaker in speakers if speaker is not None), None)
        if speaker is None:
            continue
        word_speaker = match_speaker(name, _WORD_TIER_NAME)
        phone_speaker = match_speaker(name, _PHONE_TIER_NAME)
        if not wants_words:
            tier = TranscriptTier(name, speaker or phone_speaker or "", "phone")
        elif word_speaker is not None:
            tier = TranscriptTier(name, word_speaker, "word")
        else:
            tier = TranscriptTier(name, speaker or _as_utterance_tier(name).speaker, "utterance")
        named_tiers.append(tier)

    # Two tiers of one speaker would overlap in the result, so they are then told apart by name.
    if len({tier.speaker for tier in named_tiers}) < len(named_tiers):
        return [tier._replace(speaker=tier.name) for tier in named_tiers]
    return named_tiers


def find_tiers(tiers: Tiers, name_pattern: str, unit: Unit) -> list[TranscriptTier]:
    """Return each speaker's tier whose name matches a regular expression, as in `match_speaker`."""
    tier_by_speaker = {}
    for name in tiers:
        speaker = match_speaker(name, name_pattern)
        if speaker is not None:
            tier_by_speaker[speaker] = TranscriptTier(name, speaker, unit)
    return list(tier_by_speaker.values())


def _as_utterance_tier(name: str) -> TranscriptTier:
    """Return a tier of utterances. Any name that is not generic is that of a speaker."""
    speaker = "" if _GENERIC_NAME.fullmatch(name) else name
    return TranscriptTier(name, speaker, "utterance")


def _is_generic_or_numbered(name: str) -> bool:
    """Return whether a name is like "transcript" or "transcript 2". A number alone is a speaker."""
    name_without_number = re.sub(r"(?<=[a-zA-Z])[ _-]?\d+$", "", name)
    return _GENERIC_NAME.fullmatch(name_without_number) is not None


def _has_labels(tiers: Tiers, name: str) -> bool:
    return any(interval.label for interval in tiers[name])
