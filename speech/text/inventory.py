"""A phone set, with all that the rest of the package may know about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from speech.errors import require

IPA = "ipa"


@dataclass(frozen=True)
class Transcription:
    """How a corpus's transcribers write what a dictionary says. By default, just as it does."""

    variants: dict[str, tuple[str, ...]] = field(default_factory=dict)  # The usual one is first.
    closures: dict[str, str] = field(default_factory=dict)  # What may be written before a phone.
    onsets: dict[str, str] = field(default_factory=dict)  # The same, at the start of a word only.
    unreleased: tuple[str, ...] = ()  # Phones of which the closure alone may be left.
    elided_before: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Inventory:
    """A label is what a corpus or a user writes, and a phone is one of the model's classes.

    A fold maps labels to another set's. It leaves out those that stay, and deletes with None.
    """

    phones: tuple[str, ...]  # in class order
    pauses: tuple[str, ...]  # Labels for silence. The first is the one around an utterance.
    name: str = "own"  # of the fold that maps labels to `phones`
    scored_as: str = "own"  # the fold that both sides take before they are scored
    folds: dict[str, dict[str, str | None]] = field(default_factory=dict)
    transcription: Transcription = field(default_factory=Transcription)

    def __post_init__(self) -> None:
        require(len(set(self.phones)) == len(self.phones), "phones must not repeat")
        has_silence = bool(self.pauses) and self.index(self.pauses[0]) is not None
        require(has_silence, "pauses must begin with one of the phones")

    def __len__(self) -> int:
        return len(self.phones)

    def fold(self, label: str, name: str) -> str | None:
        return self.folds.get(name, {}).get(label, label)

    def index(self, label: str) -> int | None:
        """The class that `label` folds to, or None when there is none for it."""
        return self._indices.get(label)

    @cached_property
    def _indices(self) -> dict[str, int]:
        own = {phone: index for index, phone in enumerate(self.phones)}
        folded = self.folds.get(self.name, {})
        return own | {label: own[phone] for label, phone in folded.items() if phone in own}

    @cached_property
    def silence(self) -> int:
        return self._indices[self.pauses[0]]

    def scored(self, labels: Iterable[str]) -> list[str]:
        return [symbol for label in labels if (symbol := self.fold(label, self.scored_as))]

    @cached_property
    def scored_silence(self) -> str:
        return self.scored(self.pauses)[0]

    @cached_property
    def is_silent(self) -> np.ndarray:
        """For each class, whether it is scored as silence, as a stop's closure may be."""
        return np.array([self.scored([phone]) == [self.scored_silence] for phone in self.phones])

    @cached_property
    def scored_symbols(self) -> list[str]:
        """In the order of the scoring fold, which can so keep similar phones together."""
        listed = self.folds.get(self.scored_as, {})
        return list(dict.fromkeys(self.scored([*listed, *self.phones])))


class OutputSymbols:
    """A model's classes in one of its inventory's folds. `symbol_by_class` has None for a deleted one."""

    def __init__(self, inventory: Inventory, name: int | str | None = None) -> None:
        name = str(name or inventory.name).lower()
        choices = list(dict.fromkeys([inventory.name, *inventory.folds]))
        require(name in choices, f"This model's phones can be {', '.join(choices)}, not {name}.")
        finer = name.isdigit() and int(name) > len(inventory)
        require(not finer, f"This model has {len(inventory)} phones, so not {name}.")
        self.name, self.phones = name, inventory.phones
        self.symbol_by_class = [inventory.fold(phone, name) for phone in inventory.phones]
        self.silence = self.symbol_by_class[inventory.silence] or ""
        self.labels = sorted({symbol for symbol in self.symbol_by_class if symbol})
        self.merges = np.equal.outer(
            [own or "" for own in self.symbol_by_class], self.labels
        ).astype("f")

    def merge(self, posteriors: np.ndarray) -> np.ndarray:
        """(frames, classes) -> (frames, labels). A deleted class's share goes to all the rest."""
        # einsum, because numpy's own threads would wake and compete with torch's.
        merged = np.einsum("fc,cl->fl", posteriors, self.merges) + 1e-30
        return merged / merged.sum(1, keepdims=True)
