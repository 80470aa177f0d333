"""Recognise the phones of a recording, or compute its posteriorgram. Neither needs a transcript.

Both read the model's outputs one window at a time (see windows.py). `transcribe` decodes each
window separately, and joins two windows at a frame where their phones agree.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.decoding.boundaries import refine_starts, to_boundary_times
from speech.decoding.forced import expand_to_frames, mean_over_runs
from speech.errors import require
from speech.inference.acoustic_model import AcousticModel
from speech.inference.results import Annotation, Posteriorgram, Segment
from speech.inference.windows import Window, Windows
from speech.text.inventory import OutputSymbols

_MIN_HOP_SECONDS = 0.001
_MAX_HOP_SECONDS = 1


class DecodedPhone(NamedTuple):
    """A recognised phone. Frames count from the start of the recording.

    Attributes:
        label: Its label in the output phone set. It is None if that set deletes the phone, as
            TIMIT's set of 39 phones deletes the glottal stop q.
        start_frame: Its first frame.
        refined_start: The same boundary, to a fraction of a frame.
        confidence: The mean posterior of its label over its frames.
    """

    label: str | None
    start_frame: int
    refined_start: float
    confidence: float


def transcribe(windows: Windows, symbols: OutputSymbols) -> Annotation:
    """Return the phones of a recording, as segments that cover it from start to end."""
    model = windows.model
    phones: list[DecodedPhone] = []
    previous_frame_classes = np.zeros(0, np.int64)
    previous_first_frame = 0
    for window in windows:
        classes, starts = _decode_window(model, window)
        posteriors = model.head.posteriors(window.log_probs)
        window_phones = describe_phones(classes, starts, posteriors, symbols, window.first_frame)
        frame_classes = expand_to_frames(classes, starts, len(posteriors))

        if phones:
            overlap_classes = previous_frame_classes[window.first_frame - previous_first_frame :]
            overlap_middle = window.core.start
            join_offset = _find_join(overlap_classes, frame_classes, overlap_middle)
            join_frame = window.first_frame + join_offset
            while phones and phones[-1].start_frame > join_frame:
                phones.pop()
            window_phones = [phone for phone in window_phones if phone.start_frame > join_frame]
        phones += window_phones
        previous_frame_classes = frame_classes
        previous_first_frame = window.first_frame

    segments = _build_segments(phones, model.grid, windows.recording.duration, symbols.silence)
    return Annotation(**windows.describe_recording(), phones=segments)


def describe_phones(
    classes: np.ndarray,
    starts: np.ndarray,
    posteriors: np.ndarray,
    symbols: OutputSymbols,
    first_frame: int,
) -> list[DecodedPhone]:
    """Give each phone of a decoder's result its label, its refined start and its confidence.

    `classes` and `starts` have one entry for each phone. `starts` are rows of `posteriors`, which
    is (frames, classes) and begins at the recording's frame `first_frame`.
    """
    # `symbols.merge` gives a column for each label. A phone without a label is never shown, so any
    # column serves for it.
    column_by_class = np.array(
        [symbols.labels.index(label) if label else 0 for label in symbols.symbol_by_class]
    )
    frame_count = len(posteriors)
    frame_columns = expand_to_frames(column_by_class[classes], starts, frame_count)
    frame_confidences = symbols.merge(posteriors)[np.arange(frame_count), frame_columns]
    confidences = mean_over_runs(frame_confidences, starts).clip(max=1).tolist()

    labels = [symbols.symbol_by_class[phone_class] for phone_class in classes]
    start_frames = first_frame + starts
    refined_starts = first_frame + refine_starts(posteriors, classes, starts)
    rows = zip(labels, start_frames, refined_starts, confidences, strict=True)
    return [DecodedPhone(*row) for row in rows]


def _decode_window(model: AcousticModel, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """Return the class and the first frame of each phone in a window.

    Each speech segment is decoded as a separate utterance, and silence fills the rest.
    """
    silence = model.inventory.silence
    classes: list[int] = []
    starts: list[int] = []

    def append(new_classes: Sequence[int], new_starts: Sequence[int]) -> None:
        """Append phones. If two silences meet, they become one."""
        continues_silence = bool(classes) and classes[-1] == new_classes[0] == silence
        first_new = 1 if continues_silence else 0
        classes.extend(new_classes[first_new:])
        starts.extend(new_starts[first_new:])

    decoded_until = 0
    for frames in window.speech_segments:
        if frames.start > decoded_until:
            append([silence], [decoded_until])
        segment_classes, segment_starts = model.decoder.decode(window.log_probs[frames])
        append(segment_classes.tolist(), (frames.start + segment_starts).tolist())
        decoded_until = frames.stop
    if decoded_until < len(window.log_probs):
        append([silence], [decoded_until])
    return np.array(classes), np.array(starts)


def _find_join(previous_classes: np.ndarray, next_classes: np.ndarray, middle: int) -> int:
    """Return the frame nearest to `middle` in which two windows have the same phone.

    Both arrays hold a class for each frame, from the start of the windows' overlap. If the windows
    agree nowhere, they are joined at `middle`.
    """
    frame_count = min(len(previous_classes), len(next_classes))
    agreeing_frames = np.flatnonzero(previous_classes[:frame_count] == next_classes[:frame_count])
    if not len(agreeing_frames):
        return middle
    return agreeing_frames[np.abs(agreeing_frames - middle).argmin()]


def _build_segments(
    phones: Sequence[DecodedPhone], grid: FrameGrid, duration: float, silence_label: str
) -> list[Segment]:
    """Return the phones as segments in seconds, from 0 to `duration` without a gap.

    The time of a phone without a label goes to the next phone, or at the end to the previous one.
    """
    start_samples = grid.starts(np.array([phone.refined_start for phone in phones]))
    ends = to_boundary_times(start_samples, duration)[1:]
    segments = []
    start = 0.0
    for phone, end in zip(phones, ends, strict=True):
        if phone.label:
            segments.append(Segment(phone.label, start, end, phone.confidence))
            start = end
    if not segments:
        return [Segment(silence_label, 0.0, duration, confidence=0.0)]
    segments[-1] = replace(segments[-1], end=duration)
    return segments


def check_posteriorgram_options(temperature: float, hop: float | None) -> None:
    """Refuse a `temperature` or a `hop` that `posteriorgram` cannot use."""
    require(0 < temperature < math.inf, f"The temperature must be above 0, not {temperature}.")
    require(
        hop is None or _MIN_HOP_SECONDS <= hop <= _MAX_HOP_SECONDS,
        f"The hop is in seconds, from {_MIN_HOP_SECONDS} to {_MAX_HOP_SECONDS}, not {hop}.",
    )


def compute_posteriorgram(
    windows: Windows, symbols: OutputSymbols, temperature: float, hop: float | None
) -> Posteriorgram:
    """Return the probability of each output symbol in each frame of a recording.

    A `temperature` above 1 flattens the probabilities. With `hop`, in seconds, they are
    interpolated linearly at the times 0, `hop`, 2 * `hop` and so on. Both options must have passed
    `check_posteriorgram_options`.
    """
    model = windows.model
    window_probabilities = []
    for window in windows:
        posteriors = symbols.merge(model.head.posteriors(window.log_probs[window.core]))
        window_probabilities.append(_apply_temperature(posteriors, temperature))
    probabilities = np.concatenate(window_probabilities)
    times = model.grid.centres(len(probabilities)) / SAMPLE_RATE

    if hop is not None:
        # The small term keeps the last time when rounding puts the quotient just under an integer.
        hop_count = int(windows.recording.duration / hop + 1e-9)
        new_times = hop * np.arange(hop_count + 1)
        columns = [
            np.interp(new_times, times, column).astype(np.float32) for column in probabilities.T
        ]
        probabilities = np.stack(columns, axis=1)
        times = new_times

    result = Posteriorgram(probabilities, symbols.labels, times)
    result.warnings = windows.describe_recording()["warnings"]
    return result


def _apply_temperature(posteriors: np.ndarray, temperature: float) -> np.ndarray:
    """Raise (frames, labels) posteriors to the power 1 / `temperature`, and normalise each row."""
    # The largest value in each row becomes 1, so a low temperature cannot round a whole row to 0.
    relative_posteriors = posteriors / posteriors.max(axis=1, keepdims=True)
    weights = relative_posteriors ** (1 / temperature)
    return weights / weights.sum(axis=1, keepdims=True)
