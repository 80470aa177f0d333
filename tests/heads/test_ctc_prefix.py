"""CTC prefix scores, against PyTorch's CTC loss."""

import numpy as np
import pytest
import torch
from torch.nn import functional
from toy_batch import BLANK, CLASS_COUNT

from speech.heads.ctc import compute_empty_prefix_alphas, extend_prefixes, score_next_phones


@pytest.mark.parametrize("phones", [[], [1], [0, 0, 2], [2, 1, 1, 0]])
def test_the_scores_of_each_phone_and_the_end_add_up_to_the_ctc_log_probability(phones):
    log_probs = torch.randn(8, CLASS_COUNT, dtype=torch.float64).log_softmax(-1)
    ctc_probs = log_probs.exp().numpy()

    alphas = compute_empty_prefix_alphas(ctc_probs)
    last_phones = np.array([BLANK])
    total_score = 0.0
    for phone in phones:
        scores = score_next_phones(ctc_probs, alphas, last_phones)[0]
        assert np.exp(scores).sum() == pytest.approx(1)
        total_score += scores[phone]
        alphas, _ = extend_prefixes(ctc_probs, alphas, last_phones, np.array([phone]))
        last_phones = np.array([phone])
    total_score += score_next_phones(ctc_probs, alphas, last_phones)[0, -1]

    ctc_loss = functional.ctc_loss(
        log_probs,
        torch.tensor(phones).long(),
        input_lengths=torch.tensor(len(log_probs)),
        target_lengths=torch.tensor(len(phones)),
        blank=BLANK,
        reduction="sum",
    )
    assert -total_score == pytest.approx(ctc_loss.item())
