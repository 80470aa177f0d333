"""Phone error counts under the published protocols, and their sampling error."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import kaldialign
import numpy as np

from speech.data.corpora.corpus import Corpus
from speech.data.corpora.utterance import Utterance
from speech.evaluation import sclite
from speech.evaluation.settings import ScoringProtocol
from speech.text.arpabet import unstressed
from speech.text.inventory import Inventory
from speech.text.phone_sets import NOISE, SILENCE, english_spelling, uses_arpabet

GAP = "*"
_RESAMPLES = 2000


@dataclass(frozen=True)
class Score:
    """One utterance. `pairs` aligns reference and hypothesis, with GAP opposite a lone phone."""

    reference: list[str]
    hypothesis: list[str]
    pairs: list[tuple[str, str]]

    @property
    def counts(self) -> Counter[str]:
        return Counter(
            "insertions" if said == GAP else "deletions" if heard == GAP else "substitutions"
            for said, heard in self.pairs
            if said != heard
        )

    @property
    def errors(self) -> int:
        return sum(said != heard for said, heard in self.pairs)


def score(
    reference: Iterable[str],
    hypothesis: Iterable[str],
    protocol: ScoringProtocol,
    inventory: Inventory,
) -> Score:
    said, heard, silence = *map(inventory.scored, (reference, hypothesis)), inventory.scored_silence
    if protocol == "merged_silence":
        said, heard = _merged(said, silence), _merged(heard, silence)
        return Score(said, heard, kaldialign.align(said, heard, GAP))
    if protocol in ("no_silence", "dictionary"):
        said, heard = ([p for p in side if p not in (silence, NOISE)] for side in (said, heard))
    optional = silence if protocol == "optional_silence" else None
    return Score(said, heard, sclite.align(said, heard, GAP, optional))


class PhoneScorer:
    """How a model is scored on a split, whose labels need not be in the model's own phones."""

    def __init__(
        self, own: Inventory, corpus: Corpus, split: str, protocol: ScoringProtocol
    ) -> None:
        utterances, labelled = corpus.split(split), corpus.inventory
        self.same_labels = own.scored_as == labelled.scored_as
        # A corpus that folds its labels for scoring does so for every model.
        self.inventory = own if self.same_labels or len(labelled.folds) == 1 else labelled
        self._is_english = uses_arpabet(own) and uses_arpabet(labelled)
        self._own, self._spelt = own, dict[str, str]()
        self.protocol: ScoringProtocol = "no_silence" if protocol == "dictionary" else protocol
        if any(utterance.from_dictionary for utterance in utterances):
            self.protocol = "dictionary"
        elif all(u.times is None and SILENCE not in u.phones for u in utterances):
            self.protocol = "no_silence"

    def __call__(self, reference: Iterable[str], hypothesis: Iterable[str]) -> Score:
        said, heard = map(self.spelt, reference), map(self.spelt, hypothesis)
        return score(said, heard, self.protocol, self.inventory)

    def spelt(self, label: str) -> str:
        """ARPAbet is the same in either case. Stress counts only between labels that have it."""
        if not self._is_english:
            return label
        if label not in self._spelt:
            own = english_spelling(label, self.inventory) or label
            keeps_stress = self.protocol != "dictionary" and own in self.inventory.phones
            self._spelt[label] = own if keeps_stress else unstressed(own)
        return self._spelt[label]

    def unseen(self, utterances: Iterable[Utterance]) -> dict[str, int]:
        """The reference phones that the model cannot give, with their counts."""
        counts = Counter(self.inventory.scored(self.spelt(p) for u in utterances for p in u.phones))
        possible = {NOISE, *self.inventory.scored(map(self.spelt, self._own.phones))}
        return {phone: n for phone, n in sorted(counts.items()) if phone not in possible}


def _merged(phones: list[str], silence: str) -> list[str]:
    return [p for i, p in enumerate(phones) if not (i and p == phones[i - 1] == silence)]


def trn_line(phones: Sequence[str], utterance_id: str, optional: str | None = None) -> str:
    """A line for NIST sclite, whose -D flag makes a word in parentheses optional."""
    words = [f"({phone})" if phone == optional else phone for phone in phones]
    safe_id = "".join("-" if c in "()" or c.isspace() else c for c in utterance_id)
    return " ".join([*words, f"({safe_id})"]) + "\n"


def resampled_rates(errors: np.ndarray, phones: np.ndarray) -> np.ndarray:
    """Error rates in percent over seeded bootstrap draws of the utterances."""
    draws = np.random.default_rng(0).integers(len(errors), size=(_RESAMPLES, len(errors)))
    return 100 * errors[draws].sum(1) / np.maximum(phones[draws].sum(1), 1)


def interval(rates: np.ndarray) -> list[float]:
    """The central 95%."""
    return [round(float(bound), 2) for bound in np.percentile(rates, [2.5, 97.5])]
