"""Accept a recording in any form that a user may pass, and give it as mono blocks at 16 kHz.

    Recording("talk.mp4", track=3, channel=2)
    Recording(open("a.wav", "rb"))
    Recording(samples, sample_rate=44100)  # a numpy array or a torch tensor
    Recording((samples, 44100))  # as soundfile.read and torchaudio.load return it

reading.py reads the files. This module also warns if mixing the channels has mixed two talkers.
"""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike

from speech.audio.reading import (
    AudioFile,
    check_finite,
    check_sample_rate,
    convert_to_mono,
    resample,
)
from speech.audio.tracks import SINGLE_TRACK, check_track_number, choose_track
from speech.errors import AudioError, require, setting
from speech.files import expand_path

# The forms in which a recording may be passed. ArrayLike includes str and bytes.
Audio = os.PathLike[str] | BinaryIO | ArrayLike | tuple[Any, float]

# What messages call a recording that was passed as samples.
ARRAY_NAME = "The array"

# To find two talkers, the power of the channels is compared in frames of this length.
_POWER_FRAME_SAMPLES = 1024
# The percentiles of a channel's frame powers that count as its peak and as its noise floor.
_PEAK_PERCENTILE = 95
_NOISE_FLOOR_PERCENTILE = 10
# A channel holds speech if it exceeds both of these ratios of power.
_MIN_PEAK_TO_LOUDEST_PEAK = 1e-3  # -30 dB
_MIN_PEAK_TO_NOISE_FLOOR = 10.0  # 10 dB
# A channel dominates a frame if its power there exceeds both of these ratios.
_MIN_POWER_TO_PEAK = 0.01  # -20 dB
_MIN_POWER_TO_OTHER_CHANNEL = 10.0  # 10 dB
# Two channels hold different talkers if each dominates more than this share of the frames.
_MIN_FRAME_SHARE_PER_TALKER = 0.05


class Recording:
    """A recording from a path, an open binary file, a file's content, or an array of samples.

    An array needs its `sample_rate`. It is (samples,), (samples, channels) or (channels, samples).

    Attributes:
        name: What messages call the recording: its path, if it has one.
        duration: Its length in seconds.
        channel: The channel to read, counted from 1 as the user does. None mixes all channels.
        track: The audio track to read, counted from 1. None is the default track, or the first.
        used_track: The number of the audio track that is read, even if `track` is None.
        warnings: What the user should know about the recording.
    """

    name: str
    duration: float
    used_track: int
    warnings: list[str]
    # A file, which is read when needed, or samples that are already mono and at 16 kHz.
    _file_or_samples: AudioFile | np.ndarray

    def __init__(
        self,
        audio: Audio,
        sample_rate: float | None = None,
        channel: int | None = None,
        track: int | None = None,
    ) -> None:
        source: Any = audio
        if hasattr(source, "read"):
            source = source.read()
        if isinstance(source, tuple):
            is_samples_and_rate = len(source) == 2 and np.ndim(source[1]) == 0
            require(is_samples_and_rate, "A tuple must be (samples, sample_rate), in that order.")
            source, sample_rate = source

        is_valid_channel = channel is None or (isinstance(channel, int) and channel >= 1)
        require(is_valid_channel, f"Channels count from 1, so there is no channel {channel!r}.")
        self.channel = channel
        self._channel_index = None if channel is None else channel - 1
        check_track_number(track)
        self.track = track

        if isinstance(source, str | os.PathLike):
            path = expand_path(source)
            require(
                not path.is_dir(), f"{path}: a folder. Loop over Recognizer.recordings(folder)."
            )
            self._load_file(AudioFile(path, track))
        elif isinstance(source, bytes | bytearray):
            self._load_file(AudioFile(bytes(source), track))
        else:
            self._load_array(source, sample_rate)

    def read_blocks(self) -> Iterator[np.ndarray]:
        """Yield the whole recording in consecutive blocks of mono samples at 16 kHz."""
        blocks: Iterable[np.ndarray]
        if isinstance(self._file_or_samples, AudioFile):
            blocks = self._file_or_samples.read_blocks(self._channel_index)
        else:
            blocks = [self._file_or_samples]
        sample_count = 0
        for block in blocks:
            sample_count += len(block)
            yield block
        if sample_count == 0:
            raise AudioError(f"{self.name}: empty: it is shorter than one 16 kHz sample.")

    def _load_file(self, file: AudioFile) -> None:
        self._file_or_samples = file
        self.name = file.name
        self.duration = file.duration
        self.used_track = file.used_track
        # The advice is added here, because a corpus for training has no setting for the track.
        track_advice = f"Choose another with {setting('track', 'N')}."
        self.warnings = [
            f"{warning} {track_advice}" if warning == file.track_warning else warning
            for warning in file.warnings
        ]
        if file.channels > 1:
            self._warn_of_mixed_talkers(file.excerpts)

    def _load_array(self, array: Any, sample_rate: float | None) -> None:
        require(sample_rate is not None, "An array needs its rate, as in sample_rate=16000.")
        assert sample_rate is not None
        check_sample_rate(sample_rate, ARRAY_NAME)
        self.used_track = choose_track(SINGLE_TRACK, self.track, ARRAY_NAME).number
        samples = np.atleast_2d(to_float_samples(array, ARRAY_NAME))
        if samples.size == 0:
            raise AudioError(f"{ARRAY_NAME}: empty, with no samples.")
        if samples.shape[0] < samples.shape[1]:  # The longer axis is time, and it must come first.
            samples = samples.T

        mono_samples = convert_to_mono(samples, ARRAY_NAME, self._channel_index)
        self._file_or_samples = resample(mono_samples, float(sample_rate))
        self.name = ARRAY_NAME
        self.duration = len(samples) / float(sample_rate)
        self.warnings = []
        if samples.shape[1] > 1:
            self._warn_of_mixed_talkers(samples)

    def _warn_of_mixed_talkers(self, samples: np.ndarray) -> None:
        if self.channel is None and _has_two_talkers(samples):
            self.warnings.append(describe_mixed_talkers())


def describe_mixed_talkers() -> str:
    """Return the warning for a recording whose channels hold different talkers."""
    return (
        "its channels seem to hold different talkers, and they were mixed. "
        f"Choose one with {setting('channel', '1')}."
    )


def to_float_samples(audio: Any, name: str) -> np.ndarray:
    """Return an array, a list or a torch tensor as a float32 array of the same shape.

    Integers of up to 32 bits are PCM, and are scaled so that full scale is 1. Integers of 64
    bits, as from a Python list, are not PCM and are not scaled. `name` is for error messages.
    """
    if hasattr(audio, "detach"):  # This recognises a torch tensor without importing torch.
        if audio.is_floating_point():
            audio = audio.float()  # numpy has no bfloat16.
        audio = audio.detach().cpu().numpy()
    samples = np.asarray(audio)
    is_integer = samples.dtype.kind in ("i", "u")
    if samples.ndim not in (1, 2) or not (is_integer or samples.dtype.kind == "f"):
        raise AudioError(f"{name}: must hold real numbers, over samples and perhaps channels.")

    bits = 8 * samples.itemsize
    if is_integer and bits < 64:
        is_unsigned = samples.dtype.kind == "u"
        samples = samples / 2.0 ** (bits - 1)
        if is_unsigned:
            samples -= 1
    samples = samples.astype(np.float32, copy=False)
    check_finite(samples, name)
    return samples


def _has_two_talkers(samples: np.ndarray) -> bool:
    """Return whether (samples, channels) has two channels that each often dominate the other."""
    frame_count = len(samples) // _POWER_FRAME_SAMPLES
    if frame_count == 0:
        return False
    whole_frames = samples[: frame_count * _POWER_FRAME_SAMPLES]
    frames = whole_frames.reshape(frame_count, _POWER_FRAME_SAMPLES, -1)
    power = frames.var(axis=1).T  # (channels, frames)

    peaks, noise_floors = np.percentile(power, [_PEAK_PERCENTILE, _NOISE_FLOOR_PERCENTILE], axis=1)
    is_loud_enough = peaks > _MIN_PEAK_TO_LOUDEST_PEAK * peaks.max()
    has_speech = is_loud_enough & (peaks > _MIN_PEAK_TO_NOISE_FLOOR * noise_floors)
    # Each channel is divided by its own peak, so that the gains of the microphones do not matter.
    relative_power = power[has_speech] / peaks[has_speech, None]
    return any(
        _often_dominates(first, second) and _often_dominates(second, first)
        for first, second in itertools.combinations(relative_power, 2)
    )


def _often_dominates(power: np.ndarray, other_power: np.ndarray) -> bool:
    """Return whether a channel is often much louder than another. Each has a peak power of 1."""
    is_audible = power > _MIN_POWER_TO_PEAK
    is_much_louder = power > _MIN_POWER_TO_OTHER_CHANNEL * other_power
    return bool(np.mean(is_audible & is_much_louder) > _MIN_FRAME_SHARE_PER_TALKER)
