"""How well each class fits each frame of a recording, against a free loop over all phones.

That loop is what a gap holds. So a gap scores 0 everywhere, and words win where they explain the
sound about as well as any phones could.
"""

import tempfile

import numpy as np
from numpy import ndarray

from speech.audio import SAMPLE_RATE
from speech.inference.windows import Window, Windows
from speech.search.forced import per_frame
from speech.search.graph import Costs
from speech.search.viterbi import viterbi

_IN_MEMORY = 32 << 20  # Bytes. More go to a temporary file.


class Evidence:
    """A table with a row for each frame: the graph's classes by state, then the posteriors.

    `recognised` holds the loop's phones, without its silences, and `ends` the frame after each.
    """

    def __init__(self, windows: Windows, costs: Costs) -> None:
        self.model, self.costs, inventory = windows.model, costs, windows.model.inventory
        self._silent = np.array(
            [inventory.scored([p]) == [inventory.scored_silence] for p in inventory.phones]
        )
        self._pauses = [i for i in map(inventory.index, inventory.pauses) if i is not None]
        self._width = (len(inventory) + 3) * self.model.head.states + len(inventory)
        self._table = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        loop, silence = map(np.concatenate, zip(*map(self._add, windows), strict=True))
        self.silence, self.is_sound = silence, ~self._silent[loop]
        ends = 1 + np.flatnonzero((np.diff(loop, append=-1) != 0) & self.is_sound)
        self.recognised, self.ends = loop[ends - 1].astype(np.int64), ends

    def _add(self, window: Window) -> tuple[ndarray, ndarray]:
        """For each frame, the loop's phone and the score of silence."""
        model, costs, frames = self.model, self.costs, len(window.log_probs)
        hundredths = 100 * model.grid.hop / SAMPLE_RATE
        scores = model.decoder.frame_scores(window.log_probs)
        scores = scores.reshape(frames, len(model.inventory), -1)
        by_phone = np.maximum.reduce(list(scores.transpose(2, 0, 1)))  # quicker than max(2)
        in_a_gap = hundredths * (by_phone - costs.gap_frame * ~self._silent)
        entries = np.append(costs.gap_phone * ~self._silent, 0)
        transitions = np.tile(-entries, (len(entries), 1))
        phones, starts = viterbi(in_a_gap, transitions, np.ones(len(self._silent), int), 1)
        loop = per_frame(phones, starts, frames)
        spread = per_frame(entries[phones] / np.diff(starts, append=frames), starts, frames)
        baseline = (in_a_gap[np.arange(frames), loop] - spread).astype(np.float32)

        scores = hundredths * scores.reshape(frames, -1) - baseline[:, None]
        silence = hundredths * by_phone[:, self._silent].max(1) - baseline
        pause = hundredths * by_phone[:, self._pauses].max(1) - baseline
        floor = -hundredths * costs.worst_frame
        pause = np.maximum(pause, floor) - hundredths * costs.pause_frame
        unreadable = hundredths * np.where(self._silent[loop], -costs.gap_frame, 0)
        others = np.column_stack([pause, 0 * pause, unreadable]).repeat(model.head.states, axis=1)
        parts = [np.maximum(scores, floor), others, model.head.posteriors(window.log_probs)]
        self._table.write(np.concatenate(parts, axis=1, dtype=np.float32)[window.owned].tobytes())
        return loop[window.owned].astype(np.int16), np.maximum(silence, floor)[window.owned]

    def __len__(self) -> int:
        return len(self.silence)

    def __getitem__(self, frames: slice) -> ndarray:
        first, end, _ = frames.indices(len(self))
        rows = np.empty((end - first, self._width), np.float32)
        self._table.seek(4 * first * self._width)
        self._table.readinto(rows.data.cast("B"))
        return rows

    def close(self) -> None:
        self._table.close()
