"""Count the phone errors of a hypothesis against its reference, under a scoring protocol.

The reference is the phone sequence in the corpus, and the hypothesis is the one that the model
recognised. Both are first folded, which means mapped to a smaller phone set. This mapping is the
"scoring fold", and `Inventory.scored` applies it. On TIMIT it leaves 39 phones (Lee and Hon, 1989).
A Levenshtein alignment then gives the substitutions, deletions and insertions:

    phone error rate (PER) = (substitutions + deletions + insertions) / reference phones

The protocols differ in how they treat silence, and in the alignment's edit costs.
`EvaluateConfig.protocol` in settings.py describes each one.

All protocols but one align exactly as NIST sclite does, the standard scoring program of speech
recognition. In it, a substitution costs more than an insertion or a deletion. Two alignments can
then have the same cost and different numbers of errors, so the order in which ties are broken
changes the PER. `format_trn_line` writes sclite's input, so that anyone can check a result.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import kaldialign
import numpy as np

from speech.data.corpora.corpus import Corpus
from speech.data.corpora.utterance import Utterance
from speech.evaluation.settings import ScoringProtocol
from speech.jit import compiled
from speech.text.arpabet import remove_stress
from speech.text.inventory import Inventory
from speech.text.phone_sets import NOISE, SILENCE, spell_english_phone, uses_arpabet

# In an alignment, this is paired with a deleted or an inserted phone.
GAP = "*"

# The keys of `Score.counts`, which are keys of results.json too.
ERROR_KINDS = ("substitutions", "deletions", "insertions")

# sclite's edit costs. A match costs nothing.
_SUBSTITUTION_COST = 4
_INSERTION_COST = 3
_DELETION_COST = 3
_OPTIONAL_DELETION_COST = 2
_IMPOSSIBLE_COST = 1 << 60

# The last edit of an alignment, as the table of backpointers stores it.
_MATCH_OR_SUBSTITUTION = 0
_INSERTION = 1
_DELETION = 2

# The compiled function cannot use None, so this stands for a missing index or phone id.
_ABSENT = -1


@dataclass(frozen=True)
class Score:
    """The Levenshtein alignment of one utterance's hypothesis with its reference.

    All the phones are as they were scored: folded, and with silence as the protocol requires.
    """

    reference: list[str]
    hypothesis: list[str]
    # (reference phone, hypothesis phone). A deletion is (phone, GAP), an insertion (GAP, phone).
    pairs: list[tuple[str, str]]

    @property
    def counts(self) -> Counter[str]:
        """The number of errors of each of `ERROR_KINDS`."""
        counts: Counter[str] = Counter()
        for reference_phone, hypothesis_phone in self.pairs:
            if reference_phone == hypothesis_phone:
                continue
            if reference_phone == GAP:
                counts["insertions"] += 1
            elif hypothesis_phone == GAP:
                counts["deletions"] += 1
            else:
                counts["substitutions"] += 1
        return counts

    @property
    def errors(self) -> int:
        """The number of substitutions, deletions and insertions together."""
        return sum(
            reference_phone != hypothesis_phone for reference_phone, hypothesis_phone in self.pairs
        )


def score(
    reference: Iterable[str],
    hypothesis: Iterable[str],
    protocol: ScoringProtocol,
    inventory: Inventory,
) -> Score:
    """Fold both phone sequences to `inventory`'s scoring set, and align them under `protocol`."""
    reference = inventory.scored(reference)
    hypothesis = inventory.scored(hypothesis)
    silence = inventory.scored_silence

    if protocol == "merged_silence":
        reference = _merge_repeated_silence(reference, silence)
        hypothesis = _merge_repeated_silence(hypothesis, silence)
        # Every edit costs 1 here, as in SpeechBrain. The other protocols use sclite's costs.
        return Score(reference, hypothesis, kaldialign.align(reference, hypothesis, GAP))

    if protocol in ("no_silence", "dictionary"):
        reference = _remove_non_speech(reference, silence)
        hypothesis = _remove_non_speech(hypothesis, silence)

    pairs = _align_like_sclite(reference, hypothesis, get_optional_phone(protocol, inventory))
    return Score(reference, hypothesis, pairs)


def get_optional_phone(protocol: ScoringProtocol, inventory: Inventory) -> str | None:
    """Return the reference phone that a hypothesis may leave out without an error, if any."""
    return inventory.scored_silence if protocol == "optional_silence" else None


def _merge_repeated_silence(phones: Sequence[str], silence: str) -> list[str]:
    """Return `phones` with each run of consecutive silences reduced to one."""
    merged: list[str] = []
    previous_phone = None
    for phone in phones:
        if phone != silence or previous_phone != silence:
            merged.append(phone)
        previous_phone = phone
    return merged


def _remove_non_speech(phones: Sequence[str], silence: str) -> list[str]:
    return [phone for phone in phones if phone not in (silence, NOISE)]


class PhoneScorer:
    """Scores one model's hypotheses against the references of one split.

    The corpus need not be labelled with the model's phone set. For example, a model that was
    trained on CMUdict's phones can be scored on TIMIT. This class chooses the phone set and the
    protocol that suit the pair, and calls `score` with them.

    Attributes:
        has_same_phone_set: Whether the model and the corpus have the same scoring fold, or neither
            has one. If so, the corpus's labels can serve as the model's targets.
        inventory: The inventory whose scoring set both sides are folded to.
        protocol: The protocol in use. It differs from the requested one if the labels require it.
    """

    def __init__(
        self, model_inventory: Inventory, corpus: Corpus, split: str, protocol: ScoringProtocol
    ) -> None:
        self.has_same_phone_set = model_inventory.scored_as == corpus.inventory.scored_as

        # If the corpus has a scoring fold, as TIMIT does, every model is scored with that fold.
        # `folds` always holds a mapping to IPA, so any further entry means that there is one.
        corpus_has_scoring_fold = len(corpus.inventory.folds) != 1
        if corpus_has_scoring_fold and not self.has_same_phone_set:
            self.inventory = corpus.inventory
        else:
            self.inventory = model_inventory

        self.protocol = _choose_protocol(protocol, corpus.split(split))
        self._model_phones = model_inventory.phones
        self._both_use_arpabet = uses_arpabet(model_inventory) and uses_arpabet(corpus.inventory)
        self._normalised_labels: dict[str, str] = {}  # A cache for `_normalise_labels`.

    def score_hypothesis(self, reference: Iterable[str], hypothesis: Iterable[str]) -> Score:
        """Align a hypothesis in the model's phones with a reference in the corpus's labels."""
        reference = self._normalise_labels(reference)
        hypothesis = self._normalise_labels(hypothesis)
        return score(reference, hypothesis, self.protocol, self.inventory)

    def count_unseen_phones(self, utterances: Iterable[Utterance]) -> dict[str, int]:
        """Count each reference phone that the model has no output for, and so always gets wrong."""
        reference_counts: Counter[str] = Counter()
        for utterance in utterances:
            reference_counts.update(self.inventory.scored(self._normalise_labels(utterance.phones)))
        model_phones = set(self.inventory.scored(self._normalise_labels(self._model_phones)))
        return {
            phone: count
            for phone, count in sorted(reference_counts.items())
            if phone not in model_phones and phone != NOISE
        }

    def _normalise_labels(self, labels: Iterable[str]) -> list[str]:
        """Return ARPAbet labels in the spelling of `self.inventory`, and any others unchanged."""
        if not self._both_use_arpabet:
            return list(labels)
        normalised = []
        for label in labels:
            if label not in self._normalised_labels:
                self._normalised_labels[label] = self._normalise_arpabet(label)
            normalised.append(self._normalised_labels[label])
        return normalised

    def _normalise_arpabet(self, label: str) -> str:
        """Return an ARPAbet label in the inventory's letter case, with stress only if it is scored.

        Case never matters. A stress digit is scored only if the inventory has the phone with that
        digit, and never under the dictionary protocol.
        """
        spelling = spell_english_phone(label, self.inventory) or label
        keeps_stress = self.protocol != "dictionary" and spelling in self.inventory.phones
        return spelling if keeps_stress else remove_stress(spelling)


def _choose_protocol(
    requested: ScoringProtocol, utterances: Sequence[Utterance]
) -> ScoringProtocol:
    """Return the requested protocol, unless these utterances' labels require another one.

    Silence cannot be scored against references that do not mark it. The name "dictionary" is used
    exactly when some references come from a dictionary, so that the results say so.
    """
    if any(utterance.from_dictionary for utterance in utterances):
        return "dictionary"
    # Labels with times are assumed to mark any silence that the recording has.
    labels_mark_silence = any(
        utterance.times is not None or SILENCE in utterance.phones for utterance in utterances
    )
    if requested == "dictionary" or not labels_mark_silence:
        return "no_silence"
    return requested


# ---- sclite's alignment and file format ----


def _align_like_sclite(
    reference: Sequence[str], hypothesis: Sequence[str], optional_phone: str | None
) -> list[tuple[str, str]]:
    """Return the cheapest alignment, as (reference phone, hypothesis phone) pairs in order.

    A deletion is `(phone, GAP)`, and an insertion is `(GAP, phone)`. A deleted `optional_phone` is
    paired with itself, so that it counts as correct, as it does with sclite's -D flag.

    The kaldialign library has an sclite mode, but it breaks ties in another order, which changed a
    PER by up to 0.6 points. It also lacks optional phones.
    """
    distinct_phones = dict.fromkeys([*reference, *hypothesis])
    phone_ids = {phone: phone_id for phone_id, phone in enumerate(distinct_phones)}
    reference_ids = np.array([phone_ids[phone] for phone in reference], np.int64)
    hypothesis_ids = np.array([phone_ids[phone] for phone in hypothesis], np.int64)
    optional_id = _ABSENT if optional_phone is None else phone_ids.get(optional_phone, _ABSENT)

    backpointers = _compute_backpointers(reference_ids, hypothesis_ids, optional_id)
    pairs = []
    for reference_index, hypothesis_index in _trace_back(backpointers).tolist():
        if reference_index == _ABSENT:
            pairs.append((GAP, hypothesis[hypothesis_index]))
        elif hypothesis_index != _ABSENT:
            pairs.append((reference[reference_index], hypothesis[hypothesis_index]))
        elif reference[reference_index] == optional_phone:
            pairs.append((reference[reference_index], reference[reference_index]))
        else:
            pairs.append((reference[reference_index], GAP))
    return pairs


@compiled()
def _compute_backpointers(
    reference: np.ndarray, hypothesis: np.ndarray, optional_id: int
) -> np.ndarray:
    """Fill in the Levenshtein table of two arrays of phone ids, and return its backpointers.

    Entry [i, j] is the last edit of the cheapest alignment of `reference[:i]` and `hypothesis[:j]`.
    """
    shape = (len(reference) + 1, len(hypothesis) + 1)
    costs = np.zeros(shape, np.int64)
    backpointers = np.zeros(shape, np.int8)
    for i in range(shape[0]):
        for j in range(shape[1]):
            if i == 0 and j == 0:
                continue

            # The total cost for each possible last edit. A pair is a match or a substitution.
            cost_with_pair = _IMPOSSIBLE_COST
            if i > 0 and j > 0:
                is_match = reference[i - 1] == hypothesis[j - 1]
                cost_with_pair = costs[i - 1, j - 1] + (0 if is_match else _SUBSTITUTION_COST)
            cost_with_insertion = _IMPOSSIBLE_COST
            if j > 0:
                cost_with_insertion = costs[i, j - 1] + _INSERTION_COST
            cost_with_deletion = _IMPOSSIBLE_COST
            if i > 0:
                is_optional = reference[i - 1] == optional_id
                deletion_cost = _OPTIONAL_DELETION_COST if is_optional else _DELETION_COST
                cost_with_deletion = costs[i - 1, j] + deletion_cost

            # In a tie, sclite prefers a match or a substitution, and then an insertion.
            lowest_cost = min(cost_with_pair, cost_with_insertion, cost_with_deletion)
            costs[i, j] = lowest_cost
            if cost_with_pair == lowest_cost:
                backpointers[i, j] = _MATCH_OR_SUBSTITUTION
            elif cost_with_insertion == lowest_cost:
                backpointers[i, j] = _INSERTION
            else:
                backpointers[i, j] = _DELETION
    return backpointers


@compiled()
def _trace_back(backpointers: np.ndarray) -> np.ndarray:
    """Follow the backpointers from the end, and return the alignment as a (pairs, 2) array.

    Each row holds an index into the reference and one into the hypothesis. Either may be `_ABSENT`.
    """
    i = backpointers.shape[0] - 1
    j = backpointers.shape[1] - 1
    # An alignment has at most i + j pairs. The rows are filled from the last one backwards.
    index_pairs = np.full((i + j, 2), _ABSENT, np.int64)
    row = i + j
    while i > 0 or j > 0:
        edit = backpointers[i, j]
        row -= 1
        if edit != _INSERTION:
            i -= 1
            index_pairs[row, 0] = i
        if edit != _DELETION:
            j -= 1
            index_pairs[row, 1] = j
    return index_pairs[row:]


def format_trn_line(
    phones: Sequence[str], utterance_id: str, optional_phone: str | None = None
) -> str:
    """Return one line of a .trn file: the phones, and then the utterance's id in parentheses.

    `optional_phone` is put in parentheses too. With its -D flag, sclite lets a hypothesis leave out
    such a word.
    """
    words = [f"({phone})" if phone == optional_phone else phone for phone in phones]
    # sclite would misread an id that contains a parenthesis or a space.
    safe_id = re.sub(r"[()\s]", "-", utterance_id)
    return " ".join([*words, f"({safe_id})"]) + "\n"
