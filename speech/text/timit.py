"""TIMIT's 61 phones, their folding to 48 and 39 (Lee and Hon, 1989), and their IPA symbols.

Checking TIMIT's .phn files, whose times are 16 kHz samples, against their audio.
"""

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from speech.errors import suggest_name
from speech.text.inventory import IPA, Inventory, Transcription
from speech.text.label_files import Line, parse_lines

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


TOLERANCE = 800  # A gap, overlap or overrun of up to 50 ms is tolerated.
MAX_UNLABELLED_EDGE = 8000  # Beside a pause any length is fine: it is more of the pause.

_MAX_TIME = 2**53  # Up to here, a float holds every whole number.
_KNOWN = {phone: phone for phone in PHONES}  # Its values save a new string for every label.


@dataclass
class Labels:
    phones: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    tolerated: Counter[str] = field(default_factory=Counter)


def parse_labels(
    text: str, source: str, samples: int | None = None, pause_may_overrun: bool = True
) -> Labels:
    """Parse every line, and check the times against audio of `samples` when that is known."""
    lines, labels, follows = parse_lines(text), Labels(), False
    for line in lines:
        try:
            start, end, phone = _checked(line)
            if follows and start != labels.ends[-1]:
                _check_gap(labels, start, phone)
        except ValueError as error:
            labels.problems.append(f"{source}:{line.number}: {error}")
            follows = False  # The hole that this line leaves is no fault of the next.
            continue
        labels.phones.append(phone)
        labels.starts.append(start)
        labels.ends.append(end)
        follows = True
    if not labels.problems and not labels.phones:
        labels.problems.append(f"{source}: empty, with no labels. Copy it again from its source.")
    if labels.problems or samples is None:
        return labels
    if misfit := _misfit(labels, samples, pause_may_overrun):
        labels.problems.append(
            f"{source}:{lines[-1].number}: {misfit}. Check that the file is whole, belongs to this "
            "audio, and counts 16 kHz samples."
        )
    return labels


def _checked(line: Line) -> tuple[int, int, str]:
    _, fields, times = line
    if len(fields) != 3 or times is None:
        raise ValueError(f"expected 'start end phone', found {' '.join(fields)[:60]!r}.")
    if (phone := _KNOWN.get(fields[2].lower())) is None:
        raise ValueError(
            f"unknown phone {fields[2][:20]!r}. {suggest_name(fields[2].lower(), PHONES)}"
        )
    for text, time in zip(fields, times, strict=False):
        if not (time < _MAX_TIME and time.is_integer()):
            raise ValueError(
                f"{text[:20]!r} is not a time. Give whole 16 kHz samples, not seconds."
            )
    start, end = map(int, times)
    if end < start:
        raise ValueError(f"times run backwards, from {start} to {end}. Correct the line.")
    return start, end, phone


def _check_gap(labels: Labels, start: int, phone: str) -> None:
    gap = start - labels.ends[-1]
    if start < labels.starts[-1] or gap < -TOLERANCE:
        raise ValueError(
            f"times run backwards: it starts at {start}, and the line before ends at "
            f"{labels.ends[-1]}. Correct the times or the order."
        )
    if gap > TOLERANCE and not {phone, labels.phones[-1]}.intersection(PAUSES):
        raise ValueError(f"the {gap} samples before it have no label. Add the missing line.")
    labels.tolerated["gaps" if gap > 0 else "overlaps"] += 1


def _misfit(labels: Labels, samples: int, pause_may_overrun: bool) -> str | None:
    start, end = labels.starts[0], labels.ends[-1]
    # Speech that opens with h# and stops without it has lost its last lines.
    cut_short = labels.phones[-1] not in PAUSES and samples - end > MAX_UNLABELLED_EDGE
    # Audio is often trimmed after it was labelled, which harms nothing inside the last pause.
    trimmed = pause_may_overrun and len(labels.phones) > 1 and labels.phones[-1] in PAUSES
    overruns = (labels.starts[-1] if trimmed else end) > samples + TOLERANCE
    if overruns or cut_short or end < samples / 2 - TOLERANCE:
        return f"the labels end at {end}, which does not fit audio of {samples} samples"
    if start > MAX_UNLABELLED_EDGE and labels.phones[0] not in PAUSES:
        return f"the labels start only at {start}, which does not fit the audio"
    if end != samples:
        labels.tolerated["overruns" if end > samples else "early ends"] += 1
    if end > samples + TOLERANCE:
        labels.ends[-1] = max(samples, labels.starts[-1])
    return None
