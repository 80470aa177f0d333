"""Measure how far a model's word edges, the starts and ends of words, are from the user's."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.recording import Recording
from speech.errors import require
from speech.evaluation.boundaries import measure_boundary_errors
from speech.inference.alignment.aligner import Aligner
from speech.inference.windows import Windows
from speech.model.model import Model
from speech.text.intervals import Interval
from speech.text.inventory import Symbols
from speech.text.lexicon import Lexicon
from speech.training.adaptation.corrections import Correction

_TOLERANCE_MS = 20  # The limit for `EdgeError.within_20ms`.


class EdgeError(NamedTuple):
    """The error of a model's word edges. It is a tuple, so `<` compares `mean_root` first.

    Attributes:
        mean_root: The mean square root of the absolute errors in milliseconds. Adaptation picks
            the model with the lowest, because a few large errors would dominate the plain mean.
        mean_ms: The mean absolute error in milliseconds.
        within_20ms: The percentage of edges whose error is at most 20 ms.
    """

    mean_root: float
    mean_ms: float
    within_20ms: float

    def __str__(self) -> str:
        return f"mean error {self.mean_ms:.1f} ms, {self.within_20ms:.1f}% within 20 ms"


def measure_edge_error(
    model: Model, corrections: Sequence[Correction], lexicon: Lexicon
) -> EdgeError:
    """Align each correction's words as `speech align` does, and compare with the user's times."""
    errors_seconds = []
    for correction in corrections:
        aligned_words = _align_words(model, correction, lexicon)
        errors_seconds += measure_boundary_errors(correction.words, aligned_words, "words")
    require(
        len(errors_seconds) > 0,
        f"{corrections[0].utterance.audio}: none of its words could be aligned.",
    )
    # Without rounding, an error of exactly 20 ms could come out slightly above the tolerance.
    errors_ms = np.round(1000 * np.array(errors_seconds), 3)
    return EdgeError(
        mean_root=float(np.sqrt(errors_ms).mean()),
        mean_ms=float(errors_ms.mean()),
        within_20ms=float(np.where(errors_ms <= _TOLERANCE_MS, 100, 0).mean()),
    )


def _align_words(model: Model, correction: Correction, lexicon: Lexicon) -> list[Interval]:
    """Return the correction's words with the times that the model gives them."""
    recording = Recording(correction.utterance.read(), SAMPLE_RATE)
    transcript = " ".join(word.label for word in correction.words)
    model_outputs = Windows(model, recording)  # Runs the model on the recording, in windows.
    aligner = Aligner(model_outputs)
    phone_symbols = Symbols(model.inventory)  # Names the aligned phones, which are not used here.
    alignment = aligner.words(transcript, lexicon, phone_symbols)
    return [Interval(word.start, word.end, word.text) for word in alignment.words]
