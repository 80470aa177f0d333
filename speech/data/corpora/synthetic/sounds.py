"""How each of the 61 phones sounds, in round figures for an adult male voice."""

from dataclasses import dataclass

OFF = -100.0

Formants = tuple[int, int, int]


@dataclass(frozen=True)
class Sound:
    milliseconds: int
    formants: Formants
    glide_to: Formants | None = None
    voice_db: float = 0.0
    noise_db: float = OFF
    noise_hz: int = 0  # The centre of the frication. At 0 the noise passes the formants instead.
    cutoff_hz: int = 5000  # Where the voice fades: low when the mouth is closed.


_LABIAL, _DENTAL, _ALVEOLAR = (250, 900, 2200), (280, 1400, 2650), (250, 1750, 2700)
_PALATAL, _VELAR, _NEUTRAL = (260, 2000, 2750), (250, 2050, 2350), (500, 1500, 2500)


def _nasal(milliseconds: int, second_formant: int, voice_db: float = -9) -> Sound:
    return Sound(milliseconds, (270, second_formant, 2500), voice_db=voice_db, cutoff_hz=1300)


def _noise(milliseconds: int, place: Formants, db: float, hz: int, voiced: bool) -> Sound:
    return Sound(milliseconds, place, None, -17 if voiced else OFF, db, hz, cutoff_hz=700)


def _closure(place: Formants, voiced: bool) -> Sound:
    return Sound(55, place, voice_db=-26 if voiced else OFF, cutoff_hz=300)


SOUNDS = {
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
    "ey": Sound(125, (490, 1900, 2550), (340, 2200, 2800)),
    "ay": Sound(150, (720, 1200, 2480), (430, 1950, 2600)),
    "oy": Sound(160, (540, 850, 2450), (400, 1900, 2550)),
    "aw": Sound(155, (720, 1400, 2480), (480, 950, 2380)),
    "ow": Sound(125, (550, 1050, 2400), (400, 820, 2350)),
    "ax": Sound(50, (500, 1350, 2500), voice_db=-4),
    "ix": Sound(50, (420, 1750, 2550), voice_db=-4),
    "axr": Sound(75, (450, 1380, 1750), voice_db=-4),
    "ax-h": Sound(35, _NEUTRAL, voice_db=-30, noise_db=-22),
    "l": Sound(60, (370, 1000, 2850), voice_db=-5),
    "el": Sound(90, (420, 870, 2800), voice_db=-4),
    "r": Sound(55, (360, 1100, 1450), voice_db=-4),
    "w": Sound(60, (310, 650, 2250), voice_db=-7),
    "y": Sound(55, (260, 2200, 3100), voice_db=-6),
    "hh": Sound(70, _NEUTRAL, voice_db=OFF, noise_db=-20),
    "hv": Sound(70, _NEUTRAL, voice_db=-14, noise_db=-20),
    "m": _nasal(65, 950),
    "n": _nasal(55, 1550),
    "ng": _nasal(65, 2100),
    "em": _nasal(90, 950, -7),
    "en": _nasal(80, 1550, -7),
    "eng": _nasal(80, 2100, -7),
    "nx": _nasal(28, 1550, -6),
    "f": _noise(100, _LABIAL, -28, 2200, False),
    "v": _noise(60, _LABIAL, -31, 2200, True),
    "th": _noise(90, _DENTAL, -29, 7000, False),
    "dh": _noise(40, _DENTAL, -32, 7000, True),
    "s": _noise(110, _ALVEOLAR, -12, 5600, False),
    "z": _noise(85, _ALVEOLAR, -16, 5600, True),
    "sh": _noise(115, _PALATAL, -10, 3200, False),
    "zh": _noise(80, _PALATAL, -15, 3200, True),
    "ch": _noise(80, _PALATAL, -11, 3600, False),
    "jh": _noise(55, _PALATAL, -15, 3600, True),
    "p": _noise(45, _LABIAL, -21, 900, False),
    "b": _noise(20, _LABIAL, -20, 900, True),
    "t": _noise(50, _ALVEOLAR, -16, 4400, False),
    "d": _noise(25, _ALVEOLAR, -18, 4400, True),
    "k": _noise(55, _VELAR, -17, 1900, False),
    "g": _noise(30, _VELAR, -18, 1900, True),
    "dx": Sound(30, _ALVEOLAR, voice_db=-13, cutoff_hz=2500),
    "q": Sound(60, _NEUTRAL, voice_db=-17),
    "pcl": _closure(_LABIAL, False),
    "bcl": _closure(_LABIAL, True),
    "tcl": _closure(_ALVEOLAR, False),
    "dcl": _closure(_ALVEOLAR, True),
    "kcl": _closure(_VELAR, False),
    "gcl": _closure(_VELAR, True),
    "epi": Sound(40, _NEUTRAL, voice_db=OFF),
    "pau": Sound(160, _NEUTRAL, voice_db=OFF),
    "h#": Sound(170, _NEUTRAL, voice_db=OFF),
}
