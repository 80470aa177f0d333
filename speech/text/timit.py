"""TIMIT's 61 phones, their folding to 48 and 39 (Lee and Hon, 1989), and their IPA symbols."""

import functools
from typing import Literal

from speech.text.inventory import IPA, Inventory, Transcription

PHONES = tuple(
    """aa ae ah ao aw ax ax-h axr ay b bcl ch d dcl dh dx eh el em en eng epi er ey f g gcl h#
    hh hv ih ix iy jh k kcl l m n ng nx ow oy p pau pcl q r s sh t tcl th uh uw ux v w y
    z zh""".split()
)
PAUSES = ("h#", "pau", "sil")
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
IPA_OF = {
    "aa": "ɑ", "ae": "æ", "ah": "ʌ", "ao": "ɔ", "aw": "aʊ", "ax": "ə", "ax-h": "ə̥", "axr": "ɚ",
    "ay": "aɪ", "eh": "ɛ", "er": "ɝ", "ey": "eɪ", "ih": "ɪ", "ix": "ɨ", "iy": "i", "ow": "oʊ",
    "oy": "ɔɪ", "uh": "ʊ", "uw": "u", "ux": "ʉ", "ch": "tʃ", "jh": "dʒ", "dh": "ð", "th": "θ",
    "sh": "ʃ", "zh": "ʒ", "dx": "ɾ", "nx": "ɾ̃", "q": "ʔ", "g": "ɡ", "hh": "h", "hv": "ɦ",
    "r": "ɹ", "y": "j", "ng": "ŋ", "el": "l̩", "em": "m̩", "en": "n̩", "eng": "ŋ̍",
    "bcl": "b̚", "dcl": "d̚", "gcl": "ɡ̚", "pcl": "p̚", "tcl": "t̚", "kcl": "k̚",
    "h#": "sil", "pau": "sil", "epi": "sil", "cl": "sil", "vcl": "sil",
}  # fmt: skip

# By manner, so that likely confusions lie near the diagonal of a confusion matrix.
_SCORED = """iy ih eh ae ah aa uh uw er ey ay oy aw ow l r w y m n ng dx v dh z f th s sh hh jh ch
b d g p t k sil""".split()
_VARIANTS = {
    "ah0": "ax ix ah ax-h", "ih0": "ix ih ax", "er0": "axr er", "ah": "ah ax", "ih": "ih ix",
    "er": "er axr", "uw": "uw ux", "ao": "ao aa", "ax": "ax ix ax-h", "ix": "ix ax ih",
    "hh": "hh hv", "r": "r axr", "l": "l el", "m": "m em", "n": "n nx en", "ng": "ng eng",
    "t": "t dx q", "d": "d dx",
}  # fmt: skip
_TRANSCRIPTION = Transcription(
    variants={phone: tuple(written.split()) for phone, written in _VARIANTS.items()},
    closures=CLOSURE_OF,
    onsets={phone: "q" for phone in PHONES if phone[0] in "aeiou"},
    unreleased=("b", "d", "g", "p", "t", "k"),
    elided_before={"ah0": ("l", "m", "n")},  # which are then syllabic
)

PhoneCount = Literal[61, 48, 39]


@functools.cache
def timit_inventory(size: PhoneCount = 61) -> Inventory:
    to_48: dict[str, str | None] = {**_TO_48, "q": None}
    to_39: dict[str, str | None] = {
        **{phone: phone for phone in _SCORED},
        **_TO_39,
        **{label: phone and _TO_39.get(phone, phone) for label, phone in to_48.items()},
    }
    folds: dict[str, dict[str, str | None]] = {"61": {}, "48": to_48, "39": to_39, IPA: {**IPA_OF}}
    phones = {phone for label in PHONES if (phone := folds[str(size)].get(label, label))}
    return Inventory(tuple(sorted(phones)), PAUSES, str(size), "39", folds, _TRANSCRIPTION)
