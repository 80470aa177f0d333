"""Simulated recording conditions and generated sounds, to test models with.

They share no code with training's augmentation, so a model cannot have learnt their peculiarities.

`simulate_telephone`, `add_pink_noise` and `simulate_room` always give the same result for the same
waveform. Each `generate_` function makes a sound with the caller's random generator. All audio is
at 16 kHz.
"""

import io

import numpy as np
import soundfile
import soxr
from librosa.effects import time_stretch
from scipy import signal

from speech.audio import SAMPLE_RATE

_TELEPHONE_BAND_HZ = (300, 3400)
_TELEPHONE_SAMPLE_RATE = 8000
_TELEPHONE_FILTER_ORDER = 4

_PINK_NOISE_SNR_DB = 10
_PINK_NOISE_LOWEST_HZ = 20

# The room's size, and two positions in it that are 1 m apart, in metres.
_ROOM_SIZE = (6, 5, 3)
_TALKER_POSITION = (2.2, 1.9, 1.6)
_MICROPHONE_POSITION = (3.0, 2.5, 1.6)
_REVERBERATION_SECONDS = 0.5  # RT60: the time in which the sound decays by 60 dB.
_SPEED_OF_SOUND = 343  # In metres per second.
_IMAGE_PAIRS_PER_SIDE = 30  # These reach as far as sound travels in the reverberation time.

_FLAT_NOISE_BELOW_HZ = 50  # The spectrum of coloured noise stops rising below this frequency.
_HUM_HARMONICS = 7
_BACKGROUND_BLOCK_SAMPLES = 1024  # 64 ms
_VOCODER_FFT_SIZE = 256  # For the phase vocoder that changes the tempo.
_FIFTH_SEMITONES = 7

# The range in which the pitch period of a held vowel is searched for.
_MIN_PITCH_PERIOD_SAMPLES = 40  # 400 Hz
_MAX_PITCH_PERIOD_SAMPLES = 269  # 59 Hz


def simulate_telephone(samples: np.ndarray) -> np.ndarray:
    """Return the audio limited to the telephone band, and sent as 8-bit µ-law at 8 kHz."""
    band_pass = signal.butter(
        _TELEPHONE_FILTER_ORDER, _TELEPHONE_BAND_HZ, "bandpass", fs=SAMPLE_RATE, output="sos"
    )
    filtered = signal.sosfiltfilt(band_pass, samples)  # It has no delay, so the true times stay.
    narrowband = soxr.resample(filtered, SAMPLE_RATE, _TELEPHONE_SAMPLE_RATE)
    at_half_scale = 0.5 * narrowband / np.abs(narrowband).max()
    encoded = io.BytesIO()
    soundfile.write(encoded, at_half_scale, _TELEPHONE_SAMPLE_RATE, "ULAW", format="WAV")
    encoded.seek(0)
    decoded, _ = soundfile.read(encoded)
    return soxr.resample(decoded, _TELEPHONE_SAMPLE_RATE, SAMPLE_RATE)


def add_pink_noise(samples: np.ndarray) -> np.ndarray:
    """Return the audio with pink noise, which is 10 dB below the level of the whole waveform."""
    sample_count = len(samples)
    frequencies = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE)
    gains = 1 / np.sqrt(frequencies.clip(min=_PINK_NOISE_LOWEST_HZ))
    gains[frequencies < _PINK_NOISE_LOWEST_HZ] = 0
    spectrum = np.fft.rfft(_make_repeatable_noise(sample_count)) * gains
    noise = np.fft.irfft(spectrum, sample_count)
    return samples + noise * samples.std() / noise.std() / convert_db_to_gain(_PINK_NOISE_SNR_DB)


def simulate_room(samples: np.ndarray) -> np.ndarray:
    """Return the audio with a room's reverberation, by the image-source method.

    The method is Allen and Berkley's (1979). Each mirror image of the talker is one echo, which
    here has a random sign. The direct sound is positive and has no delay, so the true times of the
    speech do not change.
    """
    distances = _compute_image_distances()
    delays = (distances - distances[0]) / _SPEED_OF_SOUND
    signs = np.sign(_make_repeatable_noise(len(distances)))
    signs *= signs[0]
    decays = 10 ** (-3 * delays / _REVERBERATION_SECONDS)  # 60 dB is a factor of 10 ** 3.
    delay_samples = (delays * SAMPLE_RATE).round().astype(int)
    impulse_response = np.bincount(delay_samples, weights=signs * decays / distances)
    impulse_response = impulse_response / np.linalg.norm(impulse_response)
    return signal.fftconvolve(samples, impulse_response)[: len(samples)]


def _compute_image_distances() -> np.ndarray:
    """Return the metres from the microphone to the talker and to each image, in rising order."""
    pair_indices = np.arange(-_IMAGE_PAIRS_PER_SIDE, _IMAGE_PAIRS_PER_SIDE + 1)
    offsets_by_axis = []
    for size, talker, microphone in zip(
        _ROOM_SIZE, _TALKER_POSITION, _MICROPHONE_POSITION, strict=True
    ):
        # Along one axis, the talker and the talker's reflection repeat every two room lengths.
        pair_offsets = [talker - microphone, -talker - microphone]
        offsets_by_axis.append(np.add.outer(2 * size * pair_indices, pair_offsets).ravel())
    x, y, z = np.meshgrid(*offsets_by_axis, indexing="ij", sparse=True)
    distances = np.sort(np.sqrt(x**2 + y**2 + z**2), axis=None)
    return distances[distances < _SPEED_OF_SOUND * _REVERBERATION_SECONDS]


def _make_repeatable_noise(sample_count: int) -> np.ndarray:
    """Return white noise that depends only on its length."""
    return np.random.default_rng(sample_count).standard_normal(sample_count)


def convert_db_to_gain(decibels: float) -> float:
    """Return the factor that changes an amplitude by `decibels`."""
    return 10 ** (decibels / 20)


def generate_coloured_noise(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return noise of a random colour between white and brown."""
    frequencies = np.fft.rfftfreq(sample_count, 1 / SAMPLE_RATE).clip(min=_FLAT_NOISE_BELOW_HZ)
    white_spectrum = np.fft.rfft(rng.standard_normal(sample_count))
    exponent = rng.uniform(0, 1)  # 0 is white, 0.5 is pink and 1 is brown.
    return np.fft.irfft(white_spectrum / frequencies**exponent, sample_count)


def generate_hum(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return mains hum near 50 or 60 Hz, whose harmonics have random levels."""
    frequency = rng.choice([50, 60]) + rng.uniform(-0.1, 0.1)
    phases = 2 * np.pi * frequency * np.arange(sample_count) / SAMPLE_RATE
    hum = np.zeros(sample_count)
    for harmonic in range(1, _HUM_HARMONICS + 1):
        phase_offset = harmonic  # In radians. It keeps the harmonics from starting in phase.
        hum += np.sin(harmonic * phases + phase_offset) * rng.uniform(0.5, 1) / harmonic
    return hum


def generate_music(sample_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return major and minor chords of one length and timbre, with a standard deviation of 1."""
    chord_samples = rng.integers(SAMPLE_RATE // 4, SAMPLE_RATE)
    harmonics = np.arange(1, rng.integers(2, 9))
    roots = rng.integers(-18, 8, 1 + sample_count // chord_samples)  # In semitones from 440 Hz.
    times = np.arange(chord_samples) / SAMPLE_RATE
    fade = np.linspace(1, 0.3, chord_samples)
    chords = []
    for root in roots:
        third = rng.integers(3, 5)  # In semitones: 3 is minor, and 4 is major.
        note_frequencies = 440 * 2 ** ((root + np.array([0, third, _FIFTH_SEMITONES])) / 12)
        frequencies = np.outer(note_frequencies, harmonics)
        tones = np.sin(2 * np.pi * times[:, None, None] * frequencies)  # (times, notes, harmonics)
        chords.append((tones / harmonics).sum(axis=(1, 2)) * fade)
    music = np.concatenate(chords)[:sample_count]
    return music / music.std()


def generate_background(
    samples: np.ndarray, seconds: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a pause for a recording: noise with the level and spectrum of its quietest 64 ms."""
    block_size = _BACKGROUND_BLOCK_SAMPLES
    blocks = samples[: len(samples) // block_size * block_size].reshape(-1, block_size)
    quietest_block = blocks[blocks.std(axis=1).argmin()]
    # White noise that is filtered by the block has its spectrum. The divisor keeps its level.
    noise_filter = (quietest_block - quietest_block.mean()) / block_size**0.5
    sample_count = round(seconds * SAMPLE_RATE)
    white_noise = rng.standard_normal(sample_count + 2 * block_size)
    return np.convolve(white_noise, noise_filter, "valid")[:sample_count]


def change_tempo(samples: np.ndarray, rate: float) -> np.ndarray:
    """Return the audio `rate` times as fast at the same pitch, by a phase vocoder."""
    return time_stretch(samples, rate=rate, n_fft=_VOCODER_FFT_SIZE)


def generate_held_vowel(vowel: np.ndarray, seconds: float, rng: np.random.Generator) -> np.ndarray:
    """Return a vowel made `seconds` long, by a phase vocoder or by repeating one pitch period."""
    sample_count = round(seconds * SAMPLE_RATE)
    uses_vocoder = rng.random() < 0.5
    if uses_vocoder:
        return np.resize(change_tempo(vowel, len(vowel) / sample_count), sample_count)

    # The pitch period is the lag of the highest autocorrelation. `np.resize` repeats one period.
    autocorrelation = np.correlate(vowel, vowel, "full")[len(vowel) - 1 :]  # From lag 0 on.
    candidates = autocorrelation[_MIN_PITCH_PERIOD_SAMPLES : _MAX_PITCH_PERIOD_SAMPLES + 1]
    period = _MIN_PITCH_PERIOD_SAMPLES + candidates.argmax()
    period_start = (len(vowel) - period) // 2
    return np.resize(vowel[period_start : period_start + period], sample_count)
