"""TIMIT's phone labels: the phone sets that they come from, and the .phn files that hold them.

TIMIT is labelled with 61 phones. Lee and Hon (1989) fold them to 48 for training and to 39 for
scoring. `timit_inventory` returns any of the three sets, with those folds and one to IPA.

A .phn file has a line for each phone, with its start and its end in samples at 16 kHz:

    0 3050 h#
    3050 4559 sh

`parse_labels` reads such a file, and checks its times against each other and against the audio.
"""

import functools
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from speech.errors import suggest_name
from speech.text.inventory import IPA, Fold, Inventory, Transcription
from speech.text.label_files import Line, parse_lines

# The phone sets.

PhoneCount = Literal[61, 48, 39]

PHONES = tuple(
    """aa ae ah ao aw ax ax-h axr ay b bcl ch d dcl dh dx eh el em en eng epi er ey f g gcl h#
    hh hv ih ix iy jh k kcl l m n ng nx ow oy p pau pcl q r s sh t tcl th uh uw ux v w y
    z zh""".split()
)
# The silence around an utterance, a pause within it, and the symbol that both fold to.
_PAUSES = ("h#", "pau", "sil")

# TIMIT labels a stop or an affricate in two parts: its closure, and then its release.
CLOSURE_BY_STOP = {
    "b": "bcl", "d": "dcl", "g": "gcl", "jh": "dcl",
    "p": "pcl", "t": "tcl", "k": "kcl", "ch": "tcl",
}  # fmt: skip

# The two folds and the IPA table list only the phones whose symbol changes. None deletes a phone.
_FOLD_61_TO_48: Fold = {
    "ax-h": "ax", "axr": "er", "em": "m", "eng": "ng", "hv": "hh", "nx": "n", "ux": "uw",
    "bcl": "vcl", "dcl": "vcl", "gcl": "vcl", "pcl": "cl", "tcl": "cl", "kcl": "cl",
    "h#": "sil", "pau": "sil", "q": None,
}  # fmt: skip
_FOLD_48_TO_39 = {
    "ao": "aa", "ax": "ah", "el": "l", "en": "n", "ix": "ih", "zh": "sh",
    "cl": "sil", "vcl": "sil", "epi": "sil",
}  # fmt: skip
IPA_BY_PHONE = {
    "aa": "ɑ", "ae": "æ", "ah": "ʌ", "ao": "ɔ", "aw": "aʊ", "ax": "ə", "ax-h": "ə̥", "axr": "ɚ",
    "ay": "aɪ", "eh": "ɛ", "er": "ɝ", "ey": "eɪ", "ih": "ɪ", "ix": "ɨ", "iy": "i", "ow": "oʊ",
    "oy": "ɔɪ", "uh": "ʊ", "uw": "u", "ux": "ʉ", "ch": "tʃ", "jh": "dʒ", "dh": "ð", "th": "θ",
    "sh": "ʃ", "zh": "ʒ", "dx": "ɾ", "nx": "ɾ̃", "q": "ʔ", "g": "ɡ", "hh": "h", "hv": "ɦ",
    "r": "ɹ", "y": "j", "ng": "ŋ", "el": "l̩", "em": "m̩", "en": "n̩", "eng": "ŋ̍",
    "bcl": "b̚", "dcl": "d̚", "gcl": "ɡ̚", "pcl": "p̚", "tcl": "t̚", "kcl": "k̚",
    "h#": "sil", "pau": "sil", "epi": "sil", "cl": "sil", "vcl": "sil",
}  # fmt: skip

# The 39 scored phones by manner of articulation, so that in a confusion matrix the likely
# confusions lie near the diagonal.
_SCORED_PHONES = """iy ih eh ae ah aa uh uw er ey ay oy aw ow l r w y m n ng dx v dh z f th s sh hh
jh ch b d g p t k sil""".split()

# The labels that TIMIT's transcribers use for a dictionary's phone, with the usual one first. A
# key with a 0 is the dictionary's vowel without stress.
_VARIANTS = {
    "ah0": "ax ix ah ax-h", "ih0": "ix ih ax", "er0": "axr er", "ah": "ah ax", "ih": "ih ix",
    "er": "er axr", "uw": "uw ux", "ao": "ao aa", "ax": "ax ix ax-h", "ix": "ix ax ih",
    "hh": "hh hv", "r": "r axr", "l": "l el", "m": "m em", "n": "n nx en", "ng": "ng eng",
    "t": "t dx q", "d": "d dx",
}  # fmt: skip
_TRANSCRIPTION = Transcription(
    variants={phone: tuple(labels.split()) for phone, labels in _VARIANTS.items()},
    closures=CLOSURE_BY_STOP,
    # A glottal stop may precede a word's first vowel or syllabic consonant. Their symbols, and also
    # the silence epi, begin with a vowel letter.
    onsets={phone: "q" for phone in PHONES if phone[0] in "aeiou"},
    unreleased=("b", "d", "g", "p", "t", "k"),
    elided_before={"ah0": ("l", "m", "n")},  # The consonant is then syllabic, as in "button".
)


@functools.cache
def timit_inventory(size: PhoneCount = 61) -> Inventory:
    """Return the inventory of TIMIT's 61, 48 or 39 phones. Each one is scored on the 39."""
    folds: dict[str, Fold] = {
        "61": {},
        "48": dict(_FOLD_61_TO_48),
        "39": _build_fold_to_39(),
        IPA: dict(IPA_BY_PHONE),
    }
    folded_phones = {folds[str(size)].get(phone, phone) for phone in PHONES}
    return Inventory(
        phones=tuple(sorted(phone for phone in folded_phones if phone is not None)),
        pauses=_PAUSES,
        name=str(size),
        scored_as="39",
        folds=folds,
        transcription=_TRANSCRIPTION,
    )


def _build_fold_to_39() -> Fold:
    """Return the fold from both the 61 and the 48 phones to the 39."""
    # The scored phones are listed although they stay, because reports follow the fold's order.
    fold: Fold = {phone: phone for phone in _SCORED_PHONES}
    fold.update(_FOLD_48_TO_39)
    for phone, phone_of_48 in _FOLD_61_TO_48.items():
        fold[phone] = None if phone_of_48 is None else _FOLD_48_TO_39.get(phone_of_48, phone_of_48)
    return fold


# The .phn files.

# Labels may leave a gap, overlap, or run past the end of the audio by this much.
_TOLERANCE_SAMPLES = 800  # 50 ms
# This much audio may be unlabelled before or after the speech. Beside a pause there may be
# more, because that is only more of the pause.
_MAX_UNLABELLED_EDGE_SAMPLES = 8000  # 0.5 s
_MIN_LABELLED_SHARE = 0.5  # Labels that end before this share of the audio do not belong to it.
_MAX_EXACT_TIME = 2**53  # Times are parsed as floats, which hold every whole number up to here.

# All labels of one phone share the string in this table, which saves memory in a large corpus.
_SHARED_PHONE_STRINGS = {phone: phone for phone in PHONES}


@dataclass
class Labels:
    """The content of a .phn file. Use it only if there are no `problems`.

    Attributes:
        phones: The phones, in lower case.
        starts: The first sample of each phone.
        ends: The sample after each phone.
        problems: A message for each mistake that makes the file unusable, with its line.
        tolerated: The numbers of small mistakes: "gaps", "overlaps", "overruns" and "early ends".
            The last two mean that the labels end after the audio, or before it.
    """

    phones: list[str] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    tolerated: Counter[str] = field(default_factory=Counter)


class _TimedPhone(NamedTuple):
    """One line of a .phn file. The times are in samples."""

    start: int
    end: int
    phone: str


def parse_labels(
    text: str, source: str, samples: int | None = None, pause_may_overrun: bool = True
) -> Labels:
    """Parse the text of a .phn file, and collect all of its problems instead of raising.

    `source` names the file in messages. `samples` is the audio's number of samples, if known.
    With `pause_may_overrun`, a final pause may run past the end of the audio by any amount. Audio
    is often trimmed after it was labelled, which does no harm within that pause.
    """
    lines = parse_lines(text)
    labels = _collect_labels(lines, source)
    if not lines:
        labels.problems.append(f"{source}: empty, with no labels. Copy it again from its source.")
    if labels.problems or samples is None:
        return labels

    mismatch = _describe_mismatch_with_audio(labels, samples, pause_may_overrun)
    if mismatch:
        labels.problems.append(
            f"{source}:{lines[-1].number}: {mismatch}. Check that the file is whole, belongs to "
            "this audio, and counts 16 kHz samples."
        )
        return labels

    overrun = labels.ends[-1] - samples
    if overrun != 0:
        labels.tolerated["overruns" if overrun > 0 else "early ends"] += 1
    if overrun > _TOLERANCE_SAMPLES:  # The last pause is cut to the audio.
        labels.ends[-1] = max(samples, labels.starts[-1])
    return labels


def _collect_labels(lines: list[Line], source: str) -> Labels:
    """Return the phones of the valid lines, and a problem for each other line."""
    labels = Labels()
    previous: _TimedPhone | None = None
    for line in lines:
        try:
            current = _parse_line(line)
            if previous is not None and current.start != previous.end:
                _check_gap_or_overlap(previous, current)
                labels.tolerated["gaps" if current.start > previous.end else "overlaps"] += 1
        except ValueError as error:
            labels.problems.append(f"{source}:{line.number}: {error}")
            previous = None  # The next line is not blamed for the gap that this one leaves.
            continue
        labels.phones.append(current.phone)
        labels.starts.append(current.start)
        labels.ends.append(current.end)
        previous = current
    return labels


def _parse_line(line: Line) -> _TimedPhone:
    """Return a line's times and phone. Raise ValueError with a message if the line is bad."""
    if len(line.fields) != 3 or line.times is None:
        raise ValueError(f"expected 'start end phone', found {' '.join(line.fields)[:60]!r}.")

    label = line.fields[2]
    phone = _SHARED_PHONE_STRINGS.get(label.lower())
    if phone is None:
        raise ValueError(f"unknown phone {label[:20]!r}. {suggest_name(label.lower(), PHONES)}")

    for time_text, time in zip(line.fields[:2], line.times, strict=True):
        if not (time < _MAX_EXACT_TIME and time.is_integer()):
            raise ValueError(
                f"{time_text[:20]!r} is not a time. Give whole 16 kHz samples, not seconds."
            )
    start, end = map(int, line.times)
    if end < start:
        raise ValueError(f"times run backwards, from {start} to {end}. Correct the line.")
    return _TimedPhone(start, end, phone)


def _check_gap_or_overlap(previous: _TimedPhone, current: _TimedPhone) -> None:
    """Raise ValueError if two consecutive phones overlap too much, or are too far apart."""
    gap = current.start - previous.end
    if current.start < previous.start or gap < -_TOLERANCE_SAMPLES:
        raise ValueError(
            f"times run backwards: it starts at {current.start}, and the line before ends at "
            f"{previous.end}. Correct the times or the order."
        )
    is_beside_pause = previous.phone in _PAUSES or current.phone in _PAUSES
    if gap > _TOLERANCE_SAMPLES and not is_beside_pause:
        raise ValueError(f"the {gap} samples before it have no label. Add the missing line.")


def _describe_mismatch_with_audio(
    labels: Labels, sample_count: int, pause_may_overrun: bool
) -> str | None:
    """Return why the labels cannot belong to audio of this length, or None if they can."""
    start = labels.starts[0]
    end = labels.ends[-1]
    ends_with_pause = labels.phones[-1] in _PAUSES

    last_required_sample = end
    if pause_may_overrun and ends_with_pause and len(labels.phones) > 1:
        last_required_sample = labels.starts[-1]
    overruns = last_required_sample > sample_count + _TOLERANCE_SAMPLES
    # Labels that stop in speech, well before the audio does, have lost their last lines.
    is_cut_short = not ends_with_pause and sample_count - end > _MAX_UNLABELLED_EDGE_SAMPLES
    covers_too_little = end < _MIN_LABELLED_SHARE * sample_count - _TOLERANCE_SAMPLES
    if overruns or is_cut_short or covers_too_little:
        return f"the labels end at {end}, which does not fit audio of {sample_count} samples"

    if start > _MAX_UNLABELLED_EDGE_SAMPLES and labels.phones[0] not in _PAUSES:
        return f"the labels start only at {start}, which does not fit the audio"
    return None
