"""Signal processing for waveform augmentation: additive noise, reverberation, telephone, codecs.

Every waveform is a float32 array of 16 kHz samples. No function here delays the speech or changes
its length, so the phone times stay valid. augmentation.py decides which of them are applied.

The features of the results are cached. After a change to what a function returns, which includes
a change to the order of its random draws, increase `_CACHE_VERSION` in feature_cache.py.
"""

import functools
import io
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
import torch
from numpy.random import Generator

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AUDIO_SUFFIXES, AudioFile
from speech.errors import require
from speech.files import expand_path, is_folder, walk_folder

_BABBLE_TALKERS = 6
_HUM_HARMONICS = 20
_MAX_NOISE_FILE_SECONDS = 30  # The rest of a recorded noise is not read.

_MAJOR_SCALE_SEMITONES = (0, 2, 4, 5, 7, 9, 11)
_WAVETABLE_SIZE = 1024  # The samples in one period of an instrument's waveform.
_NOTE_RELEASE_SECONDS = 0.02
_DRUM_PROBABILITY = 0.2
_DRUM_DECAY_PER_SECOND = 20

_MIN_ECHO_DENSITY = 0.005  # The smallest fraction of a room response's samples that hold an echo.

_TELEPHONE_SAMPLE_RATE = 8000
# How often a simulated line is sampled at that rate, which removes all speech above 4 kHz.
_TELEPHONE_SAMPLING_PROBABILITY = 0.7
_ANTI_ALIASING_TRANSITION_HZ = 200


class _Codec(NamedTuple):
    """A lossy codec, under the names that soundfile uses."""

    format: str
    subtype: str
    sample_rate: int


_CODECS = (
    _Codec("MP3", "MPEG_LAYER_III", SAMPLE_RATE),
    _Codec("OGG", "OPUS", SAMPLE_RATE),
    _Codec("WAV", "GSM610", _TELEPHONE_SAMPLE_RATE),
)


# ---- Additive noise. A generated noise has an arbitrary level, until `mix_at_snr` scales it. ----


def mix_at_snr(signal: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    """Return `signal` plus `noise`, with the noise scaled to this signal-to-noise ratio (SNR)."""
    signal_power = np.square(signal).mean()
    noise_power = np.square(noise).mean()
    if noise_power == 0:
        noise_power = 1  # A silent noise adds nothing at any gain.
    gain = np.sqrt(signal_power / noise_power) * 10 ** (-snr_db / 20)
    return signal + noise * np.float32(gain)


def generate_noise(sample_count: int, colour: float | None, rng: Generator) -> np.ndarray:
    """Return Gaussian noise whose power falls as 1 / frequency**colour.

    With no `colour`, the noise is nearly white, with a random spectral tilt.
    """
    white = rng.standard_normal(sample_count + 1, np.float32)
    if colour is None:
        # A two-tap filter. A negative tap favours high frequencies, and a positive one low ones.
        second_tap = np.float32(rng.uniform(-0.5, 1.0))
        return white[1:] + second_tap * white[:-1]
    flat_below_hz = rng.uniform(20, 200)  # Otherwise the gain would be infinite at 0 Hz.
    frequencies = _fft_frequencies(sample_count).clip(min=flat_below_hz)
    return _apply_frequency_response(white[1:], frequencies ** (-colour / 2))


def generate_babble(speech: np.ndarray, rng: Generator) -> np.ndarray:
    """Return babble noise that is made from `speech` itself, and is as long.

    Each talker is the speech played backwards in a loop, from a random start and at a random
    speed. That sounds like another voice, and holds no real words.
    """
    backwards = speech[::-1]
    babble = np.zeros_like(speech)
    for _ in range(_BABBLE_TALKERS):
        start = rng.integers(len(speech))
        speed = rng.uniform(0.7, 1.4)
        positions = (start + np.arange(len(speech)) * speed).astype(np.int64)
        babble += backwards.take(positions, mode="wrap")
    return babble


def generate_hum(sample_count: int, rng: Generator) -> np.ndarray:
    """Return mains (power line) hum: 50 or 60 Hz, with harmonics of random gains and phases."""
    loop_length = SAMPLE_RATE // 10  # 0.1 s holds whole periods of both 50 and 60 Hz.
    harmonics = np.arange(1, _HUM_HARMONICS + 1)
    mains_hz = rng.choice([50, 60])
    # (loop_length, harmonics): how many periods of each harmonic have passed at each sample.
    cycles = np.outer(np.arange(loop_length), harmonics) * mains_hz / SAMPLE_RATE
    gains = _draw_harmonic_gains(harmonics, rng)
    phases = rng.random(len(harmonics))  # in cycles
    loop = np.sin(2 * np.pi * (cycles + phases)) @ gains
    return np.resize(loop.astype(np.float32), sample_count)


def _draw_harmonic_gains(harmonics: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a random amplitude for each harmonic number. Higher harmonics tend to be weaker."""
    gains = rng.random(len(harmonics))
    roll_off = rng.uniform(0.5, 2)
    return gains / harmonics**roll_off


def generate_music(sample_count: int, rng: Generator) -> np.ndarray:
    """Return music: one to four instruments play random notes, in the same scale and tempo."""
    beat_samples = round(rng.uniform(0.15, 0.6) * SAMPLE_RATE)
    tonic_hz = rng.uniform(55, 110)
    instrument_count = rng.integers(1, 5)
    music = np.zeros(sample_count, np.float32)
    for _ in range(instrument_count):
        _add_instrument(music, beat_samples, tonic_hz, rng)
    return music


def _add_instrument(music: np.ndarray, beat_samples: int, tonic_hz: float, rng: Generator) -> None:
    """Add to `music`, in place, a random instrument that plays notes of one length throughout."""
    beats_per_note = int(rng.choice([1, 1, 2, 4]))  # 1 is listed twice to make it more likely.
    note_samples = beat_samples * beats_per_note
    octave = int(rng.integers(4))
    times = np.arange(note_samples) / SAMPLE_RATE
    wavetable = _draw_wavetable(octave, rng)
    envelope = _draw_note_envelope(times, rng)
    vibrato_depth_seconds = rng.uniform(0, 3e-4)
    vibrato_hz = rng.uniform(4, 7)
    vibrato_times = times + vibrato_depth_seconds * np.sin(2 * np.pi * vibrato_hz * times)
    is_drum = rng.random() < _DRUM_PROBABILITY

    for start in range(0, len(music), note_samples):
        note_hz = tonic_hz * 2 ** (octave + rng.choice(_MAJOR_SCALE_SEMITONES) / 12)
        if is_drum:
            note = rng.standard_normal(note_samples) * np.exp(-times * _DRUM_DECAY_PER_SECOND)
        else:
            positions = (vibrato_times * note_hz * _WAVETABLE_SIZE).astype(int)
            note = wavetable.take(positions, mode="wrap")
        music[start : start + note_samples] += (note * envelope)[: len(music) - start]


def _draw_wavetable(octave: int, rng: Generator) -> np.ndarray:
    """Return one period of a waveform with a random timbre."""
    harmonic_limit = 32 // 2**octave  # A higher octave has room for fewer harmonics below 8 kHz.
    harmonics = np.arange(1, 1 + rng.integers(1, harmonic_limit))
    gains = _draw_harmonic_gains(harmonics, rng)
    phases = np.arange(_WAVETABLE_SIZE) / _WAVETABLE_SIZE
    return np.sin(2 * np.pi * np.outer(phases, harmonics)) @ gains


def _draw_note_envelope(times: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a note's amplitude at `times`, in seconds. It may be held, or decay as if plucked."""
    attack_seconds = rng.uniform(0.002, 0.08)
    volume = rng.uniform(0.3, 1)
    decay_per_second = rng.uniform(0, 8)
    fade_in = times / attack_seconds
    fade_out = times[::-1] / _NOTE_RELEASE_SECONDS
    fades = np.minimum(fade_in, fade_out).clip(max=1)
    return volume * fades * np.exp(-times * decay_per_second)


@functools.cache
def list_noise_files(folder: str | None) -> list[Path]:
    """Return the audio files in `folder` and its subfolders, sorted. Raise if there are none."""
    paths: list[Path] = []
    if folder and is_folder(expand_path(folder)):
        for parent, names in walk_folder(expand_path(folder)):
            paths += [parent / name for name in names if name.lower().endswith(AUDIO_SUFFIXES)]
    require(
        len(paths) > 0,
        "augment.sound_probability needs recordings of noise, and augment.sound_folder "
        f"({folder}) has none. Name a folder of them, or set augment.sound_probability=0.",
    )
    return sorted(paths)


def loop_noise_file(path: Path, sample_count: int, rng: Generator) -> np.ndarray:
    """Return `sample_count` samples of a recorded noise, played in a loop from a random start."""
    noise = _read_noise_file(path)
    start = rng.integers(len(noise))
    return noise.take(start + np.arange(sample_count), mode="wrap")


@functools.lru_cache(maxsize=512)
def _read_noise_file(path: Path) -> np.ndarray:
    """Return the first `_MAX_NOISE_FILE_SECONDS` of a file, as mono samples at 16 kHz."""
    return AudioFile(path).read_span(0, _MAX_NOISE_FILE_SECONDS, None)


# ---- Reverberation ----


def add_reverberation(samples: np.ndarray, rt60_seconds: float, rng: Generator) -> np.ndarray:
    """Return `samples` convolved with a random room impulse response, and cut to their length."""
    response = _generate_room_impulse_response(rt60_seconds, rng)
    fft_size = _fast_fft_size(len(samples) + len(response))
    samples_spectrum = torch.fft.rfft(torch.tensor(samples), fft_size)
    response_spectrum = torch.fft.rfft(torch.tensor(response), fft_size)
    return torch.fft.irfft(samples_spectrum * response_spectrum)[: len(samples)].numpy()


def _generate_room_impulse_response(rt60_seconds: float, rng: Generator) -> np.ndarray:
    """Return a room impulse response (RIR) of unit energy that decays by 60 dB in `rt60_seconds`.

    The direct sound is its first sample. As in a real room, the echoes begin as single
    reflections, become dense, and decay faster at high frequencies.
    """
    times = np.arange(round(rt60_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    dense_after_seconds = rng.uniform(0.005, 0.08)
    density = np.clip((times / dense_after_seconds) ** 2, _MIN_ECHO_DENSITY, 1)
    amplitudes = rng.standard_normal(len(times))
    has_echo = rng.random(len(times)) < density
    # Sparse echoes are made stronger, so that the expected power does not depend on the density.
    echoes = np.where(has_echo, amplitudes, 0) / density**0.5

    low_band = np.convolve(echoes, [0.25, 0.5, 0.25], "same")  # A simple low-pass filter.
    high_band = echoes - low_band
    low_band_decay = 10 ** (-3 * times / rt60_seconds)  # An amplitude of 10**-3 is -60 dB.
    high_band_decay = low_band_decay ** rng.uniform(1, 1.8)
    response = low_band * low_band_decay + high_band * high_band_decay

    direct_to_reverberant_db = rng.uniform(-10, 12)  # From a distant talker to a near one.
    response[0] = np.linalg.norm(response) * 10 ** (direct_to_reverberant_db / 20)
    if response[0] == 0:  # A very short response may have drawn no echo at all.
        response[0] = 1
    return (response / np.linalg.norm(response)).astype(np.float32)


# ---- Transmission channels ----


def simulate_telephone(samples: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `samples` band-pass filtered to a random telephone band, with faint white noise.

    The noise is the hiss of the line. It is all that remains outside the band.
    """
    frequencies = _fft_frequencies(len(samples))
    low_cutoff_hz = rng.uniform(50, 400)
    high_cutoff_hz = rng.uniform(3300, 3950)
    high_steepness = rng.uniform(12, 60)
    # The magnitude response of a Butterworth filter, with one term for each edge of the band.
    # Each exponent is twice the filter's order at that edge.
    low_edge = (low_cutoff_hz / frequencies.clip(min=1)) ** 8
    high_edge = (frequencies / high_cutoff_hz) ** high_steepness
    gains = (1 + low_edge + high_edge) ** -0.5
    if rng.random() < _TELEPHONE_SAMPLING_PROBABILITY:
        nyquist_hz = _TELEPHONE_SAMPLE_RATE // 2
        gains *= ((nyquist_hz - frequencies) / _ANTI_ALIASING_TRANSITION_HZ).clip(0, 1)

    hiss = rng.standard_normal(len(samples), np.float32)
    hiss_snr_db = rng.uniform(35, 90)
    return mix_at_snr(_apply_frequency_response(samples, gains), hiss, hiss_snr_db)


def simulate_codec(samples: np.ndarray, rng: Generator) -> np.ndarray:
    """Return `samples` after encoding and decoding them with MP3, Opus or GSM at a low bit rate."""
    codec = _CODECS[rng.integers(len(_CODECS))]
    # Levels go from 0 to 1, the strongest compression. For MP3, the level sets the quality. For
    # Opus, it lowers the bit rate from 256 kbit/s, so it must be near 1. GSM has a fixed bit rate.
    compression_levels = {"MP3": rng.uniform(0.7, 0.99), "OGG": rng.uniform(0.93, 0.99)}

    scale = 2 * np.abs(samples).max()  # The peak becomes half of full scale, to avoid clipping.
    if scale == 0:
        scale = 1
    padded = np.pad(samples / scale, (0, SAMPLE_RATE // 4))  # A codec may drop the last samples.
    codec_input = soxr.resample(padded, SAMPLE_RATE, codec.sample_rate)

    encoded = io.BytesIO()
    soundfile.write(
        encoded,
        codec_input,
        codec.sample_rate,
        codec.subtype,
        format=codec.format,
        compression_level=compression_levels.get(codec.format),
    )
    with soundfile.SoundFile(io.BytesIO(encoded.getvalue())) as encoded_file:
        decoded = encoded_file.read(len(codec_input), "float32")
    resampled = soxr.resample(decoded, codec.sample_rate, SAMPLE_RATE)
    return resampled[: len(samples)] * np.float32(scale)


# ---- Filtering with the FFT ----


def _fast_fft_size(sample_count: int) -> int:
    """Round `sample_count` up to a multiple of a large power of two, for which the FFT is fast."""
    # This is an eighth to a quarter of `sample_count`, so rounding up adds at most 25%.
    power_of_two = 2 ** max(sample_count.bit_length() - 3, 1)
    return math.ceil(sample_count / power_of_two) * power_of_two


def _fft_frequencies(sample_count: int) -> np.ndarray:
    """Return the frequency in Hz of each FFT bin that `_apply_frequency_response` uses."""
    return np.fft.rfftfreq(_fast_fft_size(sample_count), 1 / SAMPLE_RATE).astype(np.float32)


def _apply_frequency_response(samples: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return `samples` filtered without a delay. `gains` has a value per `_fft_frequencies` bin."""
    spectrum = torch.fft.rfft(torch.tensor(samples), _fast_fft_size(len(samples)))
    return torch.fft.irfft(spectrum * torch.from_numpy(gains))[: len(samples)].numpy()
