"""A source-filter synthesiser: glottal pulses and noise, shaped frame by frame in frequency."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from speech.audio import SAMPLE_RATE
from speech.data.corpora.synthetic.sounds import SOUNDS, Sound

_HOP = 128
_WINDOW = np.hanning(2 * _HOP + 1)[:-1].astype(np.float32)
_HERTZ = np.fft.rfftfreq(2 * _HOP, 1 / SAMPLE_RATE).astype(np.float32)
_BANDWIDTHS, _FORMANT_GAINS = (90, 120, 170), (1.0, 0.55, 0.3)
_RAMP = 24  # Samples on each side of a boundary over which the level changes.


@dataclass(frozen=True)
class Voice:
    pitch: float
    tract_scale: float
    tempo: float
    level: float
    room_noise: float

    @classmethod
    def draw(cls, rng: np.random.Generator, female: bool) -> "Voice":
        return cls(
            pitch=rng.uniform(170, 240) if female else rng.uniform(90, 140),
            tract_scale=rng.uniform(1.06, 1.18) if female else rng.uniform(0.94, 1.05),
            tempo=rng.uniform(0.85, 1.15),
            level=rng.uniform(0.02, 0.06),
            room_noise=10 ** (rng.uniform(-55, -42) / 20),
        )


def speak(
    phones: list[str], voice: Voice, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """16-bit samples, and the `len(phones) + 1` boundaries between the phones."""
    sounds = [SOUNDS[phone] for phone in phones]
    seconds = np.array([sound.milliseconds for sound in sounds]) / 1000 / voice.tempo
    durations = (SAMPLE_RATE * seconds * rng.lognormal(0, 0.2, len(sounds))).astype(int)
    durations = np.maximum(durations, 4 * _RAMP)
    edges = np.concatenate([[0], np.cumsum(durations)])
    total = int(edges[-1])

    times = _HOP * np.arange(total // _HOP + 2)
    current = np.minimum(np.searchsorted(edges, times, side="right") - 1, len(sounds) - 1)
    tract = _tract_response(sounds, edges, times, voice, rng)
    cutoffs = np.array([[sound.cutoff_hz] for sound in sounds], np.float32)
    voicing = tract / (1 + np.square(np.square(_HERTZ / cutoffs)))[current]
    centres = voice.tract_scale * np.array([[sound.noise_hz] for sound in sounds], np.float32)
    frication = 0.08 + np.exp(-np.square((_HERTZ - centres) / (500 + 0.2 * centres)))
    hiss = np.where(centres[current] > 0, frication[current], tract)

    ramps = np.column_stack([edges[:-1] + _RAMP, edges[1:] - _RAMP]).ravel()
    wave = voice.room_noise * rng.standard_normal(total)
    for source, response, decibels in (
        (_pulses(total, voice, rng), voicing, [sound.voice_db for sound in sounds]),
        (rng.standard_normal(total, np.float32), hiss, [sound.noise_db for sound in sounds]),
    ):
        gains = 10 ** ((decibels + rng.normal(0, 2, len(sounds))) / 20)
        wave += _filter(source, response) * np.interp(np.arange(total), ramps, gains.repeat(2))
    return np.clip(voice.level * wave * 32768, -32768, 32767).round().astype(np.int16), edges


def _tract_response(
    sounds: list[Sound],
    edges: np.ndarray,
    times: np.ndarray,
    voice: Voice,
    rng: np.random.Generator,
) -> np.ndarray:
    """(frames, bins). Formants hold through a phone's middle and glide to the next one's."""
    targets = np.array([[s.formants, s.glide_to or s.formants] for s in sounds], dtype=float)
    targets *= voice.tract_scale * rng.lognormal(0, 0.035, (len(sounds), 1, 3))
    anchors = (edges[:-1, None] + np.diff(edges)[:, None] * [0.25, 0.75]).ravel()
    response = 0.1 / (1 + np.square((_HERTZ - 3500 * voice.tract_scale) / 250))
    for track, width, gain in zip(
        targets.reshape(-1, 3).T, _BANDWIDTHS, _FORMANT_GAINS, strict=True
    ):
        formant = np.interp(times, anchors, track).astype(np.float32)[:, None]
        response = response + gain / (1 + np.square((_HERTZ - formant) / width))
    return response


def _pulses(total: int, voice: Voice, rng: np.random.Generator) -> np.ndarray:
    """A pulse train of unit power, whose pitch wanders and falls over the sentence."""
    contour = voice.pitch * np.linspace(1.12, 0.88, 8) * rng.lognormal(0, 0.05, 8)
    pitch = np.interp(np.arange(total), np.linspace(0, total, 8), contour)
    cycles = np.floor(np.cumsum(pitch) / SAMPLE_RATE)
    return (np.diff(cycles, prepend=0) * np.sqrt(SAMPLE_RATE / pitch)).astype(np.float32)


def _filter(source: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Overlap-add filtering that keeps the power of a white source."""
    padded = np.pad(source, (_HOP, _HOP * len(response) - len(source)))
    frames = sliding_window_view(padded, 2 * _HOP)[::_HOP] * _WINDOW
    response = response / np.sqrt(np.square(response).mean(axis=1, keepdims=True))
    shaped = np.fft.irfft(np.fft.rfft(frames) * response)
    return (shaped[:-1, _HOP:] + shaped[1:, :_HOP]).ravel()[: len(source)]
