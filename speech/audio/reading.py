"""Read an audio file of any format as mono float32 samples at 16 kHz.

    waveform = read_audio(Path("a.flac"))  # all of it
    file = AudioFile(Path("talk.mp4"))
    waveform = file.read_span(60.0, 65.0, channel=None)  # five seconds of it
    for block in file.read_blocks(): ...  # all of it, in little memory

The format is recognised by the file's content, and not by its suffix. libsndfile reads WAV, FLAC,
SPHERE and similar formats directly. ffmpeg.py decodes the others. Before that, truncation.py checks
that the file is complete.

The functions at the end check, mix, resample and hash arrays, wherever those come from.
"""

import functools
import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from speech.audio import SAMPLE_RATE
from speech.audio.ffmpeg import DecodedAudio, decode_with_ffmpeg, open_binary
from speech.audio.tracks import (
    SINGLE_TRACK,
    check_track_number,
    choose_track,
    describe_track_choice,
)
from speech.audio.truncation import (
    UNKNOWN_SIZE_64_BIT,
    build_truncation_error,
    check_header,
    check_libsndfile_log,
)
from speech.errors import AudioError, explain_os_error

# In a folder, the files with these suffixes count as recordings. If a corpus has one recording in
# several formats, the suffix that comes first here is used.
AUDIO_SUFFIXES = (
    ".wav", ".sph", ".flac", ".nist", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc",
    ".au", ".caf", ".w64", ".rf64", ".wave", ".snd", ".voc", ".mp2", ".m4a", ".aac", ".mp4",
    ".wma", ".webm", ".amr", ".3gp", ".mov", ".mkv", ".mka", ".m4b", ".m4v", ".avi", ".wmv",
    ".mpg", ".mpeg", ".mts", ".flv", ".ogv", ".weba", ".3g2", ".ac3", ".wv", ".ape", ".eac3",
    ".dts", ".dtshd", ".thd", ".mlp", ".tta", ".tak", ".shn", ".mpc", ".spx", ".dsf", ".dff",
    ".adts", ".latm", ".loas", ".m4r", ".3ga", ".3gpp", ".awb", ".gsm", ".g722", ".qcp", ".dss",
    ".mp1", ".mpa", ".m2a", ".oma", ".aa3", ".ra", ".bwf", ".sox", ".ircam", ".ts", ".m2ts",
    ".m2t", ".vob", ".mpe", ".mxf", ".asf", ".wtv", ".rm", ".rmvb", ".f4v", ".f4a", ".nut", ".dv",
    ".qt", ".divx", ".ogm", ".ogx", ".isma", ".ismv", ".ec3",
)  # fmt: skip

_MIN_RATE_HZ = 1_000
_MAX_RATE_HZ = 768_000
# A long file is read in blocks of this many samples, which is about 16 s at 16 kHz.
_BLOCK_SAMPLES = 2**18
# `AudioFile.excerpts` has at most this many blocks.
_EXCERPT_BLOCK_COUNT = 16
# A channel counts as inverted if its correlation with the loudest channel is below this.
_INVERTED_CORRELATION = -0.3
# The first bytes of an Ogg file, of an ID3 tag and of an MP3 frame. FFmpeg decodes these files, as
# libsndfile reads only the first of several joined streams, and an MP3 only to an estimated length.
_OGG_OR_MP3_SIGNATURE = re.compile(rb"OggS|ID3|\xff[\xe0-\xff]")


class AudioFile:
    """An audio file, or its content as bytes, whose header has been checked.

    `track` counts the file's audio tracks from 1. None is the default track, or else the first. A
    `channel` argument counts from 0, and None mixes all channels.

    Attributes:
        name: What messages call the file.
        rate: The sample rate in Hz before the methods resample. It is 16 kHz if FFmpeg has decoded
            the file, and otherwise `recorded_rate`.
        recorded_rate: The sample rate in the file.
        sample_count: The number of samples in each channel, at `rate`.
        channels: The number of channels.
        warnings: What the user should know about the file, such as that it is damaged.
        used_track: The number of the audio track that is read.
        track_warning: The one of `warnings` that says which of several tracks was used, or None.
    """

    def __init__(self, source: Path | bytes, track: int | None = None) -> None:
        check_track_number(track)
        self.name = "The recording" if isinstance(source, bytes) else str(source)
        reader: _LibsndfileReader | DecodedAudio | None = None
        try:
            with open_binary(source) as file:
                header = check_header(self.name, file)
                file.seek(0)
                is_ogg_or_mp3 = _OGG_OR_MP3_SIGNATURE.match(file.read(4))
            if not is_ogg_or_mp3 and not header.is_unfinished_wav:
                reader = _try_libsndfile(source, self.name)
        except OSError as error:
            raise AudioError(f"{self.name}: {explain_os_error(error)}") from error
        if reader is None:
            reader = decode_with_ffmpeg(source, self.name, track, header.is_unfinished_wav)

        self._reader = reader
        self.rate = reader.rate
        self.recorded_rate = reader.recorded_rate
        self.sample_count = reader.sample_count
        self.channels = reader.channels
        self.warnings = list(reader.warnings)

        used_track = choose_track(reader.tracks, track, self.name)
        self.used_track = used_track.number
        self.track_warning = None
        if track is None and len(reader.tracks) > 1:
            self.track_warning = describe_track_choice(reader.tracks, used_track)
            self.warnings.append(self.track_warning)

        if header.sphere_sample_count is not None:
            if self.sample_count < header.sphere_sample_count:
                what_is_left = f"{self.sample_count:,} of {header.sphere_sample_count:,} samples"
                raise build_truncation_error(self.name, what_is_left)
            self.sample_count = header.sphere_sample_count  # Any later bytes are not samples.
        if self.sample_count == 0:
            raise AudioError(f"{self.name}: empty, with no samples. Record or copy it again.")
        check_sample_rate(self.recorded_rate, self.name)

    @property
    def duration(self) -> float:
        """The length in seconds."""
        return self.sample_count / self.rate

    @functools.cached_property
    def excerpts(self) -> np.ndarray:
        """(samples, channels) at `rate`: enough to find an inverted channel or two talkers.

        A short file is read whole. A long one gives evenly spaced blocks, or its first blocks if
        its format does not allow seeking.
        """
        max_samples = _EXCERPT_BLOCK_COUNT * _BLOCK_SAMPLES
        starts: Iterable[int]
        if self.sample_count > max_samples and self._reader.is_seekable:
            last_start = self.sample_count - _BLOCK_SAMPLES
            starts = np.linspace(0, last_start, _EXCERPT_BLOCK_COUNT).astype(int).tolist()
        else:
            starts = range(0, min(self.sample_count, max_samples), _BLOCK_SAMPLES)
        return np.concatenate(list(self._read_from(starts, _BLOCK_SAMPLES)))

    def read_blocks(self, channel: int | None = None) -> Iterator[np.ndarray]:
        """Yield the whole file in consecutive blocks of mono samples at 16 kHz."""
        # All blocks get the same weights, so that no channel changes its sign between two blocks.
        weights = None
        if channel is None and self.channels > 1:
            weights = _compute_mixing_weights(self.excerpts)
        resampler = soxr.ResampleStream(self.rate, SAMPLE_RATE, 1)
        starts = range(0, self.sample_count, _BLOCK_SAMPLES)
        for start, block in zip(starts, self._read_from(starts, _BLOCK_SAMPLES), strict=True):
            samples = convert_to_mono(block, self.name, channel, weights)
            if self.rate != SAMPLE_RATE:
                samples = resampler.resample_chunk(samples, last=start == starts[-1])
            yield samples

    def read_span(self, start: float, end: float | None, channel: int | None) -> np.ndarray:
        """Return the mono samples at 16 kHz from `start` to `end` seconds, or to the file's end.

        If the format allows seeking, the audio before `start` is not read, so a short span of a
        long file is quick.
        """
        first_sample = min(round(start * self.rate), self.sample_count)
        end_sample = self.sample_count if end is None else round(end * self.rate)
        (block,) = self._read_from([first_sample], max(end_sample - first_sample, 0))
        return resample(convert_to_mono(block, self.name, channel), self.rate)

    def _read_from(self, starts: Iterable[int], max_length: int) -> Iterator[np.ndarray]:
        """Yield a (samples, channels) block of up to `max_length` samples from each start."""
        ranges = (range(start, min(start + max_length, self.sample_count)) for start in starts)
        for block in self._reader.read_ranges(ranges):
            check_finite(block, self.name)
            yield block


class _LibsndfileReader:
    """Reads a file with libsndfile. The file is open only during a read.

    It has the attributes of ffmpeg.py's `DecodedAudio`, and also `has_exact_length`. That is false
    if the header leaves the length open, or if libsndfile only estimates it.
    """

    tracks = SINGLE_TRACK

    def __init__(self, source: Path | bytes, name: str) -> None:
        self._source = source
        self._name = name
        self.warnings: list[str] = []
        with self._open() as file:
            check_libsndfile_log(name, file.extra_info)
            self.rate: int = file.samplerate
            self.recorded_rate: int = file.samplerate
            self.sample_count: int = file.frames
            self.channels: int = file.channels
            self.is_seekable: bool = file.seekable()
            self.has_exact_length = file.frames < UNKNOWN_SIZE_64_BIT and file.format != "MP3"

    def read_ranges(self, ranges: Iterable[range]) -> Iterator[np.ndarray]:
        """Yield a (samples, channels) array for each range of sample indices.

        If the format does not allow seeking, the ranges must be in order and must not overlap.
        """
        with self._open() as file:
            next_sample = 0
            for indices in ranges:
                try:
                    if not self.is_seekable:
                        _skip_samples(file, indices.start - next_sample)
                    elif indices.start != next_sample:
                        file.seek(indices.start)
                    block = file.read(len(indices), dtype="float32", always_2d=True)
                except soundfile.SoundFileError as error:
                    seconds = indices.start / self.rate
                    position = f"{seconds:.1f} of {self.sample_count / self.rate:.1f} s"
                    what_is_left = f"damaged data after {position} ({error})"
                    raise build_truncation_error(self._name, what_is_left) from error
                if len(block) < len(indices):
                    what_is_left = (
                        f"{indices.start + len(block):,} of {self.sample_count:,} samples"
                    )
                    raise build_truncation_error(self._name, what_is_left)
                next_sample = indices.stop
                yield block

    def _open(self) -> soundfile.SoundFile:
        if isinstance(self._source, bytes):
            return soundfile.SoundFile(open_binary(self._source))
        # As bytes, a POSIX file name works even if it is not valid Unicode.
        path = os.fsencode(self._source) if os.name == "posix" else self._source
        return soundfile.SoundFile(path)


def _skip_samples(file: soundfile.SoundFile, count: int) -> None:
    """Move forwards by reading, in a format that does not allow seeking, such as GSM 6.10."""
    for skipped_count in range(0, count, _BLOCK_SAMPLES):
        file.read(min(count - skipped_count, _BLOCK_SAMPLES), dtype="float32")


def _try_libsndfile(source: Path | bytes, name: str) -> _LibsndfileReader | None:
    """Return a reader, or None if libsndfile does not know the file's format or exact length."""
    try:
        reader = _LibsndfileReader(source, name)
    except (soundfile.SoundFileError, TypeError):  # A name that ends in .raw gives a TypeError.
        return None
    return reader if reader.has_exact_length else None


def read_audio(source: Path | bytes) -> np.ndarray:
    """Return the whole of a file, or of its content, as mono samples at 16 kHz."""
    return np.concatenate(list(AudioFile(source).read_blocks()))


# Arrays of samples. `name` is what an error message calls their recording.


def check_sample_rate(rate: float, name: str) -> None:
    """Raise AudioError unless the rate, in Hz, is one that can be read."""
    if not _MIN_RATE_HZ <= rate <= _MAX_RATE_HZ:
        limits = f"{_MIN_RATE_HZ:,} to {_MAX_RATE_HZ:,} Hz"
        raise AudioError(f"{name}: a sample rate of {rate} Hz is outside {limits}.")


def check_finite(samples: np.ndarray, name: str) -> None:
    """Raise AudioError if any sample is NaN or infinite."""
    if not np.isfinite(samples).all():
        raise AudioError(f"{name}: holds non-finite samples (NaN or infinity). Export it again.")


def convert_to_mono(
    samples: np.ndarray, name: str, channel: int | None = None, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return one channel of (samples, channels), counted from 0, or the mix of all channels.

    The mix has one weight for each channel. By default, they are computed from these samples.
    """
    channel_count = samples.shape[1]
    if channel is not None:
        if channel >= channel_count:
            raise AudioError(
                f"{name}: has no channel {channel + 1}, only {channel_count}. Name another."
            )
        return np.ascontiguousarray(samples[:, channel])
    if channel_count == 1 or len(samples) == 0:
        return np.ascontiguousarray(samples[:, 0])
    if weights is None:
        weights = _compute_mixing_weights(samples)
    return np.einsum("tc,c->t", samples, weights)


def _compute_mixing_weights(samples: np.ndarray) -> np.ndarray:
    """Return the weights that average the channels of (samples, channels).

    A channel with inverted polarity gets a negative weight, as it would cancel the others.
    """
    centred = samples - samples.mean(axis=0, dtype=np.float64)
    inner_products = np.einsum("tc,td->cd", centred, centred)
    energies = inner_products.diagonal()
    loudest_channel = energies.argmax()
    # The correlation is inner_product / norm_product. The test avoids dividing by a norm of 0.
    norm_products = np.sqrt(energies * energies[loudest_channel])
    is_inverted = inner_products[loudest_channel] < _INVERTED_CORRELATION * norm_products
    signs = np.where(is_inverted, -1, 1).astype(np.float32)
    return signs / np.float32(len(signs))


def resample(samples: np.ndarray, rate: float) -> np.ndarray:
    """Resample from `rate` Hz to 16 kHz."""
    return samples if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def digest_samples(samples: np.ndarray) -> str:
    """Return a 128-bit hash of the samples, which identifies a recording in any lossless format."""
    return hashlib.sha256(np.ascontiguousarray(samples).data).hexdigest()[:32]
