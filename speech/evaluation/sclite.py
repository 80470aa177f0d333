"""The alignment that NIST sclite makes.

Equally cheap alignments can differ in their error count. kaldialign's sclite mode breaks those
ties in another order, which moved a PER by up to 0.6 points, and it has no optional words.
"""

from collections.abc import Sequence

import numpy as np

from speech.jit import compiled

_SUBSTITUTION, _INSERTION, _DELETION, _OPTIONAL_DELETION = 4, 3, 3, 2


def align(
    reference: Sequence[str], hypothesis: Sequence[str], gap: str, optional: str | None = None
) -> list[tuple[str, str]]:
    """Pairs of labels, with `gap` opposite a lone one. `optional` left out pairs with itself."""
    codes: dict[str, int] = {}
    said, heard = (
        np.array([codes.setdefault(label, len(codes)) for label in labels], np.int64)
        for labels in (reference, hypothesis)
    )
    pairs = [
        (reference[i] if i >= 0 else gap, hypothesis[j] if j >= 0 else gap)
        for i, j in _positions(said, heard, codes.get(optional or "", -1)).tolist()
    ]
    return [(a, a) if (a, b) == (optional, gap) else (a, b) for a, b in pairs]


@compiled()
def _positions(said: np.ndarray, heard: np.ndarray, optional: int) -> np.ndarray:
    costs = np.zeros((len(said) + 1, len(heard) + 1), np.int64)
    steps = np.zeros((len(said) + 1, len(heard) + 1, 2), np.bool_)  # Whether each side advances.
    for i in range(len(said) + 1):
        for j in range(0 if i else 1, len(heard) + 1):
            paired = inserted = deleted = 1 << 60
            if i and j:
                paired = costs[i - 1, j - 1] + _SUBSTITUTION * (said[i - 1] != heard[j - 1])
            if j:
                inserted = costs[i, j - 1] + _INSERTION
            if i:
                price = _OPTIONAL_DELETION if said[i - 1] == optional else _DELETION
                deleted = costs[i - 1, j] + price
            costs[i, j] = best = min(paired, inserted, deleted)
            # In a tie a pair goes first, then an insertion.
            steps[i, j, 0] = paired == best or inserted != best
            steps[i, j, 1] = paired == best or inserted == best

    i, j = len(said), len(heard)
    positions, first = np.empty((i + j, 2), np.int64), i + j
    while i or j:
        in_said, in_heard = steps[i, j, 0], steps[i, j, 1]
        i, j, first = i - in_said, j - in_heard, first - 1
        positions[first, 0], positions[first, 1] = i if in_said else -1, j if in_heard else -1
    return positions[first:]
