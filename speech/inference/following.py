"""Following a transcript through a recording of any length, a stretch of both at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.levels import runs_of
from speech.audio.recording import Recording
from speech.errors import AlignmentError
from speech.inference.windows import windows
from speech.model.model import Model
from speech.search.forced import force_align, runs
from speech.search.graph import NO_WORD, Lattice

_STRETCH_SECONDS, _SETTLED = 40.0, 0.7  # The rest of a stretch is searched again with the next.
_WORDS_AHEAD, _MOST_WORDS_AHEAD = 300, 1500  # The second is tried when the first finds nothing.
_MOST_STRETCHES = 8  # While nothing in it is sure, a stretch grows up to this many times.
_BEAMS = (600.0, 1500.0)  # In nats at 100 frames a second: for a stretch, and once it has grown.
_SURE_RUN, _LIKELY_RUN = 20, 5  # words in a row
_LONG_LEFT_OUT = 6.0  # seconds
# A sound that the transcript leaves out scores this far down from its frame's best phone
# towards its average one. A wrong word falls further than that, and a right one less far.
_LEFT_OUT_DEPTH = 0.5
_SHORTEST_LEFT_OUT = 0.2  # seconds
_LONG_PHONE = 0.3  # Seconds. If longer ones were free, words would be stretched over music.
_STILLNESS = 1.0  # What silence gains in a frame of background, in nats.


@dataclass(frozen=True)
class Transcript:
    """`lattice(first, last, leeway)` spells that range of its `count` words or phones."""

    count: int
    lattice: Callable[[int, int, float | None], Lattice]
    items_a_word: int = 1


@dataclass(frozen=True)
class Stretch:
    """Frames from `first` on, cut into segments. Those that are left out have no phone."""

    first: int
    log_probs: np.ndarray
    still: np.ndarray
    starts: np.ndarray
    phones: np.ndarray  # The inventory's length stands for none.
    labels: list[str]
    words: np.ndarray  # each segment's place in the transcript, or NO_WORD

    def before(self, segment: int) -> "Stretch":
        frames = slice(self.starts[segment] if segment < len(self.starts) else None)
        rest = (own[:segment] for own in (self.starts, self.phones, self.labels, self.words))
        return Stretch(self.first, self.log_probs[frames], self.still[frames], *rest)  # type: ignore[arg-type]


class Follower:
    def __init__(self, model: Model, recording: Recording, transcript: Transcript) -> None:
        self.model, self.recording, self.transcript = model, recording, transcript
        self._per_second = SAMPLE_RATE / model.grid.hop
        self._log_probs = np.zeros((0, len(model.head.silence())), np.float32)
        self._still = np.zeros(0, bool)
        self._frame = self._word = 0
        inventory = model.inventory
        self._silent = [
            inventory.scored([p]) == [inventory.scored_silence] for p in inventory.phones
        ]
        self._pauses = [
            i for i in map(model.inventory.index, model.inventory.pauses) if i is not None
        ]

    def stretches(self) -> Iterator[Stretch]:
        size = usual = round(_STRETCH_SECONDS * self._per_second)
        for window in windows(self.model, self.recording):
            self._log_probs = np.concatenate([self._log_probs, window.log_probs[window.owned]])
            self._still = np.concatenate([self._still, window.still[window.owned]])
            while len(self._still) > size + usual // 2:
                if settled := self._settle(size, size == usual, size >= _MOST_STRETCHES * usual):
                    yield self._passed(settled)
                size = usual if settled else 2 * size
        few = _WORDS_AHEAD * self.transcript.items_a_word
        while len(self._still) > 1.5 * usual and self.transcript.count - self._word > few:
            settled = self._settle(usual, True, False) or self._settle(
                len(self._still), False, True
            )
            assert settled is not None
            yield self._passed(settled)
        yield self._finish()

    def _passed(self, settled: Stretch) -> Stretch:
        done = len(settled.still)
        self._log_probs, self._still = self._log_probs[done:], self._still[done:]
        self._frame, self._word = self._frame + done, max(self._word, int(settled.words.max()) + 1)
        return settled

    def _settle(self, frames: int, first_try: bool, last_try: bool) -> Stretch | None:
        """These frames up to a word that is surely in its place. None asks for more of them."""
        beam = _BEAMS[not first_try] * self._per_second / 100
        found = self._search(frames, _WORDS_AHEAD, ends=False, beam=beam)
        if found is None:
            return self._nothing(frames // 2)
        if sure := self._last_sure_segment(found, _SURE_RUN):
            return found.before(sure)
        has_more = self.transcript.count - self._word > _WORDS_AHEAD * self.transcript.items_a_word
        # Only now is a whole passage skipped, or a text that repeats itself would be.
        usual = round(_STRETCH_SECONDS * self._per_second)
        looks_further = has_more and not first_try and (last_try or frames <= 2 * usual)
        further = self._search(usual, _MOST_WORDS_AHEAD, ends=False) if looks_further else None
        if further and (sure := self._last_sure_segment(further, _SURE_RUN)):
            return further.before(sure)
        if not last_try:
            return None
        # Failing that too, this is silence, music or speech that the transcript leaves out.
        sure = self._last_sure_segment(found, _LIKELY_RUN)
        return found.before(sure) if sure else self._nothing(frames // 2)

    def _last_sure_segment(self, found: Stretch, words: int) -> int:
        """How many segments lead up to it.

        A few words can be found in any speech. So where there is a jump in the transcript, or a
        long stretch that it leaves out, only so many `words` in a row are believed.
        """
        ends = np.append(found.starts[1:], len(found.still))
        is_left_out = found.phones == len(self.model.inventory)
        needed, rest = words * self.transcript.items_a_word, self.transcript.count - self._word
        needed = min(needed, rest) if words == _LIKELY_RUN else needed
        doubted = (ends - found.starts)[is_left_out].max(
            initial=0
        ) > _LONG_LEFT_OUT * self._per_second
        sure, run, expected = 0, list[int](), self._word
        for index, word in enumerate(found.words.tolist()):
            if is_left_out[index]:
                run = []
            if word == NO_WORD or word in found.words[index + 1 : index + 2]:
                continue
            if word != expected:
                run, doubted = [], True
            run, expected = [*run, index], word + 1
            if not doubted or len(run) >= needed:
                early = [i + 1 for i in run[-needed:] if ends[i] <= _SETTLED * len(found.still)]
                sure = max([sure, *early])
        return sure

    def _finish(self) -> Stretch:
        frames, count = len(self._still), self.transcript.count
        found = self._search(frames, _MOST_WORDS_AHEAD, ends=True)
        placed = 0 if found is None else len(set(found.words.tolist()) - {NO_WORD})
        if self._frame == 0 and placed < count / 2:
            # The model may just be poor at this speech, and then the transcript knows better.
            found = self._search(frames, _MOST_WORDS_AHEAD, ends=True, strict=True) or (
                found if placed >= _LIKELY_RUN else None
            )
        if found is None and self._word < count:
            raise cannot_fit(self.recording)
        return found or self._nothing(frames)

    def _nothing(self, frames: int) -> Stretch:
        phones, words = np.array([len(self.model.inventory)]), np.array([NO_WORD])
        held = self._log_probs[:frames], self._still[:frames]
        return Stretch(self._frame, *held, np.array([0]), phones, [""], words)

    def _search(
        self, frames: int, ahead: int, ends: bool, strict: bool = False, beam: float = np.inf
    ) -> Stretch | None:
        """With `ends`, the transcript must end where these frames do."""
        head, count = self.model.head, self.transcript.count
        last = min(self._word + ahead * self.transcript.items_a_word, count)
        if last == self._word or (strict and last < count):
            return None
        lattice = self.transcript.lattice(
            self._word, last, None if strict else self._per_second / 100
        )
        finals = lattice.finals if ends and last == count else range(len(lattice.units))
        scores, left_out = self._scores(frames), round(_SHORTEST_LEFT_OUT * self._per_second)
        longest = np.full(len(self.model.inventory) + 1, _LONG_PHONE * self._per_second)
        longest[[*self._pauses, -1]] = np.inf
        for most in (head.states, 1):  # Minimum durations go when the frames are too few for them.
            shortest = np.append(self.model.decoder.counts.min_frames.clip(max=most), left_out)
            if path := force_align(
                scores, lattice.units, finals, shortest, head.states, longest, beam
            ):
                units, words = path[0], np.array(lattice.words)[path[0]]
                return Stretch(
                    self._frame,
                    self._log_probs[:frames],
                    self._still[:frames],
                    path[1],
                    np.array([lattice.units[unit].phone for unit in units]),
                    [lattice.labels[unit] for unit in units],
                    np.where(words == NO_WORD, NO_WORD, words + self._word),
                )
        return None

    def _scores(self, frames: int) -> np.ndarray:
        """The decoder's own, then as many columns as a phone has for a sound that is left out."""
        head, inventory = self.model.head, self.model.inventory
        scores = self.model.decoder.frame_scores(self._log_probs[:frames])
        scores = scores.reshape(frames, len(inventory), head.states).copy()
        pauses = self._pauses
        by_phone, still = scores.max(2), self._still[:frames]
        best = by_phone.max(1)
        # A pause may be heard as the closure of a stop, and may hold a knock or a breath.
        as_silence = by_phone[:, self._silent].max(1)
        floor = np.where(still, best + _STILLNESS, as_silence - _STILLNESS)
        quiet = still.copy()
        for start, end in runs_of(as_silence == best):
            quiet[start:end] |= (
                not start or end - start >= _SHORTEST_LEFT_OUT / 2 * self._per_second
            )
        for start, end in runs_of(~quiet):
            if end - start <= _SHORTEST_LEFT_OUT * self._per_second:
                floor[start:end] = best[start:end] - _STILLNESS / 2
        scores[:, pauses] = np.maximum(scores[:, pauses], floor[:, None, None])
        left_out = best - _LEFT_OUT_DEPTH * (best - by_phone.mean(1))
        starts = runs(by_phone.argmax(1))[1]
        lengths = np.diff(starts, append=frames)
        left_out = np.where(
            (lengths > _LONG_PHONE * self._per_second).repeat(lengths), best, left_out
        )
        left_out = np.maximum(left_out, scores[:, pauses].max((1, 2)))
        return np.column_stack([scores.reshape(frames, -1), *[left_out] * head.states])


def cannot_fit(recording: Recording) -> AlignmentError:
    return AlignmentError(
        f"the transcript cannot fit {recording.duration:.2f} s of audio: it has more phones than "
        "there are frames. Check that the two belong together."
    )
