"""Every way a transcript may be spoken, as a graph of a model's phones."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field

from speech.errors import AlignmentError
from speech.search.forced import NO_SOUND, START, Unit
from speech.text.arpabet import arpabet_of, unstressed
from speech.text.dictionary import Pronunciation
from speech.text.inventory import IPA, Inventory
from speech.text.phone_sets import canonical, uses_arpabet

NO_WORD = -1

_VARIANT_COST, _PAUSE_COST = 1.0, 4.0
# These are in nats, at 100 frames a second.
_LEFT_OUT_COST = 60.0  # To begin a stretch that the transcript leaves out.
# To begin one that was never said, and for each of its phones: a few words, or a whole passage.
# Any cheaper, and a later repetition of a sentence would be taken for one that was left out.
_UNSPOKEN_COSTS = ((60.0, 5.0), (700.0, 1.4))
_LONE_WORD_COST = 20.0  # A pause after "the" or "he" is rare, and any noise can pass for them.
_OTHER_TOOLS_PAUSES = ("sp", "spn")


@dataclass
class Lattice:
    """For each unit: the label it is reported under, if any, and the number of its word.

    With a `leeway`, which scales what that costs, the transcript may be wrong. The class after
    the inventory's phones then stands for any sound that it leaves out.
    """

    inventory: Inventory
    leeway: float | None = None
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
        return self._append(Unit(index, tuple(after), cost), word, label)

    def _append(self, unit: Unit, word: int = NO_WORD, label: str = "") -> list[int]:
        self.units.append(unit)
        self.labels.append(label)
        self.words.append(word)
        return [len(self.units) - 1]

    def add_silence(self, after: Sequence[int], label: str = "", word: int = NO_WORD) -> list[int]:
        return self.add(self.inventory.pauses[0], after, word, label=label)

    def add_left_out(self, after: Sequence[int], extra: float = 0.0) -> list[int]:
        if self.leeway is None:
            return []
        return self._append(
            Unit(len(self.inventory), tuple(after), self.leeway * _LEFT_OUT_COST + extra)
        )

    def add_bypass(self, after: Sequence[int], bypass: Sequence[int], phones: int) -> list[int]:
        """The ways past a word, from the units before it or from the ways past the word before."""
        ways = []
        for kind, (first, each) in enumerate(_UNSPOKEN_COSTS if self.leeway else ()):
            scale, going_on = self.leeway or 0, bypass[kind : kind + 1]
            begun = self._append(Unit(NO_SOUND, tuple(after), scale * first))
            ways += self._append(Unit(NO_SOUND, (*begun, *going_on), scale * each * phones))
        return ways


def word_lattice(
    words: Sequence[Sequence[Pronunciation]],
    inventory: Inventory,
    other_cost: float = 0.0,
    leeway: float | None = None,
) -> Lattice:
    """Pronunciations are in the inventory's spelling. All but a word's first cost `other_cost`."""
    lattice, bypass = Lattice(inventory, leeway), list[int]()
    pauses = [pause for pause in reversed(inventory.pauses) if pause in inventory.phones]
    ends = [START, *lattice.add_silence([START])]
    for word, pronunciations in enumerate(words):
        lone = (leeway or 0) * _LONE_WORD_COST * (word > 0 and len(words[word - 1][0]) <= 2)
        if word:
            cost = _PAUSE_COST + lone
            ends = [*ends, *(u for p in pauses for u in lattice.add(p, ends, NO_WORD, cost))]
        ends = [*ends, *lattice.add_left_out(ends, lone)]
        bypass = lattice.add_bypass(ends, bypass, len(pronunciations[0]))
        ends = [
            end
            for rank, phones in enumerate(pronunciations)
            for end in _add_word(lattice, phones, ends, word, other_cost if rank else 0.0)
        ] + bypass
    lattice.finals = [*ends, *lattice.add_silence(ends), *lattice.add_left_out(ends)]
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


def phones_for(labels: Sequence[str], inventory: Inventory) -> dict[str, list[str]]:
    """The phones that each label can stand for, if it is from the inventory or a fold of it."""
    known = {label: _phones_for(label, inventory) for label in dict.fromkeys(labels)}
    if unknown := [label for label, phones in known.items() if not phones]:
        raise AlignmentError(
            f"these are not the model's phones: {', '.join(unknown[:20])}. Use labels such as "
            f"{' '.join(inventory.phones[:8])}, or align words instead."
        )
    return known


def phone_lattice(
    labels: Sequence[str], inventory: Inventory, leeway: float | None = None
) -> Lattice:
    """Exactly `labels`, each as a word. Silence around them gets no label."""
    known, lattice, ends = phones_for(labels, inventory), Lattice(inventory, leeway), [START]
    is_pause = [known[label][0] in inventory.pauses for label in labels]
    ends += lattice.add_left_out(ends) + ([] if is_pause[0] else lattice.add_silence(ends))
    for place, label in enumerate(labels):
        added = [u for p in known[label] for u in lattice.add(p, ends, place, label=label)]
        ends = added or lattice.add_silence(
            ends, label, place
        )  # One that the model's fold deletes.
        if is_pause[place] or place == len(labels) - 1:
            ends = [*ends, *lattice.add_left_out(ends)]
    lattice.finals = ends if is_pause[-1] else [*ends, *lattice.add_silence(ends)]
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
    spelt = [
        p for p in inventory.phones if canonical(inventory.fold(p, IPA) or p) == canonical(label)
    ]
    if spelt or not uses_arpabet(inventory) or len(english := arpabet_of(label) or ()) != 1:
        return spelt
    return [] if english[0] == label else _phones_for(english[0], inventory)
