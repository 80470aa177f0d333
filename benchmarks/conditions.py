"""What happens to recordings. A Condition takes 16 kHz speech, and another speaker's."""

import io
from collections.abc import Callable

import numpy as np
import soundfile
import soxr
from scipy import signal

from speech.audio import SAMPLE_RATE

Condition = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, int]]


def _noise(count: int, level: float) -> np.ndarray:
    return level * np.random.default_rng(count).standard_normal(count)


def _tones(count: int, parts: dict[float, float]) -> np.ndarray:
    seconds = np.arange(count) / SAMPLE_RATE
    tones = np.sum([gain * np.sin(2 * np.pi * hz * seconds) for hz, gain in parts.items()], axis=0)
    return tones / tones.std()


def _music() -> np.ndarray:
    chords = (
        {root * step: 1 / step for step in (1, 1.25, 1.5, 2, 3, 4)} for root in (220, 294, 330, 247)
    )
    return np.concatenate([_tones(12_000, chord) * np.linspace(1, 0.3, 12_000) for chord in chords])


def _after(first: np.ndarray, speech: np.ndarray, decibels: float) -> tuple[np.ndarray, int]:
    joined = np.concatenate([first * speech.std() / first.std() * 10 ** (decibels / 20), speech])
    return joined / max(np.abs(joined).max(), 1), SAMPLE_RATE


def _with_hum(speech: np.ndarray, parts: dict[float, float]) -> tuple[np.ndarray, int]:
    return speech + 0.1 * speech.std() * _tones(len(speech), parts), SAMPLE_RATE


CONDITIONS: dict[str, Condition] = {
    "As recorded": lambda x, _: (x, SAMPLE_RATE),
    "44.1 kHz stereo": lambda x, _: (
        np.tile(soxr.resample(x, SAMPLE_RATE, 44100), (2, 1)).T,
        44100,
    ),
    "20 dB quieter": lambda x, _: (x / 10, SAMPLE_RATE),
    "A second channel, times -0.85": lambda x, _: (np.column_stack([x, -0.85 * x]), SAMPLE_RATE),
    "An offset of 1%": lambda x, _: (x + 0.01, SAMPLE_RATE),
    "One full-scale click": lambda x, _: (
        np.where(np.arange(len(x)) == 9000, 0.99, x),
        SAMPLE_RATE,
    ),
    "Hum at 50 Hz, 20 dB down": lambda x, _: _with_hum(x, {50: 1}),
    "Hum at 60 Hz with harmonics, 20 dB down": lambda x, _: _with_hum(
        x, {60: 1, 120: 0.5, 180: 0.3}
    ),
    "After 5 s of zeros": lambda x, _: (np.concatenate([np.zeros(80_000), x]), SAMPLE_RATE),
    "After 5 s of faint noise": lambda x, _: (
        np.concatenate([_noise(80_000, 1e-4), x]),
        SAMPLE_RATE,
    ),
    "After a speaker 30 dB louder": lambda x, other: _after(other, x, 30),
    "After music 30 dB louder": lambda x, _: _after(_music(), x, 30),
    "At 8 kHz": lambda x, _: (soxr.resample(x, SAMPLE_RATE, 8000), 8000),
}


# The next three share no code with the augmentation, so a model cannot have learnt their quirks.


def telephone(speech: np.ndarray) -> np.ndarray:
    """300 to 3,400 Hz, sent as 8-bit µ-law at 8 kHz."""
    band = signal.butter(4, [300, 3400], "bandpass", fs=SAMPLE_RATE, output="sos")
    sent, file = soxr.resample(signal.sosfiltfilt(band, speech), SAMPLE_RATE, 8000), io.BytesIO()
    soundfile.write(file, 0.5 * sent / np.abs(sent).max(), 8000, "ULAW", format="WAV")
    return soxr.resample(soundfile.read(io.BytesIO(file.getvalue()))[0], 8000, SAMPLE_RATE)


def pink_noise(speech: np.ndarray) -> np.ndarray:
    """From 20 Hz up, 10 dB under the whole utterance."""
    hertz = np.fft.rfftfreq(len(speech), 1 / SAMPLE_RATE)
    gains = (hertz >= 20) / np.sqrt(hertz.clip(min=20))
    pink = np.fft.irfft(np.fft.rfft(_noise(len(speech), 1)) * gains, len(speech))
    return speech + pink * speech.std() / pink.std() / 10**0.5


def room(speech: np.ndarray) -> np.ndarray:
    """Mirror images of a talker 1 m from the microphone in a 6 × 5 × 3 m room, fading in 0.5 s."""
    size, talker, microphone = (6, 5, 3), (2.2, 1.9, 1.6), (3.0, 2.5, 1.6)
    x, y, z = (
        np.add.outer(2 * side * np.arange(-30, 31), [at - to, -at - to]).ravel()
        for side, at, to in zip(size, talker, microphone, strict=True)
    )
    metres = np.sort(np.sqrt(x[:, None, None] ** 2 + y[:, None] ** 2 + z**2), axis=None)
    metres = metres[metres < 343 * 0.5]
    seconds, signs = (metres - metres[0]) / 343, np.sign(_noise(len(metres), 1))
    gains = signs * signs[0] * 10 ** (-3 * seconds / 0.5) / metres
    response = np.bincount((seconds * SAMPLE_RATE).round().astype(int), gains)
    return signal.fftconvolve(speech, response / np.linalg.norm(response))[: len(speech)]
