"""A test case for alignment: a recording, its transcript, and the true alignment.

The methods of `Case` cut and join recordings and change transcripts, and keep the true times right.
edits.py builds its random edits from them, and alignment.py judges an alignment against the case.
All times are in seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.text.label_files import Interval


class Span(NamedTuple):
    """A stretch of a recording. It is a single moment if `start` equals `end`."""

    start: float
    end: float

    def touches(self, other: "Span", tolerance: float = 0.0) -> bool:
        """Return whether two spans overlap, or are at most `tolerance` apart."""
        return other.start - tolerance <= self.end and self.start <= other.end + tolerance


@dataclass(frozen=True)
class Case:
    """A recording with its true alignment. Each method that changes it returns a new case.

    The methods update the times of `words`, but not those of the other fields. So an edit takes
    its vowels from an unedited case, and sets the mistakes last.

    Attributes:
        samples: The waveform at 16 kHz.
        words: The transcript, with the true times. A word that was not spoken has no duration.
        vowels: The vowels that are long enough to be stretched.
        mistakes: Where the transcript and the audio disagree. Each should be reported by a doubt,
            which is a span that the alignment asks the user to check.
        unusual_spans: Where the transcript is right but the sound is unusual, so that a doubt is
            neither required nor a false alarm.
    """

    samples: np.ndarray
    words: list[Interval]
    vowels: Sequence[Interval] = ()
    speaker: str = ""
    mistakes: Sequence[Span] = ()
    unusual_spans: Sequence[Span] = ()

    @property
    def duration(self) -> float:
        """The length of the recording."""
        return len(self.samples) / SAMPLE_RATE

    @property
    def labels(self) -> list[str]:
        """The words of the transcript without their times."""
        return [word.label for word in self.words]

    def get_samples(self, start: float, end: float) -> np.ndarray:
        """Return the audio between two times."""
        return self.samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]

    def replace_audio(self, start: float, end: float, new_samples: np.ndarray) -> Self:
        """Put `new_samples` in the place of the audio between two times.

        Later words move. A word that contains the span grows or shrinks with it, and a word that
        lies inside the span is left without duration.
        """
        shift = len(new_samples) / SAMPLE_RATE - (end - start)
        words = []
        for word in self.words:
            # A time after the span moves with the audio. One inside it moves to the span's start.
            word_start = word.start + shift if word.start >= end else min(word.start, start)
            word_end = word.end + shift if word.end > end else min(word.end, start)
            words.append(Interval(word_start, word_end, word.label))
        parts = [self.get_samples(0, start), new_samples, self.get_samples(end, self.duration)]
        return replace(self, samples=np.concatenate(parts), words=words)

    def insert_audio(self, time: float, new_samples: np.ndarray) -> Self:
        """Insert audio. At a boundary between two words, it belongs to neither of them.

        Where two of TIMIT's words share a phone, the start of the second lies inside the first.
        Audio that is inserted there becomes part of the first word.
        """
        return self.replace_audio(time, time, new_samples)

    def append(self, other: "Case", overlap: float = 0.0) -> Self:
        """Add another case's audio and words, starting `overlap` before this recording ends."""
        delay_samples = len(self.samples) - round(overlap * SAMPLE_RATE)
        delayed = other.insert_audio(0, np.zeros(delay_samples))
        mixture = np.zeros(max(len(self.samples), len(delayed.samples)))
        mixture[: len(self.samples)] += self.samples
        mixture[: len(delayed.samples)] += delayed.samples
        return replace(self, samples=mixture, words=self.words + delayed.words)

    def replace_words(self, start_index: int, end_index: int, labels: Sequence[str]) -> Self:
        """Replace a slice of the transcript by words that were not spoken. The audio stays.

        The mistake is the span of the removed words. If the slice is empty, it is the end of the
        word before the slice, so an empty slice must not be at index 0.
        """
        removed_words = self.words[start_index:end_index]
        if removed_words:
            mistake = Span(removed_words[0].start, removed_words[-1].end)
        else:
            previous_end = self.words[start_index - 1].end
            mistake = Span(previous_end, previous_end)
        words = self.words.copy()
        words[start_index:end_index] = [
            Interval(mistake.start, mistake.start, label) for label in labels
        ]
        return replace(self, words=words, mistakes=[mistake])

    def relabel_word(self, index: int, label: str) -> Self:
        """Change how one word is written, and keep its times."""
        words = self.words.copy()
        words[index] = words[index]._replace(label=label)
        return replace(self, words=words)
