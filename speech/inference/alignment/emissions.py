"""How well each class fits each frame of a recording, against a free loop over all phones.

That loop is what a gap holds. So a gap scores 0 everywhere, and words win where they explain the
sound about as well as any phones could.
"""

import tempfile

import numpy as np
from numpy import ndarray

from speech.audio import SAMPLE_RATE
from speech.decoding.boundaries import compute_log_bands, measure_spectral_change
from speech.decoding.forced import expand_to_frames
from speech.decoding.graph import Costs
from speech.decoding.viterbi import viterbi
from speech.inference.windows import Window, Windows

_IN_MEMORY = 32 << 20  # Bytes. More go to a temporary file.


class Emissions:
    """A table with a row for each frame: the graph's classes by state, then the posteriors.

    `recognised` holds the loop's phones, without its silences, and `ends` the frame after each.
    """

    def __init__(self, windows: Windows, costs: Costs) -> None:
        self.model, self.costs, inventory = windows.model, costs, windows.model.inventory
        self._silent = inventory.is_silent
        self._pauses = [i for i in map(inventory.index, inventory.pauses) if i is not None]
        self._width = (len(inventory) + 3) * self.model.head.states + len(inventory)
        self._table = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        parts = zip(*map(self._add, windows), strict=True)
        loop, self.silence, self.weights, self.change = map(np.concatenate, parts)
        self.is_sound = ~self._silent[loop]
        ends = 1 + np.flatnonzero((np.diff(loop, append=-1) != 0) & self.is_sound)
        self.recognised, self.ends = loop[ends - 1].astype(np.int64), ends

    def _add(self, window: Window) -> tuple[ndarray, ...]:
        """For each frame: the loop's phone, the score of silence, how much the frame counts,
        and the change of spectrum if the model wants it.
        """
        model, costs, frames = self.model, self.costs, len(window.log_probs)
        hundredths, states = 100 * model.grid.hop / SAMPLE_RATE, model.head.states
        scores = model.decoder.frame_scores(window.log_probs).reshape(frames, -1, states)
        # A model that has learnt to ignore hum takes a held vowel for silence.
        too_loud = costs.loud_silence * (2 * window.loudness - 1).clip(min=0)
        scores[:, self._pauses] -= too_loud[:, None, None]
        by_phone = np.maximum.reduce(list(scores.transpose(2, 0, 1)))  # quicker than max(2)
        # A sound that is like no phone costs a gap little, or one long phone would take it instead.
        posteriors = model.head.posteriors(window.log_probs)
        in_a_gap = by_phone - costs.gap_frame * np.outer(posteriors.max(1), ~self._silent)
        entries = np.append(costs.gap_phone * ~self._silent, 0)
        transitions = np.tile(-entries / hundredths, (len(entries), 1))
        phones, starts = viterbi(in_a_gap, transitions, np.ones(len(self._silent), int), 1)
        loop, lengths = expand_to_frames(phones, starts, frames), np.diff(starts, append=frames)
        baseline = in_a_gap[np.arange(frames), loop]
        # One sound's frames err together, so a long one is little more evidence.
        weights = np.minimum(
            costs.sound_frames / lengths + costs.held_frame * hundredths, hundredths
        )
        weights = np.where(self._silent[phones], hundredths, weights).repeat(lengths)
        entering = (entries[phones] / lengths).repeat(lengths)

        def against_the_loop(own: ndarray) -> ndarray:
            return (weights * np.maximum(own - baseline, -costs.worst_frame) + entering).T

        pause = against_the_loop(by_phone[:, self._pauses].max(1)) - hundredths * costs.pause_frame
        unreadable = np.where(self._silent[loop], -hundredths * costs.gap_frame, 0)
        others = np.column_stack([pause, 0 * pause, unreadable]).repeat(states, axis=1)
        own = against_the_loop(scores.reshape(frames, -1).T)
        parts = [own, others, posteriors]
        self._table.write(np.concatenate(parts, axis=1, dtype=np.float32)[window.owned].tobytes())
        silence = against_the_loop(by_phone[:, self._silent].max(1)) - entering
        change = np.zeros(0)
        if model.decoder.settings.sharpen:
            bands = compute_log_bands(window.samples, model.grid.centres(frames), window.loudness)
            change = measure_spectral_change(bands).astype(np.float32)
        facts = (
            loop.astype(np.int16),
            silence.astype(np.float32),
            weights.astype(np.float32),
            change,
        )
        return tuple(fact[window.owned] for fact in facts)

    def __len__(self) -> int:
        return len(self.silence)

    def __getitem__(self, frames: slice) -> ndarray:
        first, end, _ = frames.indices(len(self))
        rows = np.empty((end - first, self._width), np.float32)
        self._table.seek(4 * first * self._width)
        self._table.readinto(rows.data.cast("B"))
        return rows

    def posteriors(self, frames: slice) -> ndarray:
        return self[frames][:, -len(self.model.inventory) :]

    def close(self) -> None:
        self._table.close()
