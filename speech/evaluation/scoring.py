"""Phone error counts under the published protocols, and their sampling error."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import kaldialign
import numpy as np

from speech.evaluation import sclite
from speech.evaluation.settings import Protocol
from speech.text.inventory import Inventory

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
    reference: Iterable[str], hypothesis: Iterable[str], protocol: Protocol, inventory: Inventory
) -> Score:
    said, heard, silence = *map(inventory.scored, (reference, hypothesis)), inventory.scored_silence
    if protocol == "merged_silence":
        said, heard = _merged(said, silence), _merged(heard, silence)
        return Score(said, heard, kaldialign.align(said, heard, GAP))
    optional = silence if protocol == "optional_silence" else None
    return Score(said, heard, sclite.align(said, heard, GAP, optional))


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
