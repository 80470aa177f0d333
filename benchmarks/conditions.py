"""A telephone, noise and a room. They share no code with the augmentation, so a model cannot
have learnt their quirks."""

import io

import numpy as np
import soundfile
import soxr
from scipy import signal

from speech.audio import SAMPLE_RATE


def _noise(count: int, level: float) -> np.ndarray:
    return level * np.random.default_rng(count).standard_normal(count)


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
