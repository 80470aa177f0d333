"""Phone error counts under the published protocols, and their sampling error."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import kaldialign
import numpy as np

from speech.evaluation import sclite
from speech.phones import fold

Protocol = Literal["kaldi", "merged_silence", "optional_silence"]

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


def scored_phones(phones: Iterable[str], protocol: Protocol) -> list[str]:
    folded = [label for phone in phones if (label := fold(phone, 39))]
    if protocol == "merged_silence":
        return [p for i, p in enumerate(folded) if not (i and p == folded[i - 1] == "sil")]
    return folded


def score(reference: Iterable[str], hypothesis: Iterable[str], protocol: Protocol) -> Score:
    said, heard = scored_phones(reference, protocol), scored_phones(hypothesis, protocol)
    if protocol == "merged_silence":
        return Score(said, heard, kaldialign.align(said, heard, GAP))
    optional = "sil" if protocol == "optional_silence" else None
    return Score(said, heard, sclite.align(said, heard, GAP, optional))


def trn_line(phones: Sequence[str], utterance_id: str, optional_silence: bool = False) -> str:
    """A line for NIST sclite, whose -D flag makes a word in parentheses optional."""
    words = ["(sil)" if optional_silence and phone == "sil" else phone for phone in phones]
    safe_id = "".join("-" if c in "()" or c.isspace() else c for c in utterance_id)
    return " ".join([*words, f"({safe_id})"]) + "\n"


def resampled_rates(errors: np.ndarray, phones: np.ndarray) -> np.ndarray:
    """Error rates in percent over seeded bootstrap draws of the utterances."""
    draws = np.random.default_rng(0).integers(len(errors), size=(_RESAMPLES, len(errors)))
    return 100 * errors[draws].sum(1) / np.maximum(phones[draws].sum(1), 1)


def interval(rates: np.ndarray) -> list[float]:
    """The central 95%."""
    return [round(float(bound), 2) for bound in np.percentile(rates, [2.5, 97.5])]
