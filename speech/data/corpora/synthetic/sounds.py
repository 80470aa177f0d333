"""The synthesis parameters of TIMIT's 61 phones: approximate values for an adult male voice."""

from dataclasses import dataclass

_SILENT_DB = -100.0  # The level of a source that is turned off.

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
