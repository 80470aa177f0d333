"""Compute the emissions: the score of each class of the alignment graph in each frame.

A recording may hold sound that its transcript lacks, and the graph has a "gap" class for it. The
garbage model for a gap is a free phone loop, in which any phone may follow any other. Emissions are
in nats, relative to the loop's best path. So a gap scores 0 in every frame, and a word wins where
its phones explain the sound about as well as any phones could.

The emission of a class in one frame is

    weight * max(score - loop_score, -max_frame_penalty) + loop_entry_cost

`_score_window` computes it in these steps. Its constants are fields of `Costs`.

1. The score is the log posterior minus the scaled log prior. A pause loses up to
   `loud_silence_per_frame` in a loud frame.
2. The loop's best path gives the loop score. Without costs the loop would beat every transcript,
   so it pays `gap_per_frame` times the highest posterior for each frame of sound, and
   `gap_per_phone` for each phone that it enters. `loop_entry_cost` is that `gap_per_phone`, divided
   among the phone's frames. Adding it to the phones and the pause has the same effect as
   subtracting it from the gap.
3. The weight is lower in a long phone of the loop. The errors in the frames of one phone are
   correlated, so a long phone is only a little more evidence than a short one.
4. The floor `max_frame_penalty` limits how much one frame can count against a class, so that a few
   bad frames cannot outweigh the rest of a word.
"""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from speech.audio import SAMPLE_RATE, FrameGrid
from speech.decoding.boundaries import compute_log_bands, measure_spectral_change
from speech.decoding.costs import Costs
from speech.decoding.forced import expand_to_frames
from speech.decoding.pruning import GreedyPhones, find_greedy_phones
from speech.decoding.viterbi import viterbi
from speech.inference.acoustic_model import AcousticModel
from speech.inference.windows import Window, Windows
from speech.text.inventory import Inventory

# After the inventory's phones, the graph has three more classes, in this order: a pause, a gap, and
# the speech of an unreadable token, which is a word without a pronunciation.
EXTRA_CLASS_COUNT = 3
# `Costs` are stated for this frame rate. A model's frame of 20 ms counts as two frames.
COST_FRAMES_PER_SECOND = 100

_MAX_TABLE_BYTES_IN_MEMORY = 16 * 2**20


class FrameTable:
    """A float32 table with a row for each frame, which moves to a temporary file when it is large.

    Rows are first appended, and then read by slice, as in `table[100:200]`.
    """

    def __init__(self, column_count: int) -> None:
        self._column_count = column_count
        self._row_count = 0
        self._file = tempfile.SpooledTemporaryFile(_MAX_TABLE_BYTES_IN_MEMORY)  # noqa: SIM115

    def __len__(self) -> int:
        return self._row_count

    def __getitem__(self, frames: slice) -> np.ndarray:
        start, end, _ = frames.indices(self._row_count)
        rows = np.empty((end - start, self._column_count), np.float32)
        self._file.seek(start * self._column_count * rows.itemsize)
        self._file.readinto(rows.data.cast("B"))
        return rows

    def append(self, rows: np.ndarray) -> None:
        """Add (frames, columns) rows at the end."""
        self._file.write(rows.astype(np.float32, copy=False).tobytes())
        self._row_count += len(rows)

    def close(self) -> None:
        """Free the memory, or delete the temporary file."""
        self._file.close()


class PhoneLoop(NamedTuple):
    """What a free phone loop has recognised in a recording.

    Attributes:
        phones: The class of each phone on its best path. Silences are omitted.
        end_frames: The frame after each of those phones.
        is_sound: For each frame, whether the path is in such a phone and not in silence.
    """

    phones: np.ndarray
    end_frames: np.ndarray
    is_sound: np.ndarray


@dataclass(frozen=True)
class Emissions:
    """All that alignment keeps of a recording's audio and of the model's outputs.

    Attributes:
        inventory: The model's phones.
        grid: The sample positions of the frames.
        scores: The emissions, (frames, classes * states), for the classes of the graph.
        posteriors: The phone posteriors, (frames, phones).
        phone_loop: The best path of the free phone loop.
        greedy_phones: The phones of greedy decoding, which pruning matches with the transcript.
        silence_scores: For each frame, the emission of the best silent phone, without entry cost.
        frame_weights: For each frame, the weight in the formula of the emissions.
        spectral_change: For each frame, how fast the spectrum changes at its start. It is None
            unless the model's decoder has the setting `sharpen`.
    """

    inventory: Inventory
    grid: FrameGrid
    scores: FrameTable
    posteriors: FrameTable
    phone_loop: PhoneLoop
    greedy_phones: GreedyPhones
    silence_scores: np.ndarray
    frame_weights: np.ndarray
    spectral_change: np.ndarray | None


class _WindowScores(NamedTuple):
    """The values of one window for `Emissions`. Each array has a row for each frame."""

    scores: np.ndarray
    posteriors: np.ndarray
    loop_classes: np.ndarray
    silence_scores: np.ndarray
    frame_weights: np.ndarray


class _LoopFrames(NamedTuple):
    """The free phone loop's best path in one window. Each array has a value for each frame."""

    classes: np.ndarray
    scores: np.ndarray
    phone_lengths: np.ndarray  # In frames, of the phone that the frame is in.
    entry_costs: np.ndarray


@contextmanager
def open_emissions(windows: Windows, costs: Costs) -> Iterator[Emissions]:
    """Run the model on all windows, and yield the emissions. `with` closes their tables."""
    phone_count = len(windows.model.inventory)
    score_column_count = (phone_count + EXTRA_CLASS_COUNT) * windows.model.head.states
    with (
        closing(FrameTable(score_column_count)) as scores,
        closing(FrameTable(phone_count)) as posteriors,
    ):
        yield _compute_emissions(windows, costs, scores, posteriors)


def _compute_emissions(
    windows: Windows, costs: Costs, scores: FrameTable, posteriors: FrameTable
) -> Emissions:
    """Fill the two empty tables from the core of each window, and return the emissions."""
    model = windows.model
    # These stay in memory, so they have small types.
    loop_classes = []
    likeliest_classes = []
    silence_scores = []
    frame_weights = []
    spectral_change = []
    for window in windows:
        window_scores = _score_window(model, window, costs)
        scores.append(window_scores.scores[window.core])
        core_posteriors = window_scores.posteriors[window.core]
        posteriors.append(core_posteriors)
        likeliest_classes.append(core_posteriors.argmax(axis=1).astype(np.int16))
        loop_classes.append(window_scores.loop_classes[window.core].astype(np.int16))
        silence_scores.append(window_scores.silence_scores[window.core].astype(np.float32))
        frame_weights.append(window_scores.frame_weights[window.core].astype(np.float32))
        if model.decoder.settings.sharpen:
            window_change = _measure_spectral_change_in(window, model.grid)
            spectral_change.append(window_change[window.core].astype(np.float32))

    is_silent = model.inventory.is_silent
    frame_rate = SAMPLE_RATE / model.grid.hop
    return Emissions(
        inventory=model.inventory,
        grid=model.grid,
        scores=scores,
        posteriors=posteriors,
        phone_loop=_build_phone_loop(np.concatenate(loop_classes), is_silent),
        greedy_phones=find_greedy_phones(np.concatenate(likeliest_classes), is_silent, frame_rate),
        silence_scores=np.concatenate(silence_scores),
        frame_weights=np.concatenate(frame_weights),
        spectral_change=np.concatenate(spectral_change) if spectral_change else None,
    )


def list_pause_classes(inventory: Inventory) -> list[int]:
    """Return the classes of the inventory's pauses. Closures are silent, but are no pauses."""
    classes = [inventory.index(label) for label in inventory.pauses]
    return [phone_class for phone_class in classes if phone_class is not None]


def _score_window(model: AcousticModel, window: Window, costs: Costs) -> _WindowScores:
    """Compute one window's emissions. The module's docstring explains the numbered steps."""
    is_silent = model.inventory.is_silent
    pause_classes = list_pause_classes(model.inventory)
    frame_count = len(window.log_probs)
    states_per_phone = model.head.states
    # The costs are for frames of 10 ms. This is how many of those a frame of the model holds.
    frame_scale = COST_FRAMES_PER_SECOND * model.grid.hop / SAMPLE_RATE

    # 1. Score the states, (frames, phones, states), and the phones, (frames, phones).
    state_scores = model.decoder.frame_scores(window.log_probs)
    state_scores = state_scores.reshape(frame_count, -1, states_per_phone)
    # A model that has learnt to ignore hum takes a held vowel for silence. The penalty against
    # that begins halfway between the level of the background and the level of the speech.
    excess_loudness = (2 * window.loudness - 1).clip(min=0)  # From 0 to 1.
    loudness_penalty = costs.loud_silence_per_frame * excess_loudness
    state_scores[:, pause_classes] -= loudness_penalty[:, None, None]
    # This is `state_scores.max(axis=2)`, which numpy computes more slowly.
    phone_scores = np.maximum.reduce(list(state_scores.transpose(2, 0, 1)))
    posteriors = model.head.posteriors(window.log_probs)

    # 2. Decode the free phone loop.
    loop = _decode_phone_loop(phone_scores, posteriors, is_silent, costs, frame_scale)
    is_loop_silent = is_silent[loop.classes]

    # 3. Weigh the frames. The weights in a long phone add up to `effective_frames_base`, plus
    # `effective_frames_slope` for every 10 ms.
    sound_weights = (
        costs.effective_frames_base / loop.phone_lengths
        + costs.effective_frames_slope * frame_scale
    )
    weights = np.where(is_loop_silent, frame_scale, np.minimum(sound_weights, frame_scale))

    # 4. Compare with the loop, and apply the floor.
    def compare_with_loop(scores: np.ndarray) -> np.ndarray:
        """Return the emissions of (frames, columns) scores, without the entry cost."""
        relative_scores = scores - loop.scores[:, None]
        return weights[:, None] * np.maximum(relative_scores, -costs.max_frame_penalty)

    entry_costs = loop.entry_costs[:, None]
    state_emissions = compare_with_loop(state_scores.reshape(frame_count, -1)) + entry_costs
    best_pause_scores = phone_scores[:, pause_classes].max(axis=1, keepdims=True)
    best_silence_scores = phone_scores[:, is_silent].max(axis=1, keepdims=True)

    # A pause has a small cost for each frame, so that a long one becomes a gap. An unreadable token
    # scores 0 in any sound, like a gap, but it pays `gap_per_frame` in silence.
    pause = compare_with_loop(best_pause_scores) + entry_costs - frame_scale * costs.pause_per_frame
    gap = np.zeros(frame_count)
    unreadable = np.where(is_loop_silent, -frame_scale * costs.gap_per_frame, 0)
    extra_emissions = np.column_stack([pause, gap, unreadable]).repeat(states_per_phone, axis=1)

    return _WindowScores(
        scores=np.concatenate([state_emissions, extra_emissions], axis=1, dtype=np.float32),
        posteriors=posteriors,
        loop_classes=loop.classes,
        silence_scores=compare_with_loop(best_silence_scores)[:, 0],
        frame_weights=weights,
    )


def _decode_phone_loop(
    phone_scores: np.ndarray,
    posteriors: np.ndarray,
    is_silent: np.ndarray,
    costs: Costs,
    frame_scale: float,
) -> _LoopFrames:
    """Find the best path through the free phone loop. Its silent phones cost nothing.

    `phone_scores` and `posteriors` are (frames, phones), and `is_silent` is (phones,).
    """
    frame_count, phone_count = phone_scores.shape
    # The cost of a frame is scaled by its highest posterior, so sound that is like no phone is
    # cheap in a gap. Otherwise one long phone of the transcript would take that sound.
    frame_costs = costs.gap_per_frame * posteriors.max(axis=1, keepdims=True)
    loop_scores = np.where(is_silent, phone_scores, phone_scores - frame_costs)

    # Every row is the same, because the cost depends only on the next phone. The last row is the
    # start of the path, and the last column is its end. Dividing by `frame_scale` gives the same
    # path as multiplying every frame's score by it.
    entry_cost_by_class = np.where(is_silent, 0, costs.gap_per_phone)
    transition_row = -np.append(entry_cost_by_class, 0) / frame_scale
    transitions = np.tile(transition_row, (phone_count + 1, 1))
    min_frames = np.ones(phone_count, int)
    classes, starts = viterbi(loop_scores, transitions, min_frames, columns_per_phone=1)

    lengths = np.diff(starts, append=frame_count)
    frame_classes = expand_to_frames(classes, starts, frame_count)
    return _LoopFrames(
        classes=frame_classes,
        scores=loop_scores[np.arange(frame_count), frame_classes],
        phone_lengths=lengths.repeat(lengths),
        entry_costs=(entry_cost_by_class[classes] / lengths).repeat(lengths),
    )


def _build_phone_loop(frame_classes: np.ndarray, is_silent: np.ndarray) -> PhoneLoop:
    """Return the loop's path over a whole recording, from its class in each frame."""
    is_sound = ~is_silent[frame_classes]
    is_last_of_phone = np.diff(frame_classes, append=-1) != 0
    last_frames = np.flatnonzero(is_last_of_phone & is_sound)
    return PhoneLoop(frame_classes[last_frames].astype(np.int64), last_frames + 1, is_sound)


def _measure_spectral_change_in(window: Window, grid: FrameGrid) -> np.ndarray:
    """Return how fast the spectrum changes at the start of each frame of a window."""
    frame_centres = grid.centres(len(window.log_probs))
    log_bands = compute_log_bands(window.samples, frame_centres, window.loudness)
    return measure_spectral_change(log_bands)
