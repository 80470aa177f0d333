"""TIMIT's 61 phones, their folding to 48 and 39 (Lee and Hon, 1989), and their IPA symbols."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

PHONES = tuple(
    """aa ae ah ao aw ax ax-h axr ay b bcl ch d dcl dh dx eh el em en eng epi er ey f g gcl h#
    hh hv ih ix iy jh k kcl l m n ng nx ow oy p pau pcl q r s sh t tcl th uh uw ux v w y
    z zh""".split()
)
PAUSES = frozenset({"h#", "pau", "sil"})
CLOSURE_OF = {
    "b": "bcl", "d": "dcl", "g": "gcl", "jh": "dcl",
    "p": "pcl", "t": "tcl", "k": "kcl", "ch": "tcl",
}  # fmt: skip

_TO_48 = {
    "ax-h": "ax", "axr": "er", "em": "m", "eng": "ng", "hv": "hh", "nx": "n", "ux": "uw",
    "bcl": "vcl", "dcl": "vcl", "gcl": "vcl", "pcl": "cl", "tcl": "cl", "kcl": "cl",
    "h#": "sil", "pau": "sil",
}  # fmt: skip
_TO_39 = {
    "ao": "aa", "ax": "ah", "el": "l", "en": "n", "ix": "ih", "zh": "sh",
    "cl": "sil", "vcl": "sil", "epi": "sil",
}  # fmt: skip

# Phones that are not listed are written the same in IPA.
_IPA = {
    "aa": "ɑ", "ae": "æ", "ah": "ʌ", "ao": "ɔ", "aw": "aʊ", "ax": "ə", "ax-h": "ə̥", "axr": "ɚ",
    "ay": "aɪ", "eh": "ɛ", "er": "ɝ", "ey": "eɪ", "ih": "ɪ", "ix": "ɨ", "iy": "i", "ow": "oʊ",
    "oy": "ɔɪ", "uh": "ʊ", "uw": "u", "ux": "ʉ", "ch": "tʃ", "jh": "dʒ", "dh": "ð", "th": "θ",
    "sh": "ʃ", "zh": "ʒ", "dx": "ɾ", "nx": "ɾ̃", "q": "ʔ", "g": "ɡ", "hh": "h", "hv": "ɦ",
    "r": "ɹ", "y": "j", "ng": "ŋ", "el": "l̩", "em": "m̩", "en": "n̩", "eng": "ŋ̍",
    "bcl": "b̚", "dcl": "d̚", "gcl": "ɡ̚", "pcl": "p̚", "tcl": "t̚", "kcl": "k̚",
    "h#": "sil", "pau": "sil", "epi": "sil", "cl": "sil", "vcl": "sil",
}  # fmt: skip

PhoneCount = Literal[61, 48, 39]


def fold(phone: str, size: PhoneCount) -> str | None:
    """A phone of any of the three sets in the set of `size`. Folding deletes `q`."""
    if size == 61:
        return phone
    if phone == "q":
        return None
    phone = _TO_48.get(phone, phone)
    return phone if size == 48 else _TO_39.get(phone, phone)


def to_ipa(phone: str) -> str:
    return _IPA.get(phone, phone)


@dataclass(frozen=True)
class PhoneSet:
    size: PhoneCount

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(sorted({label for phone in PHONES if (label := fold(phone, self.size))}))

    @cached_property
    def _indices(self) -> dict[str, int]:
        """For the symbols of all three sets, where this one has a class for them."""
        folded = {phone: fold(phone, self.size) for phone in (*PHONES, *_TO_48.values())}
        return {phone: self.labels.index(to) for phone, to in folded.items() if to in self.labels}

    def index(self, phone: str) -> int | None:
        """The class that `phone` folds to, or None when this set has none for it."""
        return self._indices.get(phone)

    @property
    def silence(self) -> int:
        return self._indices["h#" if self.size == 61 else "sil"]
