"""Every way a transcript may be spoken, as a graph of a model's phones."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from speech.errors import AlignmentError
from speech.evaluation.forced import START, Unit
from speech.inference.lexicon import Pronunciation
from speech.inference.segments import Symbols
from speech.phones import CLOSURE_OF, PAUSES, PHONES, PhoneSet, fold

NO_WORD = -1

_VARIANT_COST, _PAUSE_COST = 1.0, 4.0
# How TIMIT's transcribers write what a dictionary calls one phone. The first is the usual one.
_REALISATIONS = {
    "ah0": "ax ix ah ax-h", "ih0": "ix ih ax", "er0": "axr er", "ah": "ah ax", "ih": "ih ix",
    "er": "er axr", "uw": "uw ux", "ao": "ao aa", "ax": "ax ix ax-h", "ix": "ix ax ih",
    "hh": "hh hv", "r": "r axr", "l": "l el", "m": "m em", "n": "n nx en", "ng": "ng eng",
    "t": "t dx q", "d": "d dx",
}  # fmt: skip
_SILENCE_NAMES = {"sp": "pau", "spn": "pau"}


@dataclass
class Lattice:
    """For each unit: the label it is reported under, if any, and the number of its word."""

    phone_set: PhoneSet
    units: list[Unit] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    words: list[int] = field(default_factory=list)
    finals: list[int] = field(default_factory=lambda: [START])

    def add(
        self, phone: str, after: Sequence[int], word: int, cost: float = 0, label: str = ""
    ) -> list[int]:
        """The new unit in a list, which is empty when the model has no such phone."""
        if (index := self.phone_set.index(phone)) is None:
            return []
        self.units.append(Unit(index, tuple(after), cost))
        self.labels.append(label)
        self.words.append(word)
        return [len(self.units) - 1]


def word_lattice(
    words: Sequence[Sequence[Pronunciation]], phone_set: PhoneSet, symbols: Symbols
) -> Lattice:
    lattice = Lattice(phone_set)
    ends = [START, *lattice.add("h#", [START], NO_WORD)]
    for word, pronunciations in enumerate(words):
        if word:
            pauses = (lattice.add(pause, ends, NO_WORD, _PAUSE_COST) for pause in ("pau", "h#"))
            ends = [*ends, *(unit for units in pauses for unit in units)]
        ends = [end for phones in pronunciations for end in _add_word(lattice, phones, ends, word)]
    lattice.finals = [*ends, *lattice.add("h#", ends, NO_WORD)]
    lattice.labels = [symbols.of_class[unit.phone] or "" for unit in lattice.units]
    return lattice


def _add_word(lattice: Lattice, phones: Pronunciation, ends: list[int], word: int) -> list[int]:
    if phones[0][0] in "aeiou":  # A vowel may begin with a glottal stop.
        ends = [*ends, *lattice.add("q", ends, word, _VARIANT_COST)]
    for index, stressed in enumerate(phones):
        phone = stressed.rstrip("012")
        usual, *others = _REALISATIONS.get(stressed, _REALISATIONS.get(phone, phone)).split()
        closure = []
        if phone in CLOSURE_OF and CLOSURE_OF[phone] not in phones[index - 1 : index]:
            closure = lattice.add(CLOSURE_OF[phone], ends, word)
        reached = lattice.add(usual, [*ends, *closure], word)
        for other in others:
            reached += lattice.add(other, ends, word, _VARIANT_COST)
        if phone not in ("ch", "jh"):  # A stop may go unreleased.
            reached += closure
        syllabic = stressed == "ah0" and phones[index + 1 : index + 2] in (("l",), ("m",), ("n",))
        ends = [*reached, *ends] if syllabic or not reached else reached
    return ends


def phone_lattice(labels: Sequence[str], phone_set: PhoneSet) -> Lattice:
    """Exactly `labels`, from any of the three sets. Silence around them stays unlabelled."""
    choices = [_phones_for(label) for label in labels]
    if unknown := [label for label, phones in zip(labels, choices, strict=True) if not phones]:
        raise AlignmentError(
            f"these are not TIMIT phones: {', '.join(list(dict.fromkeys(unknown))[:20])}. Use "
            "labels from the set of 61, 48 or 39, or align words with --from words."
        )
    lattice, ends = Lattice(phone_set), [START]
    if choices[0][0] not in PAUSES:
        ends += lattice.add("h#", ends, NO_WORD)
    for label, phones in zip(labels, choices, strict=True):
        added = [unit for p in phones for unit in lattice.add(p, ends, NO_WORD, label=label)]
        ends = added or lattice.add("h#", ends, NO_WORD, label=label)  # q, in a set without it
    if choices[-1][0] not in PAUSES:
        ends = [*ends, *lattice.add("h#", ends, NO_WORD)]
    lattice.finals = ends
    return lattice


def _phones_for(label: str) -> list[str]:
    name = label.lower().rstrip("012")
    name = _SILENCE_NAMES.get(name, name)
    if name in PHONES:
        return [name]
    folded = [phone for phone in PHONES if name in (fold(phone, 48), fold(phone, 39))]
    return sorted(folded, key=lambda phone: phone != "h#")
