"""Run the acoustic model on a recording of any length, one window at a time.

Only a few windows' audio and model outputs are in memory at once. Windows overlap, because a frame
at the edge of a window has context on one side only. Each overlap is divided in the middle, so
every frame of the recording lies in the core of exactly one window:

    seconds     0              15  16.5  18           30  31.5  33
    window 1    |====== core ========|----|
    window 2                    |----|====== core ==========|----|
    window 3                                           |----|====== core ...

In each window, the audio is cleaned, and voice activity detection (VAD) finds the speech segments.
The model gets each speech segment as a separate utterance, because it was trained on utterances
of even loudness and without long pauses. All other frames get outputs that mean silence.

    windows = Windows(model, Recording("talk.wav"))
    log_probs = np.concatenate([window.log_probs[window.core] for window in windows])
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypedDict

import numpy as np

from speech.audio import SAMPLE_RATE
from speech.audio.cleaning import remove_clicks, remove_dc_offset, remove_hum
from speech.audio.levels import is_wideband
from speech.audio.recording import Recording
from speech.audio.vad import VoiceActivity
from speech.errors import CheckpointError
from speech.inference.acoustic_model import AcousticModel
from speech.jit import run_in_parallel

WINDOW_SECONDS = 18.0
OVERLAP_SECONDS = 3.0
# Windows hold different amounts of speech. With several each, threads seldom wait for one another.
_WINDOWS_PER_THREAD = 4

_NARROWBAND_WARNING = (
    "lacks the band above 4 or 5 kHz, as telephone speech does, and the model was trained with "
    "it. Expect more errors, or train on speech of this band."
)


@dataclass(frozen=True)
class Window:
    """The model's outputs for one window. Slices count frames from the start of the window.

    Attributes:
        first_frame: The frame of the recording at which the window begins.
        core: The frames for which this window's outputs are used, and not a neighbour's.
        samples: The window's audio at 16 kHz, after any removal of clicks and hum.
        log_probs: The model's outputs, (frames, outputs).
        speech_segments: The frames of each speech segment, in order and without overlap.
        loudness: For each frame, from 0 at the background level to 1 at the level of the speech.
    """

    first_frame: int
    core: slice
    samples: np.ndarray
    log_probs: np.ndarray
    speech_segments: list[slice]
    loudness: np.ndarray


class _WindowAudio(NamedTuple):
    """A window before it is cleaned and the model has run. `Window` describes the fields."""

    first_frame: int
    core: slice
    samples: np.ndarray


class RecordingFields(TypedDict):
    """The fields that describe the recording in every result (`Annotation` in results.py)."""

    audio: str
    channel: int | None
    duration: float
    warnings: list[str]


class Windows:
    """The windows of one recording. Iterating over them reads the audio and runs the model.

    With `cleaning`, clicks, hum and any DC offset are removed before the model gets the audio.
    """

    def __init__(self, model: AcousticModel, recording: Recording, cleaning: bool = True) -> None:
        self.model = model
        self.recording = recording
        self.cleaning = cleaning
        self._is_wideband_by_window: list[bool] = []  # For the windows that could be judged.

    def __iter__(self) -> Iterator[Window]:
        """Yield the windows in order."""
        thread_count = self.model.parallel_windows
        group_size = thread_count * _WINDOWS_PER_THREAD if thread_count > 1 else 1
        remaining_audio = self._cut_windows()
        while group := list(islice(remaining_audio, group_size)):
            if len(group) >= thread_count:
                yield from self._compute_in_parallel(group, thread_count)
            else:  # Some cores would have no window, so each window uses all cores.
                yield from map(self._compute_window, group)

    def _compute_in_parallel(self, group: Sequence[_WindowAudio], threads: int) -> list[Window]:
        """Compute the windows on several threads, each of which takes the next when it is free."""
        windows_by_index = {}

        def compute(index: int) -> None:
            windows_by_index[index] = self._compute_window(group[index])

        run_in_parallel(compute, len(group), threads)
        return [windows_by_index[index] for index in range(len(group))]

    def _cut_windows(self) -> Iterator[_WindowAudio]:
        """Yield each window's audio. Each begins on a whole frame, so times cannot drift."""
        hop = self.model.grid.hop  # Samples per frame.
        window_frames = round(WINDOW_SECONDS * SAMPLE_RATE / hop)
        margin_frames = round(OVERLAP_SECONDS / 2 * SAMPLE_RATE / hop)
        step_frames = window_frames - 2 * margin_frames

        buffer = np.zeros(0, np.float32)  # The samples from `first_frame` on.
        first_frame = 0
        core_start = 0  # The first window has no margin at its start.
        for block in self.recording.read_blocks():
            # An array is a single block, which may be hours long and is not copied.
            buffer = np.concatenate([buffer, block]) if len(buffer) else block
            while len(buffer) > window_frames * hop:
                core = slice(core_start, window_frames - margin_frames)
                yield _WindowAudio(first_frame, core, buffer[: window_frames * hop])
                buffer = buffer[step_frames * hop :]
                first_frame += step_frames
                core_start = margin_frames
        yield _WindowAudio(first_frame, slice(core_start, None), buffer)

    def describe_recording(self) -> RecordingFields:
        """Return what every result says about its recording.

        Call this after the iteration, because the warning about bandwidth depends on all windows.
        """
        warnings = list(self.recording.warnings)
        if self._is_wideband_by_window.count(False) > self._is_wideband_by_window.count(True):
            warnings.append(_NARROWBAND_WARNING)
        return RecordingFields(
            audio=self.recording.name,
            channel=self.recording.channel,
            duration=self.recording.duration,
            warnings=warnings,
        )

    def _compute_window(self, audio: _WindowAudio) -> Window:
        """Clean one window's audio, and run the model on each of its speech segments."""
        first_frame, core, samples = audio
        model = self.model
        hop = model.grid.hop
        if self.cleaning:
            samples = remove_hum(remove_clicks(samples))
        frame_count = model.frame_count(len(samples))
        log_probs = np.tile(model.head.silence(), (frame_count, 1))
        loudness = np.zeros(frame_count, np.float32)
        speech_segments: list[slice] = []
        speech_by_segment = []

        voice_activity = VoiceActivity(samples, hop)
        for start, end in voice_activity.find_speech_segments():  # In frames.
            speech = samples[start * hop : end * hop]
            speech_by_segment.append(speech)
            if self.cleaning:
                speech = remove_dc_offset(speech)
            # The model may have fewer frames for the window than the VAD has.
            remaining_frames = max(frame_count - start, 0)
            loudness[start:end] = voice_activity.measure_loudness(start, end)[:remaining_frames]
            segment_log_probs = model.compute_log_probs(speech)[:remaining_frames]

            # A segment's last frame may be centred on its end, where the next one starts.
            if speech_segments and speech_segments[-1].stop > start:
                speech_segments[-1] = slice(speech_segments[-1].start, start)
            if len(segment_log_probs):
                frames = slice(start, start + len(segment_log_probs))
                log_probs[frames] = segment_log_probs
                speech_segments.append(frames)

        if not np.isfinite(log_probs).all():
            raise CheckpointError("The network's outputs are not finite. Use another checkpoint.")
        if model.wideband:
            self._count_bandwidth(speech_by_segment)
        return Window(first_frame, core, samples, log_probs, speech_segments, loudness)

    def _count_bandwidth(self, speech_by_segment: Sequence[np.ndarray]) -> None:
        """Count a window as wideband if any of its speech segments is, or else as narrowband.

        A window is not counted if all of its segments are too short to judge.
        """
        has_narrowband_segment = False
        for speech in speech_by_segment:
            verdict = is_wideband(speech)  # None if it is too short.
            if verdict:
                self._is_wideband_by_window.append(True)
                return
            if verdict is not None:
                has_narrowband_segment = True
        if has_narrowband_segment:
            self._is_wideband_by_window.append(False)
