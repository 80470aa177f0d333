"""Every way a transcript may be spoken, as a graph of a model's phones."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from speech.decoders.forced import START, Unit
from speech.errors import AlignmentError
from speech.text.arpabet import unstressed
from speech.text.dictionary import Pronunciation
from speech.text.inventory import IPA, Inventory
from speech.text.phone_sets import canonical, uses_arpabet

NO_WORD = -1

_VARIANT_COST, _PAUSE_COST = 1.0, 4.0
_OTHER_TOOLS_PAUSES = ("sp", "spn")


@dataclass
class Lattice:
    """For each unit: the label it is reported under, if any, and the number of its word."""

    inventory: Inventory
    units: list[Unit] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    words: list[int] = field(default_factory=list)
    finals: list[int] = field(default_factory=lambda: [START])

    def add(
        self, phone: str, after: Sequence[int], word: int, cost: float = 0, label: str = ""
    ) -> list[int]:
        """The new unit in a list, which is empty when the model has no such phone."""
        if (index := self.inventory.index(phone)) is None:
            return []
        self.units.append(Unit(index, tuple(after), cost))
        self.labels.append(label)
        self.words.append(word)
        return [len(self.units) - 1]

    def add_silence(self, after: Sequence[int], label: str = "") -> list[int]:
        return self.add(self.inventory.pauses[0], after, NO_WORD, label=label)


def word_lattice(
    words: Sequence[Sequence[Pronunciation]], inventory: Inventory, other_cost: float = 0.0
) -> Lattice:
    """Pronunciations are in the inventory's spelling. All but a word's first cost `other_cost`."""
    lattice = Lattice(inventory)
    pauses = [pause for pause in reversed(inventory.pauses) if pause in inventory.phones]
    ends = [START, *lattice.add_silence([START])]
    for word, pronunciations in enumerate(words):
        if word:
            ends = [*ends, *(u for p in pauses for u in lattice.add(p, ends, NO_WORD, _PAUSE_COST))]
        ends = [
            end
            for rank, phones in enumerate(pronunciations)
            for end in _add_word(lattice, phones, ends, word, other_cost if rank else 0.0)
        ]
    lattice.finals = [*ends, *lattice.add_silence(ends)]
    return lattice


def _add_word(
    lattice: Lattice, phones: Pronunciation, ends: list[int], word: int, cost: float
) -> list[int]:
    habits = lattice.inventory.transcription
    if onset := habits.onsets.get(unstressed(phones[0])):
        ends = [*ends, *lattice.add(onset, ends, word, _VARIANT_COST)]
    for index, stressed in enumerate(phones):
        phone = stressed if stressed in lattice.inventory.phones else unstressed(stressed)
        usual, *others = habits.variants.get(stressed, habits.variants.get(phone, (phone,)))
        closure = []
        if phone in habits.closures and habits.closures[phone] not in phones[index - 1 : index]:
            closure = lattice.add(habits.closures[phone], ends, word)
        reached = lattice.add(usual, [*ends, *closure], word, 0.0 if index else cost)
        for other in others:
            reached += lattice.add(other, ends, word, _VARIANT_COST)
        if phone in habits.unreleased:
            reached += closure
        elided = any(p in habits.elided_before.get(stressed, ()) for p in phones[index + 1 :][:1])
        ends = [*reached, *ends] if elided or not reached else reached
    return ends


def phone_lattice(labels: Sequence[str], inventory: Inventory) -> Lattice:
    """Exactly `labels`, from the inventory or a fold of it. Silence around them gets no label."""
    known = {label: _phones_for(label, inventory) for label in dict.fromkeys(labels)}
    if unknown := [label for label, phones in known.items() if not phones]:
        raise AlignmentError(
            f"these are not the model's phones: {', '.join(unknown[:20])}. Use labels such as "
            f"{' '.join(inventory.phones[:8])}, or align words instead."
        )
    lattice, ends = Lattice(inventory), [START]
    if known[labels[0]][0] not in inventory.pauses:
        ends += lattice.add_silence(ends)
    for label in labels:
        added = [u for p in known[label] for u in lattice.add(p, ends, NO_WORD, label=label)]
        ends = added or lattice.add_silence(ends, label)  # A label that the model's fold deletes.
    if known[labels[-1]][0] not in inventory.pauses:
        ends = [*ends, *lattice.add_silence(ends)]
    lattice.finals = ends
    return lattice


def _phones_for(label: str, inventory: Inventory) -> list[str]:
    folds = [name for name in inventory.folds if name != IPA]
    names = [unicodedata.normalize("NFC", label)]
    if uses_arpabet(inventory):
        names += [unstressed(label.lower()), unstressed(label.upper())]
    for name in (*names, canonical(label)):
        if inventory.index(name) is not None or inventory.fold(name, inventory.name) is None:
            return [name]
        if name in _OTHER_TOOLS_PAUSES:
            return [inventory.pauses[:2][-1]]
        if finer := [
            p for p in inventory.phones if any(inventory.fold(p, f) == name for f in folds)
        ]:
            return sorted(finer, key=lambda phone: phone != inventory.pauses[0])
    return []
