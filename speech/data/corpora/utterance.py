"""The utterance: the record into which every corpus format is read."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AudioFile

# A longer utterance is reported as damaged.
MAX_UTTERANCE_SECONDS = 120


@dataclass(frozen=True, eq=False, slots=True)
class Utterance:
    """A segment of one speaker's speech in a recording, with its labels.

    It holds no samples: `read` decodes them. Utterances are compared and hashed by identity, so
    they can be the keys of a dict.
    """

    # A name that is unique within the corpus.
    id: str
    speaker: str
    # The recording, which may hold other utterances too.
    audio: Path
    # Where the utterance lies in the recording, in seconds. With `end=None`, it runs to the end.
    start: float = 0.0
    end: float | None = None
    # The recording's channel, counted from 0. None mixes all channels.
    channel: int | None = None
    # The transcript as it was written, if the corpus has one.
    words: str | None = None
    # The reference phones. If the corpus has only words, they are added after reading.
    phones: tuple[str, ...] = ()
    # (phones, 2): each phone's start and end, in seconds after `start`. None if they are not known.
    times: np.ndarray | None = None
    # "train", "dev" or "test" if the corpus itself puts the utterance in a split, and otherwise "".
    predefined_split: str = ""
    # TIMIT's dialect region, such as "dr1".
    dialect: str = ""
    # The indices of the phones that the speaker mispronounced. A frame-level loss ignores them.
    mispronounced: tuple[int, ...] = ()
    # The recording's audio track, counted from 1. None is the default track.
    track: int | None = None

    # A reader need not set the fields below. The steps after reading fill them in.

    # A hash of the decoded samples, so it is the same in any lossless file format.
    digest: str = ""
    # The length, in samples at 16 kHz.
    sample_count: int = 0
    # Whether `phones` come from the text front end, as the first reading of each word.
    from_dictionary: bool = False
    # How many of the words are out of vocabulary (OOV).
    oov_word_count: int = 0
    # How many times the utterance is trained on in each epoch, on average.
    weight: float = 1.0

    def read(self) -> np.ndarray:
        """Return the utterance's waveform: mono float32 samples at 16 kHz."""
        return AudioFile(self.audio, self.track).read_span(self.start, self.end, self.channel)

    @property
    def place(self) -> str:
        """The location for error messages: "a.wav", or "a.wav at 1.50 s" for a part of a file."""
        if self.start == 0 and self.end is None:
            return str(self.audio)
        return f"{self.audio} at {self.start:.2f} s"

    @property
    def starts(self) -> np.ndarray:
        """(phones,): each phone's start, in 16 kHz samples after `start`. Empty without `times`."""
        return self._convert_times_to_samples(column=0)

    @property
    def ends(self) -> np.ndarray:
        """(phones,): each phone's end, in 16 kHz samples after `start`. Empty without `times`."""
        return self._convert_times_to_samples(column=1)

    def _convert_times_to_samples(self, column: int) -> np.ndarray:
        seconds = np.zeros(0) if self.times is None else self.times[:, column]
        return np.rint(seconds * SAMPLE_RATE).astype(np.int64)


def sample_evenly(
    utterances: Sequence[Utterance], max_count: int = 20_000, max_seconds: float = math.inf
) -> Sequence[Utterance]:
    """Return every n-th utterance, up to `max_count` of them and about `max_seconds` of audio.

    Use it to estimate a statistic of a large corpus quickly. It draws no random numbers.
    """
    total_seconds = sum(utterance.sample_count for utterance in utterances) / SAMPLE_RATE
    step_for_count = math.ceil(len(utterances) / max_count)
    step_for_duration = math.ceil(total_seconds / max_seconds)
    step = max(step_for_count, step_for_duration, 1)
    return utterances[::step]
