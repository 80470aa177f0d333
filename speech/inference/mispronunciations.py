"""Mispronunciation detection and diagnosis: which phones were said wrong, and in what way.

    substitution   The model hears another phone, and the scorer's correctness is below a threshold.
    deletion       The same, but it hears one of the neighbouring phones. Or it hears silence.
    insertion      A further phone fits far better between two phones that have no error.

A forced alignment gives a few frames even to a phone that was not said, and it takes them from a
neighbour. That is why a deletion is heard as that neighbour. It gives no frames to an inserted
phone, so `find_insertion` looks for one in the frames of the phones around it.

Phones are compared in the model's scoring fold, the phone set in which its errors are counted.
"""

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.decoding.posteriors import log_with_floor
from speech.inference.alignment.aligner import DetailedAlignment
from speech.inference.alignment.emissions import COST_FRAMES_PER_SECOND
from speech.inference.records import PhoneError, Segment
from speech.inference.scorer import PhoneObservations
from speech.text.inventory import OutputSymbols

# An inserted phone must beat the aligned phones by this many nats, summed over its frames of 10 ms.
# The value was chosen with `python -m benchmarks.mispronunciations --split dev train`.
_MIN_INSERTION_GAIN = 35.0
# Phones with a longer pause between them are no neighbours. A shorter one may be a stop's closure.
_MAX_NEIGHBOUR_PAUSE_SECONDS = 0.1
_MIN_CLEAR_POSTERIOR = 0.5  # A label above this is likelier than all others together.
_MIN_PHONE_SECONDS = 0.03  # The phones around an inserted one keep at least this duration.
_MAX_INSERTION_REACH_SECONDS = 0.3  # How far it may reach into each, as one may be a long pause.


def diagnose_phones(
    observed: PhoneObservations,
    heard_columns: np.ndarray,
    is_suspect: np.ndarray,
    silence_column: int,
) -> list[PhoneError | None]:
    """Return the error of each observed phone, or None if it was said right.

    `heard_columns` come from `identify_heard_phones`. `is_suspect` says for each phone whether its
    correctness is below the threshold.
    """
    expected_columns = observed.expected_columns
    is_neighbour = _mark_neighbours(observed)

    errors: list[PhoneError | None] = []
    for row, heard_column in enumerate(heard_columns):
        if heard_column == silence_column:
            errors.append("deletion")
        elif heard_column == expected_columns[row] or not is_suspect[row]:
            errors.append(None)
        elif is_neighbour[row, heard_column]:
            errors.append("deletion")
        else:
            errors.append("substitution")
    return errors


def identify_heard_phones(observed: PhoneObservations, silence_column: int) -> np.ndarray:
    """Return the column of the label that was said in the place of each observed phone.

    That is usually the likeliest one. But a short sound has fewer frames than the alignment must
    give to a phone, so a neighbouring phone can outweigh it. In that case a third label is chosen,
    if its peak posterior is above 0.5 and above that of the expected phone.
    """
    rows = np.arange(len(observed.expected_columns))
    likeliest_columns = observed.likeliest_columns
    is_neighbour = _mark_neighbours(observed)
    is_neighbour[rows, observed.expected_columns] = False  # It may be the same phone.
    other_peaks = np.where(is_neighbour, 0, observed.peak_posteriors)
    other_peaks[rows, observed.expected_columns] = 0
    other_peaks[:, silence_column] = 0

    expected_peaks = observed.select_expected(observed.peak_posteriors)
    has_clear_other = other_peaks.max(axis=1) > expected_peaks.clip(min=_MIN_CLEAR_POSTERIOR)
    is_outweighed = is_neighbour[rows, likeliest_columns] & has_clear_other
    return np.where(is_outweighed, other_peaks.argmax(axis=1), likeliest_columns)


def _mark_neighbours(observed: PhoneObservations) -> np.ndarray:
    """Return (phones, labels): whether the prompt has that label directly beside that phone."""
    is_neighbour = np.zeros(observed.peak_posteriors.shape, bool)
    later_rows = 1 + np.flatnonzero(observed.pauses[1:] <= _MAX_NEIGHBOUR_PAUSE_SECONDS)
    is_neighbour[later_rows, observed.expected_columns[later_rows - 1]] = True
    is_neighbour[later_rows - 1, observed.expected_columns[later_rows]] = True
    return is_neighbour


def find_insertion(
    detailed: DetailedAlignment, phone_index: int, fold: OutputSymbols
) -> Segment | None:
    """Return the phone that was said between the alignment's phone `phone_index` and the next.

    Each label is tried in the frames on both sides of their boundary, as far as it fits better
    there than the aligned phone does. The result is None unless the best one gains enough.
    """
    segments = detailed.segments
    grid = detailed.emissions.grid
    before, after = detailed.segment_by_phone[phone_index : phone_index + 2]
    if after != before + 1:  # Sound that the prompt lacks lies between them already.
        return None
    # The graph's extra classes are a pause, a gap, and an unreadable token, which may be any sound.
    label_by_class = [*fold.symbol_by_class, fold.silence, fold.silence, None]
    label_before, label_after = (
        label_by_class[segments.classes[index]] for index in (before, after)
    )
    if label_before is None or label_after is None:
        return None
    frames_per_second = SAMPLE_RATE / grid.hop
    kept_frames = max(round(_MIN_PHONE_SECONDS * frames_per_second), 1)
    reach = round(_MAX_INSERTION_REACH_SECONDS * frames_per_second)
    boundary = segments.starts[after]
    first_frame = np.clip(segments.starts[before] + kept_frames, boundary - reach, boundary)
    end_frame = np.clip(segments.ends[after] - kept_frames, boundary, boundary + reach)
    if first_frame == end_frame:
        return None

    posteriors = fold.merge(detailed.emissions.posteriors[first_frame:end_frame])
    log_posteriors_before, log_posteriors_after = np.split(
        log_with_floor(posteriors), [boundary - first_frame]
    )
    column_before = fold.labels.index(label_before)
    column_after = fold.labels.index(label_after)
    gains_before = _accumulate_gains(log_posteriors_before[::-1], column_before)
    gains_after = _accumulate_gains(log_posteriors_after, column_after)
    gains = gains_before.max(axis=0) + gains_after.max(axis=0)
    gains[[column_before, column_after, fold.labels.index(fold.silence)]] = 0
    column = gains.argmax()
    if gains[column] * COST_FRAMES_PER_SECOND / frames_per_second < _MIN_INSERTION_GAIN:
        return None

    start = boundary - gains_before[:, column].argmax()
    end = boundary + gains_after[:, column].argmax()
    confidence = posteriors[start - first_frame : end - first_frame, column].mean()
    start_time, end_time = (grid.starts(np.array([start, end])) / SAMPLE_RATE).tolist()
    return Segment(fold.labels[column], start_time, end_time, float(confidence))


def _accumulate_gains(log_posteriors: np.ndarray, aligned_column: int) -> np.ndarray:
    """Return (frames + 1, labels): what each label gains by taking the first 0, 1, ... frames."""
    frame_gains = log_posteriors - log_posteriors[:, [aligned_column]]
    return np.insert(frame_gains.cumsum(axis=0), 0, 0, axis=0)
