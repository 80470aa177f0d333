"""What rooms, crowds, wires and codecs do to 16 kHz speech. None of them moves it in time."""

import functools
import io
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from numpy.random import Generator

from speech.audio import SAMPLE_RATE
from speech.audio.reading import AUDIO_SUFFIXES, AudioFile
from speech.errors import require
from speech.files import expand_path, is_folder, walk_folder

_DIRECT_DB = (-10.0, 12.0)  # The direct sound over the reverberation: far and near talkers.
_TALKERS = 6
_SOUND_SECONDS = 30  # Only this much of a recorded noise is used.
_CODECS = [
    ("MP3", "MPEG_LAYER_III", SAMPLE_RATE),
    ("OGG", "OPUS", SAMPLE_RATE),
    ("WAV", "GSM610", 8000),
]


def mixed(samples: np.ndarray, noise: np.ndarray, snr_db: float) -> np.ndarray:
    gain = np.sqrt(np.square(samples).mean() / (np.square(noise).mean() or 1))
    return samples + noise * np.float32(gain * 10 ** (-snr_db / 20))


def noise(count: int, colour: float | None, rng: Generator) -> np.ndarray:
    """Its power falls as frequency to the power of `colour`."""
    white = rng.standard_normal(count + 1, np.float32)
    if colour is None:
        return white[1:] + np.float32(rng.uniform(-0.5, 1.0)) * white[:-1]  # bright to dull
    hertz = _frequencies(count).clip(min=rng.uniform(20, 200))
    return _filtered(white[1:], hertz ** (-colour / 2))


def in_a_room(samples: np.ndarray, seconds: float, rng: Generator) -> np.ndarray:
    """Echoes begin as single reflections, grow dense, and die sooner at high frequencies."""
    times = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    density = np.clip((times / rng.uniform(0.005, 0.08)) ** 2, 0.005, 1)
    echoes = rng.standard_normal(len(times)) * (rng.random(len(times)) < density) / density**0.5
    low = np.convolve(echoes, [0.25, 0.5, 0.25], "same")
    decay = 10 ** (-3 * times / seconds)
    response = low * decay + (echoes - low) * decay ** rng.uniform(1, 1.8)
    response[0] = np.linalg.norm(response) * 10 ** (rng.uniform(*_DIRECT_DB) / 20) or 1
    response = (response / np.linalg.norm(response)).astype(np.float32)
    size = _fft_size(len(samples) + len(response))
    spectra = [torch.fft.rfft(torch.tensor(own), size) for own in (samples, response)]
    return torch.fft.irfft(spectra[0] * spectra[1])[: len(samples)].numpy()


def babble(samples: np.ndarray, rng: Generator) -> np.ndarray:
    """Backwards and at other speeds, a voice is several that say nothing."""
    voices = (samples[::-1].take(_places(len(samples), rng), mode="wrap") for _ in range(_TALKERS))
    return sum(voices, np.zeros_like(samples))


def _places(count: int, rng: Generator) -> np.ndarray:
    return (rng.integers(count) + np.arange(count) * rng.uniform(0.7, 1.4)).astype(np.int64)


def hum(count: int, rng: Generator) -> np.ndarray:
    period, harmonics = SAMPLE_RATE // 10, np.arange(1, 21)  # of both 50 and 60 Hz
    turns = np.outer(np.arange(period), harmonics) * rng.choice([50, 60]) / SAMPLE_RATE
    gains = rng.random(len(harmonics)) / harmonics ** rng.uniform(0.5, 2)
    wave = np.sin(2 * np.pi * (turns + rng.random(len(harmonics)))) @ gains
    return np.resize(wave.astype(np.float32), count)


@functools.cache
def list_noise_files(folder: str | None) -> list[Path]:
    root = expand_path(folder or "")
    listed = walk_folder(root) if folder and is_folder(root) else ()
    files = [at / n for at, names in listed for n in names if n.lower().endswith(AUDIO_SUFFIXES)]
    require(
        bool(files),
        f"augment.sound_probability needs recordings of noise, and augment.sound_folder "
        f"({folder}) has none. "
        "Name a folder of them, or set augment.sound_probability=0.",
    )
    return sorted(files)


def recorded(path: Path, count: int, rng: Generator) -> np.ndarray:
    """The recording in a loop, from any point."""
    sound = _read_sound(path)
    return sound.take(np.arange(count) + rng.integers(len(sound)), mode="wrap")


@functools.lru_cache(512)
def _read_sound(path: Path) -> np.ndarray:
    return AudioFile(path).span(0, _SOUND_SECONDS, None)


def music(count: int, rng: Generator) -> np.ndarray:
    """A few instruments, plucked or held, that play notes of one scale to a beat."""
    sound = np.zeros(count, np.float32)
    beat, key = round(rng.uniform(0.15, 0.6) * SAMPLE_RATE), rng.uniform(55, 110)
    for _ in range(rng.integers(1, 5)):
        length, octave = beat * int(rng.choice([1, 1, 2, 4])), int(rng.integers(4))
        times, cycle = np.arange(length) / SAMPLE_RATE, np.arange(1024) / 1024
        harmonics = np.arange(1, 1 + rng.integers(1, 32 >> octave))
        gains = rng.random(len(harmonics)) / harmonics ** rng.uniform(0.5, 2)
        timbre = np.sin(2 * np.pi * np.outer(cycle, harmonics)) @ gains
        edges = np.minimum(times / rng.uniform(0.002, 0.08), times[::-1] / 0.02).clip(max=1)
        envelope = rng.uniform(0.3, 1) * edges * np.exp(-times * rng.uniform(0, 8))
        vibrato = times + rng.uniform(0, 3e-4) * np.sin(2 * np.pi * rng.uniform(4, 7) * times)
        is_drum = rng.random() < 0.2
        for start in range(0, count, length):
            hertz = key * 2 ** (octave + rng.choice([0, 2, 4, 5, 7, 9, 11]) / 12)
            note = timbre.take((vibrato * hertz * len(cycle)).astype(int), mode="wrap")
            if is_drum:
                note = rng.standard_normal(length) * np.exp(-times * 20)
            sound[start : start + length] += (note * envelope)[: count - start]
    return sound


def over_a_telephone(samples: np.ndarray, rng: Generator) -> np.ndarray:
    """The line's own hiss is all that is left outside the band."""
    hertz, low, high = _frequencies(len(samples)), rng.uniform(50, 400), rng.uniform(3300, 3950)
    band = (1 + (low / hertz.clip(min=1)) ** 8 + (hertz / high) ** rng.uniform(12, 60)) ** -0.5
    if rng.random() < 0.7:  # It was sampled at 8 kHz.
        band *= ((4000 - hertz) / 200).clip(0, 1)
    hiss = rng.standard_normal(len(samples), np.float32)
    return mixed(_filtered(samples, band), hiss, rng.uniform(35, 90))


def through_a_codec(samples: np.ndarray, rng: Generator) -> np.ndarray:
    container, codec, rate = _CODECS[rng.integers(len(_CODECS))]
    file, scale = io.BytesIO(), 2 * np.abs(samples).max() or 1
    # Opus's scale runs from 256 kbit/s, and MP3's is one of quality.
    level = {"MP3": rng.uniform(0.7, 0.99), "OGG": rng.uniform(0.93, 0.99)}.get(container)
    sent = soxr.resample(np.pad(samples / scale, (0, SAMPLE_RATE // 4)), SAMPLE_RATE, rate)
    soundfile.write(file, sent, rate, codec, format=container, compression_level=level)
    with soundfile.SoundFile(io.BytesIO(file.getvalue())) as coded:
        received = coded.read(len(sent), "float32")
    return soxr.resample(received, rate, SAMPLE_RATE)[: len(samples)] * np.float32(scale)


def _fft_size(count: int) -> int:
    """A multiple of a large power of two, which transforms quickly."""
    unit = 1 << max(count.bit_length() - 3, 1)
    return -(-count // unit) * unit


def _frequencies(count: int) -> np.ndarray:
    return np.fft.rfftfreq(_fft_size(count), 1 / SAMPLE_RATE).astype(np.float32)


def _filtered(samples: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """`gains` are at `_frequencies`."""
    spectrum = torch.fft.rfft(torch.tensor(samples), _fft_size(len(samples)))
    return torch.fft.irfft(spectrum * torch.from_numpy(gains))[: len(samples)].numpy()
