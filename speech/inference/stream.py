"""Recognise phones in live audio, with a short and bounded delay.

The networks keep no state from one call to the next. So after every `STEP_SECONDS` of new audio,
the stream recognises the most recent audio again. This result is the step's hypothesis. Its newest
phones lack the audio after them, so they wait. A phone becomes final once it ends by the step's
cutoff, which is the present time minus `lookahead` seconds. It is then returned, and never changes.

    stream = recognizer.stream(sample_rate=44100, lookahead=0.24)
    for samples in microphone:
        print(stream.feed(samples))
    print(stream.finish())
"""

from collections.abc import Sequence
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
from speech.inference.transcribe import describe_phones
from speech.text.inventory import OutputSymbols

STEP_SECONDS = 0.15

# The network gets this much audio before the phones that can become final in a step.
_NETWORK_CONTEXT_SECONDS = 1.2
# The loudness is normalised over this much. Older audio is dropped, which bounds the memory.
_LOUDNESS_CONTEXT_SECONDS = 4.0

_MAX_LOOKAHEAD_SECONDS = 10
_NAME_IN_MESSAGES = "The stream"


class Stream:
    """A recogniser for one live recording. Call `feed` as samples arrive, and then `finish`.

    The returned phones cover the recording without a gap. Steps fall on fixed sample positions, so
    the phones do not depend on how the samples are divided between calls. A stream belongs to one
    thread at a time, but several streams can share a model.
    """

    def __init__(
        self, model: AcousticModel, symbols: OutputSymbols, sample_rate: float, lookahead: float
    ) -> None:
        check_sample_rate(sample_rate, _NAME_IN_MESSAGES)
        require(
            0 <= lookahead <= _MAX_LOOKAHEAD_SECONDS,
            f"{setting('lookahead')} is in seconds, from 0 to {_MAX_LOOKAHEAD_SECONDS}, "
            f"not {lookahead}.",
        )
        self._model = model
        self._symbols = symbols
        self._sample_rate = sample_rate
        self._lookahead = lookahead
        self._is_finished = False

        # The input, at the caller's sample rate.
        self._step_sample_count = round(STEP_SECONDS * sample_rate)
        self._pending_samples = np.zeros(0, np.float32)  # They do not fill a step yet.
        self._processed_sample_count = 0
        # soxr's settings above low quality (LQ) would delay the audio by a tenth of a second.
        self._resampler = soxr.ResampleStream(
            sample_rate, SAMPLE_RATE, num_channels=1, quality="LQ"
        )

        # The most recent audio at 16 kHz, and the frame of the recording at which it begins.
        self._history = np.zeros(0, np.float32)
        self._history_first_frame = 0

        # The label and the end, in seconds, of the last phone that was returned.
        self._last_label: str | None = None
        self._last_end = 0.0
        # The time up to which the previous step made phones final.
        self._previous_cutoff = 0.0

        # The first call loads compiled code, such as the decoder's. It must not delay a step.
        model.decoder.decode(model.compute_log_probs(np.zeros(SAMPLE_RATE, np.float32)))

    def feed(self, samples: ArrayLike) -> list[Segment]:
        """Take any number of further samples of one channel, and return the new final phones."""
        require(not self._is_finished, "This stream has finished. Start another with `stream()`.")
        require(np.ndim(samples) == 1, "A stream takes one channel, as an array of one dimension.")
        new_samples = to_float_samples(samples, _NAME_IN_MESSAGES)
        pending_samples = np.concatenate([self._pending_samples, new_samples])
        final_phones = []
        while len(pending_samples) >= self._step_sample_count:
            final_phones += self._run_step(pending_samples[: self._step_sample_count])
            pending_samples = pending_samples[self._step_sample_count :]
        self._pending_samples = pending_samples.copy()  # A view would keep all samples in memory.
        return final_phones

    def finish(self) -> list[Segment]:
        """End the stream, and return its remaining phones. A second call returns none."""
        if self._is_finished:
            return []
        self._is_finished = True
        if self._processed_sample_count + len(self._pending_samples) == 0:
            return []
        return self._run_step(self._pending_samples)

    def _run_step(self, samples: np.ndarray) -> list[Segment]:
        """Process one step's samples, and return the phones that become final."""
        self._processed_sample_count += len(samples)
        self._extend_history(samples)
        now = self._processed_sample_count / self._sample_rate
        cutoff = now if self._is_finished else now - self._lookahead
        final_phones = []
        if cutoff > 0:
            hypothesis = self._recognise_history(now)
            final_phones = self._finalise_phones(hypothesis, cutoff, now)
        self._previous_cutoff = cutoff
        return final_phones

    def _extend_history(self, samples: np.ndarray) -> None:
        """Resample `samples`, append them to the history, and drop the audio that is too old."""
        if self._sample_rate != SAMPLE_RATE:
            samples = self._resampler.resample_chunk(samples, last=self._is_finished)
        self._history = np.concatenate([self._history, samples])
        dropped_frames = self._count_unneeded_frames(_LOUDNESS_CONTEXT_SECONDS)
        self._history = self._history[dropped_frames * self._model.grid.hop :]
        self._history_first_frame += dropped_frames

    def _count_unneeded_frames(self, context_seconds: float) -> int:
        """Return how many frames at the start of the history are too old to be needed.

        The needed audio is the look-ahead, one step before it, and `context_seconds` before that.
        """
        needed_samples = round((context_seconds + STEP_SECONDS + self._lookahead) * SAMPLE_RATE)
        return max(len(self._history) - needed_samples, 0) // self._model.grid.hop

    def _recognise_history(self, now: float) -> list[Segment]:
        """Return the phones of the most recent audio. The last of them ends at `now`."""
        model = self._model
        skipped_frames = self._count_unneeded_frames(_NETWORK_CONTEXT_SECONDS)
        network_samples = self._history[skipped_frames * model.grid.hop :]
        if not len(network_samples) or VoiceActivity(network_samples, model.grid.hop).is_silent():
            return [Segment(self._symbols.silence, self._last_end, now, confidence=1.0)]

        log_probs = model.compute_log_probs(self._history, skipped_frames)
        classes, starts = model.decoder.decode(log_probs)
        posteriors = model.head.posteriors(log_probs)
        first_frame = self._history_first_frame + skipped_frames
        phones = describe_phones(classes, starts, posteriors, self._symbols, first_frame)
        # The output phone set may lack a phone, whose time then goes to the previous one.
        phones = [phone for phone in phones if phone.label]
        if not phones:  # There was sound, so this silence has no confidence.
            return [Segment(self._symbols.silence, self._last_end, now, confidence=0.0)]

        start_samples = model.grid.starts(np.array([phone.refined_start for phone in phones]))
        start_times = (start_samples / SAMPLE_RATE).round(6).clip(max=now).tolist()
        end_times = [*start_times[1:], now]
        return [
            Segment(phone.label or "", start, end, phone.confidence)
            for phone, start, end in zip(phones, start_times, end_times, strict=True)
        ]

    def _finalise_phones(
        self, hypothesis: Sequence[Segment], cutoff: float, now: float
    ) -> list[Segment]:
        """Return the new phones of `hypothesis` that end by `cutoff`, and record them as final."""
        final_phones = []
        for phone in hypothesis:
            reaches_end_of_audio = phone.end == now
            may_continue = reaches_end_of_audio and not self._is_finished
            if phone.end > cutoff or may_continue:
                break
            if phone.end <= self._last_end:
                continue
            # A finished stream's last phone is always returned, so that all audio is covered.
            if self._was_returned(phone) and not reaches_end_of_audio:
                continue
            # No phone is returned more than the look-ahead plus one step after its end. So an end
            # that lies before the previous step's cutoff is moved up to it.
            end = max(phone.end, self._previous_cutoff)
            final_phones.append(replace(phone, start=self._last_end, end=end))
            self._last_label = phone.phone
            self._last_end = end
        return final_phones

    def _was_returned(self, phone: Segment) -> bool:
        """Return whether an earlier step has returned this phone, perhaps with other boundaries."""
        middle = (phone.start + phone.end) / 2
        continues_last_phone = phone.phone == self._last_label and phone.start < self._last_end
        return middle < self._last_end or continues_last_phone
