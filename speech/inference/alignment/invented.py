"""Words that a model wrote for silence or music."""

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.vad import runs_of
from speech.decoding.graph import NO_TOKEN
from speech.inference.alignment.emissions import Evidence
from speech.inference.alignment.segments import Segments

_SLACK = 3  # Frames by which the loop's phones may end after the words.
_PASSAGE_SECONDS = 2.0  # A longer pause ends a passage.
_SLOWEST_SPEECH = 3.0  # Phones a second. A note may sound like a phone, but it lasts longer.


def without_invented(found: Segments, evidence: Evidence) -> Segments:
    """Words between two pauses become a gap, unless the free loop hears speech there."""
    tokens, runs = found.tokens.copy(), np.reshape(runs_of(found.tokens != NO_TOKEN), (-1, 2))
    frames = np.append(found.starts, len(evidence))[runs.astype(int)]
    heard = np.diff(evidence.ends.searchsorted(frames + _SLACK))[:, 0]
    starts, ends = frames.T * evidence.model.grid.hop / SAMPLE_RATE
    # A slow speaker's single word is as slow as music, so the rate is that of its whole passage.
    passages = np.cumsum(starts - np.roll(ends, 1) > _PASSAGE_SECONDS)
    surplus = np.bincount(passages, heard - _SLOWEST_SPEECH * (ends - starts))[passages]
    for first, end in runs[(heard == 0) | (surplus < 1)]:  # One phone alone is no speech.
        tokens[first:end] = NO_TOKEN
    is_gap = tokens == NO_TOKEN
    kept = np.flatnonzero(~(is_gap & np.append(False, is_gap[:-1])))
    return Segments(
        np.where(tokens == found.tokens, found.classes, evidence.model.inventory.silence)[kept],
        tokens[kept],
        [None if is_gap[at] else found.origins[at] for at in kept],
        found.starts[kept],
        found.refined_starts[kept],
        found.confidence[kept],
        found.mismatch[kept],
        found.judged[kept],
        found.fit,
    )
