"""Align phone sequences exactly as NIST sclite does, and write the lines of its .trn files.

sclite is the standard scoring program of speech recognition. It makes a Levenshtein alignment in
which a substitution costs more than an insertion or a deletion. Two alignments can then have the
same cost and different numbers of errors, so the order in which ties are broken changes the phone
error rate (PER).

The kaldialign library has an sclite mode, but it breaks ties in another order, which changed a PER
by up to 0.6 points. It also lacks optional phones, which a hypothesis may omit without an error.
"""

import re
from collections.abc import Sequence

import numpy as np

from speech.jit import compiled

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


def align(
    reference: Sequence[str],
    hypothesis: Sequence[str],
    gap: str,
    optional_phone: str | None = None,
) -> list[tuple[str, str]]:
    """Return the cheapest alignment, as (reference phone, hypothesis phone) pairs in order.

    A deletion is `(phone, gap)`, and an insertion is `(gap, phone)`. A deleted `optional_phone` is
    paired with itself, so that it counts as correct, as it does with sclite's -D flag.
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
            pairs.append((gap, hypothesis[hypothesis_index]))
        elif hypothesis_index != _ABSENT:
            pairs.append((reference[reference_index], hypothesis[hypothesis_index]))
        elif reference[reference_index] == optional_phone:
            pairs.append((reference[reference_index], reference[reference_index]))
        else:
            pairs.append((reference[reference_index], gap))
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
