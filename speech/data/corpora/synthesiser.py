"""A source-filter speech synthesiser for TIMIT's 61 phones.

There are two sources: glottal pulses for voicing, and white noise for frication and aspiration.
`synthesise_speech` filters each of them frame by frame in the frequency domain, and scales it to
each phone's level.

`SOUNDS` holds the parameters of each phone, as approximate values for an adult male. A `Voice`
adapts them to one speaker.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.random import Generator

from speech.audio import SAMPLE_RATE

_SILENT_DB = -100.0  # The level of a source that is turned off.

# The filters work on Hann windows that overlap by half.
_HOP_SAMPLES = 128
_WINDOW_SAMPLES = 2 * _HOP_SAMPLES
_WINDOW = np.hanning(_WINDOW_SAMPLES + 1)[:-1].astype(np.float32)
_BIN_FREQUENCIES_HZ = np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / SAMPLE_RATE).astype(np.float32)

# F1, F2 and F3 move with the phones. F4 is the same in all of them.
_FORMANT_HALF_WIDTHS_HZ = (90, 120, 170)
_FORMANT_GAINS = (1.0, 0.55, 0.3)
_F4_HZ = 3500
_F4_HALF_WIDTH_HZ = 250
_F4_GAIN = 0.1
_FRICATION_FLOOR = 0.08  # The gain of frication far from its peak. At the peak, it is 1 higher.
# The width of the frication peak is this minimum, plus this fraction of the peak's frequency.
_FRICATION_MIN_WIDTH_HZ = 500
_FRICATION_RELATIVE_WIDTH = 0.2

# Standard deviations of the random variation of each phone, or each point of the pitch contour.
# LOG means that it is the standard deviation of the natural logarithm.
_LOG_DURATION_DEVIATION = 0.2
_LOG_FORMANT_DEVIATION = 0.035
_LOG_PITCH_DEVIATION = 0.05
_LEVEL_DEVIATION_DB = 2

_RAMP_SAMPLES = 24  # The level changes over this many samples on each side of a phone boundary.
_MIN_PHONE_SAMPLES = 4 * _RAMP_SAMPLES
_PITCH_CONTOUR_POINTS = 8
_INT16_FULL_SCALE = 32768


# ---- How each phone sounds ----

Formants = tuple[int, int, int]  # F1, F2 and F3, in Hz.


@dataclass(frozen=True)
class Sound:
    """What the synthesiser needs to know of one phone. Levels are relative to a stressed vowel."""

    milliseconds: int  # The typical duration.
    formants: Formants
    glide_to: Formants | None = None  # The formants at the end of a diphthong.
    voicing_db: float = 0.0  # The level of the glottal pulses.
    voicing_cutoff_hz: int = 5000  # The low-pass on the voicing. Low if the mouth is closed.
    noise_db: float = _SILENT_DB  # The level of the frication or aspiration.
    frication_hz: int = 0  # The noise's peak. 0 means aspiration, which the formants shape instead.

    @property
    def formant_targets(self) -> tuple[Formants, Formants]:
        """The formants near the start of the phone, and those near its end."""
        if self.glide_to is None:
            return self.formants, self.formants
        return self.formants, self.glide_to


# The formants at each place of articulation. Those of a neighbouring vowel move towards them.
_LABIAL = (250, 900, 2200)
_DENTAL = (280, 1400, 2650)
_ALVEOLAR = (250, 1750, 2700)
_PALATAL = (260, 2000, 2750)
_VELAR = (250, 2050, 2350)
_NEUTRAL = (500, 1500, 2500)


def _make_nasal(milliseconds: int, f2_hz: int, voicing_db: float = -9) -> Sound:
    """Return a nasal. Its second formant tells its place of articulation."""
    return Sound(milliseconds, (270, f2_hz, 2500), voicing_db=voicing_db, voicing_cutoff_hz=1300)


def _make_obstruent(
    milliseconds: int, place_formants: Formants, noise_db: float, frication_hz: int, voiced: bool
) -> Sound:
    """Return a fricative, or the release of a stop or an affricate."""
    return Sound(
        milliseconds,
        place_formants,
        voicing_db=-17 if voiced else _SILENT_DB,
        voicing_cutoff_hz=700,
        noise_db=noise_db,
        frication_hz=frication_hz,
    )


def _make_closure(place_formants: Formants, voiced: bool) -> Sound:
    """Return the closure before a release: silence, or only weak low-frequency voicing."""
    return Sound(
        55, place_formants, voicing_db=-26 if voiced else _SILENT_DB, voicing_cutoff_hz=300
    )


SOUNDS = {
    # Monophthongs
    "iy": Sound(95, (290, 2250, 2950)),
    "ih": Sound(80, (410, 1950, 2600)),
    "eh": Sound(90, (560, 1780, 2500)),
    "ae": Sound(135, (690, 1680, 2420)),
    "aa": Sound(120, (740, 1130, 2450)),
    "ao": Sound(120, (590, 880, 2450)),
    "ah": Sound(85, (630, 1250, 2500)),
    "uh": Sound(75, (450, 1080, 2300)),
    "uw": Sound(100, (320, 920, 2250)),
    "ux": Sound(100, (320, 1650, 2250)),
    "er": Sound(115, (470, 1340, 1650)),
    # Diphthongs
    "ey": Sound(125, (490, 1900, 2550), glide_to=(340, 2200, 2800)),
    "ay": Sound(150, (720, 1200, 2480), glide_to=(430, 1950, 2600)),
    "oy": Sound(160, (540, 850, 2450), glide_to=(400, 1900, 2550)),
    "aw": Sound(155, (720, 1400, 2480), glide_to=(480, 950, 2380)),
    "ow": Sound(125, (550, 1050, 2400), glide_to=(400, 820, 2350)),
    # Reduced vowels
    "ax": Sound(50, (500, 1350, 2500), voicing_db=-4),
    "ix": Sound(50, (420, 1750, 2550), voicing_db=-4),
    "axr": Sound(75, (450, 1380, 1750), voicing_db=-4),
    "ax-h": Sound(35, _NEUTRAL, voicing_db=-30, noise_db=-22),
    # Liquids and glides
    "l": Sound(60, (370, 1000, 2850), voicing_db=-5),
    "el": Sound(90, (420, 870, 2800), voicing_db=-4),
    "r": Sound(55, (360, 1100, 1450), voicing_db=-4),
    "w": Sound(60, (310, 650, 2250), voicing_db=-7),
    "y": Sound(55, (260, 2200, 3100), voicing_db=-6),
    # Aspiration, voiceless and voiced
    "hh": Sound(70, _NEUTRAL, voicing_db=_SILENT_DB, noise_db=-20),
    "hv": Sound(70, _NEUTRAL, voicing_db=-14, noise_db=-20),
    # Nasals
    "m": _make_nasal(65, f2_hz=950),
    "n": _make_nasal(55, f2_hz=1550),
    "ng": _make_nasal(65, f2_hz=2100),
    "em": _make_nasal(90, f2_hz=950, voicing_db=-7),
    "en": _make_nasal(80, f2_hz=1550, voicing_db=-7),
    "eng": _make_nasal(80, f2_hz=2100, voicing_db=-7),
    "nx": _make_nasal(28, f2_hz=1550, voicing_db=-6),
    # Fricatives
    "f": _make_obstruent(100, _LABIAL, noise_db=-28, frication_hz=2200, voiced=False),
    "v": _make_obstruent(60, _LABIAL, noise_db=-31, frication_hz=2200, voiced=True),
    "th": _make_obstruent(90, _DENTAL, noise_db=-29, frication_hz=7000, voiced=False),
    "dh": _make_obstruent(40, _DENTAL, noise_db=-32, frication_hz=7000, voiced=True),
    "s": _make_obstruent(110, _ALVEOLAR, noise_db=-12, frication_hz=5600, voiced=False),
    "z": _make_obstruent(85, _ALVEOLAR, noise_db=-16, frication_hz=5600, voiced=True),
    "sh": _make_obstruent(115, _PALATAL, noise_db=-10, frication_hz=3200, voiced=False),
    "zh": _make_obstruent(80, _PALATAL, noise_db=-15, frication_hz=3200, voiced=True),
    # The releases of affricates and stops
    "ch": _make_obstruent(80, _PALATAL, noise_db=-11, frication_hz=3600, voiced=False),
    "jh": _make_obstruent(55, _PALATAL, noise_db=-15, frication_hz=3600, voiced=True),
    "p": _make_obstruent(45, _LABIAL, noise_db=-21, frication_hz=900, voiced=False),
    "b": _make_obstruent(20, _LABIAL, noise_db=-20, frication_hz=900, voiced=True),
    "t": _make_obstruent(50, _ALVEOLAR, noise_db=-16, frication_hz=4400, voiced=False),
    "d": _make_obstruent(25, _ALVEOLAR, noise_db=-18, frication_hz=4400, voiced=True),
    "k": _make_obstruent(55, _VELAR, noise_db=-17, frication_hz=1900, voiced=False),
    "g": _make_obstruent(30, _VELAR, noise_db=-18, frication_hz=1900, voiced=True),
    # The flap and the glottal stop
    "dx": Sound(30, _ALVEOLAR, voicing_db=-13, voicing_cutoff_hz=2500),
    "q": Sound(60, _NEUTRAL, voicing_db=-17),
    # The closures of affricates and stops
    "pcl": _make_closure(_LABIAL, voiced=False),
    "bcl": _make_closure(_LABIAL, voiced=True),
    "tcl": _make_closure(_ALVEOLAR, voiced=False),
    "dcl": _make_closure(_ALVEOLAR, voiced=True),
    "kcl": _make_closure(_VELAR, voiced=False),
    "gcl": _make_closure(_VELAR, voiced=True),
    # Silences
    "epi": Sound(40, _NEUTRAL, voicing_db=_SILENT_DB),
    "pau": Sound(160, _NEUTRAL, voicing_db=_SILENT_DB),
    "h#": Sound(170, _NEUTRAL, voicing_db=_SILENT_DB),
}


# ---- Synthesis ----


@dataclass(frozen=True)
class Voice:
    """What makes one speaker sound different from another."""

    pitch_hz: float
    formant_scale: float  # A factor on all formants. It is larger for a shorter vocal tract.
    tempo: float  # The relative speaking rate. Above 1 is faster.
    level: float  # The RMS amplitude of a sound at 0 dB, where full scale is 1.
    noise_floor: float  # The RMS amplitude of the background noise, relative to `level`.

    @classmethod
    def draw(cls, rng: Generator, female: bool) -> "Voice":
        """Return a random female or male voice."""
        return cls(
            pitch_hz=rng.uniform(170, 240) if female else rng.uniform(90, 140),
            formant_scale=rng.uniform(1.06, 1.18) if female else rng.uniform(0.94, 1.05),
            tempo=rng.uniform(0.85, 1.15),
            level=rng.uniform(0.02, 0.06),
            noise_floor=10 ** (rng.uniform(-55, -42) / 20),  # -55 to -42 dB
        )


def synthesise_speech(
    phones: list[str], voice: Voice, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the int16 samples of `phones` at 16 kHz, and the phones' boundaries.

    The `len(phones) + 1` boundaries are in samples.
    """
    sounds = [SOUNDS[phone] for phone in phones]
    boundaries = _draw_phone_boundaries(sounds, voice, rng)
    sample_count = int(boundaries[-1])

    # The filters. Each is a magnitude response of shape (frames, bins).
    frame_centres = _HOP_SAMPLES * np.arange(sample_count // _HOP_SAMPLES + 2)
    phone_of_frame = np.searchsorted(boundaries[1:-1], frame_centres, side="right")
    vocal_tract = _draw_vocal_tract_filter(sounds, boundaries, frame_centres, voice, rng)
    voicing_filter = _make_voicing_filter(sounds, phone_of_frame, vocal_tract)
    noise_filter = _make_noise_filter(sounds, phone_of_frame, vocal_tract, voice)

    # The sources, and their amplitudes at each sample.
    background = voice.noise_floor * rng.standard_normal(sample_count)
    pulses = _draw_glottal_pulses(sample_count, voice, rng)
    noise = rng.standard_normal(sample_count, np.float32)
    voicing_envelope = _draw_envelope([sound.voicing_db for sound in sounds], boundaries, rng)
    noise_envelope = _draw_envelope([sound.noise_db for sound in sounds], boundaries, rng)

    voiced = _apply_filter(pulses, voicing_filter) * voicing_envelope
    unvoiced = _apply_filter(noise, noise_filter) * noise_envelope
    waveform = voice.level * (background + voiced + unvoiced)
    samples = np.clip(waveform * _INT16_FULL_SCALE, -_INT16_FULL_SCALE, _INT16_FULL_SCALE - 1)
    return samples.round().astype(np.int16), boundaries


def _draw_phone_boundaries(sounds: list[Sound], voice: Voice, rng: Generator) -> np.ndarray:
    """Return the `len(sounds) + 1` phone boundaries in samples, with randomly varied durations."""
    typical_seconds = np.array([sound.milliseconds for sound in sounds]) / 1000 / voice.tempo
    variation = rng.lognormal(0, _LOG_DURATION_DEVIATION, len(sounds))
    durations = (SAMPLE_RATE * typical_seconds * variation).astype(int)
    durations = np.maximum(durations, _MIN_PHONE_SAMPLES)
    return np.concatenate([[0], np.cumsum(durations)])


def _draw_vocal_tract_filter(
    sounds: list[Sound],
    boundaries: np.ndarray,
    frame_centres: np.ndarray,
    voice: Voice,
    rng: Generator,
) -> np.ndarray:
    """Return the vocal tract's (frames, bins) magnitude response, with a peak for each formant.

    Each phone has formant targets at one quarter and at three quarters of its duration. They are
    equal, except in a diphthong. The formants move linearly from each target to the next.
    """
    # (phones, 2 targets, 3 formants)
    targets_hz = np.array([sound.formant_targets for sound in sounds], dtype=float)
    variation = rng.lognormal(0, _LOG_FORMANT_DEVIATION, (len(sounds), 1, 3))
    targets_hz *= voice.formant_scale * variation
    target_positions = boundaries[:-1, None] + np.diff(boundaries)[:, None] * [0.25, 0.75]

    response = _make_resonance(_F4_HZ * voice.formant_scale, _F4_HALF_WIDTH_HZ, _F4_GAIN)
    for formant, gain in enumerate(_FORMANT_GAINS):
        formant_targets_hz = targets_hz[:, :, formant]
        track_hz = np.interp(frame_centres, target_positions.ravel(), formant_targets_hz.ravel())
        track_hz = track_hz.astype(np.float32)[:, None]
        response = response + _make_resonance(track_hz, _FORMANT_HALF_WIDTHS_HZ[formant], gain)
    return response


def _make_resonance(centre_hz: float | np.ndarray, half_width_hz: float, gain: float) -> np.ndarray:
    """Return a peak over the bins: `gain` at its centre, and half that `half_width_hz` away."""
    return gain / (1 + np.square((_BIN_FREQUENCIES_HZ - centre_hz) / half_width_hz))


def _make_voicing_filter(
    sounds: list[Sound], phone_of_frame: np.ndarray, vocal_tract: np.ndarray
) -> np.ndarray:
    """Return the (frames, bins) filter for voicing: the vocal tract and a fourth-order low-pass."""
    cutoffs_hz = np.array([[sound.voicing_cutoff_hz] for sound in sounds], np.float32)
    attenuation = 1 + np.square(np.square(_BIN_FREQUENCIES_HZ / cutoffs_hz))  # (phones, bins)
    return vocal_tract / attenuation[phone_of_frame]


def _make_noise_filter(
    sounds: list[Sound], phone_of_frame: np.ndarray, vocal_tract: np.ndarray, voice: Voice
) -> np.ndarray:
    """Return the (frames, bins) filter for noise: a peak for frication, or else the vocal tract."""
    typical_peaks_hz = np.array([[sound.frication_hz] for sound in sounds], np.float32)
    peaks_hz = voice.formant_scale * typical_peaks_hz
    widths_hz = _FRICATION_MIN_WIDTH_HZ + _FRICATION_RELATIVE_WIDTH * peaks_hz
    frication = _FRICATION_FLOOR + np.exp(-np.square((_BIN_FREQUENCIES_HZ - peaks_hz) / widths_hz))
    has_frication = peaks_hz > 0
    return np.where(has_frication[phone_of_frame], frication[phone_of_frame], vocal_tract)


def _draw_glottal_pulses(sample_count: int, voice: Voice, rng: Generator) -> np.ndarray:
    """Return a pulse train of unit power, whose pitch varies and falls over the sentence."""
    # Declination is the gradual fall of pitch, here as factors on the speaker's pitch.
    declination = np.linspace(1.12, 0.88, _PITCH_CONTOUR_POINTS)
    variation = rng.lognormal(0, _LOG_PITCH_DEVIATION, _PITCH_CONTOUR_POINTS)
    contour_hz = voice.pitch_hz * declination * variation
    contour_positions = np.linspace(0, sample_count, _PITCH_CONTOUR_POINTS)
    pitch_hz = np.interp(np.arange(sample_count), contour_positions, contour_hz)

    completed_periods = np.floor(np.cumsum(pitch_hz) / SAMPLE_RATE)
    unit_pulses = np.diff(completed_periods, prepend=0)
    period_samples = SAMPLE_RATE / pitch_hz
    # One pulse of height sqrt(n) in every n samples has a mean power of 1.
    return (unit_pulses * np.sqrt(period_samples)).astype(np.float32)


def _draw_envelope(levels_db: list[float], boundaries: np.ndarray, rng: Generator) -> np.ndarray:
    """Return an amplitude for each sample, which is near `levels_db[i]` throughout phone i."""
    variation_db = rng.normal(0, _LEVEL_DEVIATION_DB, len(levels_db))
    amplitudes = 10 ** ((np.array(levels_db) + variation_db) / 20)
    # Each phone's amplitude is constant between these two samples, and ramps outside them.
    plateau_bounds = np.column_stack(
        [boundaries[:-1] + _RAMP_SAMPLES, boundaries[1:] - _RAMP_SAMPLES]
    )
    return np.interp(np.arange(boundaries[-1]), plateau_bounds.ravel(), amplitudes.repeat(2))


def _apply_filter(source: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Return `source` filtered by a (frames, bins) magnitude response, by overlap-add.

    Each frame's response is normalised, so that a white source keeps its power.
    """
    padded = np.pad(source, (_HOP_SAMPLES, _HOP_SAMPLES * len(response) - len(source)))
    frames = sliding_window_view(padded, _WINDOW_SAMPLES)[::_HOP_SAMPLES] * _WINDOW
    response = response / np.sqrt(np.square(response).mean(axis=1, keepdims=True))
    filtered = np.fft.irfft(np.fft.rfft(frames) * response)
    # Add the second half of each frame to the first half of the next.
    overlapped = filtered[:-1, _HOP_SAMPLES:] + filtered[1:, :_HOP_SAMPLES]
    return overlapped.ravel()[: len(source)]
