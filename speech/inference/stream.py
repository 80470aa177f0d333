"""Recognising phones while the speech goes on."""

from dataclasses import replace

import numpy as np
import soxr
from numpy.typing import ArrayLike

from speech.audio import SAMPLE_RATE
from speech.audio.reading import check_sample_rate
from speech.audio.recording import to_float_samples
from speech.audio.vad import VoiceActivity
from speech.errors import require, setting
from speech.inference.acoustic_model import AcousticModel
from speech.inference.results import Segment
from speech.inference.transcribe import decode
from speech.inference.windows import Window
from speech.text.inventory import OutputSymbols

STEP = 0.15  # seconds between two looks
_NETWORK_MEMORY, _LEVEL_MEMORY = 1.2, 4.0  # The seconds before a step that each of them is given.
_NAME = "The stream"


class Stream:
    """Every `STEP` it recognises the latest speech again, and gives out the phones that ended at
    least `lookahead` ago. The steps are fixed, so it does not matter how the samples arrive.
    """

    def __init__(
        self, model: AcousticModel, symbols: OutputSymbols, sample_rate: float, lookahead: float
    ) -> None:
        check_sample_rate(sample_rate, _NAME)
        require(
            0 <= lookahead <= 10,
            f"{setting('lookahead')} is in seconds, from 0 to 10, not {lookahead}.",
        )
        self._model, self._symbols, self._rate = model, symbols, sample_rate
        self._lookahead, self._step = lookahead, round(STEP * sample_rate)
        # The higher qualities hold back a tenth of a second.
        self._resampler = soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1, quality="LQ")
        self._waiting = self._recent = np.zeros(0, np.float32)
        self._taken = self._first_frame = 0  # samples as they were fed, and the frame of `_recent`
        self._settled = 0.0  # No phone that is still to come ends before this time.
        self._last, self._finished = Segment("", 0.0, 0.0, 0.0), False
        model.decoder.decode(
            model.compute_log_probs(np.zeros(SAMPLE_RATE, np.float32))
        )  # Its loops load now.

    def feed(self, samples: ArrayLike) -> list[Segment]:
        """One channel's next samples, of any number. Returns the phones that have become final."""
        require(not self._finished, "This stream has finished. Start another with `stream()`.")
        require(np.ndim(samples) == 1, "A stream takes one channel, as an array of one dimension.")
        waiting, found = np.concatenate([self._waiting, to_float_samples(samples, _NAME)]), []
        while len(waiting) >= self._step:
            found += self._advance(waiting[: self._step])
            waiting = waiting[self._step :]
        self._waiting = waiting.copy()
        return found

    def finish(self) -> list[Segment]:
        """The rest of the phones."""
        has_rest, self._finished = not self._finished and self._taken + len(self._waiting), True
        return self._advance(self._waiting) if has_rest else []

    def _advance(self, samples: np.ndarray) -> list[Segment]:
        self._taken, hop = self._taken + len(samples), self._model.grid.hop
        if self._rate != SAMPLE_RATE:
            samples = self._resampler.resample_chunk(samples, self._finished)
        recent = np.concatenate([self._recent, samples])
        old = self._frames_before(recent, _LEVEL_MEMORY)
        self._recent, self._first_frame = recent[old * hop :], self._first_frame + old
        now, found = self._taken / self._rate, []
        final = now if self._finished else now - self._lookahead
        for phone in self._recognise(now) if final > 0 else ():
            if phone.end > final or (phone.end == now and not self._finished):
                break
            last = self._last
            # What was given out stands, although this look may have placed its end elsewhere.
            is_given = phone.start + phone.end < 2 * last.end
            is_given |= phone.phone == last.phone and phone.start < last.end
            if last.end < phone.end and (not is_given or phone.end == now):
                self._last = replace(phone, start=last.end, end=max(phone.end, self._settled))
                found.append(self._last)
        self._settled = final
        return found

    def _frames_before(self, samples: np.ndarray, memory: float) -> int:
        needed = round((memory + STEP + self._lookahead) * SAMPLE_RATE)
        return max(len(samples) - needed, 0) // self._model.grid.hop

    def _recognise(self, now: float) -> list[Segment]:
        model, symbols, recent = self._model, self._symbols, self._recent
        first = self._frames_before(recent, _NETWORK_MEMORY)
        latest = recent[first * model.grid.hop :]
        if not len(latest) or VoiceActivity(latest, model.grid.hop).is_silent():
            return [Segment(symbols.silence, self._last.end, now, 1.0)]
        log_probs = model.compute_log_probs(recent, first)
        whole = slice(0, len(log_probs))
        window = Window(self._first_frame + first, whole, log_probs, [whole], np.zeros(0), latest)
        found = [
            own for own in decode(model, window, symbols)[0] if symbols.symbol_by_class[own.phone]
        ]
        starts = model.grid.starts(np.array([own.refined_frame for own in found])) / SAMPLE_RATE
        edges = [*starts.round(6).clip(max=now).tolist(), now]
        return [
            Segment(
                symbols.symbol_by_class[own.phone] or "", edges[at], edges[at + 1], own.confidence
            )
            for at, own in enumerate(found)
        ] or [Segment(symbols.silence, self._last.end, now, 0.0)]
