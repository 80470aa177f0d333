"""A model's phone set, with its silence, its folds and the conventions of its transcribers.

A label is a symbol that a corpus or a user writes. A phone is one of the model's classes. A fold
maps labels to those of another set, such as TIMIT's 61 phones to 39, or to IPA:

    inventory = timit_inventory(48)
    inventory.index("ux") == inventory.index("uw")   # The 48 phones have one class for both.
    inventory.fold("ix", "39")                       # "ih"
    inventory.scored(["h#", "q", "ix"])              # ["sil", "ih"], as scoring deletes q.

timit.py builds TIMIT's inventories, and phone_sets.py all others. A checkpoint stores the fields of
`Inventory` and `Transcription` under their names.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from speech.errors import require

IPA = "ipa"  # The name of the fold to the International Phonetic Alphabet.
ENGLISH = "en"  # The code of American English, the language of CMUdict.
_POSTERIOR_FLOOR = 1e-30  # Avoids 0 / 0 in a frame that has only deleted classes.

# A fold gives a label's new symbol, or None to delete it. A label that it does not list stays.
Fold = dict[str, str | None]


def is_other_language(language: str | None) -> bool:
    """Return whether a code from `parse_language` names any language but American English."""
    return language not in (None, ENGLISH)


@dataclass(frozen=True)
class Transcription:
    """How a corpus's transcribers write a dictionary's phones. By default, they change nothing.

    Forced alignment allows all that these rules describe (see speech/decoding/graph.py). The
    examples are TIMIT's.

    Attributes:
        variants: The labels that may stand for a phone, the usual one first: t, dx or q for t.
        closures: For a stop, the label of its silent part, which may come first: tcl before t.
        onsets: For a phone that begins a word, a label that may come first: the glottal stop q
            before a vowel. These are not the onsets of syllables.
        unreleased: The stops that may be written as their closure alone.
        elided_before: A phone may be left out if one of these follows it: ah0 before n.
        spellings: In the inventory's `language`, the label that replaces a phone of eSpeak NG or of
            the dictionary, such as ɛ for e.
    """

    variants: dict[str, tuple[str, ...]] = field(default_factory=dict)
    closures: dict[str, str] = field(default_factory=dict)
    onsets: dict[str, str] = field(default_factory=dict)
    unreleased: tuple[str, ...] = ()
    elided_before: dict[str, tuple[str, ...]] = field(default_factory=dict)
    spellings: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Inventory:
    """A phone set. Its length is the number of phones, and a phone's index is its class.

    Attributes:
        phones: The phones, in class order.
        pauses: The labels for silence. The first is the one around an utterance, and the second,
            if there is one, is for a pause within it. Any others are only recognised as silence.
        name: The name of this phone set, such as "48", and of the fold from a corpus's labels to
            it. The default, "own", means that the labels are the phones.
        scored_as: The name of the fold that is applied to references and hypotheses for scoring.
        folds: The folds by name. A name that is not here, such as "own", changes no label.
        transcription: How the corpus's labels differ from a dictionary's phones.
        language: The code of the transcripts' language, if the user named one other than English.
    """

    phones: tuple[str, ...]
    pauses: tuple[str, ...]
    name: str = "own"
    scored_as: str = "own"
    folds: dict[str, Fold] = field(default_factory=dict)
    transcription: Transcription = field(default_factory=Transcription)
    language: str | None = None

    def __post_init__(self) -> None:
        require(len(set(self.phones)) == len(self.phones), "phones must not repeat")
        has_silence = bool(self.pauses) and self.index(self.pauses[0]) is not None
        require(has_silence, "pauses must begin with one of the phones")

    def __len__(self) -> int:
        return len(self.phones)

    def index(self, label: str) -> int | None:
        """Return the class of a phone or of a label that folds to one, or else None."""
        return self._class_by_label.get(label)

    def fold(self, label: str, name: str) -> str | None:
        """Return a label's symbol in the fold called `name`, or None if that fold deletes it."""
        return self.folds.get(name, {}).get(label, label)

    def scored(self, labels: Iterable[str]) -> list[str]:
        """Return the labels as they are scored: in the scoring fold, without those it deletes."""
        symbols = (self.fold(label, self.scored_as) for label in labels)
        return [symbol for symbol in symbols if symbol]

    @cached_property
    def silence(self) -> int:
        """The class of the silence around an utterance."""
        return self._class_by_label[self.pauses[0]]

    @cached_property
    def scored_silence(self) -> str:
        """The symbol of silence in the scoring fold."""
        return self.scored(self.pauses)[0]

    @cached_property
    def is_silent(self) -> np.ndarray:
        """For each class, whether it is scored as silence. On TIMIT, a stop's closure is too."""
        return np.array([self.scored([phone]) == [self.scored_silence] for phone in self.phones])

    @cached_property
    def scored_symbols(self) -> list[str]:
        """Each scored symbol once, in the scoring fold's order. TIMIT's groups similar phones."""
        labels_in_fold = self.folds.get(self.scored_as, {})
        symbols = self.scored([*labels_in_fold, *self.phones])
        return list(dict.fromkeys(symbols))

    @cached_property
    def _class_by_label(self) -> dict[str, int]:
        """The class of each phone, and of each label that folds to a phone."""
        class_by_phone = {phone: index for index, phone in enumerate(self.phones)}
        class_by_label = dict(class_by_phone)
        for label, phone in self.folds.get(self.name, {}).items():
            if phone in class_by_phone:
                class_by_label[label] = class_by_phone[phone]
        return class_by_label


class OutputSymbols:
    """The symbols in which a model's classes are written, as `--phones` chooses them.

    Several classes may share a symbol, and a class that the fold deletes has none.

    Attributes:
        name: The name of the fold, such as "39" or "ipa". By default, the phones are not folded.
        phones: The model's phones, in class order.
        symbol_by_class: The symbol of each class, or None.
        silence: The symbol of the silence around an utterance.
        labels: The labels that the output can have: each symbol once, sorted.
        merge_matrix: (classes, labels), with 1 where a class is written as a label, else 0.
    """

    def __init__(self, inventory: Inventory, name: int | str | None = None) -> None:
        self.name = str(name or inventory.name).lower()
        _check_fold_name(self.name, inventory)
        self.phones = inventory.phones
        self.symbol_by_class = [inventory.fold(phone, self.name) for phone in inventory.phones]
        self.silence = self.symbol_by_class[inventory.silence] or ""
        self.labels = sorted({symbol for symbol in self.symbol_by_class if symbol})
        symbols = [symbol or "" for symbol in self.symbol_by_class]
        self.merge_matrix = np.equal.outer(symbols, self.labels).astype(np.float32)

    def merge(self, posteriors: np.ndarray) -> np.ndarray:
        """Add up the posteriors of each label's classes: (frames, classes) to (frames, labels).

        Each row is then normalised, which divides a deleted class's share among all labels.
        """
        # A matrix product would wake numpy's BLAS threads, which compete with torch's threads.
        merged = np.einsum("fc,cl->fl", posteriors, self.merge_matrix) + _POSTERIOR_FLOOR
        return merged / merged.sum(1, keepdims=True)


def _check_fold_name(name: str, inventory: Inventory) -> None:
    """Raise ConfigError unless the model's phones can be written in the fold called `name`."""
    choices = list(dict.fromkeys([inventory.name, *inventory.folds]))
    require(name in choices, f"This model's phones can be {', '.join(choices)}, not {name}.")
    # TIMIT's folds are named by their size, and a model of 39 phones cannot tell 61 apart.
    is_finer = name.isdigit() and int(name) > len(inventory)
    require(not is_finer, f"This model has {len(inventory)} phones, so not {name}.")
